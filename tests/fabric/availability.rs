//! Several controllers on real etcd, and the store of a single one.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use weir_lab::traffic::{Conversation, Datagrams, Session, wait_for_ping};
use weir_lab::{Authority, Etcd, Network, needs_root, output_of, repeating, wait_until};

const WEIR: &str = env!("CARGO_BIN_EXE_weir");
const POLICY: &str = "version: 1
fabric: { switches: { left: { dpid: 1 }, right: { dpid: 2 } } }
ports: { hosts: { interface: 'p*' } }
portal: { groups: staff }
rules:
  - { service: [icmp, udp/7], action: allow }
  - { name: web, service: tcp/80, action: allow }
";

fn standing(network: &Network, name: &str) -> Value {
    network.ask(name, "status").unwrap_or_default()
}

/// Waits until one of these controllers leads with a higher generation, and gives its number.
fn next_master(network: &Network, among: &[usize], generation: &mut u64) -> Result<usize> {
    let mut found = None;
    wait_until("there is a new master", || {
        let mut all =
            among.iter().map(|&number| (number, standing(network, &format!("c{number}"))["generation"].as_u64()));
        found = all.find(|&(_, own)| own > Some(*generation));
        found.is_some()
    })?;
    let (number, own) = found.context("there is none")?;
    *generation = own.unwrap_or_default();
    Ok(number)
}

fn refusal(network: &Network, arguments: &str) -> String {
    format!("{:#}", output_of(&mut network.command(arguments)).expect_err(arguments))
}

/// Runs `work` while numbered datagrams go to and fro, each of which must arrive.
fn without_loss(stream: &Datagrams, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut number = 0u32;
    let exchange = || {
        number += 1;
        stream.exchange(&number.to_be_bytes()).with_context(|| format!("datagram {number} was lost"))
    };
    repeating(Duration::from_millis(5), exchange, work)
}

#[test]
fn masters_are_killed_paused_and_stopped_and_no_packet_is_lost() -> Result<()> {
    needs_root!();
    let mut network = Network::new(WEIR)?;
    network.weir("left", 1, "").stock("right", 2).link("left", "right")?;
    let (client, server) = (network.host(1, "left")?, network.host(2, "right")?);
    let etcd = Etcd::on_loopback(&network.lab, 3, "")?;
    let start = |network: &Network, number: usize| {
        network.lab.write(&format!("{number}.yaml"), POLICY)?;
        network.controller(number as u16, &format!("{number}.yaml --etcd {}", etcd.urls()))
    };
    let mut controllers = [1, 2, 3].map(|number| start(&network, number)).into_iter().collect::<Result<Vec<_>>>()?;
    network.start(3)?;
    let mut generation = 0;
    let first = next_master(&network, &[1, 2, 3], &mut generation)?;
    let others = Vec::from_iter((1..=3).filter(|&number| number != first));
    wait_for_ping(&client, server.ipv4)?;

    // Only the master's file changes. Were an old one to come back, port 81 would close.
    network.lab.write(&format!("{first}.yaml"), POLICY.replace("tcp/80", "tcp/81"))?;
    assert!(refusal(&network, &format!("reload --name c{}", others[0])).contains("standby"));
    output_of(&mut network.command(&format!("reload --name c{first}")))?;
    controllers[others[0] - 1].wait_for_output(&format!("{}.yaml is NOT the policy in force", others[0]))?;
    let differs = |number| standing(&network, &format!("c{number}"))["file_differs"].clone();
    assert_eq!([differs(first), differs(others[0])], [false, true]);
    let connect = || Session::open(&client, &server, (server.ipv4, 81).into())?.talk();
    connect()?;

    let stream = Datagrams::open(&client, &server, 0, (server.ipv4, 7).into())?;
    without_loss(&stream, || {
        controllers[first - 1].signal(libc::SIGKILL)?;
        let second = next_master(&network, &others, &mut generation)?;
        connect()?;

        controllers[second - 1].signal(libc::SIGSTOP)?;
        let third = next_master(&network, &[6 - first - second], &mut generation)?;
        controllers[second - 1].signal(libc::SIGCONT)?;
        assert!(refusal(&network, &format!("reload --name c{second}")).contains("standby"));
        controllers[second - 1].wait_for_output("stepped down: its lease was not renewed in time")?;
        connect()?;

        ensure!(controllers[third - 1].stop()?.success());
        let leader = etcd.members[0].ask("kv/range", &json!({"key": BASE64_STANDARD.encode("weir/leader")}))?;
        assert_ne!(leader["kvs"][0]["value"], BASE64_STANDARD.encode(format!("c{third}")), "it has kept the lease");
        next_master(&network, &[second], &mut generation)?;

        // Without a quorum nobody leads, and the switches go on enforcing.
        etcd.members[..2].iter().try_for_each(|member| member.process.signal(libc::SIGSTOP))?;
        wait_until("it steps down", || standing(&network, &format!("c{second}"))["role"] == "standby")?;
        let closed = client
            .enter(|| std::net::TcpStream::connect_timeout(&(server.ipv4, 80).into(), Duration::from_millis(200)))?;
        assert_eq!(closed.map(drop).map_err(|error| error.kind()), Err(ErrorKind::TimedOut));
        // The member that is asked first stays away.
        etcd.members[1].process.signal(libc::SIGCONT)?;
        next_master(&network, &[second], &mut generation)?;
        connect()
    })
}

