//! Flows, groups, meters, ports and what is reported of them.

use weir_engine::Traffic;

use super::*;

fn removals(heard: Vec<Body>) -> Vec<(u64, u8)> {
    let open = |it| if let Body::FlowRemoved(flow) = it { (flow.cookie, flow.reason) } else { panic!("{it:?}") };
    heard.into_iter().map(open).collect()
}

fn watched(change: FlowMod) -> FlowMod {
    FlowMod { flags: flow::SEND_REMOVED, ..change }
}

#[test]
fn a_burst_is_installed_once_and_a_barrier_waits_for_it() {
    let mut rig = Rig::new();
    (0..50).for_each(|cookie| assert!(rig.tell_as(rig.peer, add(cookie, output(1)))));
    assert_eq!(rig.device.asked, []);
    assert_eq!(rig.ask(Body::BarrierRequest), [Body::BarrierReply]);
    assert_eq!(rig.device.asked, [Asked::Install, Asked::Settle]);

    rig.tell_as(rig.peer, add(50, output(1)));
    rig.accepts(Body::PacketOut(packet_out()));
    assert_eq!(rig.device.asked[2..], [Asked::Install, Asked::Send]);
}

#[test]
fn deletions_choose_by_match_priority_cookie_port_group_and_table() {
    let all = || FlowMod { table: ALL_TABLES, ..FlowMod::new(flow::DELETE) };
    let strict =
        |priority, mask| FlowMod { command: flow::DELETE_STRICT, priority, matches: metadata(2, mask), ..all() };
    let cases: [(FlowMod, &[u64]); 10] = [
        (all(), &[]),
        (FlowMod { table: 4, ..all() }, &[1, 2, 3]),
        (FlowMod { matches: metadata(1, 1), ..all() }, &[2, 4]),
        (FlowMod { matches: metadata(1, u64::MAX), ..all() }, &[1, 2, 3, 4]),
        (FlowMod { cookie: 2, cookie_mask: 2, ..all() }, &[1, 4]),
        (FlowMod { out_port: 2, ..all() }, &[1, 3]),
        (FlowMod { out_group: 1, ..all() }, &[1, 2, 4]),
        (strict(7, 0xffff_ffff), &[1, 3, 4]),
        (strict(8, 0xffff_ffff), &[1, 2, 3, 4]),
        (strict(7, 0xff), &[1, 2, 3, 4]),
    ];
    for (deletion, left) in cases {
        let mut rig = Rig::new();
        rig.accepts(group_mod(command::ADD, 1, output(1)));
        rig.accepts(add(1, output(1)));
        rig.accepts(FlowMod { priority: 7, ..add(2, output(2)) });
        rig.accepts(add(3, WireAction::Group(1)));
        rig.accepts(FlowMod {
            table: 4,
            instructions: vec![Instruction::WriteActions(vec![output(2)])],
            ..add(4, output(2))
        });
        rig.accepts(deletion.clone());
        assert_eq!(rig.cookies(), left, "{deletion:?}");
    }
}

#[test]
fn a_whole_cookie_finds_its_flows_after_any_change() {
    let mut rig = Rig::new();
    let delete = |table, cookie| FlowMod { table, cookie, cookie_mask: u64::MAX, ..FlowMod::new(flow::DELETE) };
    rig.accepts(add(1, output(1)));
    rig.accepts(delete(0, 9));
    rig.accepts(FlowMod { cookie: 2, ..add(1, output(1)) });
    rig.accepts(FlowMod { table: 1, ..add(2, output(1)) });
    rig.accepts(bundled(delete(ALL_TABLES, 2)));
    rig.accepts(bundled(add(3, WireAction::Group(9))));
    assert_eq!(rig.ask(control(bundle::COMMIT)).len(), 2);
    for (table, cookie, left) in [(0, 1, &[2, 2][..]), (1, 2, &[2]), (ALL_TABLES, 2, &[])] {
        rig.accepts(delete(table, cookie));
        assert_eq!(rig.cookies(), left);
    }
}

