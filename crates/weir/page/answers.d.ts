// The parts of the API's answers that the page reads. /v1/openapi.json has them whole.

type Verdict = "allow" | "deny" | "reject" | "would_drop";
type PortNumber = number | string;
type Counts = Record<string, number>;
type Place = { file: string; line: number };

interface Status {
  name: string;
  pid: number;
  uptime: number;
  flows: string;
  reload_error: string | null;
  events_error: string | null;
  unconfirmed: { seconds: number; otherwise: string } | null;
  forwarded: number;
  dropped: number;
  drops: Counts;
  would_drop: { packets: number }[];
  hits: (Place & { rule: string; verdict: Verdict; packets: number; bytes: number })[];
  rules?: (Place & { text: string; packets: number; bytes: number })[];
  tables: { rules: number }[];
  alerts: number;
  connections: { open: number; limit: number };
  kernel: { active: boolean; reason: string | null; connections: number; forwarded: number };
  ports: Port[];
  workers: { util_plus: number }[];
  wan?: { links: Uplink[]; proxy: WanProxy | null };
}

interface Uplink {
  name: string;
  interface: string;
  kind: string;
  state: "starting" | "up" | "damped" | "down";
  cause: string | null;
  age: number;
  wait: number | null;
  failures: number;
  check: string;
  delay: number | null;
  jitter: number | null;
  loss: number | null;
  rx_bytes: number;
  tx_bytes: number;
  refused_bfd: number;
  refused_dhcp: number;
  forged: number;
}

type WanProxy = Record<
  "open" | "called" | "answered" | "refused" | "failed" | "fallen_back" | "rx_bytes" | "tx_bytes",
  number
>;

interface Port {
  port: PortNumber;
  name?: string;
  interface: string;
  link: string;
  error?: string;
  rx_packets: number;
  rx_bytes: number;
  tx_packets: number;
  tx_bytes: number;
  drops: Counts;
}

interface Host {
  address: string;
  name: string | null;
  name_source: string | null;
  switch_port: PortNumber | null;
  port_name: string | null;
}

interface Conversation {
  client: string;
  server: string;
  verdict: Verdict;
  services: string[];
  has_more_services: boolean;
  connections: number;
  packets: number;
}

interface Conversations {
  hosts: Host[];
  conversations: Conversation[];
  more: number;
}

interface Ends {
  proto?: string;
  src_ip?: string;
  dest_ip?: string;
  dest_port?: number;
}

interface Known {
  app_proto?: string | null;
  host?: string;
  client_dhcp?: string[];
  client_lldp?: string[];
  client_dns?: string[];
  server_dhcp?: string[];
  server_lldp?: string[];
  server_dns?: string[];
}

interface Connection extends Ends, Known {
  flow_id: number;
  state: string;
  offloaded: boolean;
  bytes_toserver: number;
  bytes_toclient: number;
  age: number;
  rule?: string;
  verdict?: Verdict;
}

interface Alert extends Ends {
  timestamp: string;
  alert: { action: string; signature: string };
  weir: { count: number; switch?: string };
}

interface Detector extends Place {
  detector: string;
  cluster: number | null;
  profile: string | null;
  by: string | null;
  policy: string;
  parameter: string;
  threshold: number;
  seconds: number;
  levels: { address: string | null; port: number | null; value: number }[];
  is_partial: boolean;
}

interface Quarantined extends Place {
  address: string;
  expires: number;
  signature: string;
}

interface Edit {
  line: number | null;
  summary: string;
  yaml: string;
}

interface Ruling {
  verdict: Verdict;
  reason: string | null;
  rule: string | null;
  file: string | null;
  line: number | null;
}

interface Forecast extends Ruling {
  assumes: string[];
  edits?: Edit[];
}

interface Peer {
  ip: string;
  mac: string | null;
  switch_port: PortNumber | null;
  port_name: string | null;
}

interface Answer extends Ruling, Known {
  switch?: string;
  client: Peer;
  server: Peer;
  service: string;
  text: string | null;
  meaning: string | null;
  file_changed: boolean;
  last: string;
  connections: number;
  packets: number;
  open: number;
  tier: string;
  expired: { name: string }[];
  now: Forecast | null;
  edits: Edit[];
}

interface Why {
  fabric?: Course;
  answers: Answer[];
  more: number;
  floods: { packets: number }[];
  forecast: Forecast | null;
  is_reload_pending: boolean;
  history: { since: string; is_crowded: boolean; lost: number };
}

interface LinkEnd {
  switch: string;
  port: number;
  interface: string;
}

interface Located extends LinkEnd {
  mac: string;
  port_name: string | null;
  addresses: string[];
}

interface Course {
  client: Located | null;
  server: Located | null;
  path: string[] | null;
  edges: { switch: string; judged_by: string; engines: string[]; inspects: boolean }[];
  unheard: string[];
}

interface Member {
  name: string;
  kind: string | null;
  connected: boolean;
  software: string | null;
  in_step: boolean;
  trouble: string | null;
  warnings: string[];
  flows: number;
  hosts: number;
  packet_ins: number;
}

interface FabricStatus {
  name: string;
  uptime: number;
  file: string;
  master: string | null;
  generation: number | null;
  trouble: string | null;
  reload_error: string | null;
  events_error: string | null;
  switches: Member[];
  links: number;
  hosts: number;
  refused: { dpid: string | null; address: string; cause: string; time: string }[];
}

interface Topology {
  links: [LinkEnd, LinkEnd][];
  hosts: Located[];
}

interface Routes {
  topology: Topology;
  status: Status;
  conversations: Conversations;
  connections: { connections: Connection[]; next: string | null };
  alerts: { alerts: Alert[] };
  detectors: { detectors: Detector[]; more: number };
  quarantine: { hosts: Quarantined[] };
  why: Why;
}
