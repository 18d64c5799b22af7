//! The action set and groups.

use proptest::prelude::*;
use proptest::sample::select;
use weir_engine::groups::{Bucket, Group, GroupError, Groups, Kind};
use weir_engine::*;
use weir_wire::build::Draft;
use weir_wire::{Field, fragment};

use crate::rig::*;

fn udp(port: u16) -> Draft {
    Draft::udp(V4.at(1, port), V4.at(2, 53))
}

/// Each port by which a packet from port 1 leaves, with a field of it.
fn outputs(rig: &mut Rig, field: Field) -> Vec<(u32, u128)> {
    let sent = rig.send(1, &udp(1).finish());
    sent.into_iter().map(|(port, frame)| (port, read(&frame, |packet| packet.key.get(field)))).collect()
}

fn counted(rig: &Rig, group: u32) -> (u64, Vec<u64>) {
    let counters = rig.workers[0].pipeline().groups.counters(group).unwrap();
    (counters.all.packets, counters.buckets.iter().map(|bucket| bucket.packets).collect())
}

#[test]
fn the_action_set_runs_last_and_in_its_own_order() {
    let mut rig = Rig::of(
        "ip,actions=write_actions(output:2,mod_nw_ttl:9,dec_ttl,mod_nw_ttl:7),goto_table:1
        table=1,ip,actions=4,write_actions(output:3,dec_ttl)",
    );
    assert_eq!(outputs(&mut rig, Field::IpTtl), [(4, 64), (3, 7)]);
    let mut rig =
        Rig::of("ip,actions=write_actions(dec_ttl,2),goto_table:1\ntable=1,ip,actions=write_actions(dec_ttl)");
    assert_eq!(outputs(&mut rig, Field::IpTtl), [(2, 63)]);
}

#[test]
fn a_group_in_the_set_overrides_its_output() {
    for [first, second] in [["group:1", "2"], ["2", "group:1"]] {
        let mut rig = Rig::of(&format!(
            "group add group_id=1,type=indirect,bucket=actions=3
            actions=write_actions({first}),goto_table:1\ntable=1,actions=write_actions({second})"
        ));
        assert_eq!(rig.ports(1, &udp(1)), [3]);
    }
}

#[test]
fn a_miss_a_clear_or_an_expired_ttl_ends_the_set() {
    for (rule, ttl, fate) in [
        ("arp,actions=drop", 9, "no_rule"),
        ("actions=clear_actions", 9, "rule"),
        ("ip,actions=dec_ttl", 1, "ttl_expired"),
        ("actions=drop", 9, "passed"),
        ("ip,actions=resubmit(,2),dec_ttl", 9, "passed"),
    ] {
        let mut rig = Rig::of(&format!(
            "in_port=1,actions=write_actions(2),goto_table:1\nin_port=3,actions=drop\ntable=1,{rule}"
        ));
        assert_eq!(rig.fate(1, &udp(1).ttl(ttl)), fate, "{rule}");
        assert_eq!(rig.fate(3, &udp(1)), "rule", "the next packet has a set of its own");
    }
}

#[test]
fn each_bucket_gets_its_own_copy() {
    let mut rig = Rig::of(
        "group add group_id=2,type=indirect,bucket=actions=mod_nw_ttl:1,dec_ttl,4
        group add group_id=1,type=all,bucket=actions=2,dec_ttl,bucket=actions=3,bucket=actions=group:2,bucket=actions=1
        ip,actions=group:1,in_port",
    );
    assert_eq!(outputs(&mut rig, Field::IpTtl), [(2, 63), (3, 64), (4, 1), (1, 64)]);
    assert_eq!((counted(&rig, 1), counted(&rig, 2)), ((1, vec![1; 4]), (1, vec![1])));
}

fn choices(rig: &mut Rig) -> Vec<u32> {
    (0..3000).map(|port| rig.ports(1, &udp(port))[0]).collect()
}