#[test]
fn a_modification_changes_only_instructions_and_an_addition_replaces_all() {
    let mut rig = Rig::new();
    rig.accepts(watched(FlowMod { hard_timeout: 100, ..add(1, output(1)) }));
    rig.now += 3 * SECOND;
    let before = rig.flows().remove(0);
    assert_eq!(before.age.seconds, 3);
    rig.accepts(FlowMod { command: flow::MODIFY, ..add(9, output(2)) });
    assert_eq!(rig.flows(), std::slice::from_ref(&before));
    rig.accepts(FlowMod { command: flow::MODIFY, matches: WireMatch::default(), ..add(9, output(2)) });
    assert_eq!(rig.flows(), [FlowStats { instructions: apply(output(2)), ..before.clone() }]);
    rig.accepts(FlowMod { cookie: 9, ..add(1, output(1)) });
    assert_eq!(rig.flows(), [FlowStats { cookie: 9, hard_timeout: 0, flags: 0, age: Age::of(0), ..before }]);
}

#[test]
fn bad_requests_get_their_errors_and_change_nothing() {
    let mut rig = Rig::new();
    let good = || add(1, output(1));
    rig.accepts(good());
    let before = rig.flows();
    rig.refuses(FlowMod { command: 5, ..good() }, FlowModFailed::BadCommand);
    rig.refuses(FlowMod { flags: 32, ..good() }, FlowModFailed::BadFlags);
    rig.refuses(FlowMod { table: ALL_TABLES, ..good() }, FlowModFailed::BadTableId);
    rig.refuses(FlowMod { buffer: 1, ..good() }, BadRequest::BufferUnknown);
    rig.refuses(add(1, WireAction::Group(9)), BadAction::BadOutGroup);
    rig.refuses(FlowMod { command: flow::MODIFY, ..add(1, WireAction::Group(9)) }, BadAction::BadOutGroup);
    rig.refuses(FlowMod { instructions: vec![Instruction::Meter(9)], ..good() }, MeterModFailed::UnknownMeter);
    rig.refuses(Body::PacketOut(PacketOut { buffer: 1, ..packet_out() }), BadRequest::BufferUnknown);
    rig.refuses(Body::PacketOut(PacketOut { frame: vec![0; 13], ..packet_out() }), BadRequest::BadPacket);
    rig.refuses(Body::PacketOut(PacketOut { in_port: 0xffff_fffb, ..packet_out() }), BadRequest::BadPort);
    rig.refuses(Body::PortMod(port_down(9)), PortModFailed::BadPort);
    rig.refuses(Body::PortMod(PortMod { mac: [2; 6], ..port_down(1) }), PortModFailed::BadHwAddr);
    rig.refuses(Body::PortMod(PortMod { config: 2, mask: 2, ..port_down(1) }), PortModFailed::BadConfig);
    rig.refuses(Body::PortMod(PortMod { advertise: 1, ..port_down(1) }), PortModFailed::BadAdvertise);
    rig.refuses(Body::TableMod(TableMod { table: 0, config: 4 }), TableModFailed::BadConfig);
    rig.refuses(Body::SetConfig(Config { flags: 1, miss_send_len: 0 }), SwitchConfigFailed::BadFlags);
    rig.refuses(Body::QueueConfigRequest(Subject { id: 9 }), QueueOpFailed::BadPort);
    rig.refuses(Request::Queues(QueueFilter { port: 2, queue: 7 }), QueueOpFailed::BadQueue);
    rig.refuses(Request::PortStats(Subject { id: 9 }), BadRequest::BadPort);
    rig.refuses(Request::Experimenter(Experimenter::default()), BadRequest::BadExperimenter);
    rig.refuses(Body::Experimenter(Experimenter { id: ONF, ..Experimenter::default() }), BadRequest::BadExpType);
    rig.refuses(Body::BarrierReply, BadRequest::BadType);
    assert_eq!(rig.flows(), before);
}

#[test]
fn overlaps_are_refused_on_request() {
    let mut rig = Rig::new();
    let checked = |value| FlowMod { flags: flow::CHECK_OVERLAP, matches: metadata(value, 1), ..add(2, output(1)) };
    rig.accepts(add(1, output(1)));
    rig.refuses(checked(1), FlowModFailed::Overlap);
    rig.accepts(checked(0));
    rig.accepts(FlowMod { priority: 1, ..checked(1) });
}

