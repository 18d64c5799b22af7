//! What is printed reads back the same, as text and after a trip over the wire.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use weir_engine::security::{Files, Shelf};
use weir_engine::{Action, Match, Rule};
use weir_openflow::flow::{Instruction, WireMatch};
use weir_openflow::{Vocabulary, parse_action, parse_flows, parse_label, show_action, show_label, show_rule};
use weir_wire::{Field, Slice};

/// Like a client's, it takes any set and any fact.
struct Elsewhere;

impl Shelf for Elsewhere {
    fn read(&mut self, path: &str) -> Result<Vec<u8>, String> {
        panic!("{path} is read")
    }

    fn is_remote(&self) -> bool {
        true
    }
}

fn vocabulary() -> Vocabulary<'static> {
    Vocabulary { kinds: weir_inspect::ACTIONS, files: Files::on(Elsewhere), learning: Arc::default() }
}

fn read(text: &str) -> Result<Rule, String> {
    let Vocabulary { kinds, mut files, learning } = vocabulary();
    let entries = parse_flows("f", text, kinds, &mut files, &learning).map_err(|errors| errors.to_string())?;
    Ok(entries.rules[0].clone())
}

/// A security action is equal only to itself, so it is compared by what it was made from.
fn meaning(actions: &[Action]) -> Vec<Result<&Action, (&str, &str)>> {
    let each = actions.iter().map(|action| match action {
        Action::Security(action) => Err((action.name(), action.parameters())),
        _ => Ok(action),
    });
    each.collect()
}

pub fn assert_reads_back(rule: &Rule) {
    let shown = show_rule(rule);
    let again = read(&shown).unwrap_or_else(|error| panic!("{}: {error}", rule.text));
    assert_eq!(
        (again.identity(), again.cookie, again.life, &again.label, meaning(&again.actions)),
        (rule.identity(), rule.cookie, rule.life, &rule.label, meaning(&rule.actions)),
        "{} is shown as {shown}",
        rule.text
    );
}

/// Between them they meet what each field needs.
const MATCHES: &str = "eth dl_vlan=1 mpls arp dl_type=0x88e7 tcp udp sctp icmp tcp6 udp6 icmp6,icmp_type=135
    icmp6,icmp_type=136 tcp,ct_state=+est,ct_nw_proto=6 udp6,ct_state=+trk-inv,ct_nw_proto=17";

const SETTINGS: &str = "table=3 priority=0 cookie=0xfe idle_timeout=1 hard_timeout=2 send_flow_rem check_overlap
    reset_counts no_packet_counts no_byte_counts app=none(ssh,tls) host=*.a.org server_dns=any(b.org,*.c.org) class=bulk";