fn selecting(weights: &[(u32, u16)]) -> String {
    let bucket = |(port, weight): &(u32, u16)| format!(",bucket=weight:{weight},watch_port:{port},actions={port}");
    format!("group add group_id=1,type=select{}\nactions=group:1", weights.iter().map(bucket).collect::<String>())
}

#[test]
fn select_shares_by_weight_and_moves_only_what_it_must() {
    for weights in [[1, 1, 1], [1, 2, 7], [3, 3, 0]] {
        let buckets: Vec<_> = (2..).zip(weights).collect();
        let mut rig = Rig::of(&selecting(&buckets));
        let before = choices(&mut rig);
        for &(port, weight) in &buckets {
            let share = before.iter().filter(|&&chosen| chosen == port).count();
            let due = 3000 * usize::from(weight) / usize::from(weights.iter().sum::<u16>());
            assert!(share.abs_diff(due) <= due.min(120), "{weights:?}: {share} for port {port}");
        }
        rig.workers[0].set_link(2, false);
        let after = choices(&mut rig);
        assert!(before.iter().zip(&after).all(|(&before, &after)| after != 2 && (before == 2 || before == after)));
        assert_eq!(choices(&mut Rig::of(&selecting(&buckets[1..]))), after, "as if the bucket were gone");
        rig.workers[0].set_link(3, false);
        assert_eq!(rig.ports(1, &udp(1)), [4]);
    }
}

#[test]
fn select_keeps_both_directions_and_all_fragments_together() {
    let mut rig = Rig::of(&selecting(&[(2, 1), (3, 1), (4, 1)]));
    let mut by_macs = Vec::new();
    for host in 3..40 {
        let (client, server) = (V4.at(host, 9), V4.at(2, 53));
        assert_eq!(rig.ports(1, &Draft::udp(client, server)), rig.ports(1, &Draft::udp(server, client)));
        let fragments = fragment::split(&Draft::udp(client, server).payload(&[0; 40]).finish(), 24, 1);
        assert_eq!(rig.send(1, &fragments[0])[0].0, rig.send(1, &fragments[1])[0].0);
        by_macs.push(rig.send(1, &[&[2; 11][..], &[host as u8, 0x88, 0xb5], &[0; 46]].concat())[0].0);
    }
    assert!((2..5).all(|port| by_macs.contains(&port)));
}

#[test]
fn select_heeds_mac_addresses_also_in_a_settled_connection_and_those_of_arp() {
    let text =
        selecting(&[(2, 1), (3, 1)]).replace("actions=group:1", "ip,actions=ct(commit),group:1\narp,actions=group:1");
    let [fast, plain] = [Caching::Always, Caching::Never].map(|caching| {
        let mut rig = Rig::with(Settings { caching, ..Settings::default() }, entries(&text));
        let mut port = |frame: Vec<u8>| rig.send(1, &frame)[0].0;
        let by_mac: Vec<_> = (0..200).map(|n| port(udp(1).macs([2, 0, 0, 0, 0, n / 8], [4; 6]).finish())).collect();
        let request = |n| weir_wire::build::arp(1, ([2; 6], [10, 0, 0, n].into()), ([0; 6], [10, 0, 0, 99].into()));
        [by_mac, (0..25).map(|n| port(request(n))).collect()]
    });
    assert_eq!(fast, plain);
    assert!(plain.iter().all(|ports| ports.contains(&2) && ports.contains(&3)));
}

const FAILOVER: &str = "group add group_id=2,type=ff,bucket=watch_port:3,actions=3,bucket=watch_port:9,actions=9
    group add group_id=1,type=ff,bucket=watch_port:2,actions=2,bucket=watch_group:2,actions=dec_ttl,group:2
    ip,actions=ct(commit,table=1)
    table=1,in_port=1,actions=write_actions(group:1)
    table=1,in_port=2,actions=1";

