//! Network functions in namespaces of their own, each behind a pair of veths to a switch.
//!
//! For a function named `fw`, the switch has the interfaces `fw-a` and `fw-b`, whose other ends are `a` and `b`.
//! Clients' packets go in by `a`. Its nftables rules, if it has any, are the chain `rules` of the table `lab`.

mod forwarder;

use std::net::IpAddr;
use std::ops::Deref;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;
use weir_wire::mac;

pub use forwarder::Forwarder;

use crate::{Lab, Namespace, Process, Weir, output_of, read_events};

/// A function's own names for its links.
pub const SIDES: [&str; 2] = ["a", "b"];
const ROUTER_MACS: [[u8; 6]; 2] = [[2, 0, 0, 0, 1, 0xa], [2, 0, 0, 0, 1, 0xb]];

pub struct Function {
    namespace: Namespace,
    /// The switch's ends of its links.
    pub ports: [String; 2],
    /// Those of its own ends, if it routes.
    pub macs: Option<[[u8; 6]; 2]>,
    /// The one to which it translates.
    pub address: Option<IpAddr>,
}

/// A bridge on which `tcpdump` prints a line for each packet.
pub struct Tcpdump {
    pub process: Process,
    function: Function,
}

/// A weir of its own, which passes everything and raises an alert for each signature that matches.
pub struct Ids {
    pub weir: Weir,
    function: Function,
    lab: Lab,
}

impl Function {
    /// Only the links, on which neither kernel says anything of its own. The name has at most 13 bytes.
    pub fn bare(switch: &Namespace, name: &str) -> Result<Self> {
        let (namespace, ports) = (Namespace::new()?, SIDES.map(|side| format!("{name}-{side}")));
        namespace.sysctl("net.ipv6.conf.default.disable_ipv6", "1")?;
        for (port, side) in ports.iter().zip(SIDES) {
            namespace.add_veth(side, switch, port)?;
            switch.sysctl(&format!("net.ipv6.conf.{port}.disable_ipv6"), "1")?;
            switch.run(&format!("ip link set {port} up"))?;
        }
        Ok(Self { namespace, ports, macs: None, address: None })
    }

    /// Passes everything.
    pub fn bridge(switch: &Namespace, name: &str) -> Result<Self> {
        let function = Self::bare(switch, name)?;
        function.run("ip link add name bridge up type bridge mcast_snooping 0")?;
        for side in SIDES {
            function.run(&format!("ip link set dev {side} master bridge"))?;
            // A host is on one side as a client, and on the other as a server.
            function.run(&format!("ip link set dev {side} type bridge_slave learning off"))?;
        }
        Ok(function)
    }

    /// A bridge with nftables rules, which may use `ct`. What they do not drop passes. It needs `br_netfilter`.
    pub fn firewall(switch: &Namespace, name: &str, rules: &str) -> Result<Self> {
        let function = Self::bridge(switch, name)?;
        for family in ["iptables", "ip6tables"] {
            let setting = function.sysctl(&format!("net.bridge.bridge-nf-call-{family}"), "1");
            setting.context("a firewall on a bridge needs the kernel module br_netfilter")?;
        }
        function.add_rules("inet", "filter hook forward", rules)?;
        Ok(function)
    }

    /// A bridge with rules of the bridge family, such as `ip dscp set cs1`.
    pub fn rewriter(switch: &Namespace, name: &str, rules: &str) -> Result<Self> {
        let function = Self::bridge(switch, name)?;
        function.rewrite(rules).map(|()| function)
    }

