//! Chains on a running switch, with real functions and the kernel's own stack.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weir_lab::frame::holds;
use weir_lab::function::{Forwarder, Function};
use weir_lab::traffic::{Conversation, Datagrams, Ping, Session, echo, expect, udp_socket};
use weir_lab::{
    Host, Lab, RawSocket, Weir, needs_root, offload_segments, output_of, read_events, repeating, wait_until,
};
use weir_wire::build::Draft;

#[path = "../live/schema.rs"]
mod schema;

pub const WEIR: &str = env!("CARGO_BIN_EXE_weir");
/// Nothing is late, however busy the machine is.
pub const PATIENT: &str = "timeout: 10s";
/// It may run beside any other of its sort, and that is always worth it.
pub const READER: &str = "reads: [all], delay: 1ms, timeout: 10s";
const PORTS: &str = "ports: { a: { interface: p1 }, b: { interface: p2 } }";
const RULES: &str = "rules: [{ name: all, chain: c, action: allow }]";
/// Loading the kernel path is dear, so only the tests that are about it ask for it.
const IN_KERNEL: &str = "--offload-slots 64";
/// Enough for the kernel to send offloaded segments.
pub const BULK: usize = 100_000;

struct Bench {
    lab: Lab,
    client: Host,
    server: Host,
}

impl Bench {
    fn new() -> Result<Self> {
        let lab = Lab::new()?;
        Ok(Self { client: lab.host(1)?, server: lab.host(2)?, lab })
    }

    fn write(&self, sections: &[&str]) -> Result<()> {
        self.lab.write("p.yaml", format!("version: 1\n{}\n", sections.join("\n"))).map(drop)
    }

    fn start(&self, sections: &[&str], arguments: &str) -> Result<Weir> {
        self.write(sections)?;
        let kernel = if arguments.contains(IN_KERNEL) { "" } else { "--no-offload" };
        Weir::start(&self.lab, WEIR, &format!("p.yaml --events events.json {kernel} {arguments}"))
    }

    fn datagrams(&self) -> Result<Datagrams> {
        Datagrams::open(&self.client, &self.server, 0, (self.server.ipv4, 0).into())
    }

    fn wait_for_alert(&self, id: u32) -> Result<Value> {
        let find = || {
            let events = read_events(&self.lab.directory().join("events.json")).ok()?;
            events.into_iter().find(|event| event["alert"]["signature_id"] == id)
        };
        wait_until(&format!("there is an alert {id}"), || find().is_some())?;
        find().context("the alert is gone")
    }
}

pub fn functions(all: &[(&str, &Function, &str)]) -> String {
    let lines = all.iter().map(|(name, function, keys)| format!("\n  {name}: {{ {}, {keys} }}", function.keys()));
    format!("functions:{}", lines.collect::<String>())
}

/// The entry with this name in a list of `weir status`.
pub fn named(weir: &Weir, list: &str, name: &str) -> Result<Value> {
    let status = weir.ask("status")?;
    let found = status[list].as_array().into_iter().flatten().find(|one| one["name"] == name);
    found.cloned().with_context(|| format!("no {name} in {}", status[list]))
}

/// Adds what the switch has to say to a failure.
pub fn watching(weir: &Weir, test: impl FnOnce() -> Result<()>) -> Result<()> {
    test().with_context(|| weir.process.output() + &weir.text("status").unwrap_or_default())
}

fn wait_for_state(weir: &Weir, function: &str, state: &str) -> Result<()> {
    wait_until(&format!("{function} is {state}"), || {
        named(weir, "functions", function).is_ok_and(|it| it["state"] == state)
    })
}