#[test]
fn failover_follows_the_links_with_its_shortcuts_and_routes() {
    let mut rig = Rig::of(FAILOVER);
    rig.ports(1, &udp(1));
    rig.ports(2, &Draft::udp(V4.at(2, 53), V4.at(1, 1)));
    for (port, is_up, exit) in [(4, false, Some(2)), (2, false, Some(3)), (3, false, None), (2, true, Some(2))] {
        rig.workers[0].set_link(port, is_up);
        let hits = rig.stats().cache_hits;
        (0..9).for_each(|_| assert_eq!(rig.ports(1, &udp(1)), Vec::from_iter(exit)));
        assert_eq!(rig.stats().cache_hits > hits, exit.is_some());
        let route = rig.workers[0].route(0, Side::First, &envelope(1, &udp(1)));
        assert_eq!(route.map(|route| (route.leaves.port, route.hops)), exit.map(|exit| (exit, u8::from(exit == 3))));
    }
    assert_eq!(rig.stats().dropped.get(Reason::NoBucket), 9);
    let route = rig.workers[0].route(0, Side::First, &envelope(1, &udp(1))).unwrap();
    rig.workers[0].credit(Some(0), (Side::First, &route), Traffic { packets: 100, bytes: 6000 }, &mut rig.outbox);
    assert_eq!(counted(&rig, 1), (137, vec![119, 9]));
}

#[test]
fn a_changed_group_takes_effect_at_once_and_the_others_keep_counting() {
    let text = |port| {
        format!(
            "group add group_id=2,type=indirect,bucket=actions={port}
            group add group_id=1,type=indirect,bucket=actions=group:2\nip,actions=ct(commit),group:1"
        )
    };
    let mut rig = Rig::of(&text(2));
    (0..9).for_each(|_| assert_eq!(rig.ports(1, &udp(1)), [2]));
    rig.reload(entries(&text(3)));
    assert_eq!(rig.ports(1, &udp(1)), [3]);
    let mut tables = Tables::new(rig.workers[0].pipeline().clone(), rig.now);
    (0..9).for_each(|_| assert_eq!(rig.ports(1, &udp(1)), [3]));
    tables.groups_mut().put(group(2, Kind::All, [vec![Action::Output(4)]])).unwrap();
    rig.workers[0].install(tables.publish().unwrap());
    assert_eq!(rig.ports(1, &udp(1)), [4]);
    assert_eq!((counted(&rig, 1).0, counted(&rig, 2).0), (20, 1));
}

#[test]
fn a_bucket_may_be_the_only_one_to_track_or_to_name_a_table() {
    let mut rig = Rig::of(
        "group add group_id=1,type=all,bucket=actions=resubmit(,77),bucket=actions=ct(commit,table=1)
        ip,actions=group:1\ntable=1,ct_state=+new,actions=2",
    );
    assert_eq!((rig.ports(1, &udp(1)), rig.connections().len()), (vec![2], 1));
}

fn group(id: u32, kind: Kind, buckets: impl IntoIterator<Item = Vec<Action>>) -> Group {
    Group {
        id,
        kind,
        buckets: buckets.into_iter().map(|actions| Bucket { actions, ..Bucket::default() }).collect(),
        since: 0,
    }
}

#[test]
fn groups_that_lead_back_to_themselves_are_refused() {
    let mut groups = Groups::default();
    groups.put(group(1, Kind::Indirect, [vec![Action::Group(2)]])).unwrap();
    groups.put(group(2, Kind::Indirect, [vec![Action::Group(3)]])).unwrap();
    assert_eq!(groups.put(group(3, Kind::All, [vec![Action::Group(1)]])), Err(GroupError::Loop));
    let watching = vec![Bucket { watch_group: Some(1), ..Bucket::default() }];
    assert_eq!(groups.put(Group { buckets: watching, ..group(2, Kind::FastFailover, []) }), Err(GroupError::Loop));
    assert_eq!(
        groups.iter().map(|group| (group.id, group.kind)).collect::<Vec<_>>(),
        [1, 2].map(|id| (id, Kind::Indirect))
    );
}

