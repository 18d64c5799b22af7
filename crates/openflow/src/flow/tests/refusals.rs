//! Each fault gets the error that the specification, or else Open vSwitch, gives it.

use weir_engine::{Action, port};

use super::{encoded, lowered, vocabulary};
use crate::error::{BadAction, BadInstruction, BadMatch, Code, MeterModFailed, ONF, Refusal};
use crate::flow::Instruction::{ApplyActions, ClearActions, GotoTable, Meter, WriteActions};
use crate::flow::WireAction::{self, Nicira as Nx, SetField};
use crate::flow::{
    Instruction, NICIRA, Nicira, Oxm, Place, Property, WEIR, WireCt, WireMatch, WireNat, WireSlice, fields,
};

fn exact(name: &str, value: u128) -> Oxm {
    let header = fields::all().find(|field| field.text == name).unwrap().header;
    let value = value.to_be_bytes()[16 - usize::from(header.length)..].into();
    Oxm { class: header.class, field: header.field, experimenter: header.experimenter, value, mask: None }
}

fn masked(name: &str, value: u128, mask: u128) -> Oxm {
    Oxm { mask: Some(exact(name, mask).value), ..exact(name, value) }
}

fn ip() -> Oxm {
    exact("eth_type", 0x0800)
}

fn bits(name: &str, offset: u16, bits: u16) -> WireSlice {
    WireSlice { field: exact(name, 0).header(), offset, bits }
}

fn output(port: u32) -> WireAction {
    WireAction::Output { port, max_len: 0 }
}

fn ct(flags: u16, actions: &[WireAction]) -> WireAction {
    Nx(Nicira::Ct(WireCt { flags, zone: 0, zone_field: None, table: 255, alg: 0, actions: actions.into() }))
}

#[track_caller]
fn refused(matches: &[Oxm], instructions: &[Instruction], error: impl Into<Refusal>) {
    refused_bytes(&encoded(&WireMatch(matches.into()), instructions), error);
}

#[track_caller]
fn refused_bytes(bytes: &[u8], error: impl Into<Refusal>) {
    assert_eq!(lowered(bytes).unwrap_err().code, error.into().code);
}

#[track_caller]
fn refused_action(matches: &[Oxm], action: WireAction, error: impl Into<Refusal>) {
    refused(matches, &[ApplyActions(vec![action])], error);
}

#[test]
fn every_number_has_a_field() {
    let standard = fields::all().filter(|field| field.header.class == crate::flow::BASIC);
    assert!(standard.map(|field| field.header.field).eq((0..40).filter(|&number| number != 1)));
    for &field in weir_wire::Field::ALL {
        assert!(fields::all().any(|wire| wire.name.field == field), "{field:?} cannot be sent");
    }
}

#[test]
fn faults_of_a_match() {
    refused(&[exact("ip_src", 1)], &[], BadMatch::BadPrereq);
    refused(&[ip(), exact("ip_proto", 17), exact("tcp_dst", 1)], &[], BadMatch::BadPrereq);
    refused(&[ip(), exact("arp_spa", 1)], &[], BadMatch::BadPrereq);
    refused(&[exact("vlan_vid", 0), exact("vlan_pcp", 1)], &[], BadMatch::BadPrereq);
    refused(&[Oxm { field: 1, ..exact("in_port", 1) }], &[], BadMatch::BadPrereq);
    refused(&[ip(), ip()], &[], BadMatch::DupField);
    refused(&[exact("reg1", 1), exact("xreg0", 1)], &[], BadMatch::DupField);
    refused(&[masked("eth_type", 0x0800, 0xff00)], &[], BadMatch::BadMask);
    refused(&[masked("metadata", 3, 1)], &[], BadMatch::BadWildcards);
    refused(&[ip(), exact("ip_dscp", 64)], &[], BadMatch::BadValue);
    refused(&[exact("vlan_vid", 5)], &[], BadMatch::BadValue);
    refused(&[exact("in_port", port::FLOOD.into())], &[], BadMatch::BadValue);
    refused(&[Oxm { field: 99, ..ip() }], &[], BadMatch::BadField);
    refused(&[Oxm { value: vec![8], ..ip() }], &[], BadMatch::BadLen);
    refused_bytes(&[0, 0, 0, 4, 0, 0, 0, 0], BadMatch::BadType);
    refused_bytes(&[0, 1, 0, 3, 0, 0, 0, 0], BadMatch::BadLen);
    refused_bytes(&[0, 1, 0, 8, 0x80, 0, 10, 2], BadMatch::BadLen);
}

#[test]
fn faults_of_instructions() {
    refused(&[], &[GotoTable(1)], BadInstruction::BadTableId);
    refused(&[], &[GotoTable(255)], BadInstruction::BadTableId);
    refused(&[], &[ClearActions, ClearActions], Code::Experimenter { id: ONF, code: 2600 });
    refused(&[], &[Meter(0)], MeterModFailed::InvalidMeter);
    refused(&[], &[Instruction::Experimenter { id: 7, data: Vec::new() }], BadInstruction::BadExperimenter);
    let after_match = |bytes: &[u8]| [&[0, 1, 0, 4, 0, 0, 0, 0], bytes].concat();
    refused_bytes(&after_match(&[0, 9, 0, 8, 0, 0, 0, 0]), BadInstruction::UnknownInst);
    refused_bytes(&after_match(&[0, 1, 0, 5, 2, 0, 0, 0]), BadInstruction::BadLen);
    refused_bytes(&after_match(&[0, 1, 0, 16, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]), BadInstruction::BadLen);
    refused_bytes(&after_match(&[0, 4, 0, 16, 0, 0, 0, 0, 0, 99, 0, 8, 0, 0, 0, 0]), BadAction::BadType);
    refused_bytes(&after_match(&[0, 4, 0, 16, 0, 0, 0, 0, 0, 0, 0, 8, 0, 0, 0, 1]), BadAction::BadLen);
}

