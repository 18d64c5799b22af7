version: 1
mode: audit
ports: { near: { interface: eth1 }, far: { interface: eth2 } }
wire: [near, far]
inspect: { ips: { patterns: site.patterns } }
servers:
  east: { description: Here, address: 192.0.2.1, cpus: 8, memory: 16GB, delay: { west: 200us } }
  west: { address: 192.0.2.2, cpus: 4 }
functions:
  fw: { description: A firewall, kind: firewall, ports: [fw-a, fw-b], server: east, cgroup: /fw, on_failure: open, timeout: 20ms, delay: 50us, rate: 2Mpps }
  nat: { kind: nat, ports: [n0, n1], macs: ["02:00:00:00:00:01", "02:00:00:00:00:02"], addresses: 198.51.100.1, server: east, rate: 2Mpps }
  marker:
    reads: [tuple]
    writes: [ip.tos]
    drops: false
    stateful: true
    opaque: false
    encrypts: false
    match: { from: 10.1.0.0/16, to: any, service: tcp/80 }
    delay: 2.5us
    rate: 500kpps
  ids:
    kind: ids
    delay: 150us
    rate: 400kpps
    cpus: 0.5
    memory: 512MB
    servers: [west]
    instances:
      - { ports: [a0, a1], macs: ["02:00:00:00:00:03", "02:00:00:00:00:04"], server: west, cgroup: /ids }
      - { ports: [b0, b1], macs: ["02:00:00:00:00:05", "02:00:00:00:00:06"], server: west, standby: true }
    scale: { above: 90%, below: 20%, for: 10s, hook: [/usr/local/bin/more, --ids] }
chains:
  guard: { description: All of it, functions: [fw, ids, marker], overhead: 5us, rate: 1Mpps, wait: 50us, enters: east, leaves: west }
  out: { functions: [fw, ips, nat], parallel: false, overhead: 5us }
rules:
  - { name: inside, to: 10.0.0.0/8, chain: guard, action: allow }
  - { name: outside, service: tcp/443, chain: out, action: allow }
expect:
  - { to: 10.2.0.1, service: udp/53, is: allow, rule: inside }
  - { service: tcp/443, is: allow, rule: outside }
  - { service: tcp/80, is: deny }
