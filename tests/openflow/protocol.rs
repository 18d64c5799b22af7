//! The protocol, as `ovs-ofctl` speaks it and as a script does.

use anyhow::{Result, bail};
use weir_lab::controller::{Controller, encoded};
use weir_lab::traffic::{Conversation, Datagrams, pings, udp_socket, wait_for_ping};
use weir_lab::{Process, RawSocket, assert_says, needs_root, wait_until};
use weir_openflow::error::{BadRequest, Refusal, RoleRequestFailed};
use weir_openflow::flow::{Instruction, WireAction};
use weir_openflow::message::numbers::{flow, removal, role, topic};
use weir_openflow::message::*;

use crate::rig::Rig;

/// A connection that gets asynchronous messages.
fn listener<const HOSTS: usize>(rig: &Rig<HOSTS>) -> Result<Controller> {
    let mut controller = rig.connect()?;
    controller.send(Body::SetConfig(Config { flags: 0, miss_send_len: 128 }))?;
    controller.barrier().map(|()| controller)
}

fn removed(controller: &mut Controller) -> Result<FlowRemoved> {
    controller.expect(|message| if let Body::FlowRemoved(flow) = &message.body { Some(flow.clone()) } else { None })
}

#[track_caller]
fn assert_refused(answer: Body, error: impl Into<Refusal>) {
    assert!(matches!(&answer, Body::Error(it) if it.code == error.into().code), "{answer:?}");
}

#[track_caller]
fn assert_fails(outcome: Result<String>, words: &str) {
    assert_says(&format!("{:#}", outcome.expect_err(words)), words);
}

#[test]
fn ovs_ofctl_understands_every_reply() -> Result<()> {
    needs_root!();
    let rig = Rig::<2>::new()?;
    let group = "group_id=1,type=select,bucket=weight:3,actions=set_field:9->udp_dst,output:2";
    rig.ofctl("add-group", group)?;
    rig.ofctl("add-meter", "meter=1,kbps,burst,stats,band=type=drop,rate=9000,burst_size=500")?;
    rig.add_flows("udp,actions=meter:1,group:1\ntable=9,priority=5,actions=drop")?;
    rig.ofctl("mod-flows", "table=9,actions=output:1")?;
    let replies = [
        ("show", "n_tables:255, n_buffers:0"),
        ("dump-desc", "Manufacturer: weir"),
        ("get-frags", "normal"),
        ("dump-flows", "priority=5 actions=output:1"),
        ("dump-aggregate", "flow_count=2"),
        ("dump-tables", "table 9:\n    active=1,"),
        ("dump-table-features", "max_entries=1000000"),
        ("dump-ports", "2 ports"),
        ("dump-ports-desc", "state:      LIVE"),
        ("queue-stats", "0 queues"),
        ("queue-get-config", "OFPT_QUEUE_GET_CONFIG_REPLY"),
        ("dump-groups", group),
        ("dump-group-stats", "ref_count=1"),
        ("dump-group-features", "Types:  0xf"),
        ("dump-meters", "type=drop rate=9000 burst_size=500"),
        ("meter-stats", "flow_count:1"),
        ("meter-features", "band_types: drop dscp_remark"),
    ];
    for (verb, words) in replies {
        let reply = rig.ofctl(verb, "")?;
        assert_says(&reply, words);
        assert!(!reply.contains("***"), "{reply}");
    }
    assert_fails(rig.ofctl("add-flow", "actions=group:9"), "OFPBAC_BAD_OUT_GROUP");
    assert_fails(rig.ofctl("add-flow", "check_overlap,ip,actions=drop"), "OFPFMFC_OVERLAP");
    assert_fails(rig.ofctl("add-group", group), "OFPGMFC_GROUP_EXISTS");
    assert_fails(rig.ofctl("set-frags", "drop"), "OFPSCFC_BAD_FLAGS");
    rig.ofctl("del-groups", "")?;
    assert_says(&rig.ofctl("dump-aggregate", "")?, "flow_count=1");
    Ok(())
}

