use serde_json::{Value, json};
use weir_wire::build::{Draft, arp};
use weir_wire::numbers::ether;
use weir_wire::numbers::tcp::{ACK, SYN};

use super::rates::Model;
use super::*;
use crate::Owner;
use crate::sim::{Make, Sim};
use crate::stock::tests::{NOWHERE, at, events, file, flows_of, mac, network, send, stock, tcp, v4};

const GUARD: &str = ", guard: { threshold: 20, new_hosts: 5, window: 1m, for: 2s }";
const ALL: &str = "[{ action: allow }]";

fn flood(sim: &mut Sim, host: u8, count: u16, draft: impl Fn(u16) -> Draft) -> usize {
    (0..count).filter(|&nth| !send(sim, host, draft(nth)).is_empty()).count()
}

fn blocks(sim: &Sim) -> Vec<Value> {
    events(sim, "guard").iter().map(|event| event["match"].clone()).collect()
}

fn routed(source: u16, port: u16) -> Draft {
    let source = ([172, 16, (source >> 8) as u8, source as u8], port);
    Draft::tcp(source.into(), (v4(3), 443).into()).flags(SYN).macs(mac(2), mac(3)).ttl(57)
}

#[test]
fn a_block_is_narrow_and_ends() {
    let mut sim = network(&file(GUARD, None, ALL));
    // Its one honest packet comes just as it reaches the threshold.
    let draft = |nth| if nth == 19 { tcp((1, 5), (4, 22), SYN) } else { tcp((1, 1000 + nth), (3, 443), SYN) };
    assert_eq!(flood(&mut sim, 1, 40, draft), 20);
    let wanted = json!({"src_mac": "02:00:00:00:00:01", "eth_type": 2048, "src_ip": "10.0.0.1", "dest_ip": "10.0.0.3",
        "protocol": 6, "dest_port": 443});
    assert_eq!(blocks(&sim), [wanted]);
    assert_eq!((flows_of(&mut sim, Owner::Guard), stock(&sim).guard().shed), ([1, 0, 0, 0], 1));
    assert_eq!(send(&mut sim, 2, tcp((2, 7), (3, 443), SYN)), [at(3)]);
    assert_eq!(send(&mut sim, 1, tcp((1, 7), (3, 80), SYN)), [at(3)]);
    assert_eq!(send(&mut sim, 1, tcp((1, 1000), (3, 443), ACK)), [at(3)]);

    sim.restart_controller();
    sim.settle();
    assert_eq!(stock(&sim).guard().status(sim.controller.fabric(), sim.now).blocks.len(), 1);
    assert_eq!(send(&mut sim, 1, tcp((1, 7), (3, 443), SYN)), NOWHERE);
    sim.run(3 * SECOND);
    assert_eq!(send(&mut sim, 1, tcp((1, 7), (3, 443), SYN)), [at(3)]);
    assert!(stock(&sim).guard().blocks.is_empty());
}

#[test]
fn a_busy_server_is_no_flood() {
    let mut sim = network(&file(GUARD, None, ALL).replace("dpid: 2 ", "dpid: 2, table_size: 2 "));
    for host in [1, 4] {
        assert_eq!(flood(&mut sim, host, 19, |port| tcp((host, 1 + port), (3, 443), SYN)), 19);
    }
    // The table is so small that each of its replies comes to the controller.
    for host in [1, 4] {
        assert_eq!(flood(&mut sim, 3, 19, |port| tcp((3, 443), (host, 1 + port), SYN | ACK)), 19);
    }
    assert_eq!(flood(&mut sim, 2, 60, |source| routed(source, 7)), 60);
    assert_eq!(blocks(&sim), [Value::Null; 0]);
}

#[test]
fn replies_that_each_take_new_flows_are_a_flood() {
    let mut sim = network(&file(GUARD, None, ALL));
    assert_eq!(send(&mut sim, 1, tcp((1, 7), (3, 443), SYN)), [at(3)]);
    assert_eq!(flood(&mut sim, 3, 40, |id| tcp((3, 443), (1, 7), ACK).vlan(ether::VLAN, 1 + id)), 19);
    assert_eq!(blocks(&sim)[0]["src_mac"], "02:00:00:00:00:03");
    assert_eq!(send(&mut sim, 3, tcp((3, 443), (1, 7), SYN | ACK)), [at(1)]);
}

#[test]
fn forging_a_victims_address_blocks_the_forger() {
    let mut sim = network(&file(GUARD, None, ALL));
    // The forger is even behind the victim's port.
    sim.send(at(1), &arp(1, (mac(9), v4(9)), ([0; 6], v4(99))));
    assert_eq!(flood(&mut sim, 1, 30, |port| tcp((1, 1 + port), (3, 443), SYN).macs(mac(9), mac(3))), 19);
    assert_eq!(blocks(&sim)[0]["src_ip"], "10.0.0.1");
    assert_eq!(send(&mut sim, 1, tcp((1, 700), (3, 443), SYN)), [at(3)]);

    assert_eq!(flood(&mut sim, 2, 30, |source| routed(source, 7).ttl(64)), 19);
    assert_eq!((blocks(&sim).len(), blocks(&sim)[1].get("src_ip")), (2, None));
}

