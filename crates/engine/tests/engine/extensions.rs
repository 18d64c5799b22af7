//! Moves, the stack, and what `ct()` takes from fields. Comparisons with Open vSwitch are among the whole program's tests.

use proptest::prelude::*;
use proptest::sample::select;
use weir_engine::*;
use weir_wire::build::Draft;
use weir_wire::{Field, Slice};

use crate::rig::*;

/// Two bits, where the twins' matches and packets differ.
fn low(field: Field) -> Slice {
    Slice { field, offset: 0, bits: 2 }
}

pub fn sources() -> impl Strategy<Value = Slice> {
    use Field::*;
    let fields =
        [InPort, EthSrc, VlanTci, IpTtl, TcpFlags, TpSrc, Ipv4Src, Reg0, Reg1, CtMark, CtLabel, CtState, MinuteOfWeek];
    select(fields.map(low).to_vec())
}

/// For the twins. Its lookups are in `table`.
pub fn actions(table: u8) -> impl Strategy<Value = Vec<Action>> {
    use Field::*;
    let targets =
        || select([Reg0, Reg0, Reg0, Reg1, Reg1, Metadata, InPort, EthSrc, VlanTci, IpTtl, TpDst].map(low).to_vec());
    let moves = || (sources(), targets()).prop_map(|(from, to)| Action::Move { from, to });
    let disguise = (prop::option::of(1..3u32), any::<bool>());
    prop_oneof![
        6 => moves().prop_map(|one| vec![one]),
        2 => (sources(), targets()).prop_map(|(from, to)| vec![Action::Push(from), Action::Pop(to)]),
        1 => sources().prop_map(|from| vec![Action::Push(from)]),
        1 => select(vec![Action::Pop(low(Reg0)), Action::Exit, Action::Note([1].into())]).prop_map(|one| vec![one]),
        3 => sources().prop_map(|from| vec![Action::OutputField(from)]),
        2 => disguise.prop_map(move |(in_port, original)| vec![Action::ResubmitAs { in_port, table, original }]),
        2 => (moves(), select(vec![Action::Output(3), Action::Resubmit(table), Action::Exit]))
            .prop_map(|(first, second)| vec![Action::Clone([first, second].into())]),
    ]
}

/// Gives some `ct()` a zone from a field, and more to `exec`.
pub fn with_fields(plain: impl Strategy<Value = Ct>) -> impl Strategy<Value = Ct> {
    let written = (sources(), select(vec![Field::CtMark, Field::CtLabel]));
    (plain, prop::option::weighted(0.15, sources()), prop::option::weighted(0.3, written)).prop_map(
        |(mut ct, zone, written)| {
            ct.zone_from = zone.map(|from| Slice { bits: from.field.bits().min(16) as u8, ..from });
            ct.exec.extend(written.filter(|_| ct.commit).map(|(from, to)| Action::Move { from, to: low(to) }));
            ct
        },
    )
}

/// In the manner of OpenStack's firewall: the zone and the exit are in registers, and the connection keeps the sender.
const BY_REGISTERS: &str = "
    udp,actions=load:7->reg6[0..15],move:dl_dst[0..7]->reg5[0..7],resubmit(,1)
    table=1,udp,actions=ct(zone=reg6[0..15],table=2)
    table=2,udp,ct_state=+new,actions=ct(commit,zone=reg6[0..15],exec(load:1->ct_mark[0],load:1->ct_mark[4],\
        move:dl_src[]->ct_label[80..127])),output:reg5[]
    table=2,udp,ct_state=+est,ct_mark=0x11,actions=push:ct_label[80..127],pop:dl_src[],output:reg5[]";

fn datagram(is_reply: bool, exit: u8) -> Draft {
    let ends = [V4.at(1, 1), V4.at(2, 53)];
    let draft = Draft::udp(ends[usize::from(is_reply)], ends[usize::from(!is_reply)]);
    draft.macs([2, 0, 0, 0, 0, 8 + u8::from(is_reply)], [2, 0, 0, 0, 0, exit])
}

fn settled() -> Rig {
    let mut rig = Rig::of(BY_REGISTERS);
    for _ in 0..9 {
        assert_eq!((rig.ports(1, &datagram(false, 2)), rig.ports(2, &datagram(true, 1))), (vec![2], vec![1]));
    }
    rig
}

