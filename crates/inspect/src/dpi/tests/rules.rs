//! The action among rules: parameters, clusters, reloads and traces.

use weir_engine::{SECOND, Verdict};

use super::*;

const ONE_DIRECTION: &str = "tcp,tp_dst=80,actions=sec_dpi(patterns=words,policy=discard),output:2
    priority=1,actions=output:2";

#[test]
fn refuses_wrong_parameters() {
    for (parameters, words, complaint) in [
        ("", WORDS, "needs `patterns=FILE`"),
        ("rules=words,patterns=words", WORDS, "give `patterns` and `rules` to an action each"),
        ("patterns=words,tuning=words", WORDS, "`tuning` is for `rules`"),
        ("patterns=words,on_limit=drop", WORDS, "needs a policy other than alert"),
        ("patterns=words,depth=0", WORDS, "`depth` must be a number of bytes"),
        ("patterns=words,midstream=yes", WORDS, "`midstream` must be 0 or 1"),
        ("patterns=words", "\n", "pattern file `words`: it has no patterns"),
        ("patterns=words", "a\nb|zz|", "pattern file `words`: line 2, column 3"),
    ] {
        let error = pipeline(&format!("actions=sec_dpi({parameters})"), words, None).err().unwrap();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn searches_every_kind_of_datagram_by_itself() {
    let long = "|00 ff 1b|".to_owned() + &"x".repeat(100);
    let mut link = Link::with(pipeline(DISCARD, &format!("ab\n\n{long}"), None).unwrap(), Settings::default());
    let (src, dst, bytes) = (link.client, link.server, [&[0, 0xff, 0x1b][..], &[b'x'; 100]].concat());
    let (icmp, other) = (Draft::echo_request(src.ip(), dst.ip(), 1), Draft::ip(src.ip(), dst.ip(), 47));
    for draft in [Draft::udp(src, dst), Draft::sctp(src, dst), icmp, other] {
        let fates = [&b"a"[..], &bytes, b"b", &bytes[1..]].map(|data| link.send(draft.clone().payload(data)));
        assert_eq!(fates, [Passed, Discarded, Passed, Passed]);
    }
    assert_eq!(link.lines(), [3; 4]);
    assert_eq!(link.alerts[0].signature.name, format!("pattern match: |00 ff 1b|{}...", "x".repeat(61)));
}

#[test]
fn learns_of_acknowledgements_that_other_rules_forward() {
    let mut link = Link::open(ONE_DIRECTION);
    assert_eq!([link.up(0, "ano"), link.down(0, "another"), link.acknowledge(3)], [Passed; 3]);
    assert!(held() > 0);
    link.wait(SECOND);
    assert_eq!(held(), 0);
    assert_eq!(link.up(3, "ther"), Discarded);
}

#[test]
fn signatures_without_room_meet_a_limit() {
    let rule = "alert http any any -> any any (http.uri; content:\"/forbidden\"; sid:1;)";
    let head = format!("GET / HTTP/1.1\r\nCookie: {}", "a".repeat(5000));
    let limit = Reason::InspectionLimit;
    for (policy, fates) in [("discard", [Dropped(limit), Discarded]), ("alert", [Unseen(limit), Passed])] {
        let pipeline = pipeline(&format!("actions=sec_dpi(rules=words,policy={policy}),output:2"), rule, None);
        let mut link = Link::with(pipeline.unwrap(), Settings { inspection_memory: 10_000, ..Settings::default() });
        link.handshake();
        assert_eq!(link.up(0, &head[..100]), Passed);
        assert_eq!([link.up(100, &head[100..]), link.up(head.len() as u32, "a")], fates);
        assert_eq!(link.alerts[0].signature.id, 900_000_007);
    }
}

#[test]
fn works_on_established_packets_alone() {
    let mut link = Link::open(
        "ip,ct_state=-trk,actions=ct(table=1)
        table=1,ip,ct_state=+trk+new,actions=ct(commit),output:2
        table=1,ip,ct_state=+trk+est,actions=sec_dpi(patterns=words,policy=discard),output:2",
    );
    assert_eq!([link.up(3, "ther"), link.up(0, "ano")], [Passed, Discarded]);
}

#[test]
fn remembers_a_segment_that_a_later_rule_dropped() {
    let mut link = Link::open(
        "actions=sec_dpi(patterns=words,policy=discard),goto_table:1
        table=1,ip,nw_ttl=64,actions=output:2",
    );
    assert_eq!([link.up(0, "an"), link.send(link.upward(2, "X").ttl(9))], [Passed, Dropped(Reason::NoRule)]);
    assert_eq!([link.up(3, "ther"), link.up(2, "o"), link.up(2, "X")], [Passed, Discarded, Discarded]);
}

#[test]
fn members_of_a_cluster_judge_by_their_own_files() {
    let mut link = Link::open(
        "actions=sec_dpi(patterns=words,id=1),sec_dpi(patterns=decoy,id=1,policy=redirect:3),\
            sec_dpi(patterns=poison,id=1,policy=discard),output:2",
    );
    assert_eq!([link.up(0, "another poi"), link.up(11, "son"), link.up(14, "dec")], [Passed, Discarded, Discarded]);
    assert_eq!([link.up(17, "oy"), link.down(0, "")], [Redirected; 2]);
    assert_eq!(link.lines(), [2, 1, 1]);
}

#[test]
fn a_cluster_joins_what_several_rules_see() {
    let mut link = Link::open(
        "ip,nw_ttl=9,actions=sec_dpi(patterns=other,id=1+2),output:2
        priority=1,actions=sec_dpi(patterns=words,id=1,policy=discard),output:2",
    );
    assert_eq!([link.send(link.upward(0, "ano").ttl(9)), link.up(3, "ther")], [Passed, Discarded]);
}

#[test]
fn a_match_may_span_a_reload() {
    for (words, first, rest) in [(WORDS, "a forbid", "den phrase"), ("brand new", "a brand ", "new")] {
        let mut link = Link::open(DISCARD);
        assert_eq!([link.up(0, first), link.acknowledge(8)], [Passed; 2]);
        link.reload(DISCARD, words);
        assert_eq!(link.up(8, rest), Discarded);
    }
}

#[test]
fn a_reload_judges_only_what_is_sent_after_it() {
    let mut link = Link::open(DISCARD);
    assert_eq!(link.up(0, "novel"), Passed);
    link.reload(DISCARD, "novel");
    assert_eq!([link.up(5, "another"), link.up(0, "novel")], [Passed, Discarded]);
}

#[test]
fn a_verdict_outlives_a_reload_unless_the_policy_becomes_alert() {
    let mut link = Link::open(DISCARD);
    assert_eq!(link.up(0, "another"), Discarded);
    link.reload("actions=sec_dpi(patterns=renamed,policy=redirect:3),output:2", "");
    assert_eq!(link.up(0, "another"), Redirected);
    link.reload(ALERT, WORDS);
    assert_eq!(link.up(0, "another"), Passed);
}

#[test]
fn joins_a_connection_that_the_tracker_knew_before() {
    let mut link = Link::open("ip,actions=ct(commit),output:2");
    assert_eq!([link.up(0, "earlier"), link.acknowledge(7)], [Passed; 2]);
    link.reload(
        "ip,actions=ct(commit,table=1)\ntable=1,actions=sec_dpi(patterns=words,policy=discard),output:2",
        WORDS,
    );
    assert_eq!([link.up(7, "ano"), link.acknowledge(10), link.up(10, "ther")], [Passed, Passed, Discarded]);
}

#[test]
fn a_trace_judges_the_payload_and_changes_nothing() {
    let mut link = Link::open(DISCARD);
    let verdicts = ["another", "ano"].map(|data| link.worker.trace(&link.upward(0, data).finish(), 1, None).verdict);
    assert_eq!(verdicts, [Verdict::Discarded("sec_dpi"), Verdict::Forwarded]);
    assert_eq!([link.up(0, "one"), link.up(3, "ther")], [Passed; 2]);
}