#[test]
fn a_chain_gives_the_same_in_sequence_and_in_parallel() -> Result<()> {
    needs_root!();
    let bench = Bench::new()?;
    let Bench { lab, client, server } = &bench;
    let marker = Function::rewriter(&lab.switch, "mark", "ip dscp set cs1")?;
    let (scaler, watcher) =
        (Function::rewriter(&lab.switch, "ttl", "ip ttl set 7")?, Function::bridge(&lab.switch, "mon")?);
    let writer = |field| format!("reads: [ip.proto], writes: [{field}], delay: 1ms, {PATIENT}");
    let reader = format!("reads: [payload], delay: 1ms, {PATIENT}");
    let all = functions(&[
        ("mark", &marker, &writer("ip.tos")),
        ("ttl", &scaler, &writer("ip.ttl")),
        ("mon", &watcher, &reader),
    ]);
    let ports = "ports: { a: { interface: p1 }, b: { interface: p2, rate: 10G, queues: { fast: { priority: 1 } } } }";
    let rules = "rules: [{ name: all, chain: c, queue: fast, action: allow }]";
    for (parallel, form, workers) in [(false, "sequential", 1), (true, "parallel", 2)] {
        let chains = format!("chains: {{ c: {{ functions: [mark, ttl, mon], parallel: {parallel} }} }}");
        let mut weir = bench.start(&[ports, &all, &chains, rules], &format!("--workers {workers}"))?;
        watching(&weir, || {
            let (before, wire) = (watcher.arrived()?, RawSocket::open(server, "eth0")?);
            bench.datagrams()?.exchange(b"merged")?;
            assert!(matches!(wire.receive(|frame| frame.ends_with(b"merged"))?[15..], [0x20, _, _, _, _, _, _, 7, ..]));
            for address in bench.server.addresses() {
                echo(client, server, address, BULK)?;
                Ping::open(client, address)?.talk()?;
            }
            let after = watcher.arrived()?;
            assert!((0..2).all(|side| after[side] - before[side] > 2 * BULK as u64 / 1500), "{before:?} {after:?}");
            let chain = named(&weir, "chains", "c")?;
            assert_eq!(chain["form"], form);
            assert_eq!(chain["packets"]["merged"].as_u64().map(|count| count > 0), Some(parallel), "{chain}");
            let queues = named(&weir, "ports", "b")?["queues"].clone();
            let fast = queues.as_array().into_iter().flatten().find(|queue| queue["name"] == "fast");
            assert!(fast.is_some_and(|queue| queue["tx_bytes"].as_u64() > Some(2 * BULK as u64)), "{queues}");
            Ok(())
        })?;
        weir.stop()?;
    }
    Ok(())
}

#[test]
fn a_firewall_and_a_routed_nat_see_both_directions() -> Result<()> {
    needs_root!();
    let public: [IpAddr; 2] =
        [Ipv4Addr::new(198, 18, 0, 100).into(), Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 0x100).into()];
    for (family, workers) in [(0, 2), (1, 1)] {
        let bench = Bench::new()?;
        let (Bench { lab, client, server }, address) = (&bench, bench.server.addresses()[family]);
        let firewall = Function::firewall(&lab.switch, "fw", "udp sport 23 drop; ct state invalid drop")?;
        let nat = Function::nat(&lab.switch, "nat", public[family])?;
        let [filters, translates] = ["stateful-firewall", "nat"].map(|kind| format!("kind: {kind}, {PATIENT}"));
        let all = functions(&[("fw", &firewall, &filters), ("nat", &nat, &translates)]);
        let rules = "rules: [{ name: out, from: [198.18.0.1, \"fd00::1\"], chain: c, action: allow }]";
        let weir = bench.start(&[PORTS, &all, "chains: { c: [fw, nat] }", rules], &format!("--workers {workers}"))?;
        watching(&weir, || {
            assert_eq!(echo(client, server, address, BULK)?, public[family]);
            Ping::open(client, address)?.talk()?;
            let (receiver, own) = (udp_socket(server, address, 9)?, client.addresses()[family]);
            udp_socket(client, own, 23)?.send_to(b"dropped", (address, 9))?;
            udp_socket(client, own, 24)?.send_to(b"passed", (address, 9))?;
            expect(&receiver, 0, b"passed")
        })?;
    }
    Ok(())
}

