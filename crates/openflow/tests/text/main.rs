//! What the parser says about wrong rules, and that no text makes it panic. `tests/flows.rs` at the top of the
//! project compares the meaning of right ones with Open vSwitch.

mod files;
mod printing;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use weir_engine::security::Files;
use weir_engine::{Action, Match, Rule, port};
use weir_openflow::{Errors, describe_packet, parse_flows, parse_packet};
use weir_wire::{Field, Frame, Headers, Meta, Packet};

fn parse(text: &str) -> Result<Vec<Rule>, Errors> {
    parse_flows("f", text, &[], &mut Files::new(|_| Err(String::new())), &Default::default())
        .map(|entries| entries.rules)
}

#[test]
fn a_dump_is_read_as_it_is() {
    let dump = "NXST_FLOW reply (xid=0x4): flags=[more]\n \
        cookie=0x2a, duration=3.1s, table=1, n_packets=0, n_bytes=0, idle_age=3, priority=5,arp,nw_src=0.0.0.9 actions=NORMAL\n\
        OFPST_FLOW reply (OF1.3) (xid=0x2):\n\
        add reset_counts actions= # nothing";
    let [first, second] = &parse(dump).unwrap()[..] else { panic!("not two rules") };
    let matches = Match::default().with(Field::EthType, 0x806).with(Field::ArpSpa, 9);
    assert_eq!((first.identity(), first.cookie, first.origin.line), ((1, 5, &matches), 42, 2));
    assert_eq!(first.actions, [Action::Output(port::NORMAL)]);
    assert_eq!((second.priority, second.actions.len(), &*second.text), (32_768, 0, "reset_counts actions="));
}

