//! The addresses and services of a site, and the policies for them.

use std::fmt::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// The last byte of each station's addresses. The first three are hosts of the lab, at the ports of those numbers.
pub const CLIENT: u8 = 1;
pub const SERVER: u8 = 2;
/// Nothing is allowed from it, and only control probes to it.
pub const VAULT: u8 = 3;
/// A second address of the server, which keeps getting new names.
pub const WEBSITE: u8 = 8;
/// A second address of the client, from which everything is allowed.
pub const CONTROL: u8 = 9;
/// What destination NAT turns into the server.
pub const VIRTUAL: u8 = 100;
/// What source NAT hides the client behind.
pub const MASK: u8 = 101;
/// The switch's own host, on the client's port.
pub const MACHINE: u8 = 254;

pub mod port {
    pub const DNS: u16 = 53;
    pub const WEB: u16 = 80;
    pub const PLAIN: u16 = 5001;
    pub const TRANSLATED: u16 = 5002;
    pub const INSPECTED: u16 = 5003;
    pub const SHORT: u16 = 5004;
    pub const NUMBERED: u16 = 5005;
    pub const FRAGMENTED: u16 = 5006;
    /// Allowed, but a signature drops probes.
    pub const SCREENED: u16 = 5007;
    /// Allowed by every other revision of the policy.
    pub const REVOCABLE: u16 = 5008;
    pub const DENIED: std::ops::Range<u16> = 6000..9000;
}

/// Marks a probe. Other traffic carries no byte above 127.
pub const MAGIC: [u8; 4] = [0xf5, 0xe0, 0xa4, 0xcb];
pub const DOMAIN: &str = "soak.test";
pub const POLICY_FILE: &str = "weir.yaml";
pub const SIGNATURE_FILE: &str = "soak.rules";
/// What the signatures and the detector call their alerts.
pub const ALERTS: [&str; 3] = ["a probe", "a page", "vertical scan"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn address(self, station: u8) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::new(198, 18, 0, station).into(),
            Self::V6 => Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, station.into()).into(),
        }
    }

    pub fn socket(self, station: u8, port: u16) -> SocketAddr {
        (self.address(station), port).into()
    }
}

impl fmt::Display for Family {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if *self == Self::V4 { "IPv4" } else { "IPv6" })
    }
}

pub fn mac(station: u8) -> [u8; 6] {
    [2, 0, 0, 0, 0, station]
}

fn addresses(stations: &[u8]) -> String {
    let all = stations.iter().flat_map(|&station| Family::BOTH.map(|family| format!("'{}'", family.address(station))));
    format!("[{}]", Vec::from_iter(all).join(", "))
}

/// The start of a policy, up to its ports. `guard` is more keys for the client's port.
fn head(is_fabric: bool, guard: &str) -> String {
    let (top, left, right) = if is_fabric {
        ("fabric: { switches: { left: { dpid: 1 }, right: { dpid: 2 } } }".into(), ", switch: left", ", switch: right")
    } else {
        (format!("host: {{ management: {{ from: {}, service: tcp/22 }} }}", addresses(&[CLIENT])), "", "")
    };
    format!(
        "version: 1
{top}
ports:
  office: {{ interface: p{CLIENT}{left}{guard} }}
  servers: {{ interface: p{SERVER}{right} }}
  vault: {{ interface: p{VAULT}{right} }}
"
    )
}

/// A wrong policy, under which every probe must be caught.
pub fn open_policy(is_fabric: bool) -> String {
    head(is_fabric, "") + "rules: [{ midstream: true, action: allow }]\n"
}

pub fn allows_revocable(revision: u32) -> bool {
    revision % 2 == 1
}