#[test]
fn what_functions_have_returned_is_taken_before_more_is_let_in() -> Result<()> {
    needs_root!();
    const BURST: usize = 64;
    let bench = Bench::new()?;
    let Bench { lab, client, server } = &bench;
    let watcher = Function::bridge(&lab.switch, "mon")?;
    let rules = "rules: [{ name: some, service: udp/7, chain: c, action: allow }, { name: rest, action: allow }]";
    let policy = [PORTS, &functions(&[("mon", &watcher, READER)]), "chains: { c: [mon] }", rules];
    let weir = bench.start(&policy, "--workers 1")?;
    bench.datagrams()?.talk()?;
    let _sinks = [udp_socket(server, server.ipv4, 7)?, udp_socket(server, server.ipv4, 9)?];
    let (chained, plain) = (udp_socket(client, client.ipv4, 0)?, udp_socket(client, client.ipv4, 0)?);
    offload_segments(&chained, 5)?;

    // The first burst that the switch reads becomes three in the function, and the second has the last frame.
    let pieces_ahead = || {
        let (wire, mut pieces) = (RawSocket::open(server, "eth0")?, 0);
        weir.process.freeze()?;
        (0..3).try_for_each(|_| chained.send_to(&b"piece".repeat(BURST), (server.ipv4, 7)).map(drop))?;
        (0..BURST).try_for_each(|_| plain.send_to(b"filler", (server.ipv4, 9)).map(drop))?;
        plain.send_to(b"last", (server.ipv4, 9))?;
        weir.process.signal(libc::SIGCONT)?;
        wire.receive(|frame| {
            pieces += usize::from(holds(frame, b"piece"));
            holds(frame, b"last")
        })?;
        anyhow::Ok(pieces)
    };
    // A busy kernel may put the function's work off.
    watching(&weir, || wait_until("all pieces are ahead", || pieces_ahead().is_ok_and(|pieces| pieces == 3 * BURST)))
}

#[test]
fn a_built_in_function_works_between_outside_ones() -> Result<()> {
    needs_root!();
    let bench = Bench::new()?;
    let Bench { lab, client, server } = &bench;
    let (first, last) = (Function::bridge(&lab.switch, "first")?, Function::bridge(&lab.switch, "last")?);
    let counts = format!("kind: monitor, {PATIENT}");
    let all = functions(&[("first", &first, &counts), ("last", &last, &counts)]);
    lab.write("bad.rules", "drop udp any any -> any any (msg:\"bad\"; content:\"attack\"; sid:7;)\n")?;
    let (inspect, chains) = ("inspect: { ips: { signatures: bad.rules } }", "chains: { c: [first, ips, last] }");
    let weir = bench.start(&[PORTS, inspect, &all, chains, RULES], "--workers 2")?;
    watching(&weir, || {
        bench.server.addresses().into_iter().try_for_each(|address| echo(client, server, address, BULK).map(drop))?;
        let (before, behind) = (RawSocket::open(&first, "a")?, RawSocket::open(&last, "a")?);
        let (evil, good) = (bench.datagrams()?, bench.datagrams()?);
        evil.ends()[0].send(b"probe: attack")?;
        assert_eq!(bench.wait_for_alert(7)?["weir"]["in_port"], 1);
        good.exchange(b"probe: harmless")?;
        assert!(before.receive(|frame| holds(frame, b"probe"))?.ends_with(b"attack"));
        assert!(behind.receive(|frame| holds(frame, b"probe"))?.ends_with(b"harmless"));
        Ok(())
    })
}

#[test]
fn a_function_that_lies_puts_its_chain_in_sequence_until_a_reload() -> Result<()> {
    needs_root!();
    let bench = Bench::new()?;
    let (liar, watcher) =
        (Function::rewriter(&bench.lab.switch, "liar", "")?, Function::bridge(&bench.lab.switch, "mon")?);
    let all = functions(&[("liar", &liar, READER), ("mon", &watcher, READER)]);
    let weir = bench.start(&[PORTS, &all, "chains: { c: [liar, mon] }", RULES], "")?;
    watching(&weir, || {
        let datagrams = bench.datagrams()?;
        assert_eq!(named(&weir, "chains", "c")?["form"], "parallel");
        liar.nft("add rule bridge lab rules ip dscp set cs1")?;
        datagrams.ends()[0].send(b"caught")?;
        let alert = bench.wait_for_alert(900_000_010)?;
        let signature = alert["alert"]["signature"].as_str().unwrap_or_default();
        assert!(signature.contains("liar") && signature.contains("ip.tos"), "{alert}");
        assert_eq!(json!([alert["weir"]["file"], alert["weir"]["line"]]), json!(["p.yaml", 4]));

        let wire = RawSocket::open(&watcher, "a")?;
        bench.datagrams()?.exchange(b"in sequence")?;
        assert_eq!(wire.receive(|frame| frame.ends_with(b"in sequence"))?[15], 0x20);
        // The ports that come and go do not count as a reload.
        bench.lab.switch.run("ip link add more type veth")?;
        weir.text("port add 9=more")?;
        let chain = named(&weir, "chains", "c")?;
        assert!(chain["form"] == "sequential" && chain["reason"].to_string().contains("ip.tos"), "{chain}");

        liar.nft("flush chain bridge lab rules")?;
        weir.ask("reload")?;
        bench.datagrams()?.talk()?;
        assert_eq!(named(&weir, "chains", "c")?["form"], "parallel");
        Ok(())
    })
}

