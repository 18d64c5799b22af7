//! Whatever can be lowered is raised to something that means the same.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use weir_engine::{Rule, port};

use super::{encoded, lowered};
use crate::flow::fields::{self, WireField};
use crate::flow::{
    Instruction, Nicira, Oxm, Property, WireAction, WireCt, WireLearn, WireMatch, WireNat, WireSlice, WireSource,
    WireSpec,
};

/// Between them, they meet every prerequisite.
const PROTOCOLS: &[&[(&str, u128)]] = &[
    &[("vlan_vid", 0x1005)],
    &[("eth_type", 0x0800), ("ip_proto", 6), ("ct_state", 0x21), ("ct_nw_proto", 6)],
    &[("eth_type", 0x0800), ("ip_proto", 1)],
    &[("eth_type", 0x0800), ("ip_proto", 132)],
    &[("eth_type", 0x86dd), ("ip_proto", 17), ("ct_state", 0x22)],
    &[("eth_type", 0x86dd), ("ip_proto", 58), ("icmpv6_type", 135)],
    &[("eth_type", 0x86dd), ("ip_proto", 58), ("icmpv6_type", 136)],
    &[("eth_type", 0x0806)],
    &[("eth_type", 0x8847)],
    &[("eth_type", 0x88e7)],
];

fn field() -> impl Strategy<Value = &'static WireField> {
    select(fields::all().collect::<Vec<_>>())
}

fn oxm() -> impl Strategy<Value = Oxm> {
    let mask = prop_oneof![Just(u128::MAX), any::<u128>()];
    (field(), any::<u128>(), mask).prop_map(|(field, value, mask)| field.write(value & mask, mask))
}

fn slice(bits: u16) -> impl Strategy<Value = WireSlice> {
    let short = field().prop_filter("has a short header", |field| field.header.experimenter.is_none());
    (short, 0..3u16).prop_map(move |(field, offset)| WireSlice { field: field.header, offset, bits })
}

fn width() -> impl Strategy<Value = u16> {
    select(&[1, 3, 8, 16, 32][..])
}

fn ct() -> impl Strategy<Value = WireCt> {
    let mark = fields::all().find(|field| field.text == "ct_label").unwrap();
    let exec = any::<[u128; 2]>().prop_map(|[value, mask]| Nicira::Load2(mark.write(value & mask, mask)));
    let nat = (0..32u16, any::<[Option<u32>; 2]>(), any::<[Option<u16>; 2]>()).prop_map(|(flags, ipv4, ports)| {
        Nicira::Nat(WireNat { flags, ipv4: ipv4.map(|end| end.map(Into::into)), ipv6: [None; 2], ports })
    });
    let actions = vec(prop_oneof![exec, nat].prop_map(WireAction::Nicira), 0..3);
    (0..4u16, proptest::option::of(slice(16)), any::<u8>(), actions).prop_map(|(flags, from, table, actions)| {
        let (zone, zone_field) = (from.map_or(7, WireSlice::place), from.map(|from| from.field));
        WireCt { flags, zone, zone_field, table, alg: 0, actions }
    })
}

fn learn() -> impl Strategy<Value = WireLearn> {
    let spec = width().prop_flat_map(|bits| {
        let constant = [vec![0; usize::from(bits.div_ceil(16)) * 2 - 1], vec![1]].concat();
        let source = prop_oneof![slice(bits).prop_map(WireSource::Field), Just(WireSource::Constant(constant))];
        (0..3, source, slice(bits)).prop_map(move |(kind, source, to)| match kind {
            0 => WireSpec::Match(source, to),
            1 => WireSpec::Load(source, to),
            _ => WireSpec::Output(source, bits),
        })
    });
    (any::<[u16; 5]>(), any::<(u64, u8, Option<u32>)>(), 0..4u16, vec(spec, 0..3)).prop_map(
        |(
            [idle_timeout, hard_timeout, priority, fin_idle_timeout, fin_hard_timeout],
            (cookie, table, limit),
            flags,
            specs,
        )| WireLearn {
            idle_timeout,
            hard_timeout,
            priority,
            cookie,
            flags,
            table,
            fin_idle_timeout,
            fin_hard_timeout,
            limit,
            result: None,
            specs,
        },
    )
}

fn nicira() -> impl Strategy<Value = Nicira> {
    prop_oneof![
        select(vec![
            Nicira::PopQueue,
            Nicira::Exit,
            Nicira::CtClear,
            Nicira::DecTtl(vec![0]),
            Nicira::Note(vec![1; 6])
        ]),
        any::<(u16, u8, bool)>().prop_map(|(in_port, table, original)| Nicira::ResubmitTable {
            in_port,
            table,
            original
        }),
        any::<u64>().prop_map(Nicira::SetTunnel64),
        oxm().prop_map(Nicira::Load2),
        (width().prop_flat_map(slice), 0..2u64).prop_map(|(to, value)| Nicira::Load { to, value }),
        width().prop_flat_map(|bits| (slice(bits), slice(bits))).prop_map(|(from, to)| Nicira::Move { from, to }),
        width().prop_flat_map(slice).prop_map(Nicira::Push),
        width().prop_flat_map(slice).prop_map(Nicira::Pop),
        slice(16).prop_map(|from| Nicira::OutputField2 { from, max_len: 0 }),
        any::<(u16, u16)>().prop_map(|(idle, hard)| Nicira::FinTimeout { idle, hard }),
        (any::<u16>(), 0..2u16, 0..3u8).prop_map(|(max_len, id, reason)| Nicira::Controller { max_len, id, reason }),
        vec(any::<u8>(), 0..9).prop_map(|data| Nicira::Controller2(vec![Property::Userdata(data)])),
        ct().prop_map(Nicira::Ct),
        learn().prop_map(|learn| Nicira::Learn(Box::new(learn))),
    ]
}

