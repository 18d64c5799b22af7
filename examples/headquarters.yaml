# yaml-language-server: $schema=../docs/weir.schema.json
#
# The other end of branch.yaml. The machine itself has 203.0.113.10, at which both tunnels end. weir has a second
# interface to itself, by which both sites reach the internet.
version: 1

ports:
  servers: { interface: eth0 }

wan:
  address: [10.2.0.1/16, "fd00:2::1/64"]
  links:
    # `subnet` is the same as at the branch, so that a subflow's replies take its own tunnel.
    fibre:
      tunnel: { local: 203.0.113.10, remote: 192.0.2.2 }
      to: &branch [10.1.0.0/16, "fd00:1::/32"]
      subnet: [10.1.1.0/24, "fd00:1:1::/64"]
      weight: 3
      bfd: 50ms
    cable:
      tunnel: { local: 203.0.113.10, remote: 198.51.100.2 }
      to: *branch
      subnet: [10.1.2.0/24, "fd00:1:2::/64"]
      bfd: 50ms
    internet: { interface: eth2, address: 203.0.113.11, gateway: 203.0.113.1, nat: true }
  proxy:
    peers:
      branch: { address: [10.1.1.1, 10.1.2.1], net: *branch }

groups:
  branch: { port: wan, net: *branch }
  here: { port: servers, net: [10.2.0.0/16, "fd00:2::/64"] }
  internet: { port: wan, none: [10.0.0.0/8, "fd00::/8"] }

rules:
  - { name: calls, from: branch, to: here, service: [udp/5060, udp/10000-20000], action: allow }
  # What the branch's proxy carries is judged here too, with its client's own address.
  - { name: company, from: branch, to: here, service: [tcp/443, tcp/445, icmp], wan: balance, action: allow }
  - { name: support, from: { group: here, net: 10.2.9.0/24 }, to: branch, service: [tcp/22, icmp], action: allow }
  - { name: browsing, from: [here, branch], to: internet, service: [tcp/80, tcp/443, udp/443, udp/53, tcp/53], action: allow }

expect:
  - { from: 10.1.1.7, to: 10.2.0.10, out_port: servers, service: tcp/445, is: allow, rule: company }
  - { from: 10.1.1.7, to: 10.2.0.10, out_port: servers, service: tcp/22, is: deny }
  - { from: 10.1.2.7, to: 203.0.113.80, service: tcp/443, is: allow, rule: browsing }
  - { from: 203.0.113.80, to: 10.2.0.10, out_port: servers, service: tcp/445, is: deny }
  - { from: "fd00:1:2::7", to: "fd00:2::10", out_port: servers, service: tcp/445, is: allow, rule: company }