/// A rule with `^` before the place of its error, and a part of what is said about it.
const REFUSALS: &[(&str, &str)] = &[
    ("ip^", "has no actions"),
    ("app=^tsl,actions=1", "did you mean `tls`?"),
    ("app=^https,actions=1", "did you mean `tls`?"),
    ("app=tls,^app=http,actions=1", "write a rule for each"),
    ("^hots=a.test,actions=1", "did you mean `host`?"),
    ("host=^https://a.test,actions=1", "without a scheme"),
    ("host=^.a.test,actions=1", "*.example.org"),
    ("host=^,actions=1", "expected a name"),
    ("^class=bulk,actions=1", "--classes"),
    ("^server_dns=a.test,actions=1", "--resolver"),
    ("^client_dhcp=prn-*,actions=1", "--dhcp-port"),
    ("^tp_dst=80,actions=1", "put `tcp`, `udp`"),
    ("ipv6,^nw_src=1.1.1.1,actions=1", "only IPv4"),
    ("ip,^arp_spa=1.1.1.1,actions=1", "only ARP"),
    ("udp,^tcp_flags=+syn,actions=1", "only TCP"),
    ("tcp,^icmp_type=8,actions=1", "only ICMP"),
    ("icmp,^tp_dst=256,actions=1", "only TCP, UDP or SCTP"),
    ("icmp6,icmp_type=136,^nd_sll=0:0:0:0:0:1,actions=1", "icmp_type=135"),
    ("tcp,nw_frag=later,^tp_dst=1,actions=1", "no later fragment"),
    ("ip,ct_state=+trk,^ct_nw_src=1.1.1.1,actions=1", "+trk-inv"),
    ("tcp,ct_state=+new,^ct_tp_dst=1,actions=1", "ct_nw_proto=6"),
    ("tcp,^udp,actions=1", "conflicts with `tcp`"),
    ("ip,nw_src=10.1.0.0/16,^nw_src=10.0.0.0/8,actions=1", "conflicts"),
    ("dl_vlan=0xffff,^dl_vlan_pcp=1,actions=1", "conflicts"),
    ("priority=1,^priority=2,actions=1", "given twice"),
    ("vlan_vid=^5,actions=1", "dl_vlan=5 or vlan_vid=0x1005"),
    ("ip,nw_src=^1.2.3.256,actions=1", "an IPv4 address"),
    ("dl_vlan=^4096,actions=1", "the most is 4095"),
    ("^dl_type=0x8100,actions=1", "behind all VLAN tags"),
    ("ipv6,^nw_proto=44,actions=1", "nw_frag=later"),
    ("ip,nw_tos=^5,actions=1", "write 4"),
    ("tcp,tp_dst=^010,actions=1", "octal"),
    ("tcp,tp_dst=^80-90,actions=1", "no ranges"),
    ("ip,nw_src=^fd00::1/64,actions=1", "ipv6_src"),
    ("tcp,tp_dst^ = 80,actions=1", "expected a number"),
    ("ct_state=+trk+^esta,actions=1", "`est`?"),
    ("ip,^output:1", "behind actions="),
    ("actions=^outptu:1", "`output`?"),
    ("actions=^accept", "`normal`"),
    ("actions=^deny", "`drop`"),
    ("actions=1,^priority=5", "before actions="),
    ("actions=output:^0", "no port 0"),
    ("ip,actions=ct^(commit,nat(src=1.1.1.1)", "never closed"),
    ("ip,actions=ct(^comit)", "`commit`?"),
    ("ip,actions=ct(^nat(src=1.1.1.1))", "needs `commit`"),
    ("tcp,actions=ct(^balance(backend=1.1.1.1:1))", "needs `commit`"),
    ("ip,actions=ct(commit,^balance(backend=1.1.1.1:1))", "only TCP, UDP or SCTP"),
    ("tcp,actions=ct(commit,nat,^balance(backend=1.1.1.1:1))", "exclude each other"),
    ("tcp,actions=ct(commit,^balance(persistent))", "needs a backend"),
    ("tcp,actions=ct(commit,balance(backend=^1.1.1.1))", "an address and a port"),
    ("tcp,actions=ct(commit,balance(backend=^[::1]:1))", "only IPv6"),
    ("tcp,actions=ct(commit,balance(backend=^0.0.0.0:1))", "no server can listen"),
    ("tcp,actions=ct(commit,balance(backend=1.1.1.1:1*^65536))", "65535"),
    ("udp6,actions=ct(commit,balance(backend=[::1]:1,backend=^[::1]:1*2))", "twice"),
    ("tcp,actions=ct(commit,balance(backend=1.1.1.1:1,^check(rise=1)))", "needs `tcp` or `http`"),
    ("tcp,actions=ct(commit,balance(backend=1.1.1.1:1,check(http=^health)))", "starts with `/`"),
    ("tcp,actions=ct(commit,balance(backend=1.1.1.1:1,check(tcp,fall=^0)))", "1 or more"),
    ("tcp,actions=ct(commit,balance(backend=1.1.1.1:1,check(tcp,interval=^nan)))", "seconds"),
    ("udp,actions=set_field:1->^tp_dst", "udp_dst"),
    ("^reg16=1,actions=1", "no registers"),
    ("reg1=1,^xreg0=2,actions=1", "conflicts with `reg1=1`"),
    ("ip,^nw_ttl[0..3]=1,actions=1", "only as a whole"),
    ("reg0[0..3]=1,^reg0[3..4]=1,actions=1", "conflicts"),
    ("reg0[0..3]=1,^reg0=0x10/0x10,actions=1", "conflicts"),
    ("^nw_src[0..7]=1,actions=1", "only IPv4"),
    ("^pbb_isid=1,actions=1", "dl_type=0x88e7"),
    ("ipv6,ipv6_exthdr=+^hopp,actions=1", "`hop`?"),
    ("actions=set_field:1->^minute_of_week", "cannot be changed"),
    ("actions=normal(^tabel=1)", "did you mean `table`"),
    ("actions=^normal(domain=1)", "normal(table=N)"),
    ("actions=normal(table=1,router=^1:0:0:0:0:1)", "one station"),
    ("actions=next_hop(mac=2:0:0:0:0:1,table=1,routed=^1)", "takes no value"),
    ("actions=^choose_link(among=reg0)", "`first=PORTS` or `hash=PORTS`"),
    ("actions=choose_link(first=1,^hash=2)", "one list"),
    ("actions=choose_link(first=1+2+^1)", "listed twice"),
    ("actions=choose_link(first=1+^flood)", "not supported here"),
    ("actions=choose_link(first=1*^2)", "only `hash`"),
    ("actions=choose_link(hash=1*^0)", "the least is 1"),
    ("actions=choose_link(first=1@^2)", "needs `among"),
    ("actions=choose_link(first=1@^32,among=reg0)", "31"),
    ("actions=choose_link(first=1+^2,among=reg0[5])", "no bit 1"),
    ("actions=set_chain(^0)", "from 1 to 32767"),
    ("actions=set_chain(^32768)", "from 1 to 32767"),
    ("actions=set_chain(1,^back)", "`reverse`"),
    ("actions=^set_chain()", "set_chain(ID)"),
    ("actions=write_actions(^set_chain(1))", "cannot stand in"),
    ("actions=clock(zone=^Mars/Olympus)", "time zone"),
    ("actions=route(mtu=^67)", "68"),
    ("actions=route(^mss=1400)", "argument"),
    ("actions=route(from=^224.0.0.1)", "one host"),
    ("actions=route(from=10.0.0.1+^10.0.0.2)", "one address of each"),
    ("actions=write_actions(^route)", "cannot stand in"),
    ("ip,actions=^tcp_option(30->reg0[0])", "only TCP"),
    ("tcp,actions=tcp_option(^1->reg0[0])", "least is 2"),
    ("tcp,actions=tcp_option(30->^reg0)", "one bit"),
    ("tcp,actions=tcp_option(30->^nw_ttl[0])", "one bit"),
    ("actions=reject:^1", "takes no value"),
    ("tcp,actions=^ct(commit,reverse,nat(src=1.1.1.1))", "`reverse`"),
    ("app=any(tls,^htttp),actions=1", "did you mean `http`"),
    ("host=none(a.org,^),actions=1", "expected a name"),
    ("^server_dns=any(a.org),actions=1", "no DNS server"),
    ("app=tls,^app=ssh,actions=1", "app=any("),
    ("^tun_metadata0=1,actions=1", "not supported"),
    ("^delete ip", "not supported"),
    ("in_port=^eth0,actions=1", "unknown port `eth0`"),
    ("actions=^eth0", "output:eth0"),
    ("actions=output:^-1", "number or name"),
    ("actions=output:^TABLE", "`TABLE` is not supported"),
    ("actions=output:^xxreg0", "at most 64 bits"),
    ("actions=^output(port=1,max_len=100)", "does not truncate"),
    ("actions=controller(^pause)", "not supported"),
    ("actions=controller(reason=^group)", "not supported"),
    ("actions=controller(userdata=^0g)", "hexadecimal"),
    ("actions=^multipath(eth_src,0,hrw,2,0,reg0[])", "not supported"),
    ("actions=learn(^result_dst=reg0[0])", "not supported"),
    ("ip,actions=learn(^ip_dst=ip_src)", "eth_type=0x800"),
    ("actions=learn(load:1->^ct_mark)", "only inside ct()"),
    ("actions=move:^reg0->dl_src", "has 32 bits"),
    ("ip,actions=push:^nw_tos", "ip_dscp"),
    ("actions=pop:^ct_label", "only inside ct()"),
    ("actions=push_vlan:0x8100,set_field:1->^vlan_vid", "set_field:0x1001->vlan_vid"),
    ("actions=pop_pbb,set_field:1->^pbb_isid", "backbone"),
    ("actions=1,^meter:1", "the order is meter"),
    ("actions=clone(^verdict(allow))", "cannot stand in `clone`"),
    ("actions=write_actions(^exit)", "cannot stand in `write_actions`"),
    ("actions=conjunction(1,1/2),^1", "only `note`"),
    ("^group_id=1,type=all", "`group add`"),
    ("group ^delete group_id=1", "not supported"),
    ("group add group_id=1,type=select,^selection_method=hash", "not supported"),
    ("group add group_id=1,type=all,bucket=^learn()", "cannot stand in a bucket"),
    ("group add group_id=1,type=all,bucket=^resubmit:1", "resubmit(PORT,TABLE)"),
    ("group add group_id=1,type=ff,^bucket=1", "watch_port"),
    ("meter add ^meter=1,bands=type=drop,rate=1", "`kbps` or `pktps`"),
    ("meter add ^meter=1,kbps", "needs bands"),
    ("meter add meter=^controller,kbps", "not supported"),
    ("meter add meter=1,kbps,bands=^type=drop", "`rate=N`"),
    ("meter add meter=1,kbps,bands=type=drop,rate=^0", "the least is 1"),
    ("meter add meter=1,kbps,bands=type=drop,rate=1,^burst_size=1", "needs `burst`"),
    ("actions=load:1->^NXM_NX_REG16[]", "no registers"),
    ("actions=^resubmit(,)", "resubmit(,TABLE)"),
    ("ip,actions=ct(commit,^alg=ftp)", "`alg` is not supported"),
    ("ip,actions=ct(zone=^NXM_NX_REG0[0..7])", "16 bits"),
];

