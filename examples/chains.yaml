# yaml-language-server: $schema=../docs/weir.schema.json
#
# An office whose traffic goes through network functions on its way out. Each function runs unmodified in a namespace or
# container, behind a pair of veths. `weir chain plan chains.yaml` shows which of them run side by side, and why.
version: 1

ports:
  office: { interface: eth1, net: 10.1.0.0/16 }
  servers: { interface: eth2, net: 10.2.0.0/16 }
  uplink: { interface: eth3 }

groups:
  staff: { port: office, net: 10.1.0.0/16 }
  internal: 10.0.0.0/8

# A profile can stand in a chain like any other function. It runs inside weir.
inspect:
  scans: { hscan: { hosts: 200, time: 1m, by: src, policy: discard } }

functions:
  # `kind` says what such a function reads and writes. Clients' packets go in by the first port, and replies by the second.
  fw: { kind: firewall, ports: [fw-a, fw-b] }

  # Other keys override the kind. `weir chain profile` measures them. While this one is dead, traffic goes around it.
  flows: { kind: monitor, ports: [flows-a, flows-b], delay: 60us, on_failure: open }

  # Without a kind, say what it does. This one passes all but web traffic untouched.
  marker:
    ports: [marker-a, marker-b]
    reads: [tuple]
    writes: [ip.tos]
    match: { service: [tcp/80, tcp/443] }
    delay: 40us

  # A connection stays on its instance. The third gets connections only while the first two are busy.
  ids:
    kind: ids
    delay: 150us
    rate: 200kpps
    instances:
      - { ports: [ids1-a, ids1-b] }
      - { ports: [ids2-a, ids2-b] }
      - { ports: [ids3-a, ids3-b], standby: true }
    scale: { above: 80%, below: 30%, for: 10s }

  # A function that routes has `macs`. weir answers ARP for its `addresses`, and brings it what comes for them.
  nat:
    kind: nat
    ports: [nat-a, nat-b]
    macs: ["02:00:00:00:01:0a", "02:00:00:00:01:0b"]
    addresses: 198.51.100.2

# The result is always that of the order written here. Replies go through in reverse.
chains:
  watched: [fw, scans, flows, ids]
  # A chain may name another. With a `rate`, the plan also says how many instances it takes.
  outbound: { functions: [watched, marker, nat], rate: 300kpps }

rules:
  - { name: inside, from: staff, to: internal, chain: watched, action: allow }
  - { name: outside, from: staff, chain: outbound, action: allow }

expect:
  - { from: 10.1.0.7, to: 10.2.0.10, service: tcp/443, is: allow, rule: inside }
  - { from: 10.1.0.7, to: 203.0.113.9, service: tcp/443, is: allow, rule: outside }
  - { in_port: uplink, from: 203.0.113.9, to: 10.1.0.7, service: tcp/22, is: deny }
