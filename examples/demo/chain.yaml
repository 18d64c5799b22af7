version: 1
ports:
  hosts: { interface: "p*" }
  trunk: { interface: trunk }  # VXLAN, to the other switch
servers:
  east: { address: 192.0.2.1 }
  west: { address: 192.0.2.2 }
functions:
  # The timeouts are long because the machine may be busy.
  fw: { kind: firewall, server: east, ports: [fw-a, fw-b], timeout: 1s }
  tcpdump: { kind: monitor, server: east, ports: [tap-a, tap-b], timeout: 1s, delay: 50us }
  ids: { kind: ids, server: west, ports: [ids-a, ids-b], timeout: 1s, on_failure: open }
  nat: { kind: nat, server: west, ports: [nat-a, nat-b], timeout: 1s,
         macs: ["02:00:00:00:01:0a", "02:00:00:00:01:0b"], addresses: 198.18.0.100 }
chains:
  outbound: [fw, tcpdump, ids, nat]
rules:
  # West judges a packet as it leaves the chain, and so with the NAT's address.
  - { name: laptop, from: [198.18.0.1, 198.18.0.100], chain: outbound, action: allow }
