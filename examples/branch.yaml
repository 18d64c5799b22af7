# yaml-language-server: $schema=../docs/weir.schema.json
#
# A branch office with two lines. Each has a tunnel to the gateway of headquarters.yaml, and a mobile modem stands by
# for the internet. The machine itself has the lines' addresses, 192.0.2.2 and 198.51.100.2.
version: 1

ports:
  office: { interface: eth0 }

wan:
  # A host with an address in each subnet uses both tunnels for one Multipath TCP connection.
  address: [10.1.1.1/24, 10.1.2.1/24, "fd00:1:1::1/64", "fd00:1:2::1/64"]
  links:
    # Only the links with the longest prefix compete, so the modem never gets what is for headquarters.
    fibre:
      tunnel: { local: 192.0.2.2, remote: 203.0.113.10 }
      to: &everywhere [10.2.0.0/16, "fd00:2::/48", 0.0.0.0/0]
      subnet: [10.1.1.0/24, "fd00:1:1::/64"]
      weight: 3
      bfd: 50ms
    cable:
      tunnel: { local: 198.51.100.2, remote: 203.0.113.10 }
      to: *everywhere
      subnet: [10.1.2.0/24, "fd00:1:2::/64"]
      bfd: 50ms
    # The modem answers pings even without a signal, so the probes go further.
    mobile:
      interface: eth3
      address: 192.168.8.2
      gateway: 192.168.8.1
      nat: true
      probe: { to: [203.0.113.53, 203.0.113.54], interval: 1s }
  proxy:
    peers:
      headquarters: { address: 10.2.0.1, net: [10.2.0.0/16, "fd00:2::/48"] }

groups:
  staff: { port: office, net: [10.1.0.0/16, "fd00:1::/32"] }
  headquarters: { port: wan, net: [10.2.0.0/16, "fd00:2::/48"] }
  internet: { port: wan, none: [10.0.0.0/8, "fd00::/8"] }
  files: { group: headquarters, net: [10.2.0.10, "fd00:2::10"] }

rules:
  # Calls keep to the line with the least delay for as long as it works.
  - { name: calls, from: staff, to: headquarters, service: [udp/5060, udp/10000-20000], wan: { priority: [fibre, cable] }, action: allow }
  # One large transfer gets both lines, even from a host that knows only plain TCP.
  - { name: shares, from: staff, to: files, service: tcp/445, wan: proxy, action: allow }
  - { name: company, from: staff, to: headquarters, wan: balance, action: allow }
  - { name: support, from: { group: headquarters, net: 10.2.9.0/24 }, to: staff, service: [tcp/22, icmp], action: allow }
  # By the first link that is up: through headquarters, or else by the modem.
  - { name: browsing, from: staff, to: internet, service: [tcp/80, tcp/443, udp/443, udp/53, tcp/53], action: allow }

expect:
  - { in_port: office, from: 10.1.1.7, to: 10.2.0.10, service: tcp/445, is: allow, rule: shares }
  - { in_port: office, from: 10.1.2.7, to: 10.2.0.20, service: udp/5060, is: allow, rule: calls }
  - { in_port: office, from: 10.1.1.7, to: 203.0.113.80, service: tcp/443, is: allow, rule: browsing }
  - { in_port: office, from: 10.1.1.7, to: 203.0.113.80, service: tcp/25, is: deny }
  - { from: 10.2.9.5, to: 10.1.1.7, out_port: office, service: tcp/22, is: allow, rule: support }
  - { from: 203.0.113.80, to: 10.1.1.7, out_port: office, service: tcp/22, is: deny }
  - { in_port: office, from: "fd00:1:2::7", to: "fd00:2::10", service: tcp/445, is: allow, rule: shares }