#[test]
fn removed_flows_are_reported_with_what_they_counted_until_they_were_gone() {
    let mut rig = Rig::new();
    rig.accepts(watched(FlowMod { idle_timeout: 1, ..add(1, output(1)) }));
    rig.accepts(watched(FlowMod { hard_timeout: 3, ..add(2, output(1)) }));
    rig.accepts(watched(add(3, output(1))));
    rig.accepts(add(4, output(1)));
    rig.wait(4);
    assert_eq!(removals(rig.heard(rig.peer)), [(1, removal::IDLE_TIMEOUT), (2, removal::HARD_TIMEOUT)]);

    rig.device.asked.clear();
    rig.device.traffic = Traffic { packets: 5, bytes: 300 };
    let heard = rig.ask(FlowMod::new(flow::DELETE));
    assert!(matches!(&heard[..], [Body::FlowRemoved(it)] if it.traffic == rig.device.traffic && it.age.seconds == 4));
    assert_eq!(rig.device.asked, [Asked::Install, Asked::Settle, Asked::Count]);
}

#[test]
fn groups_are_checked_and_take_their_flows_with_them() {
    let mut rig = Rig::new();
    rig.refuses(group_mod(command::MODIFY, 1, output(1)), GroupModFailed::UnknownGroup);
    rig.refuses(group_mod(command::ADD, 1, WireAction::Group(2)), BadAction::BadOutGroup);
    rig.refuses(group_mod(command::ADD, ANY, output(1)), GroupModFailed::InvalidGroup);
    rig.refuses(group_mod(3, 1, output(1)), GroupModFailed::BadCommand);
    rig.accepts(group_mod(command::ADD, 1, output(1)));
    rig.refuses(group_mod(command::ADD, 1, output(1)), GroupModFailed::GroupExists);
    rig.accepts(group_mod(command::ADD, 2, WireAction::Group(1)));
    rig.refuses(group_mod(command::MODIFY, 1, WireAction::Group(2)), GroupModFailed::Loop);
    rig.refuses(group_mod(command::DELETE, 1, output(1)), GroupModFailed::ChainedGroup);
    for id in [1, 2] {
        rig.accepts(watched(add(id.into(), WireAction::Group(id))));
    }
    let stats = rig.read(Request::GroupStats(Subject { id: 1 }));
    assert!(matches!(&stats[..], [Reply::GroupStats(all)] if all.len() == 1 && all[0].users == 2), "{stats:?}");
    assert_eq!(removals(rig.ask(group_mod(command::DELETE, 2, output(1)))), [(2, removal::GROUP_DELETE)]);
    assert_eq!(removals(rig.ask(group_mod(command::DELETE, group::EVERY, output(1)))), [(1, removal::GROUP_DELETE)]);
    assert_eq!(rig.read(Request::Groups), [Reply::Groups(Vec::new())]);
}

#[test]
fn meters_are_checked_and_take_their_flows_with_them() {
    let mut rig = Rig::new();
    let good = meter_mod(command::ADD, 1);
    rig.refuses(Body::MeterMod(meter_mod(command::MODIFY, 1)), MeterModFailed::UnknownMeter);
    rig.refuses(Body::MeterMod(meter_mod(command::ADD, 0)), MeterModFailed::InvalidMeter);
    rig.refuses(Body::MeterMod(MeterMod { flags: 3, ..good.clone() }), MeterModFailed::BadFlags);
    rig.refuses(Body::MeterMod(MeterMod { bands: vec![Band::default()], ..good.clone() }), MeterModFailed::BadBand);
    rig.accepts(Body::MeterMod(good.clone()));
    rig.refuses(Body::MeterMod(good.clone()), MeterModFailed::MeterExists);
    let config = MeterConfig { flags: good.flags, id: 1, bands: good.bands };
    assert_eq!(rig.read(Request::Meters(Subject { id: ANY })), [Reply::Meters(vec![config])]);
    rig.accepts(FlowMod { instructions: vec![Instruction::Meter(1)], ..add(1, output(1)) });
    rig.accepts(add(2, output(1)));
    rig.accepts(Body::MeterMod(meter_mod(command::DELETE, 1)));
    assert_eq!(rig.cookies(), [2]);
}

