//! What the policy means for the proxy: who may call for whom, and which subflows a connection is to have.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use weir_policy::{Peer, Uplink, Wan};

use super::message::Call;

/// The two addresses of a subflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    pub local: IpAddr,
    pub remote: IpAddr,
}

pub struct Plan {
    pub port: u16,
    pub addresses: Vec<IpAddr>,
    peers: Vec<Peer>,
    links: Vec<Uplink>,
}

impl Plan {
    pub fn new(wan: &Wan) -> io::Result<Self> {
        let proxy = wan.proxy.as_ref().ok_or_else(|| io::Error::other("the policy has no proxy"))?;
        let addresses = wan.addresses.iter().map(IpNet::addr).collect();
        Ok(Self { port: proxy.port, addresses, peers: proxy.peers.clone(), links: wan.links.clone() })
    }

    /// The peer that has both one of its gateway's addresses and a host.
    pub fn peer(&self, gateway: IpAddr, host: IpAddr) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.addresses.contains(&gateway) && covers(&peer.nets, host))
    }

    pub fn knows(&self, gateway: IpAddr) -> bool {
        self.peers.iter().any(|peer| peer.addresses.contains(&gateway))
    }

    /// Whether a gateway may ask for this. The rules judge the rest, so the connection has to leave the namespace.
    pub fn permits(&self, gateway: IpAddr, call: Call) -> bool {
        let is_outside = |address: IpAddr| is_routable(address) && !self.addresses.contains(&address);
        self.peer(gateway, call.client.ip()).is_some() && is_outside(call.client.ip()) && is_outside(call.server.ip())
    }

    /// How to call the gateway of a server. It is from this gateway's first address, which is sure to be known there.
    pub fn first_path(&self, server: IpAddr) -> Option<Path> {
        let peer = self.peers.iter().find(|peer| covers(&peer.nets, server))?;
        let plain = peer
            .addresses
            .iter()
            .find_map(|&remote| Some(Path { local: *alike(&self.addresses, remote).first()?, remote }))?;
        Some(self.paths(peer, plain, &[]).into_iter().find(|path| path.local == plain.local).unwrap_or(plain))
    }

    /// One for each link that leads to the peer and has an address of either gateway in its subnets. `told` is from the
    /// peer's answer.
    pub fn paths(&self, peer: &Peer, first: Path, told: &[IpAddr]) -> Vec<Path> {
        let told = told.iter().filter(|&&address| covers(&peer.nets, address));
        let remotes: Vec<_> = peer.addresses.iter().chain(told).copied().collect();
        let (locals, remotes) = (alike(&self.addresses, first.local), alike(&remotes, first.local));
        let is_ipv6 = first.local.is_ipv6();
        let path_on = |link: &Uplink| {
            let (local, remote) = (self.address_for(link, &locals)?, self.address_for(link, &remotes)?);
            let is_kept_to_it = covers(&link.subnets, local) || covers(&link.subnets, remote);
            let is_taken = covers(&link.to, remote) && (link.from.is_empty() || covers(&link.from, local));
            let is_carried = link.next_hop(is_ipv6).is_some() && link.outer_address(is_ipv6).is_none();
            (is_kept_to_it && is_taken && is_carried).then_some(Path { local, remote })
        };
        self.links.iter().filter_map(path_on).collect()
    }

    /// What to tell a caller: for each link, an own address of the same version in its subnets.
    pub fn answer(&self, caller: IpAddr) -> Vec<IpAddr> {
        let own = alike(&self.addresses, caller);
        self.links.iter().filter_map(|link| own.iter().copied().find(|&own| covers(&link.subnets, own))).collect()
    }

    /// One in the link's subnets, or else one that at least does not draw a subflow to another link.
    fn address_for(&self, link: &Uplink, addresses: &[IpAddr]) -> Option<IpAddr> {
        let is_neutral = |&&address: &&IpAddr| self.links.iter().all(|other| !covers(&other.subnets, address));
        let own = addresses.iter().find(|&&address| covers(&link.subnets, address));
        own.or_else(|| addresses.iter().find(is_neutral)).or(addresses.first()).copied()
    }
}

