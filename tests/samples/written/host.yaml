version: 1
ports: { office: { interface: eth1 } }
host: { management: none, dhcp_server: true, router: true }
rules:
  - { name: names, to: host, service: udp/53, action: allow }
expect:
  - { from: 10.1.0.7, to: host, service: udp/53, is: allow, rule: names }
  - { from: 10.1.0.7, to: host, service: tcp/22, is: deny }
