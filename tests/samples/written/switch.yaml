version: 1
mode: enforce
timezone: Europe/Berlin
midstream: false
resolvers: [10.2.0.53]
dns_grace: 2m
classes: site.classes
non_ip: [0x8892, llc]
ports:
  office: { description: Desks, interface: eth1, vlan: 10, net: 10.1.0.0/16, mac: "02:00:00:*" }
  servers:
    interface: eth2
    vlans: [10, 20-29]
    dhcp_server: true
    router: true
    rate: 100M
    queues: { voice: { min: 10M, max: 20M, priority: 7 } }
  guests: { bridge: vmbr1, vlan: 10 }
host:
  interface: eth9
  vlan: 10
  management: { from: 10.1.0.0/24, service: tcp/22 }
groups:
  staff: { description: People, port: office, net: 10.1.0.0/16, none: printers }
  printers: { net: 10.1.9.0/24, dhcp_hostname: "prn-*" }
  phones: { all: [{ mac: "02:00:00:aa:*" }, { lldp_name: "phone-?" }], vlan: 10 }
  db: [10.2.0.10, "fd00:2::10"]
  mirrors: { dns: "*.debian.org" }
  backends: { group: { any: [db, 10.2.0.20-10.2.0.29] } }
services:
  web: [tcp/80, tcp/443]
  admin: [web, tcp/22, icmp, gre]
inspect:
  ips:
    signatures: { rules: site.rules, tuning: site.tuning, depth: 64k, on_limit: pass, save_packets: true, midstream: true,
                  checksums: false, policy: quarantine, for: 1m }
    patterns: { patterns: site.patterns, depth: 4k, on_limit: drop, save_packets: true, midstream: true,
                checksums: false, policy: quarantine, for: 2m }
  rates:
    dos: [{ mbps: 1k, time: 2s, by: dst, policy: discard }, { pps: 50k, by: src, policy: quarantine, for: 3m }]
    anomaly: { delta: 250%, baseline: 30s, time: 3s, by: src, policy: quarantine, for: 4m }
  scans:
    vscan: { ports: 100, time: 5s, by: src, policy: quarantine, for: 10m }
    hscan: { hosts: 20, port: 445, time: 1m, by: src, policy: quarantine, for: 1h 30m }
    session: { invalid: 1000, time: 500ms, by: src, policy: quarantine, for: 5m }
nat:
  - { description: Out, from: 10.1.0.0/16, in: office, out: servers, service: tcp/873, source: 203.0.113.2, virtual: false }
  - { to: 203.0.113.3, service: tcp/443, destination: "10.2.0.5:8443" }
balancers:
  shop:
    description: The shop
    address: 10.0.0.100
    service: tcp/80
    backends: ["10.0.0.2:8080", { address: "10.0.0.3:8080", weight: 3 }]
    persistent: true
    virtual: true
    check: { http: /health, port: 8081, interval: 3s, timeout: 700ms, rise: 4, fall: 5 }
rules:
  - { name: trial, from: staff, service: tcp/8080, action: deny, audit: true }
  - { name: telnet, description: Never, service: tcp/23, action: reject }
  - { name: calls, from: phones, service: udp/5060-5061, queue: voice, action: allow }
  - { name: reports, from: staff, to: backends, service: [tcp/5432, tcp/8080], inspect: [ips, rates], action: allow }
  - { name: printing, from: staff, to: printers, service: tcp/631, time: "mon-fri 08:00-18:00", action: allow }
  - { name: updates, from: db, to: mirrors, service: web, app: [http, tls], server_name: "deb.*", action: allow }
  - { name: hogs, class: bulk, service: udp/4000, action: deny }
  - { name: taps, service: [udp/4000, tcp/4000], midstream: true, one_way: true, action: allow }
  - { name: shop, to: shop, action: allow }
  - name: mixed
    all: { from: staff, to: 10.3.0.0/16, service: admin }
    any: [{ app: ssh }, { all: { server_name: "*.example.org" } }, { any: { class: keystrokes } }]
    none: { time: "fri 22:00-06:00", none: { to: 10.3.0.1 } }
    action: allow
  - { name: rest, inspect: scans, action: deny }
expect:
  - { description: Audit decides nothing, from: 10.1.0.7, to: 10.2.0.10, service: tcp/8080, is: allow, rule: reports }
  - { from: 10.1.0.7, to: 10.2.0.29, service: tcp/5432, is: allow, rule: reports }
  - { from: 10.1.0.7, to: 10.2.0.30, service: tcp/5432, is: deny, rule: rest }
  - { from: { address: 10.1.9.1, dhcp_hostname: prn-1 }, to: 10.2.0.10, service: tcp/5432, is: deny, rule: rest }
  - { in_port: guests, from: 10.1.0.7, to: 10.2.0.10, service: tcp/5432, is: deny }
  - { from: 10.1.0.7, to: 10.2.0.10, service: tcp/23, is: reject, rule: telnet }
  - { in_port: office, out_port: servers, vlan: 10, from: { mac: "02:00:00:aa:00:01", lldp_name: phone-1 }, service: udp/5061, is: allow, rule: calls }
  - { in_port: office, from: { mac: "02:00:00:aa:00:01", lldp_name: phone-12 }, service: udp/5061, is: deny }
  - { from: 10.1.0.7, to: { address: 10.1.9.1, dhcp_hostname: prn-1 }, service: tcp/631, at: "fri 17:59", is: allow, rule: printing }
  - { from: 10.1.0.7, to: { address: 10.1.9.1, dhcp_hostname: prn-1 }, service: tcp/631, at: "fri 18:00", is: deny }
  - { from: 10.2.0.10, to: { dns: deb.debian.org }, service: tcp/443, app: tls, server_name: deb.debian.org, is: allow, rule: updates }
  - { from: 10.2.0.10, to: debian.org, service: tcp/443, app: tls, server_name: deb.debian.org, is: deny }
  - { from: 10.2.0.10, to: deb.debian.org, service: tcp/443, app: ssh, is: deny }
  - { service: udp/4000, class: bulk, is: deny, rule: hogs }
  - { service: udp/4000, is: allow, rule: taps }
  - { to: 10.0.0.100, service: tcp/80, is: allow, rule: shop }
  - { to: 10.0.0.100, service: tcp/81, is: deny }
  - { from: 10.1.0.7, to: 10.3.0.2, service: tcp/22, app: ssh, is: allow, rule: mixed }
  - { from: 10.1.0.7, to: 10.3.0.2, service: tcp/22, app: ssh, at: "sat 05:00", is: deny }
  - { from: 10.1.0.7, to: 10.3.0.1, service: tcp/22, app: ssh, at: "sat 05:00", is: allow }
  - { from: 10.1.0.7, to: 10.3.0.2, service: tcp/80, app: http, server_name: www.example.org, is: allow }
  - { from: 10.1.0.7, to: 10.3.0.2, service: tcp/80, class: keystrokes, is: allow }
  - { from: 10.1.0.7, to: 10.3.0.2, service: tcp/80, is: deny }
  - { from: 10.1.0.7, to: host, service: tcp/22, is: allow }
  - { from: 10.1.1.7, to: host, service: tcp/22, is: deny }
