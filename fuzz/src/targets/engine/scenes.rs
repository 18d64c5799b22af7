//! The pipelines that scripts run through, from the files in `fuzz/scenes`.
//!
//! All have a LAN behind port 1, servers behind port 2, and the world behind ports 3 and 4. All deny [`BARRED`] any
//! connection, and everyone [`TELNET`].

use std::net::IpAddr;
use std::sync::{LazyLock, Mutex};

use etherparse::{LaxNetSlice, LaxSlicedPacket, TransportSlice, ip_number};
use weir_engine::security::{Compiled, Files};
use weir_policy::Site;

use super::Scene;
use super::talk::{BARRED, Host, SERVER};

const TELNET: (Host, u16) = (SERVER, 23);

pub static FLOWS: LazyLock<[Scene; 2]> = LazyLock::new(|| {
    let guard = include_str!("../../../scenes/guard.flows");
    [include_str!("../../../scenes/firewall.flows"), include_str!("../../../scenes/switch.flows")]
        .map(|text| of_flows(&format!("{guard}{text}")).unwrap_or_else(|errors| panic!("{errors}")))
});

pub static POLICIES: LazyLock<[Scene; 2]> = LazyLock::new(|| {
    [include_str!("../../../scenes/office.yaml"), include_str!("../../../scenes/gateway.yaml")].map(of_policy)
});

/// Compiles each file once.
fn with_files<T>(parse: impl FnOnce(&mut Files) -> T) -> T {
    static COMPILED: LazyLock<Mutex<Compiled>> = LazyLock::new(Mutex::default);
    let mut files = Files::new(|name| match name {
        "attacks.rules" => Ok(include_str!("../../../scenes/attacks.rules").into()),
        "words.txt" => Ok(include_str!("../../../scenes/words.txt").into()),
        _ => Err("there is no such file".into()),
    });
    let mut compiled = COMPILED.lock().expect("a parser has panicked");
    files.compiled = compiled.clone();
    let parsed = parse(&mut files);
    *compiled = files.compiled.clone();
    parsed
}

fn learning() -> weir_facts::Settings {
    let classes = weir_facts::Classes::parse("", "version 1\nclass bulk after 4 packets:\n    median(size) >= 200B");
    let records = weir_facts::Records { dns: true, http: true, tls: true };
    weir_facts::Settings { classes: classes.expect("the classes"), records, ..Default::default() }
}

pub fn of_flows(text: &str) -> Result<Scene, weir_openflow::Errors> {
    let resolvers = [false, true].map(|is_ipv6| super::talk::RESOLVER.address(is_ipv6).into()).into();
    let learning = weir_facts::Settings { resolvers, dhcp_ports: vec![2], ..learning() };
    let entries =
        with_files(|files| weir_openflow::parse_flows("fuzz", text, weir_inspect::ACTIONS, files, &learning))?;
    Ok((entries, learning))
}

fn of_policy(text: &str) -> Scene {
    let (policy, mut learning) = (weir_policy::parse("fuzz", text).unwrap_or_else(|why| panic!("{why}")), learning());
    let tables = weir_policy::compile(&policy, &Site::as_written(&policy)).expect("the tables");
    tables.trust(&mut learning);
    (with_files(|files| tables.rules(weir_inspect::ACTIONS, files, &learning)).expect("the rules").into(), learning)
}

/// DHCP, neighbour discovery and errors about other hosts' connections are no connections.
pub fn is_denied(frame: &[u8]) -> bool {
    let Ok(packet) = LaxSlicedPacket::from_ethernet(frame) else { return false };
    let ([src, dst], protocol): ([IpAddr; 2], _) = match &packet.net {
        Some(LaxNetSlice::Ipv4(ip)) => {
            ([ip.header().source_addr(), ip.header().destination_addr()].map(Into::into), ip.payload().ip_number)
        }
        Some(LaxNetSlice::Ipv6(ip)) => {
            ([ip.header().source_addr(), ip.header().destination_addr()].map(Into::into), ip.payload().ip_number)
        }
        _ => return false,
    };
    let is_barred = [src, dst].contains(&BARRED.address(src.is_ipv6()));
    match &packet.transport {
        Some(TransportSlice::Tcp(tcp)) => {
            is_barred || (dst, tcp.destination_port()) == (TELNET.0.address(dst.is_ipv6()), TELNET.1)
        }
        Some(TransportSlice::Udp(udp)) => is_barred && ![67, 68, 546, 547].contains(&udp.destination_port()),
        _ => is_barred && protocol == ip_number::TCP,
    }
}
