# yaml-language-server: $schema=../docs/weir.schema.json
#
# The guests of a Proxmox host, in 10.20.0.0/24 on the bridge vmbr1. A gateway on eth1 routes for them. Guests come and
# go, and one that has no entry of its own gets names, time and updates, and reaches no neighbour.
version: 1
resolvers: [10.20.0.1]

ports:
  uplink: { interface: eth1, dhcp_server: true, router: true }
  # Proxmox names an interface after its guest's number. `net` and `mac` keep others from passing for that guest.
  proxy: { interface: "tap100i*", net: 10.20.0.10, mac: "02:00:00:00:01:00" }
  app: { interface: "tap101i*", net: 10.20.0.11, mac: "02:00:00:00:01:01" }
  db: { interface: "tap102i*", net: 10.20.0.12, mac: "02:00:00:00:01:02" }
  others: { bridge: vmbr1, net: 10.20.0.128/25 }

groups:
  guests: { port: [proxy, app, db, others], net: 10.20.0.0/24 }
  proxy: 10.20.0.10
  app: 10.20.0.11
  db: 10.20.0.12
  gateway: { port: uplink, net: 10.20.0.1 }
  admins: { port: uplink, net: 10.99.0.0/24 }
  backup: { port: uplink, net: 10.99.1.5 }
  mirrors: { dns: "*.debian.org" }

services:
  web: [tcp/80, tcp/443]
  postgres: tcp/5432

inspect:
  floods:
    dos: { pps: 50k, by: src, policy: discard }
    session: { invalid: 1000, time: 10s, by: dst }
  sweeps:
    hscan: { hosts: 20, time: 1m, by: src, policy: quarantine, for: 1h }

rules:
  - { name: basics, from: guests, to: gateway, service: [udp/53, tcp/53, udp/123, icmp], action: allow }
  - { name: updates, from: guests, to: mirrors, service: web, app: [http, tls], action: allow }
  - { name: admin, from: admins, to: guests, service: [tcp/22, icmp], action: allow }

  # Each tier reaches the next, and no further.
  - { name: site, from: { port: uplink }, to: proxy, service: web, inspect: floods, action: allow }
  - { name: backend, from: proxy, to: app, service: tcp/8080, action: allow }
  - { name: queries, from: app, to: db, service: postgres, app: postgres, action: allow }
  - { name: dumps, from: backup, to: db, service: postgres, time: "01:00-04:00", action: allow }

  # The default would deny this too. The rule is here to catch a guest that tries its neighbours one by one.
  - { name: neighbours, from: guests, to: guests, inspect: sweeps, action: deny }

expect:
  - { in_port: uplink, from: 198.51.100.7, to: 10.20.0.10, service: tcp/443, is: allow, rule: site }
  - { in_port: uplink, from: 198.51.100.7, to: 10.20.0.11, service: tcp/8080, is: deny }
  - { from: 10.20.0.10, to: 10.20.0.11, service: tcp/8080, is: allow }
  - { from: 10.20.0.10, to: 10.20.0.12, service: postgres, app: postgres, is: deny, rule: neighbours }
  - { from: 10.20.0.11, to: 10.20.0.12, service: postgres, app: postgres, is: allow }
  - { from: 10.20.0.11, to: 10.20.0.12, service: postgres, app: ssh, is: deny }
  - { in_port: uplink, from: 10.99.1.5, to: 10.20.0.12, service: postgres, at: "wed 02:30", is: allow }
  - { in_port: uplink, from: 10.99.1.5, to: 10.20.0.12, service: postgres, at: "wed 14:00", is: deny }
  - { in_port: others, to: deb.debian.org, out_port: uplink, service: tcp/80, app: http, is: allow }
  - { description: A new guest that takes the app's address, in_port: others, from: 10.20.0.11, to: 10.20.0.12, service: postgres, app: postgres, is: deny }
