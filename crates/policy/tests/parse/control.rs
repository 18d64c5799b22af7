//! `fabric.control`.

use crate::{read, refusals};

const C1: &str = "c1: { switch: a, interface: m1, mac: '02:00:00:00:00:01', address: [10.0.0.1, 'fd00::1'] }";
const C2: &str = "c2: { switch: b, interface: m2, mac: '02:00:00:00:00:02', address: 10.0.0.2 }";

fn file(second: &str) -> String {
    let control = format!("{{ address: 10.0.0.100, members: {{ {C1}, {second} }} }}");
    format!(
        "fabric: {{ switches: {{ a: {{ dpid: 1 }}, b: {{ dpid: 2 }} }}, control: {control} }}\nports: {{ p: {{ interface: 'm*' }} }}"
    )
}

#[test]
fn members_are_read() {
    let control = read(&file(C2)).fabric.unwrap().control.unwrap();
    assert!(control.failover);
    assert_eq!(control.addresses, [std::net::IpAddr::from([10, 0, 0, 100])]);
    let seen = control.members.iter().map(|it| (&*it.name, it.switch, &*it.interface, it.mac[5], it.addresses.len()));
    assert_eq!(Vec::from_iter(seen), [("c1", 1, "m1", 1, 2), ("c2", 2, "m2", 2, 1)]);
}

#[test]
fn each_mistake_is_one_error_that_names_its_cause() {
    for (right, wrong, cause) in [
        ("switch: b", "switch: c", "unknown switch"),
        ("switch: b", "switch: '*'", "one switch"),
        ("m2", "eth2", "no entry of `ports`"),
        ("m2", "'m*'", "not a pattern"),
        (":02'", ":01'", "already the `mac` of"),
        ("'02:", "'03:", "the MAC address of one machine"),
        ("10.0.0.2", "10.0.0.1", "already an address of"),
        ("10.0.0.2", "10.0.0.100", "the leader's address"),
        ("10.0.0.2", "224.0.0.2", "the address of one machine"),
        ("10.0.0.2", "[10.1.0.1, 10.1.0.2, 10.1.0.3, 10.1.0.4, 10.1.0.5]", "at most 4"),
        (", address: 10.0.0.2", "", "address"),
    ] {
        let errors = refusals(&file(&C2.replace(right, wrong)));
        assert!(matches!(&errors[..], [error] if error.message.contains(cause)), "{wrong}: {errors:?}");
    }
    let member =
        |n| format!("c{n}: {{ switch: b, interface: m2, mac: '02:00:00:00:00:{n:02}', address: 10.0.0.{n} }},");
    read(&file(&String::from_iter((2..=16).map(member))));
    assert!(refusals(&file(&String::from_iter((2..=17).map(member))))[0].message.contains("more than 16 members"));
}

#[test]
fn a_diff_shows_every_key() {
    for (old, new, key) in [
        ("10.0.0.100", "10.0.0.101", "address"),
        ("control: {", "control: { failover: false,", "failover"),
        ("switch: b", "switch: a", "members.c2.switch"),
        ("m2", "m3", "members.c2.interface"),
        (":02'", ":03'", "members.c2.mac"),
        ("10.0.0.2", "10.0.0.3", "members.c2.address"),
    ] {
        let settings = weir_policy::diff(&read(&file(C2)), &read(&file(C2).replace(old, new))).settings;
        assert_eq!(Vec::from_iter(settings.into_iter().map(|it| it.key)), [format!("fabric.control.{key}")]);
    }
}
