//! `fabric`: its switches, the ports on them, and what it cannot do.

use weir_policy::{EngineMode, PortId};

use crate::{read, refusals};

const FABRIC: &str = "fabric:\n  switches: { leaf1: { dpid: 1 }, leaf2: { dpid: '0x10', table_size: 50 }, spine: { dpid: a1 } }\n  \
                      engines: { e1: { dpid: e1, mode: passive }, e2: { dpid: e2 } }\n";

#[test]
fn switches_and_engines_have_hexadecimal_ids() {
    let members = read(FABRIC).fabric.unwrap().members;
    let (passive, active) = (Some(EngineMode::Passive), Some(EngineMode::Active));
    assert_eq!(
        Vec::from_iter(members.iter().map(|one| (one.dpid, one.table_size, one.engine))),
        [(1, None, None), (16, Some(50), None), (0xa1, None, None), (0xe1, None, passive), (0xe2, None, active)]
    );
}

#[test]
fn a_port_is_found_by_its_switch_and_its_name() {
    let ports = "ports: { wide: { interface: 'h*' }, one: { switch: leaf1, interface: h1 }, up: { switch: 'leaf*', interface: up } }";
    let policy = read(&format!("{FABRIC}{ports}"));
    for (dpid, name, entry) in
        [(1, "h1", Some(2)), (16, "h1", Some(1)), (16, "up", Some(3)), (0xa1, "up", None), (0xe1, "h1", None)]
    {
        assert_eq!(policy.entry_at(dpid, name), entry.map(PortId), "{name} of {dpid:x}");
    }
}

#[test]
fn mistakes_and_what_needs_a_single_switch_are_refused_at_their_line() {
    for (line, message) in [
        ("wire: [a, b]", "`wire` is not supported in a fabric"),
        ("host:", "`host` is not supported in a fabric"),
        ("rules: [{ to: host, action: allow }]", "`host` is not supported in a fabric"),
        ("nat: [{ from: 10.0.0.0/8, source: 192.0.2.1 }]", "`nat` is not supported in a fabric"),
        ("balancers: { b: { address: 10.0.0.9, backends: [10.0.0.1] } }", "`balancers` is not supported in a fabric"),
        ("servers: { west: {} }", "`servers` is not supported in a fabric"),
        ("ports: { a: { bridge: br0 } }", "`bridge` is not supported in a fabric"),
        ("ports: { a: { vlan: 7 } }", "`interface`"),
        ("ports: { a: { interface: 'xdp:eth1' } }", "only its name"),
        ("ports: { a: { interface: sixteen-letters-1 } }", "at most 15 bytes"),
        ("ports: { a: { switch: e1, interface: h1 } }", "unknown switch `e1`"),
        ("ports: { a: { interface: h1 }, b: { switch: leaf2, interface: h1 } }", "already the port `a`"),
        ("inspect: { 'a.b': { patterns: x } }", "letters, digits"),
        ("inspect: { a: { patterns: [x, y] }, a-2: { patterns: z } }", "the set `a-2` too"),
    ] {
        let errors = refusals(&format!("{FABRIC}{line}"));
        assert!(
            errors.iter().any(|error| error.message.contains(message) && error.origin.line == 5),
            "{line}: {errors:?}"
        );
    }
    for (file, message) in [
        ("fabric: { switches: { a: { dpid: 1 }, b: { dpid: '01' } } }", "already the `dpid` of `a`"),
        ("fabric: { switches: { a: { dpid: 1 } }, engines: { a: { dpid: 2 } } }", "already a switch"),
        ("fabric: { switches: { a: { dpid: 0 } } }", "other than 0"),
        ("fabric: { engines: { a: { dpid: 1 } } }", "`switches`"),
        ("ports: { a: { switch: a, interface: h1 } }", "needs the section `fabric`"),
    ] {
        assert!(refusals(file)[0].message.contains(message), "{file}: {:?}", refusals(file));
    }
    let refusal = read(FABRIC).ensure_runnable().unwrap_err();
    assert!(refusal.message.contains("`weir controller`"), "{refusal}");
}

#[test]
fn the_files_of_a_profile_are_sets_with_its_name() {
    let profiles = "inspect:\n  ips: { signatures: { rules: a.rules, tuning: t }, dos: { pps: 9 }, patterns: b }\n  idle: { patterns: c }\n";
    let policy = read(&format!("{FABRIC}{profiles}rules: [{{ inspect: ips, action: allow }}]"));
    let sets = Vec::from_iter(policy.sets().iter().map(|set| format!("{}={}", set.name, set.path)));
    assert_eq!(sets, ["ips=a.rules", "ips-tuning=t", "ips-2=b"]);
}
