//! Calling and being called, losing a controller, and what a reload does to its flows.

use std::os::unix::net::{UnixListener, UnixStream};

use anyhow::Result;
use weir_lab::controller::{Controller, ControllerPort, call};
use weir_lab::traffic::{self, pings, udp_socket, wait_for_ping};
use weir_lab::{Lab, Weir, assert_says, needs_root, wait_until};
use weir_openflow::message::Body;

use crate::rig::{LISTEN, Rig};
use crate::switch::{BINARY, wait_for_status};

const CONTROLLER: &str = "--controller tcp:127.0.0.1:6653";

fn dpid(controller: &mut Controller) -> Result<u64> {
    let Body::FeaturesReply(features) = controller.ask(Body::FeaturesRequest)? else { anyhow::bail!("no features") };
    Ok(features.dpid)
}

#[test]
fn a_lost_controller_is_called_again_and_its_flows_stay() -> Result<()> {
    needs_root!();
    let rig = Rig::<2>::start(Lab::new()?, &format!("{CONTROLLER} --dpid 0xabc"))?;
    let [one, two] = &rig.hosts;
    rig.weir.process.wait_for_output("Connection refused")?;
    assert!(!pings(one, two.ipv4));
    let port = ControllerPort::open(&rig.lab.switch, 6653)?;
    assert_eq!(dpid(&mut Controller::greet(port.accept()?)?)?, 0xabc);
    rig.add_flows("actions=flood")?;
    let _again = Controller::greet(port.accept()?)?;
    wait_for_status(&rig.weir, "/openflow/controllers/0/role", "equal")?;
    wait_for_ping(one, two.ipv4)
}

#[test]
fn standalone_forwards_only_while_there_is_no_controller() -> Result<()> {
    needs_root!();
    let rig = Rig::<2>::start(Lab::new()?, &format!("{CONTROLLER} --fail-mode standalone"))?;
    let [one, two] = &rig.hosts;
    rig.add_flows("priority=9,actions=drop")?;
    wait_for_status(&rig.weir, "/openflow/standalone", true)?;
    wait_for_ping(one, two.ipv4)?;
    let port = ControllerPort::open(&rig.lab.switch, 6653)?;
    let mut controller = Controller::greet(port.accept()?)?;
    wait_for_status(&rig.weir, "/openflow/standalone", false)?;
    controller.barrier()?;
    assert!(!pings(one, two.ipv4));
    Ok(())
}

#[test]
fn standalone_brings_back_the_flows_of_the_file() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    lab.write("own.flows", "cookie=7,actions=flood")?;
    let port = ControllerPort::open(&lab.switch, 6653)?;
    let rig = Rig::<0>::start(lab, &format!("{CONTROLLER} --fail-mode standalone --flows own.flows"))?;
    let controller = Controller::greet(port.accept()?)?;
    rig.ofctl("del-flows", "")?;
    rig.add_flows("cookie=8,table=1,actions=drop")?;
    drop((controller, port));
    wait_for_status(&rig.weir, "/openflow/standalone", true)?;
    let flows = rig.ofctl("dump-flows", "")?;
    assert!(flows.contains("cookie=0x7") && flows.matches("cookie=").count() == 1, "{flows}");
    Ok(())
}

#[test]
fn unix_sockets_work_both_ways_and_the_dpid_outlasts_a_restart() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (listener, socket) = (UnixListener::bind(lab.directory().join("c0"))?, lab.directory().join("s1"));
    let mut seen = Vec::new();
    for _ in 0..2 {
        let mut weir = Weir::start(&lab, BINARY, "--controller unix:c0 --listen punix:s1")?;
        let mut called = Controller::greet(listener.accept()?.0)?;
        seen.extend([dpid(&mut called)?, dpid(&mut Controller::greet(UnixStream::connect(&socket)?)?)?]);
        weir.stop()?;
        assert!(!socket.exists());
    }
    assert_eq!(seen, [seen[0]; 4]);
    Ok(())
}

#[test]
fn a_peer_with_only_openflow_1_0_is_told_so_and_so_is_the_operator() -> Result<()> {
    needs_root!();
    let rig = Rig::<0>::new()?;
    let mut old = Controller::new(call(&rig.lab.switch, 6653)?);
    old.send_bytes(&[1, 0, 0, 8, 0, 0, 0, 1])?;
    let text =
        old.expect(|message| if let Body::Error(error) = &message.body { Some(error.data.clone()) } else { None })?;
    assert_says(&String::from_utf8(text)?, "1.3");
    assert_says(&old.receive().unwrap_err().to_string(), "closed");
    rig.weir.process.wait_for_output("1.0")
}

#[test]
fn silent_callers_cannot_keep_a_controller_out() -> Result<()> {
    needs_root!();
    let rig = Rig::<0>::new()?;
    let mut first = rig.connect()?;
    let _silent = (0..100).map(|_| call(&rig.lab.switch, 6653)).collect::<Result<Vec<_>>>()?;
    rig.connect()?.barrier()?;
    first.barrier()
}