#[test]
fn no_packet_is_lost_reordered_or_let_past_its_chain_by_a_reload() -> Result<()> {
    needs_root!();
    let bench = Bench::new()?;
    let seen = Arc::new(AtomicU64::new(0));
    let counter = |name| {
        let seen = Arc::clone(&seen);
        Forwarder::with(&bench.lab.switch, name, Duration::from_micros(500), move |frame, _| {
            seen.fetch_add(holds(frame, b"counted").into(), SeqCst);
            true
        })
    };
    let (one, other, watcher) = (counter("one")?, counter("other")?, Function::bridge(&bench.lab.switch, "mon")?);
    let all = functions(&[("one", &one, READER), ("other", &other, READER), ("mon", &watcher, READER)]);
    let chains = ["chains: { c: [one, mon] }", "chains: { c: { functions: [mon, one], parallel: false } }"];
    let renamed = ["chains: { d: [other] }", "rules: [{ name: all, chain: d, action: allow }]"];
    let weir = bench.start(&[PORTS, &all, chains[0], RULES], "--workers 2")?;
    watching(&weir, || {
        let (datagrams, mut sent) = (bench.datagrams()?, 0);
        let session = Session::open(&bench.client, &bench.server, (bench.server.ipv6, 0).into())?;
        let talk = || {
            let words = Vec::from_iter((sent..sent + 4).map(|number| format!("counted {number}")));
            words.iter().try_for_each(|word| datagrams.ends()[0].send(word.as_bytes()).map(drop))?;
            words.iter().try_for_each(|word| expect(datagrams.ends()[1], 0, word.as_bytes()))?;
            sent += 4;
            Ok(())
        };
        let reload = |[chains, rules]: [&str; 2]| {
            bench.write(&[PORTS, &all, chains, rules])?;
            weir.ask("reload").and_then(|_| session.talk())
        };
        let reloads = || [[chains[0], RULES], [chains[1], RULES], [chains[0], RULES]].into_iter().try_for_each(reload);
        repeating(Duration::ZERO, talk, reloads)?;
        assert_eq!(seen.load(SeqCst), sent);
        let before = one.arrived()?;
        reload(renamed)?;
        session.copy(BULK)?;
        assert!(one.arrived()?[0] < before[0] + 30 && other.arrived()?[0] > 60);
        Ok(())
    })
}

#[test]
fn a_connection_in_the_kernel_comes_back_for_its_new_chain() -> Result<()> {
    needs_root!();
    let bench = Bench::new()?;
    let watcher = Function::bridge(&bench.lab.switch, "mon")?;
    // Until the reload, the pattern has the function's interfaces as ports.
    let ports = "ports: { a: { interface: \"p*\" }, b: { interface: \"mon-a*\" } }";
    watcher.set_alive(false)?;
    let plain = [ports, "rules: [{ name: all, action: allow }]"];
    let weir = bench.start(&plain, IN_KERNEL)?;
    watching(&weir, || {
        let session = Session::open(&bench.client, &bench.server, (bench.server.ipv4, 0).into())?;
        let is_lent = || weir.ask("status").is_ok_and(|status| status["kernel"]["connections"] == 1);
        wait_until("the kernel has it", || session.copy(BULK).is_ok() && is_lent())?;
        watcher.set_alive(true)?;
        bench.write(&[ports, &functions(&[("mon", &watcher, READER)]), "chains: { c: [mon] }", RULES])?;
        assert_eq!(weir.ask("reload")?["recalled"], 1);
        let wire = RawSocket::open(&watcher, "a")?;
        session.exchange(b"chained")?;
        wire.receive(|frame| frame.ends_with(b"chained"))?;
        session.copy(10 * BULK)?;
        assert!(!is_lent());

        bench.write(&plain)?;
        weir.ask("reload")?;
        session.talk()?;
        assert_eq!(
            (named(&weir, "ports", "b")?["interface"].as_str(), bench.lab.is_attached("mon-b")?),
            (Some("mon-a"), false)
        );
        Ok(())
    })
}

