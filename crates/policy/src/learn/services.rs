//! Services, and what is known of the usual ones.

use std::fmt;

use weir_wire::Tuple;
use weir_wire::numbers::ip::{self, ICMP, ICMPV6, TCP, UDP};

use crate::service_name;
use Manner::{Ambient, Discovery, Ordinary, Privileged, Request, Unanswered};

pub const DNS: Service = Service::one(UDP, 53);
pub const TFTP: Service = Service::one(UDP, 69);
pub const HTTPS: Service = Service::one(TCP, 443);
const WEB: [Service; 3] = [Service::one(TCP, 80), HTTPS, Service::one(UDP, 443)];

/// A protocol and the server's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Service {
    pub protocol: u8,
    pub first: u16,
    pub last: u16,
    /// Narrows a range that would otherwise be open to anything.
    pub app: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Ordinary,
    /// It opens a shell or a database, so only those get it who have used it.
    Privileged,
    /// Datagrams that have failed unless they are answered.
    Request,
    /// Requests that all hosts make, and that therefore say nothing of a role.
    Ambient,
    /// Datagrams that are never answered.
    Unanswered,
    /// Calls to all, which any kind of host may make and answer.
    Discovery,
}

/// By protocol and port.
#[rustfmt::skip]
const KNOWN: &[(u8, u16, &str, Manner)] = &[
    (TCP, 20, "ftp-data", Ordinary), (TCP, 21, "ftp", Ordinary), (TCP, 22, "ssh", Privileged),
    (TCP, 23, "telnet", Privileged), (TCP, 25, "smtp", Ordinary), (TCP, 43, "whois", Ordinary),
    (TCP, 49, "tacacs", Privileged), (TCP, 80, "http", Ordinary), (TCP, 88, "kerberos", Ordinary),
    (TCP, 102, "s7", Privileged), (TCP, 110, "pop3", Ordinary), (TCP, 111, "portmap", Ordinary),
    (TCP, 135, "msrpc", Ordinary), (TCP, 139, "netbios-session", Ordinary), (TCP, 143, "imap", Ordinary),
    (TCP, 179, "bgp", Privileged), (TCP, 389, "ldap", Ordinary), (TCP, 443, "https", Ordinary),
    (TCP, 445, "smb", Ordinary), (TCP, 465, "smtps", Ordinary), (TCP, 502, "modbus", Privileged),
    (TCP, 515, "lpd", Ordinary), (TCP, 548, "afp", Ordinary), (TCP, 554, "rtsp", Ordinary),
    (TCP, 587, "submission", Ordinary), (TCP, 631, "ipp", Ordinary), (TCP, 636, "ldaps", Ordinary),
    (TCP, 853, "dns-over-tls", Ambient), (TCP, 873, "rsync", Privileged), (TCP, 993, "imaps", Ordinary),
    (TCP, 995, "pop3s", Ordinary), (TCP, 1080, "socks", Ordinary), (TCP, 1433, "mssql", Privileged),
    (TCP, 1521, "oracle", Privileged), (TCP, 1883, "mqtt", Ordinary), (TCP, 2049, "nfs", Privileged),
    (TCP, 2379, "etcd", Privileged), (TCP, 3128, "proxy", Ordinary), (TCP, 3260, "iscsi", Privileged),
    (TCP, 3268, "global-catalog", Ordinary), (TCP, 3306, "mysql", Privileged), (TCP, 3389, "rdp", Privileged),
    (TCP, 5060, "sip-tcp", Ordinary), (TCP, 5061, "sips", Ordinary), (TCP, 5222, "xmpp", Ordinary),
    (TCP, 5432, "postgres", Privileged), (TCP, 5672, "amqp", Ordinary), (TCP, 5900, "vnc", Privileged),
    (TCP, 5985, "winrm", Privileged), (TCP, 5986, "winrm-tls", Privileged), (TCP, 6379, "redis", Privileged),
    (TCP, 6443, "kubernetes", Privileged), (TCP, 6514, "syslog-tls", Ordinary), (TCP, 6653, "openflow", Privileged),
    (TCP, 6667, "irc", Ordinary), (TCP, 8006, "proxmox", Privileged), (TCP, 8080, "http-alt", Ordinary),
    (TCP, 8443, "https-alt", Ordinary), (TCP, 8883, "mqtts", Ordinary), (TCP, 9092, "kafka", Privileged),
    (TCP, 9100, "jetdirect", Ordinary), (TCP, 9200, "elasticsearch", Privileged), (TCP, 9418, "git", Ordinary),
    (TCP, 11211, "memcached", Privileged), (TCP, 20000, "dnp3", Privileged), (TCP, 27017, "mongodb", Privileged),
    (UDP, 53, "dns", Ambient), (UDP, 67, "dhcp-relay", Unanswered), (UDP, 69, "tftp", Request),
    (UDP, 88, "kerberos-udp", Request), (UDP, 111, "portmap-udp", Request), (UDP, 123, "ntp", Ambient),
    (UDP, 137, "netbios-names", Discovery), (UDP, 138, "netbios-datagrams", Discovery), (UDP, 161, "snmp", Request),
    (UDP, 162, "snmp-traps", Unanswered), (UDP, 389, "cldap", Request), (UDP, 443, "quic", Request),
    (UDP, 500, "ike", Request), (UDP, 514, "syslog", Unanswered), (UDP, 520, "rip", Unanswered),
    (UDP, 547, "dhcpv6-relay", Unanswered), (UDP, 623, "ipmi", Privileged), (UDP, 1194, "openvpn", Request),
    (UDP, 1812, "radius", Request), (UDP, 1813, "radius-accounting", Request), (UDP, 1900, "ssdp", Discovery),
    (UDP, 1985, "hsrp", Unanswered), (UDP, 2049, "nfs-udp", Privileged), (UDP, 2055, "netflow", Unanswered),
    (UDP, 3478, "stun", Request), (UDP, 3702, "ws-discovery", Discovery), (UDP, 4500, "ipsec-nat", Request),
    (UDP, 4739, "ipfix", Unanswered), (UDP, 4789, "vxlan", Unanswered), (UDP, 5060, "sip", Ordinary),
    (UDP, 5353, "mdns", Discovery), (UDP, 5355, "llmnr", Discovery), (UDP, 6081, "geneve", Unanswered),
    (UDP, 6343, "sflow", Unanswered), (UDP, 8125, "statsd", Unanswered), (UDP, 47808, "bacnet", Ordinary),
    (UDP, 51820, "wireguard", Request),
];