#[test]
fn one_packet_has_a_bound_on_its_work_and_its_outputs() {
    let run = |groups: Vec<Group>, actions: Vec<Action>| {
        let mut rig = Rig::with(
            Settings::default(),
            Entries { rules: vec![rule(0, 0, all(), actions)], groups, meters: Vec::new() },
        );
        rig.workers[0].set_ports(Ports::Only((1..100).collect()));
        (rig.ports(1, &udp(1)).len(), rig.stats().dropped.iter().next().map(|(name, _)| name))
    };
    let (first, too_many) = (|| vec![Action::Group(0)], (0, Some("too_many_lookups")));
    assert_eq!(run(Vec::new(), first()), (0, Some("no_such_group")));
    assert_eq!(run(vec![group(0, Kind::Indirect, [vec![Action::Resubmit(0)]])], first()), too_many);
    let tree = |leaf: Vec<Action>| {
        let inner = (0..40).map(|id| group(id, Kind::All, vec![vec![Action::Group(id + 1)]; 2]));
        inner.chain([group(40, Kind::Indirect, [leaf])]).collect()
    };
    assert_eq!(run(tree(Vec::new()), first()), too_many);
    assert_eq!(run(tree(vec![Action::Output(port::ALL)]), first()), (4096, None));
    let watcher = |id| Group {
        buckets: vec![Bucket { watch_group: Some(id + 1), ..Bucket::default() }; 2],
        ..group(id, Kind::FastFailover, [])
    };
    assert_eq!(run((0..40).map(watcher).collect(), first()), too_many);
    let write = |action| Action::WriteActions([action].into());
    assert_eq!(run(Vec::new(), vec![write(Action::Resubmit(0))]), too_many);
    assert_eq!(run(Vec::new(), vec![write(set(Field::Reg0, 1)), Action::Resubmit(0)]), (0, Some("too_many_actions")));
}

