//! What comes before a rule's options: the action, the protocol and the two ends.

use weir_protocols::apps::App;
use weir_wire::numbers::ip;

use super::sets::{Kind, Sets, split};
use super::values::{Parsed, quoted};
use super::{Fault, at};
use crate::Action;
use crate::rule::{Apps, End, Header, Transport};

pub struct Opening {
    pub action: Action,
    pub alerts: bool,
    pub header: Header,
    pub apps: Option<Apps>,
    pub wants_packets: bool,
    pub wants_stream: bool,
    pub negates_addresses: bool,
}

pub fn parse(text: &str, sets: &mut Sets) -> Result<Opening, Fault> {
    let mut words = split(text, char::is_whitespace).map_err(at("header"))?;
    words.retain(|word| !word.is_empty());
    let &[verb, protocol, source, source_ports, arrow, destination, destination_ports] = words.as_slice() else {
        return Err(at("header")("a rule starts `ACTION PROTOCOL ADDRESSES PORTS -> ADDRESSES PORTS (`".into()));
    };
    let (verb, protocol) = (verb.to_ascii_lowercase(), protocol.to_ascii_lowercase());
    let action = match verb.as_str() {
        "alert" => Action::Alert,
        "drop" | "block" | "sdrop" => Action::Drop,
        "reject" | "rejectsrc" => Action::Reject,
        "pass" => Action::Pass,
        _ => return Err(at("action")(format!("{} is not alert, drop, reject or pass", quoted(&verb)))),
    };
    let (transport, v6, apps) = carrier(&protocol).map_err(at("protocol"))?;
    if !["->", "<>"].contains(&arrow) {
        return Err(at("direction")(format!("{} is not `->` or `<>`", quoted(arrow))));
    }
    let mut end = |addresses, ports| -> Result<End, Fault> {
        let addresses = sets.read(Kind::Addresses, addresses).map_err(at("address"))?;
        let ports = sets.read(Kind::Ports, ports).map_err(at("port"))?;
        Ok(End { addresses, ports: (ports.size() <= u16::MAX.into()).then_some(ports) })
    };
    let ends = (end(source, source_ports)?, end(destination, destination_ports)?);
    Ok(Opening {
        action,
        alerts: verb != "sdrop",
        header: Header { transport, v6, source: ends.0, destination: ends.1, both_ways: arrow == "<>" },
        apps,
        wants_packets: protocol == "tcp-pkt",
        wants_stream: protocol == "tcp-stream",
        negates_addresses: sets.negates(source) || sets.negates(destination),
    })
}

fn carrier(protocol: &str) -> Parsed<(Transport, Option<bool>, Option<Apps>)> {
    let (transport, v6) = match protocol {
        "ip" => (Transport::Any, None),
        "ipv4" | "ip4" => (Transport::Any, Some(false)),
        "ipv6" | "ip6" => (Transport::Any, Some(true)),
        "tcp" | "tcp-pkt" | "tcp-stream" => (Transport::Number(ip::TCP), None),
        "udp" => (Transport::Number(ip::UDP), None),
        "sctp" => (Transport::Number(ip::SCTP), None),
        "icmp" => (Transport::Icmp, None),
        "icmpv4" => (Transport::Icmp, Some(false)),
        "icmpv6" => (Transport::Icmp, Some(true)),
        _ => {
            let app = app(protocol)?;
            let is_tcp = matches!(app, App::Http | App::Tls | App::Ssh | App::Smtp | App::Ftp | App::Smb);
            return Ok((if is_tcp { Transport::Number(ip::TCP) } else { Transport::Any }, None, Some(Apps::of(app))));
        }
    };
    Ok((transport, v6, None))
}

/// By weir's name or by Suricata's.
pub fn app(name: &str) -> Parsed<App> {
    let app = match name {
        "http1" => Some(App::Http),
        "ssl" => Some(App::Tls),
        "krb5" => Some(App::Kerberos),
        "pgsql" => Some(App::Postgres),
        "rfb" => Some(App::Vnc),
        "ikev2" => Some(App::Ike),
        "failed" => Some(App::Unknown),
        "unknown" => None,
        _ => App::from_name(name),
    };
    app.ok_or_else(|| format!("{} is not a protocol that weir recognises", quoted(name)))
}
