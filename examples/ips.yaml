# yaml-language-server: $schema=../docs/weir.schema.json
#
# A transparent IPS, in the cable between a site's switch and its router. It has no address, passes VLAN tags and frames
# that are not IP, and picks up the connections that are running when it is plugged in.
version: 1
# Start under audit, read the alerts for some days, and then take this line out.
mode: audit

ports:
  lan: { interface: eth1 }
  wan: { interface: eth2 }
wire: [lan, wan]

groups:
  inside: { port: lan, net: [192.168.0.0/16, "fd00::/8"] }
  scanner: { group: inside, net: 192.168.0.9, description: Our own scanner sets off every signature }

services:
  windows: [tcp/135, udp/137-138, tcp/139, tcp/445]

inspect:
  # A real site names its feed here, such as /var/lib/weir/rules/*.rules, and a `tuning` file.
  ips:
    signatures: { rules: ips.rules, depth: 1M }
  scans:
    vscan: { ports: 100, time: 5s, by: src, policy: discard }
    hscan: { hosts: 50, time: 1m, port: 22, by: src, policy: discard }

rules:
  - { name: no-shares, service: windows, action: deny }
  - { name: scanner, from: scanner, action: allow }
  - { name: no-telnet, app: telnet, action: deny }
  - { name: outbound, from: inside, inspect: ips, action: allow }
  - { name: inbound, to: inside, inspect: [ips, scans], action: allow }

expect:
  - { in_port: lan, out_port: wan, from: 192.168.1.7, to: 198.51.100.1, service: tcp/443, is: allow, rule: outbound }
  - { in_port: lan, out_port: wan, from: 192.168.1.7, to: 198.51.100.1, service: tcp/445, is: deny }
  - { in_port: lan, out_port: wan, from: 192.168.1.7, to: 198.51.100.1, service: tcp/2323, app: telnet, is: deny }
  - { in_port: wan, out_port: lan, from: "2001:db8::1", to: "fd00::80", service: tcp/443, is: allow, rule: inbound }
  - { in_port: wan, out_port: lan, from: 192.168.0.9, to: 192.168.1.7, service: tcp/80, is: allow, rule: inbound }
  - { in_port: lan, out_port: wan, from: 203.0.113.9, to: 198.51.100.1, service: udp/53, is: deny }
