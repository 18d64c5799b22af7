//! Rules that time out and learn in a replay, and Open vSwitch's extensions in a trace.

use anyhow::Result;
use weir_engine::SECOND;

use crate::Desk;

/// Which of the packets come out. Each is at a time in milliseconds.
fn passing(flows: &str, packets: &[(u64, &str)], arguments: &str) -> Result<(Vec<u64>, String)> {
    const START: u64 = 1_700_000_000 * SECOND;
    let desk = Desk::new(flows);
    let record = |&(time, packet)| (START + time * 1_000_000, weir_openflow::parse_packet(packet, b"").unwrap().frame);
    weir_capture::save(&desk.path("in.pcap"), packets.iter().map(record))?;
    let outcome = desk.weir(&format!("replay in.pcap --flows f.flows --out out.pcap{arguments}"));
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
    let sent = weir_capture::load(&desk.path("out.pcap"))?;
    Ok((sent.iter().map(|(time, _)| (time - START) / 1_000_000).collect(), outcome.stderr))
}

#[test]
fn timeouts_run_on_the_clock_of_the_capture() -> Result<()> {
    let flows = "tcp,hard_timeout=10,actions=2\nudp,idle_timeout=5,actions=2";
    let (tcp, udp) =
        ([0, 9990, 10_030].map(|time| (time, "tcp")), [4999, 9998, 14_997, 20_800].map(|time| (time, "udp")));
    let mut packets = [&tcp[..], &udp].concat();
    packets.sort();
    let (passed, notes) = passing(flows, &packets, " --workers 2")?;
    assert_eq!(passed, [0, 4999, 9990, 9998, 14_997]);
    assert!(notes.contains("using one worker: rules time out"), "{notes}");
    Ok(())
}

#[test]
fn a_learned_rule_is_there_for_the_next_packet() -> Result<()> {
    let flows = "udp,tp_dst=7,actions=learn(table=0,hard_timeout=60,dl_type=0x800,nw_proto=6,nw_src,load:1->reg0[],output:udp_src[])";
    let [knock, other, guest, stranger] = [
        "udp,nw_src=10.0.0.1,tp_src=2,tp_dst=7",
        "udp,nw_src=10.0.0.2,tp_src=2,tp_dst=8",
        "tcp,nw_src=10.0.0.1",
        "tcp,nw_src=10.0.0.2",
    ];
    let packets = [
        (0, guest),
        (1, knock),
        (1, guest),
        (2, other),
        (3, stranger),
        (50_000, knock),
        (109_999, guest),
        (110_020, guest),
    ];
    assert_eq!(passing(flows, &packets, "")?.0, [1, 109_999]);
    Ok(())
}

#[test]
fn a_trace_shows_what_is_moved_and_what_would_be_learned() {
    let desk = Desk::new(
        "tcp,actions=push:tcp_dst[],pop:reg0[0..15],ct(commit,zone=reg0[0..15],exec(load:1->ct_label[64])),resubmit(5,1)
table=1,in_port=5,actions=learn(table=2,idle_timeout=9,dl_dst=dl_src,output:in_port[]),clone(2),exit",
    );
    let shown = desk.weir("trace --flows f.flows tcp,tp_dst=80,dl_src=2:0:0:0:0:9").success();
    let effects: Vec<_> = shown.lines().filter_map(|line| line.strip_prefix("    -> ")).collect();
    let expected = [
        "pushed 0x50 from tp_dst",
        "reg0[0..15] is now 0x50",
        "ct in zone 80: +new+trk, committed",
        "exec: ct_mark is 0x0, ct_label is 0x10000000000000000",
        "resubmit, as if from port 5",
        "would learn: table=2,priority=32768,idle_timeout=9,dl_dst=02:00:00:00:00:09 actions=output:1",
        "clone: a copy goes on",
        "sent to port 2, unchanged",
        "exit: the remaining actions are skipped",
    ];
    assert_eq!(effects, expected);
}
