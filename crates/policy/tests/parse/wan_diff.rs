//! A diff of two gateways.

use weir_policy::{Diff, diff, parse};

const BRANCH: &str = include_str!("../../../../examples/branch.yaml");

fn after(edits: &[(&str, &str)]) -> Diff {
    let edit = |text: String, (old, new): &(&str, &str)| {
        assert!(text.contains(old), "{old}");
        text.replacen(old, new, 1)
    };
    let [old, new] =
        [BRANCH.into(), edits.iter().fold(BRANCH.to_owned(), edit)].map(|text| parse("p.yaml", &text).unwrap());
    diff(&old, &new)
}

#[test]
fn every_key_of_the_section_is_a_setting() {
    for (old, new, keys) in [
        ("10.1.1.1/24, 10.1.2.1/24", "10.1.2.1/24, 10.1.1.1/24", "address"),
        ("  links:", "  vlan: 7\n  advertise: false\n  links:", "vlan advertise"),
        ("203.0.113.10 }", "203.0.113.10, port: 1 }", "links.fibre.tunnel"),
        ("subnet: [10.1.1.0/24", "subnet: [10.1.1.0/25", "links.fibre.subnet"),
        ("weight: 3", "from: 10.1.0.0/16\n      mtu: 1400", "links.fibre.from links.fibre.weight links.fibre.mtu"),
        ("bfd: 50ms", "probe: true", "links.fibre.probe links.fibre.bfd"),
        ("bfd: 50ms", "bfd: { interval: 50ms, misses: 4 }", "links.fibre.bfd"),
        ("interface: eth3", "interface: eth4", "links.mobile.interface"),
        ("192.168.8.2", "192.168.8.3", "links.mobile.address"),
        ("192.168.8.1", "192.168.8.3", "links.mobile.gateway"),
        ("nat: true", "to: 9.0.0.0/8\n      damping: false", "links.mobile.to links.mobile.damping links.mobile.nat"),
        ("203.0.113.54", "203.0.113.55", "links.mobile.probe"),
        ("    peers:", "    port: 1\n    peers:", "proxy.port"),
        (
            "10.2.0.1, net: [10.2.0.0/16",
            "10.2.0.2, net: [10.2.0.0/17",
            "proxy.peers.headquarters.address proxy.peers.headquarters.net",
        ),
        ("bfd: 50ms", "bfd: { interval: 50ms, misses: 3 }", ""),
        ("203.0.113.53, 203.0.113.54", "203.0.113.54, 203.0.113.53", ""),
    ] {
        let found = after(&[(old, new)]);
        let found_keys = Vec::from_iter(found.settings.iter().filter_map(|setting| setting.key.strip_prefix("wan.")));
        assert_eq!((&*found_keys.join(" "), found.changes.len()), (keys, 0), "{new}");
    }
}

#[test]
fn a_handoff_is_compared_for_the_traffic_that_has_it() {
    let changes = |edits: &[(&str, &str)]| {
        let line = |change: weir_policy::Difference| {
            let [old, new] = change.handlings.map(|handling| handling.handoff.unwrap());
            format!("{}: {old} -> {new}", change.example[1].protocol)
        };
        Vec::from_iter(after(edits).changes.into_iter().map(line))
    };
    assert_eq!(
        changes(&[("[fibre, cable]", "[cable]")]),
        ["17: { priority: [fibre, cable] } -> { priority: [cable] }"]
    );
    // No rule's `wan` changes here, but another rule gets the traffic.
    assert_eq!(changes(&[("tcp/445, wan", "[tcp/445, tcp/873], wan")]), ["6: balance -> proxy"]);
    assert_eq!(
        changes(&[("name: company", "name: firm"), ("tcp/53], action", "tcp/53], wan: priority, action")]),
        [""; 0]
    );
}
