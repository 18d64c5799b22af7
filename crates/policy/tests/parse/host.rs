//! `host`, and the sets that stand for its management in the kernel.

use weir_facts::End;
use weir_policy::{Axis, Ground, PortId};

use super::{holds, refusals};

const MANAGED: &str = "
host:
  management: { from: [admins, 'fd00::/64'], service: [ssh, icmp] }
ports:
  uplink: { interface: eth0, dhcp_server: true }
  guests: { bridge: br0, net: [10.0.0.128/25, 'fd00::100/120'], mac: '06:00:*' }
  lab: { interface: eth1, net: 10.9.0.0/16 }
groups:
  admins: { any: [{ net: 10.0.0.0/24, port: uplink }, 10.0.0.200], none: 10.0.0.13 }
services: { ssh: tcp/22 }
rules:
  - { name: nothing, action: deny }
expect:
  - { in_port: uplink, from: 10.0.0.5, to: host, service: tcp/22, is: allow, rule: management }
  - { in_port: uplink, from: 10.0.0.5, to: host, service: tcp/23, is: deny }
  - { in_port: uplink, from: 10.0.0.5, to: 10.0.0.6, service: tcp/22, is: deny }
  - { in_port: guests, from: 10.0.0.5, to: host, service: tcp/22, is: deny }
  - { from: host, to: 10.0.0.5, service: tcp/22, is: deny }
";

#[test]
fn the_kernels_sets_hold_just_what_the_rule_allows() {
    let policy = holds(MANAGED);
    let ports = [1, 2, 3, PortId::OTHER.0].map(PortId);
    let (admissions, mut traffic, mut allowed) = (policy.admissions(ports), policy.expectations[0].traffic.clone(), 0);
    let addresses =
        ["10.0.0.5", "10.0.0.13", "10.0.0.130", "10.0.0.200", "10.9.0.1", "fd00::5", "fd00::105", "fe80::1"];
    for (port, address) in ports.into_iter().flat_map(|port| addresses.map(|address| (port, address))) {
        for mac in [0x0200_0000_0001, 0x0600_0000_0001] {
            (traffic.client.port, traffic.client.address, traffic.client.mac) = (port, address.parse().unwrap(), mac);
            let is_admitted = admissions.iter().any(|(id, one)| {
                *id == port
                    && one.managers.contains(traffic.on(Axis::Address(End::Client)))
                    && one.macs.contains(mac.into())
            });
            assert_eq!(is_admitted, policy.decide(&traffic).ground == Ground::Rule(0), "{traffic:?}");
            allowed += usize::from(is_admitted);
        }
    }
    assert_eq!(allowed, 5);
    let servers: Vec<_> = admissions.iter().map(|(id, one)| (id.0, one.may_serve_dhcp, one.may_route)).collect();
    assert_eq!(servers, [(1, true, true), (2, false, true), (PortId::OTHER.0, false, true)]);
}

#[test]
fn no_other_rule_has_its_name() {
    let errors = refusals(&MANAGED.replace("name: nothing", "name: management"));
    assert!(errors[0].message.contains("two rules are called"), "{errors:?}");
}
