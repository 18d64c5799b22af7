# yaml-language-server: $schema=../docs/weir.schema.json
#
# An office with one subnet, 10.1.0.0/16. Desks, printers, cameras and servers hang off different ports of this
# machine, and a router leads to the internet. Nothing passes between the ports but what a rule allows.
version: 1
timezone: Europe/Berlin
resolvers: [10.1.2.53]

ports:
  # A port's `net` is all that may be sent from behind it, and no other port may use it.
  desks: { interface: eth1, net: 10.1.16.0/20 }
  devices: { interface: eth2, net: 10.1.8.0/23 }
  servers: { interface: eth3, net: 10.1.2.0/24, dhcp_server: true }
  uplink: { interface: eth0, router: true }

groups:
  staff: { port: desks, net: 10.1.16.0/20 }
  admins: { group: staff, net: 10.1.16.10-10.1.16.19 }
  # A device picks its own name, so the name only narrows down what its address grants.
  printers: { net: 10.1.8.0/24, dhcp_hostname: "prn-*" }
  cameras: { net: 10.1.9.0/24, mac: "00:00:5e:00:53:*" }
  names: 10.1.2.53
  files: 10.1.2.10
  recorder: 10.1.2.20
  internet: { port: uplink, none: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16] }
  mirrors: { group: internet, dns: ["*.debian.org", "*.debian.net"] }

services:
  dns: [udp/53, tcp/53]
  web: [tcp/80, tcp/443, udp/443]
  printing: [tcp/631, tcp/9100]

inspect:
  scans:
    vscan: { ports: 100, time: 5s, by: src, policy: quarantine, for: 10m }

rules:
  - { name: names, from: 10.1.0.0/16, to: names, service: [dns, udp/123], action: allow }
  - { name: resolver, from: names, to: internet, service: [dns, udp/123], action: allow }

  - { name: printing, from: staff, to: printers, service: printing, action: allow }
  - { name: shares, from: [staff, printers], to: files, service: tcp/445, app: smb, action: allow }

  # Cameras are watched by the recorder, and begin nothing themselves.
  - { name: recording, from: recorder, to: cameras, service: tcp/554, action: allow }
  - { name: playback, from: staff, to: recorder, service: tcp/443, time: "mon-fri 07:00-19:00", action: allow }

  - { name: upkeep, from: admins, to: 10.1.0.0/16, service: [tcp/22, tcp/443, icmp], action: allow }
  - { name: updates, from: [files, recorder], to: mirrors, service: web, app: [http, tls], action: allow }

  # On trial: it reports whom it would stop, and stops nobody until `audit` is taken out.
  - { name: no-tunnels, from: staff, to: internet, app: [openvpn, wireguard, ssh], action: deny, audit: true }
  - { name: browsing, from: staff, to: internet, service: web, action: allow }

  # Staff get an error at once in place of a timeout, and a desk that scans is cut off for ten minutes.
  - { name: refuse, from: staff, inspect: scans, action: reject }

expect:
  - { from: 10.1.17.7, to: { address: 10.1.8.5, dhcp_hostname: prn-hall }, service: tcp/631, is: allow, rule: printing }
  - { from: 10.1.17.7, to: { address: 10.1.8.6, dhcp_hostname: laptop }, service: tcp/631, is: reject }
  - { from: 10.1.17.7, to: 10.1.2.10, service: tcp/445, app: smb, is: allow }
  - { from: 10.1.17.7, to: 10.1.2.10, service: tcp/22, is: reject }
  - { from: 10.1.16.12, to: 10.1.2.10, service: tcp/22, is: allow, rule: upkeep }
  - { from: 10.1.17.7, to: 10.1.2.20, service: tcp/443, at: "tue 09:00", is: allow }
  - { from: 10.1.17.7, to: 10.1.2.20, service: tcp/443, at: "sun 09:00", is: deny }
  - { from: 10.1.2.20, to: { address: 10.1.9.4, mac: "00:00:5e:00:53:04" }, service: tcp/554, is: allow }
  - { from: 10.1.9.4, to: 198.51.100.1, out_port: uplink, service: tcp/443, is: deny }
  - { from: 10.1.2.10, to: deb.debian.org, out_port: uplink, service: tcp/443, app: tls, is: allow }
  - { from: 10.1.2.10, to: example.org, out_port: uplink, service: tcp/443, app: tls, is: deny }
  - { description: A camera that takes an admin's address, in_port: devices, from: 10.1.16.12, to: 10.1.2.10, service: tcp/22, is: deny }