#[test]
fn a_way_through_registers_has_a_shortcut_and_a_route() {
    let mut rig = settled();
    let before = rig.stats().cache_hits;
    let reply = rig.pass(2, &datagram(true, 1)).unwrap();
    assert_eq!((&reply[6..12], rig.stats().cache_hits), (&[2, 0, 0, 0, 0, 8][..], before + 1));
    // No rule matches on the address that chooses the port.
    assert_eq!(rig.ports(2, &datagram(true, 3)), [3]);

    let route = rig.workers[0].route(0, Side::Second, &envelope(2, &datagram(true, 4))).unwrap();
    assert_eq!((route.leaves.port, route.leaves.src), (4, [2, 0, 0, 0, 0, 8]));
}

#[test]
fn the_cache_tells_packets_apart_by_bits_that_are_only_moved() {
    for actions in ["move:dl_dst[0..7]->reg0[0..7]", "push:dl_dst[0..7],pop:reg0[]"] {
        let text = format!("actions={actions},resubmit(,1)\ntable=1,reg0=2,actions=2\ntable=1,reg0=3,actions=3");
        let mut rig = Rig::with(Settings { caching: Caching::Always, ..Settings::default() }, flows(&text));
        assert_eq!([2, 3, 2, 3].map(|exit| rig.ports(1, &datagram(false, exit))), [[2], [3], [2], [3]]);
        assert!(rig.stats().cache_hits > 0);
    }
}

#[test]
fn a_route_heeds_the_bits_that_are_moved_and_writes_those_that_they_go_to() {
    let mut rig = Rig::of("udp,actions=ct(commit),move:nw_ttl[0..1]->nw_ecn[],2");
    let packet = |ttl| datagram(false, 2).ttl(ttl);
    rig.ports(1, &packet(65));
    let route = rig.workers[0].route(0, Side::First, &envelope(1, &packet(65))).unwrap();
    assert_eq!((route.written.class, route.leaves.class), (3 << 20, 1 << 20));
    assert_eq!([65, 66].map(|ttl| route.fits(&envelope(1, &packet(ttl)))), [true, false]);
}

#[test]
fn a_side_whose_packets_would_change_the_label_has_no_route() {
    let mut rig = Rig::of("udp,actions=ct(commit,exec(move:dl_dst[0..7]->ct_label[120..127])),2");
    rig.ports(1, &datagram(false, 2));
    let has_route = |exit| rig.workers[0].route(0, Side::First, &envelope(1, &datagram(false, exit))).is_some();
    assert_eq!([2, 3].map(has_route), [true, false]);
}

#[test]
fn a_label_outlives_its_process() {
    let (rig, mut heir, mut bytes) = (settled(), Rig::of(BY_REGISTERS), Vec::new());
    rig.workers[0].record(0).write(&mut bytes, Record::MAX_BYTES);
    assert!((0..bytes.len()).all(|length| Record::read(&bytes[..length]).is_none()));
    heir.wait(1);
    heir.workers[0].restore(&Record::read(&bytes).unwrap().0).unwrap();
    let Flow { zone, mark, label, .. } = heir.connections()[0];
    assert_eq!((zone, mark, label), (7, 0x11, 0x0200_0000_0008 << 80));
}

#[test]
fn the_stack_is_bounded_and_belongs_to_one_packet() {
    let pushes = |count| "push:reg0[],".repeat(count);
    let mut rig = Rig::of(&format!(
        "in_port=1,actions={}4\nin_port=2,actions={}4\nin_port=3,actions=load:4->reg1[],pop:reg1[],output:reg1[]",
        pushes(256),
        pushes(257)
    ));
    let fates = [1, 1, 3, 2].map(|port| rig.fate(port, &datagram(false, 2)));
    assert_eq!(fates, ["passed", "passed", "passed", "stack_full"]);
}

#[test]
fn nothing_is_moved_from_a_header_that_is_missing() {
    let mut rig = Rig::of("ip,actions=move:nw_src[]->reg0[],resubmit(,1)\ntable=1,reg0=0,actions=2");
    assert_eq!(rig.pass_frame(1, &datagram(false, 2).finish()[..20]), Err("malformed_network"));
}

#[test]
fn a_traced_segment_finds_its_connection_in_a_zone_from_a_register() {
    let mut rig = Rig::of("tcp,actions=load:900->reg0[],ct(commit,zone=reg0[0..15]),3");
    let (client, server) = (V4.at(1, 1), V4.at(2, 80));
    rig.handshake(client, server);
    let mut frame = Draft::tcp(client, server).flags(weir_wire::numbers::tcp::ACK).finish();
    rig.workers[0].fit_sequence(&mut frame);
    assert_eq!(read(&frame, |packet| packet.tcp().unwrap().seq), 1001);
}