#[test]
fn errors_name_their_place_and_their_cause() {
    for (marked, said) in REFUSALS {
        let error = &parse(&marked.replace('^', "")).expect_err(marked).errors[0];
        let words = format!("{} {}", error.message, error.help.as_deref().unwrap_or_default());
        assert!(words.contains(said) && Some(error.column - 1) == marked.find('^'), "{marked}: {error}");
    }
}

#[test]
fn limits_are_refused_briefly() {
    let backends: String = (1..=257).map(|port| format!("backend=1.1.1.1:{port},")).collect();
    for (text, said) in [
        (format!("actions={}", "1,".repeat(1025)), "more than 1024 actions"),
        (format!("actions={}", "clone(1,1),".repeat(342)), "more than 1024 actions"),
        (format!("actions=learn({})", "reg0,".repeat(129)), "more than 128 fields"),
        (format!("actions=note:{}", "00".repeat(32_769)), "more than 32768 bytes"),
        (format!("{}actions=1", "ip,".repeat(129)), "more than 128 conditions"),
        (format!("actions=ct{}", "(".repeat(60_000)), "nest more than 8"),
        (format!("tcp,actions=ct(commit,balance({backends}))"), "at most 256 backends"),
        ("é".repeat(600_000), "longer than 1048576 bytes"),
        ("x".repeat(60_000), "unknown field"),
        ("wrong\n".repeat(100_000), "stopped after 20 errors"),
    ] {
        let shown = parse(&text).unwrap_err().to_string();
        assert!(shown.contains(said) && shown.len() < 2000, "{shown}");
    }
}

