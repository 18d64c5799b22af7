version: 1
groups:
  laptop: 198.18.0.1
  web: 198.18.0.2
  db: 198.18.0.3
inspect:
  scans: { vscan: { ports: 20, time: 1m, by: src, policy: discard } }
  attacks: { patterns: { patterns: attacks.txt, policy: discard } }
  floods: { dos: { pps: 500, by: src, policy: discard } }
rules:
  - { name: site, to: web, service: tcp/80, inspect: [scans, attacks], action: allow }
  - { name: names, to: web, service: udp/53, inspect: floods, action: allow }
  - { name: reports, from: laptop, to: db, service: tcp/5432, action: allow }
  - { name: the-rest, inspect: scans, action: deny }
expect:
  - { from: 198.18.0.2, to: 198.18.0.3, service: tcp/5432, is: deny }