#[test]
fn a_bundle_replaces_all_flows_or_none() -> Result<()> {
    needs_root!();
    let rig = Rig::<2>::new()?;
    let [one, two] = &rig.hosts;
    rig.add_flows("cookie=1,actions=flood")?;
    wait_for_ping(one, two.ipv4)?;
    let changes =
        "flow delete\ngroup add group_id=1,type=all,bucket=output:1,bucket=output:2\nflow add cookie=2,actions=";
    rig.lab.write("bad.bundle", format!("{changes}group:2"))?;
    assert_fails(rig.ofctl("bundle", "bad.bundle"), "OFPBAC_BAD_OUT_GROUP");
    assert_says(&rig.ofctl("dump-flows", "")?, "cookie=0x1,");
    rig.lab.write("good.bundle", format!("{changes}group:1"))?;
    rig.ofctl("bundle", "good.bundle")?;
    assert_says(&rig.ofctl("dump-flows", "")?, "cookie=0x2,");

    // A datagram is not sent again, so one that met empty tables would end the test.
    let talk = Datagrams::open(one, two, 0, (two.ipv4, 0).into())?;
    rig.lab.write("same.flows", "delete\nadd actions=flood")?;
    std::thread::scope(|scope| {
        let bundles = scope.spawn(|| (0..10).try_for_each(|_| rig.ofctl("--bundle add-flows", "same.flows").map(drop)));
        while !bundles.is_finished() {
            talk.talk()?;
        }
        bundles.join().expect("no panic")
    })
}

#[test]
fn after_a_barrier_no_packet_passes_by_a_deleted_flow_and_its_counters_are_exact() -> Result<()> {
    needs_root!();
    let rig = Rig::<2>::new()?;
    let ([one, two], mut controller) = (&rig.hosts, listener(&rig)?);
    rig.add_flows("priority=1,actions=flood\npriority=2,udp,actions=drop")?;
    rig.add_flows("cookie=7,priority=3,send_flow_rem,udp,actions=ct(commit),normal")?;
    let talk = Datagrams::open(one, two, 0, (two.ipv4, 0).into())?;
    (1..200).try_for_each(|_| talk.talk())?;
    controller.send(Body::FlowMod(FlowMod { cookie: 7, cookie_mask: u64::MAX, ..FlowMod::new(flow::DELETE) }))?;
    let flow = removed(&mut controller)?;
    assert_eq!((flow.reason, flow.traffic.packets, flow.traffic.bytes), (removal::DELETE, 400, 400 * 47));
    controller.barrier()?;
    talk.0[0].send(b"late")?;
    wait_until("the datagram is dropped", || {
        rig.ofctl("dump-aggregate", "udp").is_ok_and(|sum| sum.contains("packet_count=1 "))
    })?;

    rig.add_flows("cookie=8,hard_timeout=1,send_flow_rem,sctp,actions=drop")?;
    let flow = removed(&mut controller)?;
    assert_eq!((flow.cookie, flow.reason), (8, removal::HARD_TIMEOUT));
    Ok(())
}

#[test]
fn ovs_ofctl_monitors_packets_and_ports() -> Result<()> {
    needs_root!();
    let rig = Rig::<2>::new()?;
    let [one, two] = &rig.hosts;
    rig.add_flows("cookie=5,dl_type=0x88b5,actions=controller(userdata=01.02),output:2\npriority=0,actions=flood")?;
    let mut command = rig.lab.switch.command("ovs-ofctl");
    command.args("-O OpenFlow13 --no-names --unixctl=none monitor tcp:127.0.0.1:6653 65534".split(' '));
    let (monitor, tap) = (Process::spawn(command)?, RawSocket::open(two, "eth0")?);
    let packet = format!("in_port=1,packet={}88b5{},actions=table", "02".repeat(12), "00".repeat(46));
    wait_until("the monitor has a packet", || {
        rig.ofctl("packet-out", &packet).is_ok() && monitor.output().contains("NXT_PACKET_IN2")
    })?;
    monitor.wait_for_output("cookie=0x5 total_len=60 in_port=1 (via action)")?;
    monitor.wait_for_output("userdata=01.02")?;
    tap.receive(|frame| frame[12..14] == [0x88, 0xb5])?;

    wait_for_ping(one, two.ipv4)?;
    rig.lab.switch.run("ovs-ofctl -O OpenFlow13 mod-port tcp:127.0.0.1:6653 2 no-forward")?;
    assert!(!pings(one, two.ipv4));
    monitor.wait_for_output("NO_FWD")?;
    one.run("ip link set eth0 down")?;
    monitor.wait_for_output("LINK_DOWN")
}