fn covers(nets: &[IpNet], address: IpAddr) -> bool {
    nets.iter().any(|net| net.contains(&address))
}

/// Those of the same IP version.
fn alike(addresses: &[IpAddr], model: IpAddr) -> Vec<IpAddr> {
    addresses.iter().copied().filter(|address| address.is_ipv4() == model.is_ipv4()).collect()
}

fn is_routable(address: IpAddr) -> bool {
    let is_on_one_link = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_on_one_link || address.is_unspecified() || address.is_loopback() || address.is_multicast())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BRANCH: &str = "10.1.1.1/24, 10.1.2.1/24, 10.1.3.1/24";
    const OFFICE: &str = "10.2.1.1/24, 10.2.2.1/24, 10.2.3.1/24";

    /// Link N has the subnets 10.1.N.0 and 10.2.N.0. `last` has further keys of the third.
    fn plan(own: &str, peer: &str, last: &str) -> Plan {
        let link = |n, more| {
            let ends = format!("interface: wan{n}, address: 198.18.{n}.2, gateway: 198.18.{n}.1");
            format!("link{n}: {{ {ends}, subnet: [10.1.{n}.0/24, 10.2.{n}.0/24]{more} }}")
        };
        let links = [link(1, ""), link(2, ""), link(3, last)].join(", ");
        let peers = format!("far: {{ address: [{peer}], net: {}.0.0/16 }}", &peer[..4]);
        let wan = format!("wan: {{ address: [{own}], links: {{ {links} }}, proxy: {{ peers: {{ {peers} }} }} }}");
        let text = format!("version: 1\nports: {{ lan: {{ interface: lan0 }} }}\n{wan}\nrules: []");
        Plan::new(weir_policy::parse("weir.yaml", &text).unwrap().wan.as_ref().unwrap()).unwrap()
    }

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    /// The first path, and then all, by the third bytes of their addresses.
    fn paths(plan: &Plan, told: &[IpAddr]) -> String {
        let peer = &plan.peers[0];
        let first = plan.first_path(peer.addresses[0]).unwrap();
        let third = |address: IpAddr| address.to_string().split('.').nth(2).unwrap().to_owned();
        let all = [first].into_iter().chain(plan.paths(peer, first, told));
        all.map(|path| third(path.local) + &third(path.remote)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_link_gets_one_subflow_whichever_gateway_has_its_subnet() {
        assert_eq!(paths(&plan(BRANCH, "10.2.0.1", ""), &[]), "10 10 20 30");
        assert_eq!(paths(&plan(OFFICE, "10.1.3.1, 10.1.2.1, 10.1.1.1", ""), &[]), "11 11 22 33");
        let told = plan(BRANCH, "10.2.0.1", "").answer(ip("10.2.0.1"));
        assert_eq!(paths(&plan("10.2.0.1/24", "10.1.1.1", ""), &told), "01 01 02 03");
    }

    #[test]
    fn no_subflow_takes_a_link_that_cannot_carry_it() {
        for keys in [", nat: true", ", to: 192.0.2.0/24", ", from: 10.1.1.0/24"] {
            assert_eq!(paths(&plan(BRANCH, "10.2.0.1", keys), &[]), "10 10 20", "{keys}");
        }
        assert_eq!(paths(&plan("10.2.0.1/24", "10.1.1.1", ""), &[ip("10.2.2.9")]), "01 01");
    }

    #[test]
    fn a_peer_speaks_only_for_its_hosts_and_only_to_others() {
        let plan = plan(BRANCH, "10.2.0.1", "");
        let permits = |gateway, client, server| {
            plan.permits(ip(gateway), Call { client: (ip(client), 4000).into(), server: (ip(server), 80).into() })
        };
        assert!(permits("10.2.0.1", "10.2.0.2", "10.1.1.2"));
        assert!(!permits("10.2.0.2", "10.2.0.2", "10.1.1.2"));
        assert!(!permits("10.2.0.1", "10.3.0.2", "10.1.1.2"));
        for server in ["10.1.2.1", "127.0.0.1", "0.0.0.0", "224.0.0.1", "169.254.0.1", "255.255.255.255"] {
            assert!(!permits("10.2.0.1", "10.2.0.2", server), "{server}");
        }
    }
}
