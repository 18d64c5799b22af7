//! `nat` and `balancers`, between hosts that know nothing of them.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::Result;
use weir_lab::traffic::{Conversation, Datagrams, Ping, Session, WORDS, expect, udp_socket};
use weir_lab::{Host, Lab, Weir, wait_until};

use crate::desk::Desk;
use crate::family::Family;
use crate::live;
use crate::tier::Tier;

const VIRTUAL: u16 = 100;
/// On another subnet than the lab's hosts.
const FAR: u16 = 0x0107;
const PORTS: &str = "ports: { lan: { interface: p1 }, wan: { interface: p2 }, dmz: { interface: p3 } }";

fn start(lab: &Lab, tier: Tier, policy: &str) -> Result<Weir> {
    live::start(lab, policy, &format!("--state-dir state --workers 2 {}", tier.flag()))
}

/// Gives a host the address [`FAR`], for which it does not answer on its link, as a router would not.
fn hide_behind(router: &Host, family: Family) -> Result<()> {
    router.run(&format!("ip address add {} dev lo", family.address(FAR)))?;
    router.sysctl("net.ipv4.conf.all.arp_ignore", "1")?;
    router.sysctl("net.ipv4.conf.all.arp_announce", "2")
}

/// The host tells its neighbours.
fn change_mac(host: &Host, mac: &str) -> Result<()> {
    host.sysctl("net.ipv4.conf.eth0.arp_notify", "1")?;
    host.sysctl("net.ipv6.conf.eth0.ndisc_notify", "1")?;
    host.run(&format!("ip link set eth0 address {mac}")).map(drop)
}

on_both_tiers!(a_source_is_hidden_behind_a_virtual_address, a_far_client_reaches_a_forwarded_port);

fn a_source_is_hidden_behind_a_virtual_address(family: Family, tier: Tier) -> Result<()> {
    let lab = Lab::new()?;
    let (client, outside, inside) = (lab.host(1)?, lab.host(2)?, lab.host(3)?);
    let (private, public) = (family.address(1), family.address(VIRTUAL));
    let policy = format!(
        "{PORTS}\nnat: [{{ from: '{private}', out: wan, source: '{public}' }}]
rules: [{{ from: '{private}', action: allow }}]"
    );
    let mut weir = start(&lab, tier, &policy)?;
    let session = Session::open(&client, &outside, family.socket(2, 0))?;
    assert_eq!(session.source()?, public);
    assert_eq!(Session::open(&client, &inside, family.socket(3, 0))?.source()?, private);
    Ping::open(&client, family.address(2))?.talk()?;
    let closed = udp_socket(&client, private, 0)?;
    closed.connect(family.socket(2, 9))?;
    closed.send(WORDS)?;
    assert_eq!(closed.recv(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::ConnectionRefused));

    tier.settle(&weir, &session)?;
    if tier == Tier::Kernel {
        weir.process.crash()?;
        session.talk()?;
        weir = start(&lab, tier, &policy)?;
        tier.settle(&weir, &session)?;
    }
    change_mac(&client, "02:00:00:00:01:01")?;
    tier.settle(&weir, &session)?;
    session.copy(200_000)?;
    session.close()
}

fn a_far_client_reaches_a_forwarded_port(family: Family, tier: Tier) -> Result<()> {
    let lab = Lab::new()?;
    let (router, server) = (lab.host(1)?, lab.host(2)?);
    let (far, public) = (family.address(FAR), family.address(VIRTUAL));
    hide_behind(&router, family)?;
    server.run(&format!("ip route add {far} via {}", family.address(1)))?;
    let policy = format!(
        "ports: {{ wan: {{ interface: p1, vlan: 7 }}, dmz: {{ interface: p2, vlan: 7, net: '{}' }} }}
nat: [{{ to: '{public}', service: udp/53, destination: '{}' }}]
rules: [{{ from: '{far}', to: '{public}', action: allow }}]",
        family.address(2),
        family.socket(2, 5353)
    );
    let mut weir = start(&lab, tier, &policy)?;
    let (client, service) = (udp_socket(&router, far, 4000)?, udp_socket(&server, family.address(2), 5353)?);
    client.connect(family.socket(VIRTUAL, 53))?;
    service.connect(family.socket(FAR, 4000))?;
    let talk = Datagrams([client, service]);
    // UDP would not send a lost first packet again.
    talk.talk()?;

    // The server speaks first, so only the state directory can say where the client is.
    assert!(weir.process.stop()?.success());
    weir = start(&lab, tier, &policy)?;
    let [client, service] = talk.ends();
    service.send(WORDS)?;
    expect(client, 0, WORDS)?;
    tier.settle(&weir, &talk)?;

    change_mac(&server, "02:00:00:00:01:02")?;
    service.set_nonblocking(true)?;
    wait_until("the server gets packets again", || client.send(WORDS).is_ok() && service.recv(&mut [0]).is_ok())?;

    // Neither the real address nor another port of the virtual one is open.
    for (target, reason) in [(family.socket(2, 5353), "no_rule"), (family.socket(VIRTUAL, 54), "no_neighbour")] {
        udp_socket(&router, far, 0)?.send_to(WORDS, target)?;
        wait_until(reason, || weir.ask("status").is_ok_and(|status| status["drops"][reason].is_u64()))?;
    }
    Ok(())
}

for_both_families!(a_balancer_spreads_the_clients_that_rules_allow, each_client_behind_one_address_answers_for_itself);