    /// A router that gives clients this address. It asks for a gateway on each link, for which the switch must answer.
    pub fn nat(switch: &Namespace, name: &str, address: impl Into<IpAddr>) -> Result<Self> {
        let address = address.into();
        let function = Self { macs: Some(ROUTER_MACS), address: Some(address), ..Self::bare(switch, name)? };
        function.sysctl("net.ipv4.conf.all.rp_filter", "0")?;
        function.set_forwarding(true)?;
        for ((side, mac), link) in SIDES.into_iter().zip(ROUTER_MACS).zip(1..) {
            function.run(&format!("ip link set dev {side} address {}", mac::text(mac)))?;
            for setting in ["ipv4.conf.*.rp_filter", "ipv6.conf.*.accept_dad", "ipv6.conf.*.disable_ipv6"] {
                function.sysctl(&format!("net.{}", setting.replace('*', side)), "0")?;
            }
            function.run(&format!("ip address add 198.19.{link}.2/30 dev {side}"))?;
        }
        // Clients and servers may share a prefix, so the way out depends only on the way in.
        for (family, [near, far]) in [("-4", ["198.19.1.1", "198.19.2.1"]), ("-6", ["fe80::1"; 2])] {
            function.run(&format!("ip {family} route add default via {near} dev a"))?;
            function.run(&format!("ip {family} route add default via {far} dev b table 1"))?;
            function.run(&format!("ip {family} rule add iif a table 1"))?;
        }
        let family = if address.is_ipv4() { "ip" } else { "ip6" };
        function.add_rules("inet", "nat hook postrouting", &format!("iifname \"a\" snat {family} to {address}"))?;
        Ok(function)
    }

    /// What a policy must say of it, as keys for a mapping in braces.
    pub fn keys(&self) -> String {
        let macs = self.macs.map(|macs| format!(", macs: {:?}", macs.map(mac::text)));
        let address = self.address.map(|address| format!(", addresses: \"{address}\""));
        format!("ports: [{}]{}{}", self.ports.join(", "), macs.unwrap_or_default(), address.unwrap_or_default())
    }

    /// Runs commands of nftables, and returns what they print.
    pub fn nft(&self, commands: &str) -> Result<String> {
        output_of(self.command("nft").arg(commands))
    }

    /// Makes a bridge a [rewriter](Self::rewriter).
    pub fn rewrite(&self, rules: &str) -> Result<()> {
        self.add_rules("bridge", "filter hook forward", rules)
    }

    /// How many frames have come in by each side.
    pub fn arrived(&self) -> Result<[u64; 2]> {
        let [a, b] = SIDES.map(|side| -> Result<u64> {
            let links: Value = serde_json::from_str(&self.run(&format!("ip -json -statistics link show dev {side}"))?)?;
            links[0]["stats64"]["rx"]["packets"].as_u64().context("`ip` shows no counters")
        });
        Ok([a?, b?])
    }

    /// A bridge or a router that is not alive swallows every packet, while its links stay up.
    pub fn set_alive(&self, is_alive: bool) -> Result<()> {
        match self.macs {
            Some(_) => self.set_forwarding(is_alive),
            None => self.run(&format!("ip link set dev bridge {}", if is_alive { "up" } else { "down" })).map(drop),
        }
    }

    fn set_forwarding(&self, forwards: bool) -> Result<()> {
        let set = |family| self.sysctl(&format!("net.{family}.conf.all.forwarding"), if forwards { "1" } else { "0" });
        set("ipv4").and(set("ipv6"))
    }

    fn add_rules(&self, family: &str, hook: &str, rules: &str) -> Result<()> {
        self.nft(&format!("table {family} lab {{\nchain rules {{\ntype {hook} priority 0\n{rules}\n}}\n}}")).map(drop)
    }
}

impl Tcpdump {
    /// The filter may be empty.
    pub fn start(switch: &Namespace, name: &str, filter: &str) -> Result<Self> {
        let function = Function::bridge(switch, name)?;
        // If it changed its user, it would no longer be killed when its owner is.
        let process = function.spawn(&format!("tcpdump -Z root --immediate-mode -s 256 -l -n -t -i a {filter}"))?;
        process.wait_for_output("listening on")?;
        Ok(Self { process, function })
    }
}

impl Ids {
    pub fn start(switch: &Namespace, name: &str, binary: impl AsRef<Path>, signatures: &str) -> Result<Self> {
        let function = Function::bare(switch, name)?;
        let lab = Lab::around(function.namespace.clone())?;
        let flow = |from, to| format!("in_port={from},actions=sec_dpi(rules=ids.rules,policy=alert),output:{to}\n");
        lab.write("ids.rules", signatures)?;
        lab.write("ids.flows", flow(1, 2) + &flow(2, 1))?;
        // Without the kernel path, nothing passes once the process is gone.
        let weir = Weir::start(&lab, binary, "--flows ids.flows --port 1=a --port 2=b --events events --no-offload")?;
        Ok(Self { weir, function, lab })
    }

