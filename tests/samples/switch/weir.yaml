version: 1
resolvers: [198.18.0.2]
classes: site.classes
ports:
  office: { interface: p1 }
  servers: { interface: p2, dhcp_server: true }
wan:
  address: 198.18.0.254/24
  links:
    fibre: { interface: p3, address: 203.0.113.2, gateway: 203.0.113.1, nat: true }
nat:
  - { to: 198.18.0.100, service: udp/7000, destination: "198.18.0.2:7001" }
inspect:
  scans: { vscan: { ports: 3, time: 1m, by: src, policy: quarantine, for: 1h } }
rules:
  - { name: names, to: 198.18.0.2, service: udp/53, action: allow }
  - { name: web, from: { dhcp_hostname: "desk-*" }, to: { dns: "*.example.org" }, app: http, action: allow }
  - { name: chatter, class: chatty, service: udp/7002, action: allow }
  - { name: datagrams, from: { port: office }, service: udp/7000-7002, action: allow }
  - { name: telnet, service: tcp/23, action: reject }
  - { name: phones, from: { lldp_name: "phone-*" }, service: udp/5060, action: allow }
  - { name: rest, service: udp/9000-9999, inspect: scans, action: deny }
