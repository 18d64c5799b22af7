# A gateway with two links.
version: 1
ports:
  lan: { interface: eth1 }
  servers: { interface: eth2 }
wan:
  address: [10.1.0.254/16, 10.2.0.254/16, "fd00::a01:fe/112"]
  advertise: false
  links:
    fibre: { interface: eth3, address: [203.0.113.2, "2001:db8::2"], gateway: [203.0.113.1, "2001:db8::1"], nat: true, mtu: 1400, probe: 192.0.2.53 }
    mobile: { interface: eth4, address: 198.51.100.2, gateway: 198.51.100.1, nat: true, probe: 192.0.2.53 }
groups:
  barred: { net: [10.1.0.66, "fd00::a01:42"] }
  server: { net: [10.2.0.5, "fd00::a02:5"] }
inspect:
  words: { patterns: { patterns: words.txt, policy: discard } }
rules:
  - { name: from-barred, from: [barred, server], action: deny }
  - { name: to-barred, to: barred, action: deny }
  - { name: telnet, to: server, service: tcp/23, action: deny }
  - { name: web, from: { port: lan }, to: { port: wan }, service: [tcp/443, udp/443], wan: balance, action: allow }
  - { name: plain, service: tcp/80, inspect: words, action: allow }
  - { name: rest, from: { port: lan }, action: allow }