const PACKETS: &[&str] = &[
    "tcp,dl_vlan=5,dl_vlan_pcp=3,nw_src=10.0.0.1,nw_tos=184,nw_ecn=1,nw_ttl=3,tp_src=1,tcp_flags=fin|ack|ns",
    "udp6,dl_src=02:00:00:00:00:07,ipv6_dst=fd00::1,ipv6_label=9,tp_dst=53",
    "sctp,nw_dst=10.0.0.2,tp_dst=7",
    "icmp,icmp_type=3,icmp_code=4",
    "icmp6,icmp_type=136,nd_target=fe80::1,nd_tll=02:00:00:00:00:08",
    "ipv6,nw_proto=47,nw_frag=first",
    "udp,nw_frag=later",
    "rarp,arp_op=3,arp_spa=10.0.0.1,arp_tha=02:00:00:00:00:09",
    "mplsm,mpls_label=7,mpls_tc=1,mpls_bos=0,mpls_ttl=2",
    "dl_type=0x88cc",
    "dl_type=0x05ff",
];

#[test]
fn a_described_packet_has_what_was_asked_for_and_right_checksums() {
    for text in PACKETS {
        let mut bytes = parse_packet(text, b"data").unwrap().frame;
        let frame = Frame::new(&mut bytes, 0, Meta::default());
        let headers = Headers::of(&frame);
        let described = describe_packet(&headers);
        assert!(text.split(',').all(|asked| described.split(',').any(|has| has == asked)), "{text}: {described}");
        assert!(parse(&format!("{text},actions=1")).unwrap()[0].matches.accepts(headers.key.words()), "{text}");
        assert!(
            !headers.key.is_ip() || text.contains("frag") || Packet::new(&frame, &headers).checksums_ok(),
            "{text}"
        );
    }
}

