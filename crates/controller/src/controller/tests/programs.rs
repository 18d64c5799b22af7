use proptest::prelude::*;
use weir_openflow::flow::{Instruction, WireAction};
use weir_openflow::message::FlowMod;
use weir_openflow::message::numbers::{ALL_TABLES, flow};

use super::*;
use crate::inquiry::Inquiry;
use crate::note::Note;

const MAKES: [Make; 3] = [Make::Weir, Make::Stock, Make::StockWithoutBundles];

#[test]
fn only_what_differs_is_sent() {
    let mut sim = start(&MAKES);
    write(&mut sim, 1, "priority=1,actions=drop\npriority=2,in_port=1,actions=output:2\npriority=3,arp,actions=drop");
    write(&mut sim, 2, "priority=4,ip,actions=drop");
    sim.settle();
    (1..=3).for_each(|dpid| assert_eq!(changes(&mut sim, dpid).len(), 4));

    // One stays, one changes its actions, one moves to the other page, and one goes.
    write(&mut sim, 1, "priority=1,actions=drop\npriority=2,in_port=1,actions=drop");
    write(&mut sim, 2, "priority=3,arp,actions=drop");
    sim.settle();
    for dpid in 1..=3 {
        assert_eq!(changes(&mut sim, dpid), ["add 2", "remove 4"]);
        assert_eq!(priorities(&mut sim, dpid), [1, 2, 3]);
    }
}

#[test]
fn what_is_named_comes_first_and_goes_last() {
    let mut sim = start(&[Make::StockWithoutBundles]);
    let groups = "group add group_id=2,type=all,bucket=output:2\ngroup add group_id=1,type=all,bucket=group:2\n";
    let flows =
        "priority=5,actions=goto_table:1\ntable=1,priority=6,actions=group:1\ntable=1,priority=7,arp,actions=drop";
    write(&mut sim, 1, &format!("{groups}{flows}"));
    sim.settle();
    assert_eq!(changes(&mut sim, 1), ["add group 2", "add group 1", "add 7", "add 6", "add 5"]);
    assert_eq!(sim.exits(jack(1, 1), &frame()), [jack(1, 2)]);
    write(&mut sim, 1, "");
    sim.settle();
    assert_eq!(changes(&mut sim, 1), ["remove 5", "remove 6", "remove 7", "remove group 1", "remove group 2"]);
}

#[test]
fn a_new_master_changes_only_what_is_foreign() {
    let mut sim = start(&MAKES[..2]);
    let text =
        "group add group_id=1,type=ff,bucket=watch_port:2,output:2\npriority=2,tcp,nw_dst=10.0.0.0/8,actions=group:1";
    write(&mut sim, 1, text);
    sim.settle();
    let fleeting = format!("cookie={},priority=8,udp,actions=drop", Owner::Connection.cookie(1));
    meddle(&mut sim, 2, additions(&format!("group add group_id=9,type=all\npriority=9,actions=output:2\n{fleeting}")));
    sim.restart_controller();
    assert!(sim.controller.fabric().switches.values().all(|switch| switch.ports.len() == 2 && !switch.is_connected));
    write(&mut sim, 1, text);
    sim.settle();
    assert_eq!(heard(&mut sim), ["joined 1 with 0", "joined 2 with 1"]);
    assert_eq!(changes(&mut sim, 1), [""; 0]);
    assert_eq!(changes(&mut sim, 2), ["remove 9", "remove group 9"]);
    assert_eq!(priorities(&mut sim, 2), [2, 8]);
}

#[test]
fn a_refused_change_leaves_the_last_program() {
    let mut sim = start(&MAKES);
    write(&mut sim, 1, "priority=1,actions=drop");
    sim.settle();
    let mut page = Page::parse("priority=3,arp,actions=drop\npriority=2,ip,actions=drop").unwrap();
    page.flows[1].instructions = vec![Instruction::ApplyActions(vec![WireAction::Group(77)])];
    put(&mut sim, 1, page);
    sim.run(5 * SECOND);
    for dpid in 1..=3 {
        let status = sim.controller.status(dpid);
        let trouble = status.trouble.unwrap();
        assert!(trouble.contains("a flow of priority 2 in table 0") && trouble.contains("BadOutGroup"), "{trouble}");
        assert_eq!((status.is_in_step, status.flows, status.tally.refused), (false, 1, 3));
        assert_eq!(priorities(&mut sim, dpid), [1]);
    }
    let is_trouble = |report: &&Report| matches!(report, Report::Event(_, about) if about["state"] == "out_of_step");
    assert_eq!(sim.reports.iter().filter(is_trouble).count(), 3);

    write(&mut sim, 1, "priority=4,actions=drop");
    sim.reload(POLICY);
    sim.settle();
    (1..=3).for_each(|dpid| assert_eq!(priorities(&mut sim, dpid), [4]));
}

