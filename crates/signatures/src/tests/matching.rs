//! Steps, headers, streams, bits and thresholds.

use weir_wire::numbers::tcp::{ACK, ECE, SYN};

use super::*;
use crate::{Action, Limit};

const SECOND: u64 = 1_000_000_000;

#[test]
fn checks_payloads() {
    for (options, good, bad) in [
        (r#"content:"a|00 7c|\;"; nocase;"#, "xA\0|;", "xa\0|"),
        (r#"content:"bc"; offset:1; depth:3;"#, "aabc", "aaabc"),
        (r#"content:"a"; content:"b"; distance:1; within:2;"#, "a...a..b", "ab..b"),
        (r#"content:"b"; content:"a"; distance:-2; within:1;"#, "b.ab", "ba.b"),
        (r#"content:"a"; content:!"b"; within:1;"#, "abac", "abab"),
        (r#"content:"a"; content:!"b"; distance:0; content:"c"; within:1;"#, "acbaac", "acbaa.c"),
        (r#"content:"ab"; startswith; content:"c"; endswith;"#, "abcc", "abcd"),
        (r#"content:!"ab"; isdataat:!1,relative;"#, "abc", "abab"),
        (r#"content:"a"; isdataat:2,relative;"#, "abc", "ab"),
        ("isdataat:2;", "abc", "ab"),
        (r#"content:"="; pcre:"/^\d+$/R";"#, "=x=12", "=12x"),
        (r#"pcre:"/a./i"; content:"z"; within:1;"#, "AxAyz", "Axyz"),
        (r#"content:"a"; pcre:!"/b/"; content:"c"; within:1;"#, "aac", "aacb"),
        ("byte_test:2,>,0x6162,1;", ".ac", ".ab"),
        ("byte_test:2,=,0x6162,0,little;", "ba", "ab"),
        ("byte_test:1,!&,1,0;", "b", "a"),
        ("byte_test:1,=,6,0,bitmask 0xf0;", "a", "A"),
        ("byte_test:4,=,26,0,string,hex;", " 1a;", "26;;"),
        (r#"byte_jump:1,0,string,dec,multiplier 2,post_offset -1; content:"x"; within:1;"#, "2...x", "2..x."),
        (r#"byte_jump:0,0,from_end,post_offset -2; content:"x"; within:1;"#, "..x.", ".x.."),
        (r#"content:":"; byte_extract:1,0,n,relative,string; content:"x"; distance:n; within:1;"#, ":1:2..x", ":2.x"),
        ("byte_math:bytes 1,offset 0,oper +,rvalue 1,result n; byte_test:1,=,n,1;", "ab", "aa"),
        (
            r#"content:":"; base64_decode:relative; base64_data; content:"evil"; startswith;"#,
            ":YQ== :ZXZpbA",
            ":YWV2aWw=",
        ),
        ("dsize:1<>4;", "abc", "abcd"),
    ] {
        let mut rig = tuned(&[options], "");
        assert_eq!([rig.datagram(good), rig.datagram(bad)], [vec![1], vec![]], "{options}");
    }
}

#[test]
fn checks_headers() {
    let (tcp, ping) = (|| Draft::tcp(CLIENT, SERVER), |id| Draft::echo_request(CLIENT.ip(), SERVER.ip(), id));
    let between = |src: &str, dst: &str| Draft::udp(src.parse().unwrap(), dst.parse().unwrap());
    for (rule, good, bad) in [
        ("flags:S,12;", tcp().flags(SYN | ECE), tcp().flags(SYN | ACK)),
        ("flags:+SA;", tcp().flags(SYN | ACK | ECE), tcp().flags(SYN)),
        ("flags:*SE;", tcp().flags(ECE | ACK), tcp().flags(ACK)),
        ("ttl:<5; id:9;", tcp().ttl(4).id(9), tcp().ttl(5).id(9)),
        ("seq:1; ack:2; window:!3;", tcp().seq(1).ack(2).window(4), tcp().seq(1).ack(2).window(3)),
        ("itype:8; icode:0; icmp_id:5;", ping(5), ping(6)),
        ("ipopts:lsrr;", tcp().ip_options(&[1, 131, 3, 4]), tcp().ip_options(&[7, 3, 131, 0])),
        ("ip_proto:!tcp;", ping(1), tcp()),
        ("sameip;", Draft::tcp(CLIENT, CLIENT), tcp()),
        (r#"udp.hdr; content:"|00 50|"; offset:2; depth:2;"#, Draft::udp(CLIENT, SERVER), tcp()),
        ("alert tcp $HOME_NET any -> $EXTERNAL_NET $HTTP_PORTS (", tcp(), Draft::tcp(SERVER, CLIENT)),
        ("alert udp any 7 <> any [1:9,!5] (", between("1.1.1.1:4", "1.1.1.2:7"), between("1.1.1.1:5", "1.1.1.2:7")),
        (
            "alert ip [1.0.0.0/8,!1.1.0.0/255.255.0.0] any -> any any (",
            between("1.2.0.0:1", "1.1.1.2:1"),
            between("1.1.9.9:1", "1.1.1.2:1"),
        ),
        ("alert ip ::/0 any -> any any (", between("[fd00::1]:1", "[fd00::2]:1"), tcp()),
    ] {
        let mut rig = tuned(&[rule], "");
        assert_eq!([rig.alone(good), rig.alone(bad)], [vec![1], vec![]], "{rule}");
    }
}

#[test]
fn a_rule_on_addresses_alone_alerts_once_in_each_direction() {
    let mut rig = tuned(&["", "flow:to_server;"], "");
    assert_eq!(rig.connect().map(|outcome| rig.sids(&outcome)), [vec![1, 2], vec![1]]);
    assert_eq!([rig.up("a"), rig.down("b")], [vec![2], vec![]]);
}

#[test]
fn the_segment_that_completes_a_match_reports_it_once() {
    let mut rig = connected(&[r#"content:"first"; content:"second"; distance:0;"#]);
    assert_eq!([rig.up("fir"), rig.down("chatter"), rig.up("st sec")], [NONE; 3]);
    assert_eq!(
        [rig.up("ond fi"), rig.up("rst"), rig.up(" second"), rig.up("second")],
        [vec![1], vec![], vec![1], vec![]]
    );
}

#[test]
fn depth_counts_from_a_turn_and_from_a_segment() {
    let mut rig = connected(&[r#"content:"PASS "; depth:5;"#, r#"alert tcp-pkt any any -> any any (content:"PASS";"#]);
    assert_eq!(
        [rig.up("USER PASS x"), rig.down("ok"), rig.up("PA"), rig.up("SS y")],
        [vec![2], vec![], vec![], vec![1]]
    );
    assert_eq!(rig.up("PASS z"), [1, 2]);
}

#[test]
fn what_slides_out_of_the_window_causes_no_match() {
    let mut rig = connected(&[r#"content:"evil"; content:!"pardon";"#]);
    assert_eq!(rig.up(format!("pardon{}evil", ".".repeat(1000))), NONE);
    assert!((0..50).all(|_| rig.up([b'.'; 100]).is_empty()));
    assert_eq!(rig.up("evil"), [1]);
}

#[test]
fn no_match_spans_a_gap() {
    let mut rig = connected(&[r#"content:"evil";"#, r#"content:"il"; stream_size:client,=,15;"#]);
    rig.up("ev");
    rig.matcher.gap(rig.flow.as_mut().unwrap(), ToServer, 10);
    assert_eq!(rig.up("il"), [2]);
}

#[test]
fn data_on_a_syn_is_judged_when_the_connection_is_established() {
    let mut rig = tuned(&[r#"flow:established; content:"evil";"#], "");
    assert_eq!([rig.alone(Draft::tcp(CLIENT, SERVER).flags(SYN).payload(b"evil")), rig.up("")], [vec![], vec![1]]);
}

#[test]
fn a_drop_for_data_on_a_syn_does_not_wait() {
    for tuning in ["drop sid 1", "drop sid 1 src 10.0.0.1"] {
        let mut rig = tuned(&[r#"flow:established; content:"evil";"#], tuning);
        assert_eq!(rig.alone(Draft::tcp(CLIENT, SERVER).flags(SYN).payload(b"evil")), [1]);
    }
}

#[test]
fn bits_are_set_before_they_are_read_and_outlive_a_reload() {
    let reader = r#"content:"b"; flowbits:isset,x|y;"#;
    let mut rig = connected(&[reader, r#"content:"a"; flowbits:set,y; noalert;"#, r#"content:"c"; flowbits:unset,y;"#]);
    assert_eq!(
        [rig.up("b"), rig.up("ba"), rig.up("c"), rig.up("b"), rig.up("a")],
        [vec![], vec![1], vec![3], vec![], vec![]]
    );
    let mut next = Rig { flow: rig.flow, ..tuned(&["ttl:0;", reader], "") };
    assert_eq!(next.down("b"), [2]);
}

#[test]
fn counters_and_the_bits_of_hosts() {
    let mut rig = connected(&[r#"content:"a"; flowint:n,+,2; noalert;"#, r#"content:"a"; flowint:n,>,3;"#]);
    assert_eq!([rig.up("a"), rig.up("a")], [vec![], vec![2]]);
    let mut rig =
        tuned(&[r#"content:"a"; xbits:set,x,track ip_src,expire 5;"#, r#"content:"b"; hostbits:isset,x;"#], "");
    assert_eq!([rig.datagram("b"), rig.datagram("a"), rig.datagram("b")], [vec![], vec![1], vec![2]]);
    assert_eq!(rig.alone(Draft::udp(SERVER, CLIENT).payload(b"b")), NONE);
    rig.now = 6 * SECOND;
    assert_eq!(rig.datagram("b"), NONE);
}

#[test]
fn thresholds_are_shared_by_workers() {
    for (option, wanted) in [
        ("threshold:type limit,", "AAddd A"),
        ("threshold:type threshold,", ".A.A. ."),
        ("threshold:type both,", ".Addd ."),
        ("detection_filter:", "..AAA ."),
        ("detection_filter:unique_on src_port,", "....A ."),
    ] {
        let first =
            tuned(&[&format!("drop udp any any -> any any (dsize:0; {option} track by_src, count 2, seconds 9;")], "");
        let mut workers = [Rig::new(first.set.clone()).unwrap(), first];
        let mut send = |turn: u16, now| {
            let rig = &mut workers[usize::from(turn % 2)];
            (rig.flow, rig.now) = (None, now);
            let hits = rig.send(ToServer, &Draft::udp((CLIENT.ip(), turn / 2).into(), SERVER)).hits;
            hits.first().map_or('.', |hit| if hit.alerts { 'A' } else { 'd' })
        };
        let early: String = (0..5).map(|turn| send(turn, 0)).collect();
        assert_eq!(format!("{early} {}", send(0, 10 * SECOND)), wanted, "{option}");
    }
}

#[test]
fn pass_outranks_drop_for_a_packet_or_for_the_connection() {
    let mut rig = connected(&[
        r#"drop tcp any any -> any any (content:"evil";"#,
        "pass tcp any any -> any any (dsize:5;",
        r#"pass tcp any any -> any any (content:"friend";"#,
    ]);
    assert_eq!(
        [rig.up("evil!"), rig.up("evil"), rig.up("evil friend"), rig.down("evil")],
        [vec![], vec![1], vec![], vec![]]
    );
}

#[test]
fn a_drop_by_addresses_holds_for_every_datagram() {
    let mut rig = tuned(&["drop udp 10.0.0.1 any -> any any ("], "");
    for alerts in [true, false] {
        let hits = rig.send(ToServer, &Draft::udp(CLIENT, SERVER)).hits;
        assert!(matches!(hits[..], [hit] if hit.action == Action::Drop && hit.alerts == alerts), "{hits:?}");
    }
}

#[test]
fn runaway_checks_end_at_a_limit_and_spare_the_other_rules() {
    let nested = r#"content:"a"; content:"a"; within:900; content:"a"; within:900; content:"!"; within:1;"#;
    for runaway in [r#"pcre:"/(a|aa)+[bc]/";"#, nested] {
        let mut rig = connected(&[runaway, r#"content:"evil";"#]);
        let outcome = rig.data(ToServer, format!("!{} evil b", "a".repeat(1000)).as_bytes());
        assert_eq!((rig.sids(&outcome), outcome.limits), (vec![2], vec![Limit::Work]), "{runaway}");
    }
}

#[test]
fn common_shapes_of_rules_stay_linear() {
    let mut rig = tuned(
        &[
            r#"content:"a"; content:"a"; distance:0; content:"a"; distance:0; content:"!"; distance:0;"#,
            r#"content:"a"; pcre:"/\d/R";"#,
            r#"content:"a"; content:!"?"; pcre:!"/\d/"; content:"!"; within:1;"#,
        ],
        "",
    );
    assert_eq!(rig.datagram(format!("!{}", "a".repeat(20_000))), NONE);
}