/// A rule or a packet, with pieces of others and stray characters put in.
fn mutated() -> impl Strategy<Value = String> {
    const RIGHT: [&str; 5] = [
        "udp,reg0[3]=1,actions=meter:1,learn(in_port,eth_type=0x800,ip_dst=ip_src,load:udp_src->reg0[0..15],output:reg1)",
        "group add group_id=1,type=select,bucket=weight:1,watch_port:2,actions=move:reg0[1]->reg1[2],output:\"a,b\"",
        "meter add meter=1,kbps,burst,bands=type=drop,rate=1,burst_size=2,type=dscp_remark,rate=1,burst_size=1,prec_level=1",
        "ipv6,actions=ct(commit,zone=1,exec(load:1->NXM_NX_CT_MARK[0..3]),nat(src=[::1]-[::2]:5-6,random)),goto_table:1",
        "tcp,tp_dst=1/3,actions=push_vlan:0x8100,set_field:4097->vlan_vid,load:1->NXM_OF_IP_TOS[2],resubmit(,2)",
    ];
    let seeds: Vec<&str> =
        REFUSALS.iter().map(|(rule, _)| *rule).chain(PACKETS.iter().copied()).chain([RIGHT; 10].concat()).collect();
    let pieces: Vec<String> =
        seeds.iter().flat_map(|seed| seed.split_inclusive([',', '=', '(', ':'])).map(Into::into).collect();
    let insertion = prop_oneof![select(pieces), "[-+|/:=(),.>\\[\\]# 0-9fx]{0,3}", "(?s).", "[0-9]{1,45}"];
    (select(seeds), prop::collection::vec((any::<Index>(), 0..6usize, insertion), 0..4)).prop_map(|(seed, edits)| {
        let mut text: Vec<char> = seed.replace('^', "").chars().collect();
        for (at, removed, inserted) in edits {
            let at = at.index(text.len() + 1);
            text.splice(at..text.len().min(at + removed), inserted.chars());
        }
        text.into_iter().collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_text_panics_and_errors_are_safe_to_print(text in prop_oneof![9 => mutated(), 1 => "(?s).*"]) {
        let parsed = parse(&text);
        parsed.iter().flatten().for_each(printing::assert_reads_back);
        let errors = parsed.err().map(|errors| errors.errors).unwrap_or_default();
        for error in errors.into_iter().chain(parse_packet(&text, b"").err()) {
            prop_assert!(error.column <= text.chars().count() + 1);
            prop_assert!(!error.to_string().contains(|shown: char| shown.is_control() && shown != '\n'));
        }
    }
}

#[test]
fn sets_are_the_same_in_any_order_and_a_subject_may_repeat() {
    let matches = |conditions: &str| parse(&format!("{conditions},actions=1")).unwrap().remove(0).matches;
    let both = matches("host=any(a.org,*.B.org),host=none(x.b.org),host=*g");
    assert_eq!(both, matches("host=*g host=none(x.b.org) host=any(*.b.org, a.org, a.org.)"));
    assert_ne!(both, matches("host=none(a.org,*.b.org),host=any(x.b.org),host=*g"));
}