#[test]
fn a_fault_in_the_program_changes_nothing() {
    let mut sim = start(&[Make::Stock]);
    write(&mut sim, 1, "priority=1,actions=drop");
    sim.settle();
    scribe(&mut sim, |scribe, _| scribe.fault = Some("no room".into()));
    write(&mut sim, 1, "");
    sim.run(SECOND);
    assert_eq!(sim.controller.status(1).trouble.as_deref(), Some("no room"));
    assert_eq!(priorities(&mut sim, 1), [1]);
}

#[test]
fn flows_that_someone_deletes_come_back() {
    let mut sim = start(&[Make::Stock]);
    write(&mut sim, 1, "priority=1,actions=drop");
    sim.settle();
    meddle(&mut sim, 1, [Body::FlowMod(FlowMod { table: ALL_TABLES, ..FlowMod::new(flow::DELETE) })]);
    assert_eq!(priorities(&mut sim, 1), [0; 0]);
    sim.run(11 * SECOND);
    assert_eq!(priorities(&mut sim, 1), [1]);
    assert_eq!(heard(&mut sim), ["joined 1 with 0"]);
}

#[test]
fn notes_are_sent_when_they_change_and_on_each_connection() {
    let mut sim = start(&[Make::Weir]);
    let note = |number| Note::Why(Inquiry { number, body: "x".repeat(70_000).into() });
    for (number, text) in [(1, ""), (1, "actions=drop"), (2, "actions=drop")] {
        put(&mut sim, 1, Page { notes: vec![note(number)], ..Page::parse(text).unwrap() });
        sim.settle();
    }
    sim.connect(1);
    sim.settle();
    assert!(sim.switch(1).device.notes == [note(1), note(2), note(2)]);
}

#[test]
fn a_large_update_is_written_as_the_switch_reads() {
    let mut sim = start(&[Make::Stock]);
    sim.lines.get_mut(&1).unwrap().is_stalled = true;
    let flow = |priority| FlowMod { priority, ..FlowMod::new(flow::ADD) };
    put(&mut sim, 1, Page::new((0..2000).map(flow).collect(), Vec::new()));
    sim.run(TICK);
    assert!((60_000..70_000).contains(&sim.controller.output(sim.lines[&1].session).len()));
    sim.lines.get_mut(&1).unwrap().is_stalled = false;
    sim.settle();
    assert_eq!(sim.controller.status(1).flows, 2000);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(12))]

    /// In each step, each of six places has no flow, or one of three on one of three pages.
    #[test]
    fn edited_tables_are_those_of_a_new_switch(
        steps in prop::collection::vec((any::<bool>(), [const { (0..4u64, 0..3u32) }; 6]), 1..6)
    ) {
        let mut sim = start(&MAKES[1..]);
        for (reconnects, places) in steps {
            for number in 0..3 {
                let line = |(priority, &(_, out)): (usize, &(u64, u32))| match out {
                    0 => format!("priority={priority},actions=drop\n"),
                    _ => format!("group add group_id={priority},type=all,bucket=output:{out}\npriority={priority},actions=group:{priority}\n"),
                };
                let here = places.iter().enumerate().filter(|(_, (page, _))| *page == number);
                write(&mut sim, number, &here.map(line).collect::<String>());
            }
            (1..=2).filter(|_| reconnects).for_each(|dpid| sim.connect(dpid));
            sim.run(TICK);
        }
        sim.add_switch(3, Make::Weir, &[]);
        sim.settle();
        let [one, two, new] = [1, 2, 3].map(|dpid| {
            let groups = sim.switch(dpid).agent.tables().groups().iter();
            (groups.map(weir_openflow::message::GroupMod::from).collect::<Vec<_>>(), sim.flows(dpid))
        });
        prop_assert_eq!([&one, &two], [&new, &new]);
    }
}