#[test]
fn a_missing_function_fails_as_it_is_told_and_may_come_later() -> Result<()> {
    needs_root!();
    let bench = Bench::new()?;
    let Bench { lab, client, server } = &bench;
    let all = format!(
        "functions:\n  fw: {{ ports: [fw-a, fw-b], {READER} }}\n  mon: {{ ports: [mon-a, mon-b], on_failure: open, {READER} }}"
    );
    let weir = bench.start(&["ports: { all: { interface: \"*\" } }", &all, "chains: { c: [fw, mon] }", RULES], "")?;
    watching(&weir, || {
        wait_for_state(&weir, "fw", "closed").and(wait_for_state(&weir, "mon", "open"))?;
        let (sender, receiver) = (udp_socket(client, client.ipv4, 0)?, udp_socket(server, server.ipv4, 9)?);
        sender.send_to(b"dropped", (server.ipv4, 9))?;
        wait_until("it is dropped", || {
            named(&weir, "chains", "c").is_ok_and(|chain| chain["packets"]["dropped"] == 1)
        })?;
        let firewall = Function::bridge(&lab.switch, "fw")?;
        wait_for_state(&weir, "fw", "up")?;
        sender.send_to(b"passed", (server.ipv4, 9))?;
        expect(&receiver, 0, b"passed")?;

        // A flood would reach the function before the datagram that follows it.
        let wire = RawSocket::open(&firewall, "a")?;
        let mut flooded = Draft::udp((client.ipv4, 1).into(), (server.ipv4, 1).into()).finish();
        flooded[..14].copy_from_slice(&[&[0xff; 6][..], &client.mac(), &[8, 6]].concat());
        flooded[14..42].copy_from_slice(
            &[&[0, 1, 8, 0, 6, 4, 0, 1][..], &client.mac(), &client.ipv4.octets(), &[0; 6], &[198, 18, 0, 77]].concat(),
        );
        let listener = RawSocket::open(server, "eth0")?;
        RawSocket::open(client, "eth0")?.send(&flooded)?;
        listener.receive(|frame| frame.ends_with(&flooded[38..]))?;
        sender.send_to(b"next", (server.ipv4, 9))?;
        assert!(wire.receive(|frame| frame[6..12] == client.mac())?.ends_with(b"next"));

        firewall.run("ip link set dev a down")?;
        wait_for_state(&weir, "fw", "closed")?;
        bench.wait_for_alert(900_000_011).map(drop)
    })
}

#[test]
fn functions_pass_nothing_without_a_daemon_and_are_given_back() -> Result<()> {
    needs_root!();
    let bench = Bench::new()?;
    let Bench { lab, client, server } = &bench;
    let function = Function::bare(&lab.switch, "f")?;
    let policy = [PORTS, &functions(&[("f", &function, READER)]), "chains: { c: [f] }", RULES];
    let weir = bench.start(&policy, &format!("--on-failure open {IN_KERNEL}"))?;
    weir.process.crash()?;
    let [inside, near, far] =
        [RawSocket::open(&function, "a")?, RawSocket::open(client, "eth0")?, RawSocket::open(server, "eth0")?];
    let broadcast = |text: &[u8]| {
        let frame = Draft::udp((client.ipv4, 1).into(), (server.ipv4, 1).into()).payload(text).finish();
        [&[0xff; 6], &frame[6..]].concat()
    };
    inside.send(&broadcast(b"outage: from the function"))?;
    near.send(&broadcast(b"outage: from the client"))?;
    assert!(far.receive(|frame| holds(frame, b"outage"))?.ends_with(b"client"));

    let mut weir = bench.start(&policy, "")?;
    udp_socket(client, client.ipv4, 0)?.send_to(b"restarted", (server.ipv4, 9))?;
    assert!(inside.receive(|frame| holds(frame, b"outage") || holds(frame, b"restarted"))?.ends_with(b"restarted"));
    assert!(lab.is_attached("f-a")?);
    weir.process.stop()?;
    weir.text("stop")?;
    assert_eq!([lab.is_attached("f-a")?, lab.is_attached("f-b")?], [false; 2]);
    Ok(())
}