#[test]
fn a_store_outlasts_its_controller_and_moves_to_etcd_under_tls() -> Result<()> {
    needs_root!();
    let mut network = Network::new(WEIR)?;
    network.weir("left", 1, "");
    let (one, other) = (network.host(1, "left")?, network.host(2, "left")?);
    network.lab.write("weir.yaml", POLICY.replace(", right: { dpid: 2 }", ""))?;
    let authority = Authority::new(&network.lab, "ca")?;
    ["etcd", "client"].iter().try_for_each(|name| authority.issue(name, "IP:127.0.1.1"))?;
    // The later of two options counts. The lab asks on 2379.
    let tls = "--listen-client-urls http://127.0.1.1:2379,https://127.0.1.1:2381 --heartbeat-interval 20 --election-timeout 200 \
        --cert-file etcd.pem --key-file etcd.key --trusted-ca-file ca.pem --client-cert-auth";
    let etcd = Etcd::spawn(&network.lab, &[(&network.lab.switch, [127, 0, 1, 1].into())], tls)?;

    let mut generation = 0;
    let controller = network.controller(1, "weir.yaml --state-dir old")?;
    network.start(1)?;
    wait_for_ping(&one, other.ipv4)?;
    assert!(
        refusal(&network, "controller weir.yaml --state-dir old --name c2 --listen ptcp:6654")
            .contains("state directory")
    );
    next_master(&network, &[1], &mut generation)?;
    let password = network.lab.write("password", "a long password\n")?;
    output_of(
        network.command("controller user add ann --group staff --name c1").stdin(std::fs::File::open(password)?),
    )?;
    controller.crash()?;

    let mut controller = network.controller(1, "weir.yaml --state-dir old")?;
    next_master(&network, &[1], &mut generation)?;
    controller.stop()?;

    etcd.wait_for_quorum()?;
    let anonymous = "weir.yaml --state-dir old --etcd https://127.0.1.1:2381 --etcd-ca ca.pem";
    let mut controller = network.controller(1, anonymous)?;
    assert!(standing(&network, "c1")["trouble"].as_str().is_some_and(|trouble| trouble.contains("etcd at https")));
    controller.stop()?;
    let certified = format!("{anonymous} --etcd-cert client.pem --etcd-key client.key");
    let mut controller = network.controller(1, &certified)?;
    next_master(&network, &[1], &mut generation)?;
    assert_eq!(network.ask("c1", "controller user list")?, json!({"users": [{"name": "ann", "groups": ["staff"]}]}));
    assert_eq!(network.ask("c1", "controller audit")?["entries"][0]["act"], "user_added");
    controller.stop()?;

    let put = |key: &str, value: &str| {
        etcd.members[0]
            .ask("kv/put", &json!({"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(value)}))
    };
    put("weir/meta/policy", r#"{"sha256": "lost", "by": "c9"}"#)?;
    let mut controller = network.controller(1, &certified)?;
    controller.wait_for_output("the store's policy cannot be read here")?;
    controller.signal(libc::SIGHUP)?;
    next_master(&network, &[1], &mut generation)?;
    wait_until("the switch has that generation", || standing(&network, "c1")["in_step"] == true)?;
    controller.stop()?;
    put("weir/meta/format", "2")?;
    assert!(refusal(&network, &format!("controller {certified} --name c1")).contains("the store has format 2"));

    // Another store begins at 1 again, and must get past what the switch has seen.
    let _controller = network.controller(1, "weir.yaml --state-dir new")?;
    next_master(&network, &[1], &mut generation)?;
    wait_until("the switch accepts it", || standing(&network, "c1")["in_step"] == true)?;
    Ok(())
}