impl Service {
    /// Both versions of ICMP are one service. So is DNS, which turns to TCP when an answer is long.
    pub const fn one(protocol: u8, port: u16) -> Self {
        let (protocol, port) = match (protocol, port) {
            (ICMP | ICMPV6, _) => (ICMP, 0),
            (TCP, 53) => (UDP, 53),
            _ if ip::has_ports(protocol) => (protocol, port),
            _ => (protocol, 0),
        };
        Self { protocol, first: port, last: port, app: None }
    }

    pub fn of(tuple: &Tuple) -> Self {
        Self::one(tuple.protocol, tuple.dst_port)
    }

    pub fn is_range(self) -> bool {
        self.first != self.last
    }

    pub fn name(self) -> Option<&'static str> {
        self.known().map(|known| known.2)
    }

    pub fn manner(self) -> Manner {
        self.known().map_or(if self.protocol == ICMP { Ambient } else { Ordinary }, |known| known.3)
    }

    /// No system gives such a port to a client, unless the client asks.
    pub fn is_well_known(self) -> bool {
        self.first < 1024 || self.known().is_some()
    }

    /// The services of the web stand together.
    pub fn family(self) -> Self {
        if WEB.contains(&self) { HTTPS } else { self }
    }

    /// For use within the name of a rule or a group.
    pub fn word(self) -> String {
        match (self.name(), self.app) {
            (Some(name), _) => name.into(),
            (_, Some(app)) => format!("{app}-answers"),
            _ if self.protocol == ICMP => "ping".into(),
            _ if self.is_range() => if self.protocol == UDP { "streams" } else { "transfers" }.into(),
            _ => self.to_string().replace('/', "-"),
        }
    }

    fn known(self) -> Option<&'static (u8, u16, &'static str, Manner)> {
        let at = KNOWN.binary_search_by_key(&(self.protocol, self.first), |known| (known.0, known.1)).ok()?;
        KNOWN.get(at).filter(|_| !self.is_range())
    }
}

/// As a policy has it.
impl fmt::Display for Service {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&service_name(self.protocol, self.first))?;
        if self.is_range() { write!(out, "-{}", self.last) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_known_service_is_found_by_its_port_and_has_its_own_name() {
        for &(protocol, port, name, _) in KNOWN {
            assert_eq!(Service::one(protocol, port).name(), Some(name));
            assert_eq!(KNOWN.iter().filter(|other| other.2 == name).count(), 1, "{name}");
        }
    }
}
