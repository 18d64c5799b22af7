groups: { staff: 10.1.0.0/16 }
inspect: { ips: { signatures: a.rules }, rates: { dos: { pps: 100 } } }
servers:
  east: { address: 192.0.2.1, cpus: 8, memory: 16GB, delay: { west: 200us } }
  west: { address: 192.0.2.2 }
  north:
functions:
  fw: { kind: firewall, stateful: true, ports: [fw-in, fw-out], on_failure: open, timeout: 20ms }
  nat: { kind: nat, ports: [n0, n1], macs: ["02:00:00:00:00:01", "02:00:00:00:00:02"], addresses: 198.51.100.1, server: east }
  mon: { reads: [ip.src, l4], delay: 2.5us, rate: 500kpps, match: { from: staff, to: any, service: tcp/80 } }
  ids:
    kind: ids
    rate: 1Mpps
    cpus: 0.5
    memory: 512MB
    servers: [west]
    instances: [{ ports: [a0, a1], cgroup: /system.slice/ids.service }, { ports: [n0, n1], standby: true, server: west }]
    scale: { above: 90%, hook: [/usr/local/bin/more, --ids] }
chains:
  big: { functions: [web, mon, rates, ids], overhead: 5us, rate: 1Mpps, wait: 50us, enters: east, leaves: west }
  web: { functions: [fw, ips, nat], parallel: false }
rules: [{ from: staff, chain: web, action: allow }]
