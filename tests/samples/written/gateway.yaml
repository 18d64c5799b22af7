version: 1
ports: { office: { interface: eth0, vlan: 10 } }
wan:
  address: [10.1.1.1/24, 10.1.2.1/24]
  vlan: 10
  advertise: false
  handoff: balance
  bfd: { interval: 50ms, misses: 4 }
  damping: { least: 2s, most: 1m }
  probe: { to: 203.0.113.53, interval: 1s, misses: 5 }
  links:
    fibre:
      description: To headquarters
      tunnel: { local: 192.0.2.2, remote: 203.0.113.10, key: 7, port: 4800 }
      to: 10.2.0.0/16
      subnet: 10.1.1.0/24
      weight: 3
      mtu: 1400
      bfd: 10ms
    cable: { tunnel: { local: 198.51.100.2, remote: 203.0.113.10 }, to: 10.2.0.0/16, subnet: 10.1.2.0/24, damping: false }
    mobile: { interface: eth3, address: 192.168.8.2, gateway: 192.168.8.1, nat: true, from: 10.1.1.0/24, probe: 203.0.113.54 }
  proxy:
    port: 4791
    peers: { headquarters: { description: The other gateway, address: 10.2.0.1, net: 10.2.0.0/16 } }
rules:
  - { name: calls, to: 10.2.0.0/16, service: udp/5060, wan: { priority: [cable, fibre] }, action: allow }
  - { name: shares, to: 10.2.0.0/16, service: tcp/445, wan: proxy, action: allow }
  - { name: web, from: { port: office }, to: { port: wan }, service: tcp/443, wan: { balance: [fibre, mobile] }, action: allow }
expect:
  - { from: 10.1.2.7, to: 10.2.0.20, service: udp/5060, is: allow, rule: calls }
  - { from: 10.1.1.7, to: 10.2.0.10, service: tcp/445, is: allow, rule: shares }
  - { in_port: office, from: 10.1.1.7, to: 203.0.113.80, service: tcp/443, is: allow, rule: web }
  - { from: 203.0.113.80, to: 10.1.1.7, out_port: office, service: tcp/443, is: deny }