#[test]
fn only_the_master_changes_the_tables() -> Result<()> {
    needs_root!();
    let rig = Rig::<0>::new()?;
    let (mut old, mut new) = (rig.connect()?, rig.connect()?);
    let master = |generation| Role { role: role::MASTER, generation };
    assert_eq!(old.ask(Body::RoleRequest(master(1)))?, Body::RoleReply(master(1)));
    assert_eq!(new.ask(Body::RoleRequest(master(2)))?, Body::RoleReply(master(2)));
    assert_refused(old.ask(Body::FlowMod(FlowMod::new(flow::ADD)))?, BadRequest::IsSlave);
    assert_refused(old.ask(Body::RoleRequest(master(1)))?, RoleRequestFailed::Stale);
    new.send(Body::FlowMod(FlowMod::new(flow::ADD)))?;
    new.barrier()?;
    assert_says(&rig.ofctl("dump-aggregate", "")?, "flow_count=1");
    Ok(())
}

#[test]
fn malformed_messages_harm_only_their_own_connection() -> Result<()> {
    needs_root!();
    let rig = Rig::<2>::new()?;
    let (mut bystander, mut culprit) = (rig.connect()?, rig.connect()?);
    rig.add_flows("actions=flood")?;
    let whole = encoded([Message::new(9, Body::FlowMod(FlowMod::new(flow::ADD)))])?;
    for length in HEADER_BYTES..whole.len() {
        let cut = [&whole[..3], &[length as u8], &whole[4..length]].concat();
        culprit.send_bytes(&cut)?;
        let answer = culprit.receive()?;
        assert!(matches!(&answer, Message { xid: 9, body: Body::Error(error), .. } if error.data == cut), "{answer:?}");
    }
    culprit.send_bytes(&[4, 2, 0, 0, 0, 0, 0, 0])?;
    assert_refused(culprit.receive()?.body, BadRequest::BadLen);
    assert_fails(culprit.receive().map(|message| format!("{message:?}")), "closed the connection");
    bystander.barrier()?;
    wait_for_ping(&rig.hosts[0], rig.hosts[1].ipv4)
}

#[test]
fn a_subscriber_gets_alerts_with_their_packets_and_can_read_the_cluster() -> Result<()> {
    needs_root!();
    let rig = Rig::<2>::new()?;
    let ([one, two], mut controller) = (&rig.hosts, rig.connect()?);
    controller.send(Extension::Subscribe(Subscription { topics: topic::ALERTS, max_len: 14, properties: vec![] }))?;
    let actions = ["sec_vscan(ports=3,time=600,by=src,id=10)", "normal"];
    let actions = actions.map(|text| WireAction::Text(text.into())).into();
    let instructions = vec![Instruction::ApplyActions(actions)];
    controller.send(Body::FlowMod(FlowMod { cookie: 6, instructions, ..FlowMod::new(flow::ADD) }))?;
    controller.barrier()?;
    let socket = udp_socket(one, one.ipv4, 0)?;
    (1..=4).try_for_each(|port| socket.send_to(b"?", (two.ipv4, port)).map(drop))?;

    let alert = controller.expect(|message| match &message.body {
        Body::Experimenter(message) => message.extension().ok(),
        _ => None,
    })?;
    let Extension::Alert(Alert { cookie: 6, in_port: 1, value: Real(4.0), time, about, .. }) = alert else {
        bail!("{alert:?}")
    };
    assert!(std::time::UNIX_EPOCH.elapsed()?.as_secs().abs_diff(time / 1_000_000_000) < 600);
    assert_eq!((about.detector.as_deref(), about.cluster), (Some("sec_vscan"), Some(10)));
    assert_eq!((about.source, about.packet_len), (Some(one.ipv4.into()), Some(43)));
    assert_eq!(about.packet, Some([&two.mac()[..], &one.mac(), &[8, 0]].concat()));

    let answer = controller.ask(Request::Experimenter(ClusterStats::request()))?;
    let Body::MultipartReply(Part { body: Reply::Experimenter(reply), .. }) = answer else { bail!("{answer:?}") };
    let [cluster] = &ClusterStats::of_reply(&reply)?[..] else { bail!("{reply:?}") };
    assert_eq!((cluster.cookie, cluster.threshold, cluster.about.cluster), (6, Real(3.0), Some(10)));
    assert_eq!(cluster.about.levels, Some(vec![Level::new(4.0, Some(one.ipv4.into()), None)]));
    Ok(())
}
