version: 1
fabric:
  switches: { left: { dpid: 1 }, right: { dpid: 2 } }
  control:
    members:
      c8: { switch: left, interface: p8, mac: "02:00:00:00:00:08", address: 198.18.0.8 }
      c9: { switch: right, interface: p9, mac: "02:00:00:00:00:09", address: 198.18.0.9 }
ports:
  hosts: { interface: "p*" }
portal: { groups: [finance, managers] }
resolvers: [198.18.0.2]
inspect:
  scans: { vscan: { ports: 3, time: 1m, by: src, policy: quarantine, for: 1h } }
rules:
  - { name: basics, service: [icmp, udp/53], action: allow }
  - { name: updates, to: { dns: "*.example.org" }, service: tcp/8080, action: allow }
  - { name: wiki, service: tcp/80, action: allow, offer: { users: any, for: 8h } }
  - { name: erp, service: tcp/443, action: allow, offer: { users: finance, for: 1h, approval: managers } }
  - { name: payroll, service: tcp/444, action: allow, offer: { users: finance, for: 1h, approval: managers } }
  - { name: rest, service: udp/9000-9999, inspect: scans, action: deny }