const ACTIONS: &str = "1 in_port normal flood local controller controller(reason=invalid_ttl,max_len=0,id=1,userdata=00ff)
    group:1 enqueue(1,2) resubmit(,0) resubmit(,200) resubmit(LOCAL,1) resubmit(,1,ct) clone() clone(push_mpls:0x8847,1)
    exit note: note:01 fin_timeout() fin_timeout(hard_timeout=1) push_vlan:0x88a8 pop_vlan pop_mpls:0x800 push_pbb:0x88e7
    pop_pbb copy_ttl_in copy_ttl_out dec_ttl dec_mpls_ttl mod_vlan_vid:0 mod_vlan_pcp:7 mod_nw_tos:4 mod_tp_dst:1
    mod_nw_src:1.1.1.1 set_mpls_tc:1 set_tunnel:1 set_field:FLOOD->out_port set_field:1/1->metadata ct_clear ct(nat)
    ct(commit,force,tentative,one_way,table=1,zone=2) ct(reverse,zone=udp_src) ct(commit,nat(src,random))
    ct(commit,nat(src=0.0.0.0:5-6,persistent)) ct(commit,nat(dst=[::]:5)) ct(commit,nat(dst=[::1]-[::2]:5))
    ct(commit,exec(set_field:1/3->ct_label,move:reg0->ct_mark)) ct(commit,balance(backend=[::1]:1*0,check(tcp,port=2)))
    ct(commit,balance(backend=1.1.1.1:1*2,backend=1.1.1.2:1,persistent,check(http(/a,b),interval=0.07,rise=9)))
    learn(limit=1,cookie=2,priority=0,fin_idle_timeout=3,delete_learned,in_port=LOCAL,in_port_oxm=2,reg0[1],output:reg1)
    learn(eth_type=0x86dd,nw_proto=58,icmpv6_type=135,nd_target=::1,load:dl_src->nd_sll,load:1->out_port)
    normal(table=1,domain=2) clock clock(zone=UTC) reject verdict(deny,rule=a%20%2Cb,reason=rule) sec_quarantine()
    learn_neighbour learn_neighbour(domain=1) answer_neighbour(mac=2:0:0:0:0:1) next_hop(mac=2:0:0:0:0:1,table=1,domain=2)
    route route(from=10.0.0.1+fd00::1,mtu=1400,mss_mtu=1300) route(from=fd00::1) tcp_option(30->reg1[3]) answer_echo
    answer_neighbour(mac=2:0:0:0:0:1,router)
    normal(table=1,router=2:0:0:0:0:1) next_hop(routed,mac=2:0:0:0:0:1,table=1) set_field:ROUTER->out_port ct_end
    choose_link(first=3) choose_link(first=3@9+4+5@0,among=reg0) choose_link(hash=3*10+4@0*2+5,among=reg1[4..6])
    set_chain(1) set_chain(32767,reverse) output:4294963200
    sec_dos(mbps=1000,id=10+20) sec_vscan(ports=9,time=5,by=src,policy=quarantine,for=60) sec_dpi(patterns=web)";

const ENDINGS: &str = "clear_actions write_actions(set_queue:1,group:2,3) write_metadata:1/3 goto_table:9";

