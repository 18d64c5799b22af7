# NAT, a balancer, facts, time, detectors and inspection.
version: 1
resolvers: [10.2.0.53, "fd00::a02:35"]
ports:
  lan: { interface: eth1, net: [10.1.0.0/16, "fd00::a01:0/112"] }
  servers: { interface: eth2, net: [10.2.0.0/16, "fd00::a02:0/112"], dhcp_server: true }
  uplink: { interface: eth3, router: true }
groups:
  barred: { net: [10.1.0.66, "fd00::a01:42"] }
  server: { net: [10.2.0.5, "fd00::a02:5"] }
nat:
  - { from: 10.1.0.0/16, out: uplink, source: 203.0.113.2 }
  - { to: "fd00::a02:64", service: tcp/80, destination: "[fd00::a02:5]:8080" }
balancers:
  web: { address: 10.2.0.100, service: tcp/80, backends: ["10.2.0.5:8080", "10.2.0.53:8080"] }
inspect:
  ips: { signatures: attacks.rules }
  words: { patterns: { patterns: words.txt, policy: discard } }
  scans: { vscan: { ports: 2, time: 5s, by: src, policy: quarantine, for: 10s } }
rules:
  - { name: from-barred, from: [barred, server], action: deny }
  - { name: to-barred, to: barred, action: deny }
  - { name: telnet, to: server, service: tcp/23, action: reject }
  - { name: evil, server_name: "*.evil.test", action: deny }
  - { name: printers, from: { dhcp_hostname: "prn-*" }, service: tcp/22, action: deny }
  - { name: trial, service: tcp/22, app: ssh, action: deny, audit: true }
  - { name: mail, service: tcp/25, time: "mon 00:00-00:05", inspect: ips, action: allow }
  - { name: web, from: { port: lan }, service: tcp/80, inspect: ips, action: allow }
  - { name: named, to: { dns: "*.example.org" }, service: [tcp/443, udp/443], action: allow }
  - { name: secure, service: [tcp/443, udp/443], app: [tls, quic], action: allow }
  - { name: inbound, from: { port: uplink }, inspect: [words, scans], action: allow }
  - { name: rest, service: [udp/53, tcp/53, tcp/22, icmp], action: allow }