#[test]
fn a_controller_that_does_not_read_holds_up_neither_packets_nor_other_peers() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    lab.switch.sysctl("net.ipv4.tcp_wmem", "4096 16384 65536")?;
    let port = ControllerPort::open(&lab.switch, 6653)?;
    let rig = Rig::<2>::start(lab, &format!("{CONTROLLER} --packet-in-rate 0"))?;
    let [one, two] = &rig.hosts;
    let _stuck = Controller::greet(port.accept()?)?;
    rig.add_flows("priority=1,actions=flood\npriority=2,udp,actions=controller")?;
    wait_for_ping(one, two.ipv4)?;
    let socket = udp_socket(one, one.ipv4, 0)?;
    wait_until("it has missed packet-ins", || {
        (0..1000).for_each(|_| drop(socket.send_to(&[0; 1400], (two.ipv4, 9))));
        rig.weir.ask("status").is_ok_and(|status| status["openflow"]["controllers"][0]["missed"].as_u64() > Some(0))
    })?;
    traffic::echo(one, two, two.ipv4, 1 << 20)?;
    assert_says(&rig.ofctl("dump-aggregate", "")?, "flow_count=2");
    Ok(())
}

#[test]
fn a_reload_renews_the_files_flows_and_the_sets_and_keeps_the_other_flows() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    lab.write("own.flows", "cookie=1,priority=1,actions=flood")?;
    lab.write("words", "first\n")?;
    let rig = Rig::<2>::start(lab, "--flows own.flows --set bad=words")?;
    let [one, two] = &rig.hosts;
    let add = |set| rig.weir.text(&format!("flows add udp,actions=sec_dpi(patterns={set},policy=discard),flood"));
    for path in ["words", "./words", "bad/words"] {
        assert_says(&add(path).unwrap_err().to_string(), "no set named");
    }
    add("bad")?;
    let (near, far) = (udp_socket(one, one.ipv4, 0)?, udp_socket(two, two.ipv4, 9)?);
    let passes_only = |blocked: &[u8], passed: &[u8]| {
        [blocked, passed].iter().try_for_each(|text| near.send_to(text, (two.ipv4, 9)).map(drop))?;
        traffic::expect(&far, 0, passed)
    };
    wait_for_ping(one, two.ipv4)?;
    passes_only(b"first", b"second")?;

    rig.lab.write("own.flows", "cookie=2,priority=2,actions=flood")?;
    std::fs::remove_file(rig.lab.directory().join("words"))?;
    assert_says(&rig.weir.ask("reload").unwrap_err().to_string(), "cannot read the set bad");
    passes_only(b"first", b"second")?;
    rig.lab.write("words", "second\n")?;
    rig.weir.ask("reload")?;
    passes_only(b"second", b"first")?;
    assert_says(&rig.ofctl("dump-aggregate", "cookie=0/-1")?, "packet_count=6 ");
    assert_says(&rig.ofctl("dump-aggregate", "")?, "flow_count=2");
    assert_says(&rig.ofctl("dump-flows", "cookie=2/-1")?, "priority=2");
    Ok(())
}

#[test]
fn a_policy_can_be_read_but_not_changed() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    lab.write("weir.yaml", "version: 1\nrules:\n  - { name: web, service: tcp/443, action: allow }\n")?;
    let rig = Rig::<2>::start(lab, &format!("weir.yaml {LISTEN}"))?;
    let before = rig.ofctl("dump-aggregate", "")?;
    for (verb, argument) in [
        ("add-flow", "actions=flood"),
        ("del-flows", ""),
        ("packet-out", "in_port=1 packet=ffffffffffff0200000000010800 actions=2"),
    ] {
        assert_says(&rig.ofctl(verb, argument).unwrap_err().to_string(), "EPERM");
    }
    rig.weir.ask("reload")?;
    let count = |text: &str| text.split("flow_count=").nth(1).map(str::to_owned);
    assert_eq!(count(&rig.ofctl("dump-aggregate", "")?), count(&before));
    assert_says(&rig.weir.text("flows dump")?, "verdict(");
    Ok(())
}

#[test]
fn bad_options_are_refused_with_the_cause() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    lab.write("precious", "")?;
    for (arguments, why) in [
        ("--controller ptcp:6653", "use --listen"),
        ("--controller 127.0.0.1", "write tcp:HOST"),
        ("--controller tcp:127.0.0.1 --controller tcp:127.0.0.1:6653", "given twice"),
        ("--listen ptcp:127.0.0.1:6653", "the port comes first"),
        ("--listen ptcp:1 --listen ptcp:1", "cannot listen on ptcp:1:127.0.0.1"),
        ("--listen punix:precious", "it is no socket"),
        ("--listen pssl:1", "needs --openflow-cert"),
        ("--listen ptcp:1 --openflow-cert a --openflow-key b --openflow-ca c", "nothing would use TLS"),
        ("--dpid 12345678901234567", "1 to 16 hexadecimal digits"),
        ("--fail-mode standalone", "--controller"),
        ("--set a=missing", "--set a: cannot read"),
        ("--set a/b=precious", "a set's name"),
    ] {
        assert_says(&format!("{:#}", Weir::start(&lab, BINARY, arguments).err().expect(arguments)), why);
    }
    assert!(lab.directory().join("precious").exists());
    Ok(())
}

#[test]
fn a_rollback_gives_back_a_displaced_flow_and_reads_no_set() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    lab.write("own.flows", "priority=1,actions=flood")?;
    lab.write("words", "first\n")?;
    let rig = Rig::<2>::start(lab, "--flows own.flows --set bad=words")?;
    rig.weir.text("flows add udp,actions=sec_dpi(patterns=bad,policy=discard),flood")?;
    rig.add_flows("cookie=7,priority=9,tcp,actions=drop")?;
    rig.lab.write("own.flows", "priority=9,tcp,actions=flood")?;
    rig.weir.ask("reload --confirm 1s")?;
    std::fs::remove_file(rig.lab.directory().join("words"))?;
    rig.weir.process.wait_for_output("the earlier rules are back")?;
    assert_says(&rig.ofctl("dump-flows", "cookie=7/-1")?, "tcp actions=drop");
    Ok(())
}
