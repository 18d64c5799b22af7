version: 1
fabric:
  switches: { leaf1: { description: Upstairs, dpid: 1 }, leaf2: { dpid: a2, table_size: 2000 } }
  engines: { e1: { description: Beside leaf2, dpid: e1, mode: passive } }
  guard: { threshold: 200, new_hosts: 50, window: 2s, for: 30s }
  control:
    address: 10.0.0.100
    failover: false
    members:
      c1: { description: The first, switch: leaf1, interface: eth9, mac: "02:00:00:00:00:01", address: 10.0.0.1 }
ports:
  controllers: { switch: leaf1, interface: eth9 }
  office: { switch: "leaf*", interface: "desk*", net: 10.1.0.0/16 }
portal: { title: Acme, groups: [finance, managers] }
functions:
  ids: { kind: ids, on_failure: open, switch: leaf2, ports: [ids-a, ids-b] }
  flows: { kind: monitor, on_failure: open, instances: [{ switch: leaf2, ports: [mon-a, mon-b] }] }
chains: { watch: [ids, flows] }
rules:
  - { name: erp, service: tcp/443, action: allow, offer: { users: finance, for: 4h, approval: managers } }
  - { name: web, from: { port: office }, service: tcp/80, chain: watch, action: allow }
expect:
  - { from: 10.1.0.7, service: tcp/443, is: deny }
  - { from: 10.1.0.7, service: tcp/443, granted: erp, is: allow, rule: erp }
  - { from: 10.1.0.7, service: tcp/80, is: allow, rule: web }
  - { in_port: controllers, from: 10.0.0.1, service: tcp/80, is: deny }