#[test]
fn ports_that_come_change_and_go_are_reported() {
    let mut rig = Rig::new();
    let changes = |heard: Vec<Body>| -> Vec<_> {
        let open = |it| if let Body::PortStatus(status) = it { status } else { panic!("{it:?}") };
        heard.into_iter().map(open).map(|it| (it.reason, it.port.number, it.port.config, it.port.state)).collect()
    };
    assert_eq!(changes(rig.ask(Body::PortMod(port_down(1)))), [(port::MODIFIED, 1, port::DOWN, 0)]);
    (rig.device.ports[1].number, rig.device.ports[1].has_link) = (3, false);
    rig.agent.refresh_ports(rig.now, &mut rig.device);
    assert_eq!(changes(rig.heard(rig.peer)), [(port::DELETED, 2, 0, port::LIVE), (port::ADDED, 3, 0, port::LINK_DOWN)]);
}

#[test]
fn long_replies_come_in_parts() {
    let mut rig = Rig::new();
    (0..1500).for_each(|cookie| assert!(rig.tell_as(rig.peer, add(cookie, output(1)))));
    assert_eq!(rig.read(Request::Flows(FlowFilter::all())).len(), 3);
    assert_eq!(rig.cookies(), Vec::from_iter(0..1500));
}

#[test]
fn table_features_can_be_set_in_parts_but_not_beyond_what_there_is() {
    let mut rig = Rig::new();
    let table = |table, name, field| {
        let properties = vec![TableProperty { for_miss: false, feature: TableFeature::Match(vec![field]) }];
        Request::TableFeatures(vec![TableFeatures { table, name: Name::new(name), properties, ..Default::default() }])
    };
    rig.refuses(table(0, "odd", 0x8000_fe04), TableFeaturesFailed::BadArgument);
    rig.refuses(table(ALL_TABLES, "all", 0x8000_0004), TableFeaturesFailed::BadTable);
    rig.accepts(Body::MultipartRequest(Part { more: true, body: table(0, "vlan", 0x8000_0004) }));
    let parts = rig.read(table(2, "flood", 0x8000_0004)).into_iter();
    let tables: Vec<_> = parts.flat_map(|it| if let Reply::TableFeatures(all) = it { all } else { panic!() }).collect();
    assert_eq!(
        (tables.len(), [0, 1, 2].map(|at| tables[at].name.text())),
        (255, ["vlan", "", "flood"].map(Into::into))
    );
}

#[test]
fn a_switch_that_is_read_only_can_still_be_read() {
    let mut rig = Rig::with(Some("it runs a policy"));
    rig.refuses(add(1, output(1)), FlowModFailed::Eperm);
    rig.refuses(group_mod(command::ADD, 1, output(1)), GroupModFailed::Eperm);
    rig.refuses(Body::MeterMod(meter_mod(command::ADD, 1)), MeterModFailed::Unknown);
    rig.refuses(Body::PortMod(port_down(1)), PortModFailed::Eperm);
    rig.refuses(Body::PacketOut(packet_out()), BadRequest::Eperm);
    rig.refuses(bundled(add(1, output(1))), BundleFailed::Eperm);
    rig.refuses(control(bundle::COMMIT), BundleFailed::Eperm);
    assert_eq!(rig.flows(), []);
}

#[test]
fn a_reload_does_not_restart_an_idle_timeout() {
    let mut rig = Rig::new();
    rig.accepts(watched(FlowMod { idle_timeout: 3, ..add(1, output(1)) }));
    rig.wait(2);
    let rules: Vec<_> = rig.agent.tables().rules(None).map(|(_, rule)| rule.clone()).collect();
    rig.agent.replace(weir_engine::Pipeline::build(rules, None).unwrap().into(), model::vocabulary(), rig.now);
    assert_eq!(rig.cookies(), [1]);
    rig.wait(2);
    assert_eq!(removals(rig.heard(rig.peer)), [(1, removal::IDLE_TIMEOUT)]);
}