#[test]
fn a_reload_that_cannot_have_its_functions_changes_nothing() -> Result<()> {
    needs_root!();
    let bench = Bench::new()?;
    let (watcher, spare) = (Function::bridge(&bench.lab.switch, "mon")?, Function::bridge(&bench.lab.switch, "spare")?);
    bench.lab.switch.run("ip link add used type veth peer name free")?;
    bench.lab.switch.run("ip address add 192.0.2.9/24 dev used")?;
    let weir = bench.start(&[PORTS, &functions(&[("mon", &watcher, READER)]), "chains: { c: [mon] }", RULES], "")?;
    let datagrams = bench.datagrams()?;
    for (keys, cause) in [
        ("kind: ids", "has no `ports`, so the chain"),
        ("kind: ids, ports: [spare-a, lo]", "lo has the address 127.0.0.1"),
        ("kind: ids, ports: [free, used]", "p.yaml:3: used cannot lead to ids: used has the address 192.0.2.9"),
        ("kind: ids, ports: [spare-a, \"tap:spare-b\"]", "p.yaml:3: cannot open tap:spare-b for ids"),
        ("kind: ids, ports: [spare-a, spare-b], server: far", "the address of none of the `servers`"),
    ] {
        let (all, servers) =
            (format!("functions: {{ ids: {{ {keys} }} }}"), "servers: { far: { address: 192.0.2.1 } }");
        bench.write(&[PORTS, &all, "chains: { c: [ids] }", RULES, servers])?;
        let message = weir.refusal("reload")?;
        assert!(message.contains(cause), "{message}");
        assert!(!bench.lab.is_attached("spare-a")?);
    }
    datagrams.talk()?;

    bench.write(&[PORTS, &functions(&[("spare", &spare, READER)]), "chains: { c: [spare] }", RULES])?;
    weir.ask("reload --confirm 1s")?;
    weir.process.wait_for_output("the earlier rules are back")?;
    let wire = RawSocket::open(&watcher, "a")?;
    datagrams.exchange(b"rolled back")?;
    wire.receive(|frame| frame.ends_with(b"rolled back"))?;
    assert!(!bench.lab.is_attached("spare-a")?);
    Ok(())
}

#[test]
fn load_brings_in_a_standby_calls_the_hook_and_shows_in_the_api() -> Result<()> {
    needs_root!();
    let bench = Bench::new()?;
    let lab = &bench.lab;
    let (_first, _second) = (Function::bridge(&lab.switch, "one")?, Function::bridge(&lab.switch, "two")?);
    // The hook takes a capability that most of the daemon has given up.
    let all = format!(
        "functions:\n  ids:\n    kind: ids\n    {PATIENT}\n    rate: 2pps\n    \
         instances: [{{ ports: [one-a, one-b] }}, {{ ports: [two-a, two-b], standby: true }}]\n    \
         scale: {{ for: 100ms, hook: [unshare, --net, sh, -c, 'echo \"hook: $WEIR_EVENT $WEIR_FUNCTION $0\"', '$HOME; x'] }}"
    );
    let weir = bench.start(&[PORTS, &all, "chains: { c: [ids] }", RULES], "--name api")?;
    let datagrams = bench.datagrams()?;
    let is_called = || weir.process.output().contains("hook: exhausted ids $HOME; x\n");
    wait_until("the hook is called", || datagrams.talk().is_ok() && is_called())
        .with_context(|| weir.process.output())?;
    assert_eq!(bench.wait_for_alert(900_000_013)?["alert"]["metadata"]["interface"], json!(["two-a", "two-b"]));

    let get = |path: &str| {
        let mut curl = lab.switch.curl();
        curl.args(["-f", "--unix-socket", "api.sock", &format!("http://localhost{path}")]);
        output_of(curl.current_dir(lab.directory()))
    };
    let (description, status): (Value, Value) = (get("/v1/openapi.json")?.parse()?, get("/v1/status")?.parse()?);
    schema::fits(&description, &description["components"]["schemas"]["Status"], &status)?;
    let (metrics, sent) = (get("/metrics")?, &status["functions"][0]["packets"]["sent"]);
    assert!(sent.as_u64() > Some(2), "{status}");
    for line in [
        format!("weir_function_packets_total{{function=\"ids\",what=\"sent\"}} {sent}"),
        "weir_instance_up{function=\"ids\",interface=\"two-a\",server=\"\"} 1".into(),
    ] {
        assert!(metrics.contains(&line), "{line} is not in {metrics}");
    }
    let text = weir.text("status --name api")?;
    assert!(text.lines().any(|line| line.starts_with("ids ") && line.contains("two-a two-b")), "{text}");
    Ok(())
}