#[test]
fn instructions_run_in_their_own_order() {
    let sent = [GotoTable(2), WriteActions(vec![output(1)]), ClearActions, ApplyActions(vec![output(2)]), Meter(1)];
    let set = Action::WriteActions([Action::Output(1)].into());
    assert_eq!(
        lowered(&encoded(&WireMatch::default(), &sent)).unwrap().actions,
        [Action::Meter(1), Action::Output(2), Action::ClearActions, set, Action::Resubmit(2)]
    );
}

#[test]
fn faults_of_standard_actions() {
    for port in [0, 0xff00, port::MAX + 1, port::TABLE, port::ANY] {
        refused_action(&[], output(port), BadAction::BadOutPort);
    }
    refused_action(&[], WireAction::Group(u32::MAX), BadAction::BadOutGroup);
    refused_action(&[], WireAction::PushVlan(0x0800), BadAction::BadArgument);
    refused_action(&[exact("vlan_vid", 0)], WireAction::PopVlan, BadAction::MatchInconsistent);
    refused_action(&[exact("eth_type", 0x0806)], WireAction::DecNwTtl, BadAction::MatchInconsistent);
    refused_action(&[], SetField(exact("ip_src", 1)), BadAction::MatchInconsistent);
    refused_action(&[], SetField(exact("vlan_vid", 0x1001)), BadAction::MatchInconsistent);
    let hidden = ApplyActions(vec![WireAction::PushMpls(0x8847), SetField(exact("ip_src", 1))]);
    refused(&[ip()], &[hidden], BadAction::MatchInconsistent);
    refused_action(&[], SetField(exact("in_port", 1)), BadAction::BadSetType);
    refused_action(&[], SetField(exact("ct_mark", 1)), BadAction::BadSetType);
    refused_action(&[], SetField(Oxm { value: vec![1], ..exact("eth_src", 1) }), BadAction::BadSetLen);
    refused_action(&[ip()], SetField(exact("ip_ecn", 4)), BadAction::BadSetArgument);
    refused_action(&[], SetField(masked("metadata", 1, 1)), BadAction::BadSetArgument);
    refused_action(&[], WireAction::Experimenter { id: 7, data: Vec::new() }, BadAction::BadExperimenter);
    refused_action(&[], WireAction::Experimenter { id: WEIR, data: vec![0; 8] }, BadAction::BadExpType);
    refused(&[], &[ApplyActions(vec![output(1); 1025])], BadAction::TooMany);
}

#[test]
fn faults_of_open_vswitchs_actions() {
    refused_action(&[], Nx(Nicira::Unknown { subtype: 10, data: Vec::new() }), BadAction::BadExpType);
    refused_action(&[], Nx(Nicira::Load { to: bits("reg0", 30, 4), value: 1 }), BadAction::BadSetLen);
    refused_action(&[], Nx(Nicira::Load { to: bits("reg0", 0, 4), value: 16 }), BadAction::BadSetArgument);
    refused_action(&[], Nx(Nicira::Pop(bits("ct_zone", 0, 16))), BadAction::BadSetType);
    refused_action(&[], Nx(Nicira::Push(bits("ip_src", 0, 32))), BadAction::MatchInconsistent);
    refused_action(&[], Nx(Nicira::Controller2(vec![Property::Pause])), BadAction::BadArgument);
    let nested = (0..17).fold(output(1), |inner, _| Nx(Nicira::Clone(vec![inner])));
    refused_action(&[], nested, BadAction::TooMany);

    refused_action(&[], ct(0, &[]), BadAction::MatchInconsistent);
    refused_action(&[ip()], ct(0, &[SetField(exact("ct_mark", 1))]), BadAction::BadArgument);
    refused_action(&[ip()], ct(WireCt::COMMIT, &[SetField(exact("reg0", 1))]), BadAction::BadArgument);
    let nat = |ports| Nx(Nicira::Nat(WireNat { flags: WireNat::SOURCE, ports, ..WireNat::default() }));
    refused_action(&[ip()], ct(WireCt::COMMIT, &[nat([Some(2), Some(1)])]), BadAction::BadArgument);
    refused_action(&[ip()], nat([None; 2]), BadAction::BadArgument);

    let (part, bad) =
        (|clause| Nx(Nicira::Conjunction { clause, clauses: 2, id: 1 }), Code::Experimenter { id: NICIRA, code: 15 });
    refused_action(&[], part(2), bad);
    refused(&[], &[ApplyActions(vec![part(0)]), GotoTable(2)], bad);
}

#[test]
fn some_actions_have_their_place() {
    let verdict = WireAction::Text("verdict(allow)".into());
    refused(&[], &[WriteActions(vec![verdict.clone()])], BadAction::BadType);
    refused_action(&[], Nx(Nicira::Clone(vec![verdict.clone()])), BadAction::BadType);
    refused(&[], &[ApplyActions(vec![verdict.clone(); 2])], BadAction::BadArgument);
    refused_action(&[], WireAction::Text("reject,reject".into()), BadAction::BadArgument);

    let fits = |action: &WireAction, place| {
        WireAction::lower_all(std::slice::from_ref(action), place, &mut vocabulary()).is_ok()
    };
    let places = |action| [Place::Bucket, Place::PacketOut].map(|place| fits(&action, place));
    assert_eq!(places(verdict), [false, false]);
    assert_eq!(places(output(port::TABLE)), [false, true]);
    assert_eq!(places(SetField(exact("ip_src", 1))), [true, true]);
}