fn each_client_behind_one_address_answers_for_itself(family: Family) -> Result<()> {
    let lab = Lab::new()?;
    let (router, outside) = (lab.host(1)?, lab.host(2)?);
    let (far, public) = (family.address(FAR), family.address(VIRTUAL));
    hide_behind(&router, family)?;
    let policy = format!(
        "wire: [p1, p2]\nnat: [{{ from: any, in: p1, source: '{public}' }}]
inspect: {{ p: {{ dos: {{ pps: 0.1, time: 10m, by: src, policy: quarantine, for: 1m }} }} }}
rules: [{{ service: udp, inspect: p, action: allow }}]"
    );
    let weir = start(&lab, Tier::Engine, &policy)?;
    let open = |address, port| {
        let (client, server) = (udp_socket(&router, address, port)?, udp_socket(&outside, family.address(2), port)?);
        client.connect(server.local_addr()?)?;
        client.send(WORDS)?;
        let seen = server.recv_from(&mut [0])?.1;
        assert_eq!(seen.ip(), public);
        server.connect(seen)?;
        anyhow::Ok(Datagrams([client, server]))
    };
    // Together they send more than the 60 packets that one may.
    let talks = [open(far, 5000)?, open(family.address(1), 5001)?];
    (0..40).try_for_each(|_| talks.iter().try_for_each(Conversation::talk))?;
    let first = || weir.ask("quarantine").map(|list| list["hosts"][0]["address"].clone());
    wait_until("the far client is in quarantine", || {
        talks[0].ends()[0].send(WORDS).is_ok() && first().is_ok_and(|address| address == far.to_string())
    })?;
    talks[1].talk()
}

fn a_balancer_spreads_the_clients_that_rules_allow(family: Family) -> Result<()> {
    let lab = Lab::new()?;
    let (client, backends) = (lab.host(1)?, [lab.host(2)?, lab.host(3)?]);
    let policy = |action: &str| {
        format!(
            "{PORTS}\nbalancers:
  web: {{ address: '{}', service: tcp/80, backends: ['{}', {{ address: '{}', weight: 2 }}] }}
rules: [{{ from: {{ port: lan }}, to: web, action: {action} }}]",
            family.address(VIRTUAL),
            family.socket(2, 8080),
            family.address(3)
        )
    };
    let weir = start(&lab, Tier::Kernel, &policy("reject"))?;
    let listen = |at: usize, port| backends[at].enter(|| TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)));
    let listeners = [listen(0, 8080)??, listen(1, 80)??];
    let connect = || client.enter(|| TcpStream::connect_timeout(&family.socket(VIRTUAL, 80), Duration::from_secs(20)));
    assert_eq!(connect()?.map(drop).map_err(|error| error.kind()), Err(ErrorKind::ConnectionRefused));
    assert_eq!(weir.ask("connections")?["connections"], serde_json::json!([]));

    live::write(&lab, &policy("allow"))?;
    weir.ask("reload")?;
    listeners.iter().try_for_each(|listener| listener.set_nonblocking(true))?;
    let (mut streams, mut reached) = (Vec::new(), BTreeSet::<SocketAddr>::new());
    wait_until("both backends have a client", || {
        streams.extend(connect().into_iter().flatten());
        let accepted = listeners.iter().filter_map(|listener| listener.accept().ok());
        reached.extend(accepted.filter_map(|(stream, _)| stream.local_addr().ok()));
        reached.len() == 2
    })?;
    assert_eq!(weir.ask("status")?["pools"][0]["backends"][1]["weight"], 2);
    Ok(())
}

#[test]
fn no_private_source_leaves_by_a_flood_or_under_audit() {
    let nat = "nat: [{ from: 10.1.0.0/16, out: dmz, source: 203.0.113.2 }]";
    let desk = Desk::with("p.yaml", format!("version: 1\nmode: audit\n{PORTS}\n{nat}\nrules: [{{ action: allow }}]"));
    let outputs = |flags: &str| {
        let packet = format!("in_port=1,tcp,nw_src=10.1.0.7,nw_dst=192.0.2.1,tp_dst=80,tcp_flags={flags}");
        let trace = desk.weir(&format!("trace --policy p.yaml {packet} --json")).json();
        let sent = trace["steps"].as_array().unwrap().iter().filter(|step| step["step"] == "output");
        sent.map(|step| (step["port"].as_u64().unwrap(), step["changes"][0]["to"] == "203.0.113.2")).collect::<Vec<_>>()
    };
    assert_eq!(outputs("syn"), [(2, false), (3, true)]);
    assert_eq!(outputs("fin|ack"), [(2, false)]);
}

#[test]
fn a_backend_that_fails_its_check_gets_no_clients() -> Result<()> {
    weir_lab::needs_root!();
    let lab = Lab::new()?;
    let (client, server, _dead) = (lab.host(1)?, lab.host(2)?, lab.host(3)?);
    // The checks have a link of their own to the one backend that runs.
    lab.switch.connect("checks", &server, "eth1")?;
    lab.switch.run("ip address add 198.19.0.1/24 dev checks")?;
    lab.switch.run("ip route add 198.18.0.2 dev checks")?;
    server.run("ip address add 198.19.0.2/24 dev eth1")?;
    let _listener = server.enter(|| TcpListener::bind((server.ipv4, 80)))??;
    let policy = format!(
        "{PORTS}\nbalancers:
  web:
    {{ address: 198.18.0.100, service: tcp/80, backends: [198.18.0.2, 198.18.0.3], check: {{ interval: 1s, fall: 1 }} }}
rules: [{{ to: web, action: allow }}]"
    );
    let weir = start(&lab, Tier::Engine, &policy)?;
    let health =
        || weir.ask("status").map(|status| [0, 1].map(|at| status["pools"][0]["backends"][at]["health"].clone()));
    wait_until("one backend is down", || health().is_ok_and(|health| health == ["up", "down"]))?;
    (0..10).try_for_each(|_| client.enter(|| TcpStream::connect("198.18.0.100:80"))?.map(drop).map_err(Into::into))
}
