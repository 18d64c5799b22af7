# The branch gateway of `weir demo wan`. The far one has the same links, seen from their other end.
version: 1
ports:
  lan: { interface: lan0 }
wan:
  address: [10.1.1.1/24, 10.1.2.1/24, 10.1.3.1/24]
  bfd: 10ms
  damping: { most: 4s }
  links:
    link1: { tunnel: { local: 198.18.1.2, remote: 198.18.1.1, key: 1 }, subnet: 10.1.1.0/24 }
    link2: { tunnel: { local: 198.18.2.2, remote: 198.18.2.1, key: 2 }, subnet: 10.1.2.0/24 }
    link3: { tunnel: { local: 198.18.3.2, remote: 198.18.3.1, key: 3 }, subnet: 10.1.3.0/24 }
  proxy:
    peers: { far: { address: 10.2.0.1, net: 10.2.0.0/16 } }
rules:
  - { name: web, from: { port: lan }, service: [tcp/80, tcp/443], wan: priority, action: allow }
  - { name: backups, from: { port: lan }, service: tcp/873, wan: proxy, action: allow }
  - { name: the-rest, action: reject }