fn words(list: &'static str) -> Vec<&'static str> {
    list.split_whitespace().collect()
}

fn slice() -> impl Strategy<Value = Slice> {
    (select(Field::ALL), any::<bool>(), any::<[u8; 2]>()).prop_map(|(field, is_whole, [offset, bits])| {
        let offset = offset % field.bits() as u8;
        if is_whole {
            Slice::whole(field)
        } else {
            Slice { field, offset, bits: 1 + bits % (field.bits() as u8 - offset) }
        }
    })
}

/// A name that the field has in some protocol, and a range.
fn bits() -> impl Strategy<Value = (String, u128)> {
    (slice(), select(&["tp", "udp", "sctp"][..]), select(&["icmp", "icmpv6"][..]), any::<u128>()).prop_map(
        |(slice @ Slice { field, offset, bits }, ports, icmp, value)| {
            let name = match field.name().split_once('_') {
                _ if field == Field::InPort && offset + bits > 16 => "in_port_oxm".into(),
                Some(("tp", side)) => format!("{ports}_{side}"),
                Some(("icmp", part)) => format!("{icmp}_{part}"),
                _ => field.name().into(),
            };
            (format!("{name}[{offset}..{}]", offset + bits - 1), (value & slice.mask()) >> offset)
        },
    )
}

fn action() -> impl Strategy<Value = String> {
    let on_bits = (bits(), 0..7).prop_map(|((bits, value), kind)| match kind {
        0 => format!("push:{bits}"),
        1 => format!("pop:{bits}"),
        2 => format!("output:{bits}"),
        3 => format!("move:{bits}->{bits}"),
        4 => format!("learn(eth_type=0x800,nw_proto=17,{bits}={value:#x},load:{bits}->{bits})"),
        _ => format!("load:{value:#x}->{bits}"),
    });
    prop_oneof![on_bits, select(words(ACTIONS)).prop_map(String::from)]
}

/// Each piece is kept if the rule can be read with it.
fn rule() -> impl Strategy<Value = Rule> {
    let conditions = prop::collection::vec(bits().prop_map(|(bits, value)| format!("{bits}={value:#x}")), 0..8);
    let (settings, endings) = (subsequence(words(SETTINGS), 0..4), subsequence(words(ENDINGS), 0..=4));
    (select(words(MATCHES)), settings, conditions, prop::collection::vec(action(), 0..6), endings).prop_map(
        |(protocol, settings, conditions, actions, endings)| {
            let grow = |start: String, pieces: Vec<String>, end: &str| {
                pieces.iter().fold(start, |text, piece| {
                    Some(format!("{text},{piece}"))
                        .filter(|longer| read(&format!("{longer}{end}")).is_ok())
                        .unwrap_or(text)
                })
            };
            let head = grow([&[protocol], &settings[..]].concat().join(","), conditions, ",actions=");
            read(&format!("{},{}", grow(format!("{head},actions="), actions, ""), endings.join(","))).unwrap()
        },
    )
}

#[test]
fn each_action_reads_back_by_itself() {
    for text in words(ACTIONS).into_iter().chain(words(ENDINGS)).chain(["meter:1", "conjunction(1,2/3)"]) {
        let rule = words(MATCHES).iter().find_map(|matches| read(&format!("{matches},actions={text}")).ok());
        let rule = rule.unwrap_or_else(|| panic!("no rule takes {text}"));
        assert_reads_back(&rule);
        // Without its rule, a port is named as TCP's.
        for action in rule.actions.iter().filter(|_| !text.contains("udp_")) {
            let again = parse_action(&show_action(action), &rule.matches, &mut vocabulary()).unwrap();
            assert_eq!(meaning(&[again]), meaning(std::slice::from_ref(action)));
        }
    }
}

#[test]
fn a_rule_is_shown_as_people_write_it() {
    for text in [
        "table=0,priority=32768 actions=drop",
        "cookie=0x2a,table=1,priority=5,idle_timeout=9,tcp,in_port=LOCAL,dl_vlan=7,nw_dst=10.0.0.0/8,tp_dst=80,\
         tcp_flags=+syn-ack,reg1=0x10/0xf0,app=tls actions=meter:1,sec_dos(mbps=9,id=1),output:2,goto_table:2",
    ] {
        assert_eq!(show_rule(&read(text).unwrap()), text);
    }
}

#[test]
fn text_from_a_controller_is_one_action_on_one_line() {
    for text in ["", "drop", "1,2", "sec_dpi(patterns=a\nactions=1)", "sec_dpi(patterns=a#)", "clock(zone=\u{1b})"] {
        let error = parse_action(text, &Match::default(), &mut vocabulary()).expect_err(text);
        assert!(!error.contains(char::is_control), "{error}");
    }
    assert!(parse_label("app=tls,tcp", &vocabulary()).unwrap_err().contains("unknown fact `tcp`"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_rule_reads_back(rule in rule()) {
        assert_reads_back(&rule);
        if let Some(label) = &rule.label {
            prop_assert_eq!(parse_label(&show_label(label), &vocabulary()), Ok(Some((**label).clone())));
        }
    }

    /// As `weir flows` sends it, and as it gets a file's rule in a dump.
    #[test]
    fn a_rule_comes_through_the_wire(rule in rule()) {
        let mut vocabulary = vocabulary();
        let refused = |why| TestCaseError::fail(format!("{}: {why}", rule.text));
        let (matches, label) = WireMatch::raise(&rule).lower(&vocabulary).map_err(refused)?;
        let actions = Instruction::lower_all(&Instruction::raise_all(&rule), rule.table, &matches, &mut vocabulary);
        let again = Rule { matches, label, actions: actions.map_err(refused)?, ..rule.clone() };
        prop_assert_eq!(show_rule(&again), show_rule(&rule));
    }
}
