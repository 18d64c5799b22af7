//! The lab of the chain demo. examples/demo/chain.yaml has the same interfaces and addresses.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use serde_json::Value;
use weir_lab::function::{Function, Ids, Tcpdump};
use weir_lab::{Lab, RawSocket, Weir, read_events};

use crate::demo::hosts::Hosts;
use crate::demo::network::{LAPTOP, WEB};
use crate::demo::{Interrupt, Rules};

pub const NAT_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 100);
pub const FIREWALL_RULE: &str = "tcp dport 23 counter drop";
const SIGNATURE: &str =
    r#"alert http any any -> any any (msg:"password in a URL"; http.uri; content:"password="; sid:1000001;)"#;

const ADDRESSES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];
/// The interface at each end of the link between the switches.
const UNDERLAY: &str = "underlay";
const EVENTS: &str = "events.json";

pub struct Campus {
    pub hosts: Hosts,
    pub east: Switch,
    pub west: Switch,
    pub firewall: Function,
    pub tcpdump: Tcpdump,
    pub ids: Ids,
    _nat: Function,
}

pub struct Switch {
    pub name: &'static str,
    weir: Weir,
    lab: Lab,
}

impl Campus {
    pub fn start(rules: &Rules, interrupt: &Interrupt) -> Result<Self> {
        let (east, west) = (Lab::new()?, Lab::new()?);
        east.switch.connect(UNDERLAY, &west.switch, UNDERLAY)?;
        for (lab, address) in [&east, &west].into_iter().zip(ADDRESSES) {
            // Room for the tunnel's header and the chain's.
            lab.switch.run(&format!("ip link set {UNDERLAY} mtu 1800"))?;
            lab.switch.run(&format!("ip address add {address}/24 dev {UNDERLAY}"))?;
        }
        let [eastern, western] = ADDRESSES;
        Ok(Self {
            hosts: Hosts::new(vec![east.host(LAPTOP.0)?, west.host(WEB.0)?], interrupt),
            firewall: Function::firewall(&east.switch, "fw", FIREWALL_RULE)?,
            tcpdump: Tcpdump::start(&east.switch, "tap", "tcp")?,
            ids: Ids::start(&west.switch, "ids", std::env::current_exe()?, SIGNATURE)?,
            _nat: Function::nat(&west.switch, "nat", NAT_ADDRESS)?,
            east: Switch::start("east", east, rules, eastern, western)?,
            west: Switch::start("west", west, rules, western, eastern)?,
        })
    }

    /// The packets that the firewall's rule has dropped, by its own counter.
    pub fn firewall_drops(&self) -> Result<u64> {
        let listing = self.firewall.nft("list chain inet lab rules")?;
        let count = listing.split_whitespace().skip_while(|&word| word != "packets").nth(1);
        count.and_then(|count| count.parse().ok()).with_context(|| format!("nft shows no counter: {listing}"))
    }
}

impl Switch {
    fn start(name: &'static str, lab: Lab, rules: &Rules, address: &str, other: &str) -> Result<Self> {
        let trunk = format!("--port=2=vxlan:trunk,local_ip={address},remote_ip={other},key=1");
        let weir = Weir::start_with(&lab, std::env::current_exe()?, |command| {
            command.arg(rules.path()).args([&trunk, "--events", EVENTS]);
        })?;
        Ok(Self { name, weir, lab })
    }

    /// The entry of this name in a list of `weir status`, or null.
    pub fn status(&self, list: &str, name: &str) -> Result<Value> {
        let status = self.weir.ask("status")?;
        Ok(status[list].as_array().into_iter().flatten().find(|one| one["name"] == name).cloned().unwrap_or_default())
    }

    pub fn events(&self) -> Result<Vec<Value>> {
        read_events(&self.lab.directory().join(EVENTS))
    }

    /// It gets all that comes from the other switch.
    pub fn tap(&self) -> Result<RawSocket> {
        RawSocket::open(&self.lab.switch, UNDERLAY)
    }
}