/// Three tables and three groups, each of which leads only to later ones.
fn pipelines() -> impl Strategy<Value = String> {
    let edits = || select(vec!["", "", "dec_ttl,", "mod_nw_dst:10.0.0.7,", "push_vlan:0x8100,", "load:1->reg0[],"]);
    let group = move |id: u32| {
        let onward = if id < 3 { "group:3" } else { "controller" };
        let bucket =
            (2..5u32, edits(), select(vec!["2", "3", "4", "all", "drop", "resubmit(,3)", "ct(table=3)", onward]));
        (select(vec!["all", "select", "ff"]), prop::collection::vec(bucket, 1..4)).prop_map(move |(kind, buckets)| {
            let bucket = |(port, edit, end): (u32, &str, &str)| {
                let watch = if kind == "all" { String::new() } else { format!("watch_port:{port},") };
                format!(",bucket={watch}actions={}{end}", if end == "drop" { "" } else { edit })
            };
            format!("group add group_id={id},type={kind}{}\n", buckets.into_iter().map(bucket).collect::<String>())
        })
    };
    let table = move |table: u8| {
        let applied =
            select(vec!["", "", "", "3,", "group:1,", "group:2,", "meter:1,", "resubmit(,3),", "clear_actions,"]);
        let written =
            prop::option::of((edits(), select(vec!["2", "group:1", "group:2", "resubmit(,3)", "ct(commit)"])));
        let asks = select(vec!["", "", "", "ct_state=+est,", "in_port=1,", "nw_dst=10.0.0.2,"]);
        (asks, edits(), applied, written, any::<bool>()).prop_map(move |(asks, edit, applied, written, goes_on)| {
            let written = written.map_or(String::new(), |(edit, end)| format!("write_actions({edit}{end}),"));
            let onward = if goes_on { format!("goto_table:{}", table + 1) } else { String::new() };
            // A trace takes no token, so it cannot foretell a packet's second pass through one meter.
            let own = format!("meter:{table},");
            let (meter, applied) = if applied == "meter:1," { (&*own, "") } else { ("", applied) };
            format!("table={table},ip,{asks}actions={meter}{edit}{applied}{written}{onward}\n").replace(",\n", "\n")
        })
    };
    ([group(3), group(2), group(1)], [table(1), table(2)], select(vec!["2", "write_actions(4)", "dec_ttl,3"])).prop_map(
        |(groups, tables, last)| {
            format!(
                "meter add meter=1,pktps,burst,bands=type=drop,rate=1,burst_size=30
                meter add meter=2,pktps,burst,bands=type=drop,rate=1,burst_size=30\n{}ip,actions=ct(commit,table=1)\n{}
                table=3,ip,reg0=0,actions={last}",
                groups.concat(),
                tables.concat()
            )
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(300))]

    #[test]
    fn shortcuts_routes_and_traces_agree_with_the_interpreter(
        text in pipelines(),
        steps in prop::collection::vec((prop::bool::weighted(0.2), 1..3u16, select(vec![1, 2, 9, 9, 9]), 0..60u32), 1..60),
    ) {
        let mut rigs = [Caching::Always, Caching::Never].map(|caching| Rig::with(Settings { caching, ..Settings::default() }, entries(&text)));
        rigs.iter_mut().for_each(|rig| rig.workers[0].set_ports(Ports::Only((1..5).collect())));
        for (is_reply, service, ttl, flip) in steps {
            let [client, server] = [V4.at(1, 1), V4.at(2, service)];
            let (in_port, draft) = if is_reply { (2, Draft::udp(server, client)) } else { (1, Draft::udp(client, server)) };
            let draft = draft.ttl(ttl);
            let [sent, plain] = rigs.each_mut().map(|rig| {
                if flip < 6 {
                    rig.workers[0].set_link(2 + flip / 2, flip % 2 == 0);
                }
                rig.wait(0);
                let notes = rig.workers[0].trace(&draft.finish(), in_port, None).notes;
                let foretold = notes.into_iter().filter_map(|note| if let Note::Sent { port, frame } = note { Some((port, frame)) } else { None });
                let sent = rig.send(in_port, &draft.finish());
                assert_eq!(foretold.collect::<Sent>(), sent);
                sent
            });
            prop_assert_eq!(&sent, &plain);
            let flows = rigs[0].connections();
            if let ([flow], false) = (&flows[..], is_reply)
                && flow.tuple.dst_port == service
                && flow.tuple.src_ip() == client.ip()
                && let Some(route) = rigs[0].workers[0].route(0, Side::First, &envelope(1, &draft))
            {
                let [real, _] = rigs.each_mut().map(|rig| rig.send(1, &draft.finish()));
                let seen = |(port, frame): &(u32, Vec<u8>)| (*port, read(frame, |packet| packet.tuple().unwrap()));
                prop_assert_eq!(real.iter().map(seen).collect::<Vec<_>>(), [(route.leaves.port, route.new_tuple)]);
            }
        }
        let [fast, plain] = rigs.each_ref().map(|rig| {
            let stats = Stats { cache_hits: 0, cache_misses: 0, ..rig.stats() };
            (stats, [1, 2, 3].map(|id| counted(rig, id)), rig.workers[0].table_counters())
        });
        prop_assert_eq!(fast, plain);
    }
}

#[test]
fn a_bucket_cannot_balance() {
    let actions = flows("udp,actions=ct(commit,balance(backend=10.0.0.7:1))").remove(0).actions;
    let group = Group { id: 1, kind: Kind::All, buckets: vec![Bucket { actions, ..Bucket::default() }], since: 0 };
    assert!(matches!(Groups::default().put(group), Err(GroupError::BadBucket(why)) if why.contains("`balance`")));
}

#[test]
fn a_new_group_closes_a_loop_only_through_itself_or_one_that_is_missing() {
    let leading = |id, next| group(id, Kind::All, [vec![Action::Group(next)]]);
    let mut groups = Groups::default();
    assert_eq!(groups.put(leading(1, 1)), Err(GroupError::Loop));
    for one in [group(1, Kind::All, []), leading(2, 1)] {
        groups.put(one).unwrap();
    }
    assert_eq!(groups.put(leading(1, 2)), Err(GroupError::Loop));
    groups.remove(1);
    assert_eq!(groups.put(leading(1, 2)), Err(GroupError::Loop));
    assert_eq!(Groups::new(vec![leading(2, 1)], None).put(leading(1, 2)), Err(GroupError::Loop));
}
