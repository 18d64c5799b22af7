# The policy of `weir demo fabric`. Whether a switch is weir or Open vSwitch, the controller finds out.
version: 1
fabric:
  switches:
    spine1: { dpid: a1 }
    spine2: { dpid: a2 }
    leaf1: { dpid: 1 }
    leaf2: { dpid: 2 }
    leaf3: { dpid: 3, table_size: 1000 }
    leaf4: { dpid: 4, table_size: 1000 }
  engines:
    engine: { dpid: e1, mode: active }
ports:
  hosts: { switch: "leaf*", interface: "p*" }
groups:
  staff: [198.18.0.1, 198.18.0.6, 198.18.0.7]   # laptop, backup, clerk
  guests: [198.18.0.4, 198.18.0.5, 198.18.0.8]  # intruder, helper, kiosk
  web: 198.18.0.2
  db: 198.18.0.3
inspect:
  scans: { vscan: { ports: 40, time: 1m, by: dst } }
rules:
  - { name: pages, from: staff, to: web, service: [tcp/80, udp/9], action: allow }
  - { name: queries, from: staff, to: db, service: [tcp/5432, udp/9], action: allow }
  - { name: probes, from: guests, inspect: scans, action: deny }