fn action() -> impl Strategy<Value = WireAction> {
    use WireAction::*;
    let plain = vec![
        CopyTtlOut,
        CopyTtlIn,
        SetMplsTtl(9),
        DecMplsTtl,
        PushVlan(0x8100),
        PopVlan,
        PushMpls(0x8847),
        PopMpls(0x0800),
        SetQueue(1),
        Group(2),
        SetNwTtl(3),
        DecNwTtl,
        PushPbb(0x88e7),
        PopPbb,
        Text("normal(table=3)".into()),
    ];
    let port = prop_oneof![1..9u32, port::IN_PORT..=port::LOCAL];
    let leaf = prop_oneof![
        2 => select(plain),
        1 => (port, any::<u16>()).prop_map(|(port, max_len)| Output { port, max_len }),
        2 => oxm().prop_map(SetField),
        6 => nicira().prop_map(Nicira),
    ];
    leaf.prop_recursive(1, 3, 2, |inner| vec(inner, 0..3).prop_map(|list| Nicira(self::Nicira::Clone(list))))
}

fn instruction() -> impl Strategy<Value = Instruction> {
    prop_oneof![
        any::<u8>().prop_map(Instruction::GotoTable),
        any::<(u64, u64)>().prop_map(|(value, mask)| Instruction::WriteMetadata { value, mask }),
        vec(action(), 0..2).prop_map(Instruction::WriteActions),
        Just(Instruction::ClearActions),
        any::<u32>().prop_map(Instruction::Meter),
    ]
}

/// Those of the items that can be added, one after another, without a refusal.
fn accepted<T>(mut kept: Vec<T>, items: Vec<T>, encode: impl Fn(&[T]) -> Vec<u8>) -> Vec<T> {
    for item in items {
        kept.push(item);
        kept.truncate(kept.len() - usize::from(lowered(&encode(&kept)).is_err()));
    }
    kept
}

fn parts() -> impl Strategy<Value = (WireMatch, Vec<Instruction>)> {
    let all = (select(PROTOCOLS), vec(oxm(), 0..20), vec(action(), 0..10), vec(instruction(), 0..4));
    all.prop_map(|(protocol, conditions, actions, others)| {
        let named = |name| fields::all().find(|field| field.text == name).unwrap();
        let protocol = protocol.iter().map(|&(name, value)| named(name).write(value, u128::MAX)).collect();
        let matches = WireMatch(accepted(protocol, conditions, |all| encoded(&WireMatch(all.into()), &[])));
        let actions = accepted(Vec::new(), actions, |all| encoded(&matches, &[Instruction::ApplyActions(all.into())]));
        let instructions = accepted(vec![Instruction::ApplyActions(actions)], others, |all| encoded(&matches, all));
        (matches, instructions)
    })
}

#[track_caller]
fn assert_survives(rule: &Rule) {
    let (matches, instructions) = (WireMatch::raise(rule), Instruction::raise_all(rule));
    let again = lowered(&encoded(&matches, &instructions)).unwrap_or_else(|why| panic!("{why}: {instructions:?}"));
    assert_eq!((&again.matches, &again.actions), (&rule.matches, &rule.actions));
}

proptest! {
    #[test]
    fn a_rule_survives_the_wire((matches, instructions) in parts()) {
        let bytes = encoded(&matches, &instructions);
        let mut rest = &bytes[..];
        prop_assert_eq!(WireMatch::decode(&mut rest)?, matches);
        prop_assert_eq!(Instruction::decode_all(rest)?, instructions);
        assert_survives(&lowered(&bytes)?);
    }

    #[test]
    fn damage_is_refused_or_survives((matches, instructions) in parts(), changes in vec(any::<(usize, u8)>(), 40)) {
        let whole = encoded(&matches, &instructions);
        for (at, byte) in changes {
            let mut bytes = whole.clone();
            bytes[at % whole.len()] = byte;
            lowered(&bytes).iter().for_each(assert_survives);
        }
    }
}

#[test]
fn weirs_own_words_survive_the_wire() {
    let names: Vec<_> = (0..40).map(|number| format!("host{number}.example.org")).collect();
    let text = format!(
        "table=1,tcp,app=tls,host=any({}),out_port=3,minute_of_week=64/0x3fc0,actions=verdict(allow,rule=a%20b),reject,\
         route(from=10.0.0.1+fd00::1,mtu=1400),tcp_option(30->reg1[0]),answer_echo,\
         ct(commit,tentative,table=2),normal(table=4,domain=2),set_field:2->out_port,\
         choose_link(hash=3*2+4@7,among=reg0),ct_end,set_field:ROUTER->out_port,sec_quarantine(),mod_vlan_vid:5",
        names.join(",")
    );
    let mut vocabulary = super::vocabulary();
    let rules = crate::parse_flows("", &text, &[], &mut vocabulary.files, &vocabulary.learning).unwrap().rules;
    assert!(WireMatch::raise(&rules[0]).0.iter().filter(|oxm| oxm.field == 0).count() > 1);
    assert_survives(&rules[0]);
}