#[test]
fn a_host_that_is_made_to_answer_is_not_cut_off() {
    let mut sim = network(&file(&GUARD.replace("20", "4"), None, ALL));
    for forged in 50..55 {
        // It goes slowly enough, since each address has a MAC address of its own.
        sim.send(at(1 + forged % 2), &arp(1, (mac(forged), v4(forged)), ([0; 6], v4(99))));
        assert_eq!(send(&mut sim, 1 + forged % 2, tcp((forged, 7), (3, 443), SYN)), [at(3)]);
        flood(&mut sim, 3, 4, |_| tcp((3, 443), (forged, 7), SYN | ACK).macs(mac(3), mac(77)));
    }
    assert_eq!(blocks(&sim).iter().filter(|block| block["dest_ip"].is_string()).count(), 5);
    assert_eq!(send(&mut sim, 3, tcp((3, 7), (4, 22), SYN)), [at(4)]);
}

#[test]
fn behind_a_router_only_one_address_is_blocked() {
    let mut sim = network(&file(&GUARD.replace("20", "4"), None, ALL));
    assert_eq!(flood(&mut sim, 2, 10, |port| routed(1, 1 + port)), 3);
    assert_eq!(blocks(&sim)[0]["src_ip"], "172.16.0.1");
    // Past ten times the threshold, only those that try again get through.
    assert_eq!(flood(&mut sim, 2, 50, |source| routed(100 + source, 7)), 36);
    assert_eq!((send(&mut sim, 2, routed(149, 7)), blocks(&sim).len()), (vec![at(3)], 1));
    assert_eq!(flood(&mut sim, 2, 49, |source| routed(100 + source, 8)), 38);
}

#[test]
fn a_flooder_that_keeps_changing_gets_a_wide_block() {
    let mut sim = network(&file(&GUARD.replace("20", "4"), None, "[]"));
    for service in 1..=6 {
        flood(&mut sim, 1, 4, |port| tcp((1, 1 + port), (3, service), SYN));
    }
    assert_eq!((blocks(&sim).len(), &blocks(&sim)[3]), (4, &json!({"src_mac": "02:00:00:00:00:01"})));
    sim.reload(&file(", guard: off", None, ALL));
    sim.settle();
    assert_eq!(flood(&mut sim, 1, 10, |port| tcp((1, 1 + port), (3, 1), SYN)), 10);
}

#[test]
fn a_flood_through_a_weir_switch_is_blocked_at_the_stock_one() {
    let mut sim = crate::stock::tests::network_of(&file(GUARD, None, ALL), [Make::Weir, Make::Stock]);
    assert_eq!(flood(&mut sim, 1, 30, |port| tcp((1, 1 + port), (3, 443), SYN)), 19);
    assert_eq!(flows_of(&mut sim, Owner::Guard), [0, 1, 0, 0]);
    assert_eq!(send(&mut sim, 2, tcp((2, 7), (3, 443), SYN)), [at(3)]);

    sim.set_link(at(1), false);
    sim.send(at(2), &arp(1, (mac(1), v4(1)), ([0; 6], v4(99))));
    sim.settle();
    assert_eq!(flows_of(&mut sim, Owner::Guard), [0; 4]);
}

#[test]
fn a_flood_of_addresses_leaves_the_known_hosts_alone() {
    let mut sim = network(&file(GUARD, None, ALL));
    let ask = |sim: &mut Sim, port, host| sim.exits(at(port), &arp(1, (mac(host), v4(host)), ([0; 6], v4(99)))).len();
    (10..40).for_each(|host| _ = ask(&mut sim, 1, host));
    assert_eq!((sim.controller.fabric().hosts.len(), events(&sim, "guard")[0]["flood"].as_str()), (7, Some("hosts")));
    assert_eq!((stock(&sim).guard().shed, ask(&mut sim, 1, 1), ask(&mut sim, 2, 50)), (1, 3, 3));
}

#[test]
fn a_counter_never_has_another_values_packets() {
    let mut counters = Counters::default();
    assert!((0..20_000).all(|value| counters.add(value) == 1));
    assert_eq!((0..10).map(|_| counters.add(-1)).last(), Some(10));
    counters.enter_window(1);
    assert_eq!(counters.add(-1), 1);
}

#[test]
fn rates_are_those_of_the_formulas() {
    let is_near = |got: f64, wanted: f64| (got / wanted - 1.0).abs() < 1e-4;
    let model = Model::new(100, 5.0, 50.0).unwrap();
    let rates = model.at(20);
    assert!(is_near(rates.expected_max, 11.4115) && is_near(rates.false_positive, 3.452e-5), "{rates:?}");
    assert!(is_near(rates.false_negative, 4.7914e-7), "{rates:?}");
    let errors = |threshold| model.at(threshold).false_positive + model.at(threshold).false_negative;
    assert!((2..100).all(|threshold| errors(model.best(2)) <= errors(threshold)));
    assert_eq!((model.lowest_within(3.5e-5, 2), model.lowest_within(3.4e-5, 2)), (20, 21));

    // One host's maximum is its mean, where e to the minus that is far below the least `f64`.
    let large = Model::new(1, 1e5, 1e6).unwrap();
    assert!(is_near(large.at(2).expected_max, 1e5) && is_near(large.at(100_000).false_positive, 0.50042));
    assert_eq!((large.at(2).false_positive, large.at(u32::MAX).false_negative), (1.0, 1.0));
    assert_eq!((large.at(large.best(2)).false_positive, large.at(large.best(2)).false_negative), (0.0, 0.0));
    let tiny = Model::new(u32::MAX, 1e-30, 1.0).unwrap().at(2);
    assert!(is_near(tiny.false_positive, f64::from(u32::MAX) * 0.5e-60), "{tiny:?}");
    assert!([0.0, f64::NAN, 1e8].into_iter().all(|mean| Model::new(1, mean, 1.0).is_none()));
}