    pub fn events(&self) -> Result<Vec<Value>> {
        read_events(&self.lab.directory().join("events"))
    }
}

impl Deref for Function {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

impl Deref for Tcpdump {
    type Target = Function;

    fn deref(&self) -> &Function {
        &self.function
    }
}

impl Deref for Ids {
    type Target = Function;

    fn deref(&self) -> &Function {
        &self.function
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::traffic::{Conversation, Datagrams, Ping, expect, udp_socket};
    use crate::{Host, RawSocket};

    /// Two hosts with nothing but the function between them.
    fn wire(lab: &Lab, function: &Function) -> Result<[Host; 2]> {
        let hosts = [lab.host(1)?, lab.host(2)?];
        for (port, number) in function.ports.iter().zip(1..) {
            lab.switch.run(&format!("ip link add br{number} up type bridge"))?;
            lab.switch.run(&format!("ip link set {port} master br{number}"))?;
            lab.switch.run(&format!("ip link set p{number} master br{number}"))?;
        }
        Ok(hosts)
    }

    #[test]
    fn a_firewall_drops_what_its_rules_say() -> Result<()> {
        crate::needs_root!();
        let lab = Lab::new()?;
        let firewall = Function::firewall(&lab.switch, "fw", "ct state new udp sport 23 drop")?;
        let [client, server] = wire(&lab, &firewall)?;
        let receiver = udp_socket(&server, server.ipv4, 9)?;
        udp_socket(&client, client.ipv4, 23)?.send_to(b"dropped", (server.ipv4, 9))?;
        udp_socket(&client, client.ipv4, 24)?.send_to(b"passed", (server.ipv4, 9))?;
        expect(&receiver, 0, b"passed")
    }

    #[test]
    fn a_rewriter_rewrites() -> Result<()> {
        crate::needs_root!();
        let lab = Lab::new()?;
        let rewriter = Function::rewriter(&lab.switch, "ttl", "ip ttl set 7")?;
        let [client, server] = wire(&lab, &rewriter)?;
        let socket = RawSocket::open(&server, "eth0")?;
        Ping::open(&client, server.ipv4.into())?.talk()?;
        assert_eq!(socket.receive(|frame| frame[12..14] == [8, 0])?[22], 7);
        Ok(())
    }

    #[test]
    fn a_nat_translates_both_ways() -> Result<()> {
        crate::needs_root!();
        let lab = Lab::new()?;
        let nat = Function::nat(&lab.switch, "nat", [198, 18, 0, 100])?;
        let [client, server] = wire(&lab, &nat)?;
        for (host, link) in [(&client, 1), (&server, 2)] {
            host.run(&format!("ip address add 198.19.{link}.1/30 dev eth0"))?;
            host.run(&format!("ip route replace 198.18.0.0/24 via 198.19.{link}.2 src {}", host.ipv4))?;
        }
        let datagrams = Datagrams::open(&client, &server, 0, (server.ipv4, 9).into())?;
        assert_eq!(Some(datagrams.ends()[1].peer_addr()?.ip()), nat.address);
        Ok(())
    }

    #[test]
    fn a_forwarder_delays_edits_and_drops() -> Result<()> {
        crate::needs_root!();
        let (switch, delay) = (Namespace::new()?, Duration::from_millis(20));
        let forwarder = Forwarder::with(&switch, "slow", delay, |frame, is_reply| {
            frame.push(is_reply.into());
            frame[0] != 0
        })?;
        let (a, b) = (RawSocket::open(&switch, "slow-a")?, RawSocket::open(&switch, "slow-b")?);
        let began = Instant::now();
        [[0; 60], [2; 60]].iter().try_for_each(|frame| a.send(frame))?;
        assert_eq!(b.receive(|_| true)?, [&[2; 60][..], &[0]].concat());
        assert!(began.elapsed() >= delay);

        b.send(&[4; 60])?;
        assert_eq!(a.receive(|_| true)?, [&[4; 60][..], &[1]].concat());
        assert_eq!(forwarder.arrived()?, [2, 1]);
        Ok(())
    }
}
