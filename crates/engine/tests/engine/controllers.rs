//! Packet-ins, packet-outs, and the counters of tables.

use weir_engine::*;
use weir_wire::Field;
use weir_wire::build::Draft;

use crate::rig::*;

const LISTENING: Audience = Audience { packet_ins: true, invalid_ttl: false, alerts: false };

fn udp() -> Draft {
    Draft::udp(V4.at(1, 1), V4.at(2, 53))
}

fn listened_to(text: &str) -> Rig {
    let rig = Rig::of(text);
    rig.switch.set_audience(LISTENING);
    rig
}

fn packet_ins(rig: &mut Rig) -> Vec<PacketIn> {
    let packet_in = |upcall| if let Upcall::PacketIn(packet) = upcall { Some(*packet) } else { None };
    rig.outbox.upcalls.drain(..).filter_map(packet_in).collect()
}

fn send(rig: &mut Rig, in_port: u32, actions: impl Into<Vec<Action>>) -> Sent {
    rig.workers[0].send(&PacketOut { in_port, actions: actions.into(), frame: udp().finish() }, &mut rig.outbox);
    let sent =
        |parcel: Parcel| if let Destination::Port(port) = parcel.to { Some((port, parcel.bytes.into())) } else { None };
    rig.outbox.parcels(&[]).filter_map(sent).collect()
}

#[test]
fn a_packet_in_names_the_rule_that_sent_it() {
    let mut rig = listened_to(
        "group add group_id=1,type=indirect,bucket=actions=controller
        cookie=5,ip,actions=load:7->reg1[],resubmit(,2),controller,group:1,dec_ttl,write_metadata:9,goto_table:1
        cookie=6,table=2,priority=0,actions=controller
        cookie=7,table=1,actions=write_actions(controller)",
    );
    assert_eq!(rig.ports(3, &udp()), []);
    let all = packet_ins(&mut rig);
    let origins: Vec<_> = all.iter().map(|one| (one.cause, one.table, one.cookie)).collect();
    assert_eq!(
        origins,
        [(Cause::NoMatch, 2, 6), (Cause::Action, 0, 5), (Cause::Action, 0, !0), (Cause::Action, 1, !0)]
    );
    assert_eq!((&all[0].frame, &all[3].frame, all[3].meta.in_port), (&udp().finish(), &udp().ttl(63).finish(), 3));
    assert_eq!(all[3].context, [(Field::Metadata, 9), (Field::Reg1, 7)]);
    assert_eq!(rig.stats().forwarded, 1);
}

#[test]
fn the_controller_is_a_port_until_the_switch_knows_who_listens() {
    let mut rig = Rig::of("actions=controller");
    assert_eq!(rig.ports(1, &udp()), [port::CONTROLLER]);
    rig.switch.set_audience(Audience::default());
    assert_eq!(rig.fate(1, &udp()), "no_controller");
    rig.switch.set_audience(LISTENING);
    rig.workers[0].allow_packet_ins(1, false);
    assert_eq!((rig.fate(1, &udp()), packet_ins(&mut rig).len()), ("no_packet_in", 0));
    rig.ports(2, &udp());
    assert_eq!(packet_ins(&mut rig).len(), 1);
}

#[test]
fn a_flood_from_one_port_leaves_the_others_their_packet_ins() {
    for (packet_in_rate, admitted) in [(100, 25), (0, 200)] {
        let mut rig =
            Rig::with(Settings { workers: 2, packet_in_rate, ..Settings::default() }, flows("actions=controller"));
        rig.switch.set_audience(LISTENING);
        for in_port in [1, 2] {
            (0..200).for_each(|_| _ = rig.ports(in_port, &udp()));
            assert_eq!(packet_ins(&mut rig).len() as u64, admitted);
        }
        assert_eq!(rig.stats().dropped.get(Reason::PacketInLimit), 2 * (200 - admitted));
        rig.wait(1);
        rig.ports(1, &udp());
        assert_eq!(packet_ins(&mut rig).len(), 1);
    }
}

#[test]
fn an_expired_ttl_is_reported_to_those_who_ask() {
    let mut rig = listened_to("ip,actions=dec_ttl,2");
    assert_eq!((rig.fate(1, &udp().ttl(1)), packet_ins(&mut rig).len()), ("ttl_expired", 0));
    rig.switch.set_audience(Audience { invalid_ttl: true, ..LISTENING });
    assert_eq!(rig.fate(1, &udp().ttl(1)), "ttl_expired");
    let [one] = &packet_ins(&mut rig)[..] else { panic!() };
    assert_eq!((one.cause, &one.frame), (Cause::InvalidTtl, &udp().ttl(1).finish()));
}

#[test]
fn a_packet_out_runs_its_actions_and_may_go_through_the_tables() {
    let mut rig = listened_to("ip,in_port=1,actions=write_actions(dec_ttl,4)");
    let to = |ports: &[u32], ttl| ports.iter().map(|&port| (port, udp().ttl(ttl).finish())).collect::<Sent>();
    assert_eq!(send(&mut rig, port::CONTROLLER, [Action::Output(port::ALL)]), to(&[1, 2, 3, 4], 64));
    assert_eq!(send(&mut rig, 2, [Action::DecTtl, Action::Output(2), Action::Output(port::IN_PORT)]), to(&[2], 63));
    assert_eq!(send(&mut rig, 1, [Action::Output(port::TABLE)]), to(&[4], 63));
    assert_eq!(
        send(&mut rig, 1, [Action::Output(port::TABLE), Action::Output(3)]),
        [to(&[4], 63), to(&[3], 64)].concat()
    );
    assert_eq!(send(&mut rig, 1, [commit(None), Action::Resubmit(200), Action::Output(3)]), to(&[3], 64));
    assert_eq!(rig.connections().len(), 1);
    assert_eq!(send(&mut rig, port::CONTROLLER, [Action::Output(port::IN_PORT)]), []);
    assert_eq!(packet_ins(&mut rig)[0].cookie, !0);
}

#[test]
fn a_packet_out_does_not_move_a_station_to_the_controller() {
    let mut rig = listened_to("actions=normal");
    let (there, back) = (
        udp().finish(),
        udp().macs(udp().finish()[..6].try_into().unwrap(), udp().finish()[6..12].try_into().unwrap()),
    );
    rig.send(1, &there);
    send(&mut rig, port::CONTROLLER, [Action::Output(port::NORMAL)]);
    assert_eq!(rig.ports(2, &back), [1]);
}

#[test]
fn tables_count_lookups_and_matches_of_rules_that_are_gone_too() {
    let mut rig = Rig::of("ip,actions=ct(commit),goto_table:1\ntable=1,in_port=1,actions=2");
    (0..9).for_each(|_| _ = rig.ports(1, &udp()));
    (0..7).for_each(|_| _ = rig.ports(3, &udp()));
    let counted =
        |rig: &Rig| [0, 1].map(|table| rig.workers[0].table_counters()[table]).map(|it| (it.lookups, it.matches));
    assert_eq!(counted(&rig), [(16, 16), (16, 9)]);
    let mut tables = Tables::new(rig.workers[0].pipeline().clone(), rig.now);
    let number = tables.find(1, 0x8000, &from_port(1)).unwrap();
    tables.remove(number);
    for port in 5..9 {
        tables.put(rule(0, 1, from_port(port), []), false, rig.now).unwrap();
        rig.workers[0].install(tables.publish().unwrap());
        assert_eq!(counted(&rig), [(16, 16), (16, 9)]);
    }
    rig.reload(Vec::new());
    rig.ports(1, &udp());
    assert_eq!(counted(&rig), [(17, 16), (16, 9)]);
}