/// Odd revisions each have names and rules of their own, and even ones all go back to the first.
pub fn policy(is_fabric: bool, revision: u32) -> String {
    use port::*;
    let mut text = head(is_fabric, &format!(", net: {}", addresses(&[CLIENT, CONTROL])));
    if !is_fabric {
        text += "nat:\n";
        for family in Family::BOTH {
            let [client, server, outer, mask] = [CLIENT, SERVER, VIRTUAL, MASK].map(|station| family.address(station));
            let _ = writeln!(text, "  - {{ to: '{outer}', service: tcp/{TRANSLATED}, destination: '{server}' }}");
            let _ = writeln!(
                text,
                "  - {{ from: '{client}', service: [tcp/{SHORT}, udp/{FRAGMENTED}], source: '{mask}' }}"
            );
        }
    }
    let [client, resolver, control, outer] = [CLIENT, SERVER, CONTROL, VIRTUAL].map(|station| addresses(&[station]));
    let server = addresses(&[SERVER, WEBSITE]);
    let _ = write!(
        text,
        "resolvers: {resolver}
dns_grace: 30s
groups: {{ client: {client}, server: {server}, sites: {{ dns: '*.{DOMAIN}' }} }}
inspect:
  ips: {{ signatures: {SIGNATURE_FILE} }}
  floods: {{ dos: {{ pps: 1M, by: src, policy: discard }} }}
  scans: {{ vscan: {{ ports: 20, time: 5s, by: src }} }}
expect:
  - {{ from: {}, to: {}, service: tcp/{}, is: deny }}
rules:
",
        Family::V4.address(CLIENT),
        Family::V4.address(SERVER),
        DENIED.start,
    );
    let mut rule = |name: &str, keys: &str| _ = writeln!(text, "  - {{ name: {name}, {keys} }}");
    let allow = |keys: &str| format!("from: client, to: server, {keys}, action: allow");
    if allows_revocable(revision) {
        rule(&format!("granted-{revision}"), &allow(&format!("service: udp/{REVOCABLE}")));
        for nth in 0..revision % 50 {
            let keys = format!("from: 10.{}.{nth}.0/24, service: tcp/{}, action: reject", revision % 256, 100 + nth);
            rule(&format!("filler-{revision}-{nth}"), &keys);
        }
    }
    rule("control", &format!("from: {control}, midstream: true, action: allow"));
    rule("names", &allow(&format!("service: udp/{DNS}")));
    rule("web", &format!("from: client, to: sites, service: tcp/{WEB}, app: http, inspect: ips, action: allow"));
    rule("plain", &allow(&format!("service: [tcp/{PLAIN}, tcp/{SHORT}], inspect: floods")));
    rule("translated", &format!("from: client, to: {outer}, service: tcp/{TRANSLATED}, action: allow"));
    rule("inspected", &allow(&format!("service: [tcp/{INSPECTED}, udp/{SCREENED}], inspect: ips")));
    rule("datagrams", &allow(&format!("service: [udp/{NUMBERED}, udp/{FRAGMENTED}]")));
    rule("rest", "from: client, service: tcp, inspect: scans, action: deny");
    text
}

pub fn signatures(revision: u32) -> String {
    let ([probe, page, _], screened) = (ALERTS, port::SCREENED);
    let magic = MAGIC.map(|byte| format!("{byte:02x}")).join(" ");
    // Only two sets, so that the cache of compiled ones is full within the warm-up.
    let changing = revision % 2;
    let mut text = format!(
        r#"drop udp any any -> any {screened} (msg:"{probe}"; content:"|{magic}|"; sid:1;)
drop tcp any any -> any any (msg:"never sent"; content:"|ff fe|revision {changing}"; sid:2;)
"#
    );
    // Each folds by itself, so that the list of the last 1,000 alerts is full within the warm-up too.
    for sid in 10..30 {
        let _ =
            writeln!(text, r#"alert http any any -> any any (msg:"{page}"; http.uri; content:"/page/"; sid:{sid};)"#);
    }
    text
}

/// Files that a reload must refuse. Each would let probes through if a part of it came into force.
pub fn broken_policies(is_fabric: bool) -> [String; 4] {
    let open = open_policy(is_fabric);
    [
        open[..open.len() - 3].into(),
        format!("{open}colour: blue\n"),
        format!("{open}expect: [{{ service: tcp/1, is: deny }}]\n"),
        String::new(),
    ]
}
