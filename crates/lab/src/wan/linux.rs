//! The Linux kernel as a gateway, in place of weir.

use anyhow::{Result, ensure};

use super::{Kind, Link, Side, Subnet, Version, Wan};

impl Wan {
    /// Makes one gateway a plain router. All traffic keeps to the link of its subnet at the branch, so nothing fails over.
    /// The far one has no route to the branch's hosts by a link with NAT.
    ///
    /// It speaks no BFD, so a weir that faces it through a tunnel needs a `probe`, and gets only IPv4 back.
    pub fn route_with_linux(&self, side: Side) -> Result<()> {
        let has_nat = self.links.iter().any(|link| link.kind == Kind::Nat);
        ensure!(side == Side::Far || !has_nat, "the lab's Linux router does not translate addresses");
        let router = &self.gateway(side).switch;
        router.sysctl("net.ipv4.ip_forward", "1")?;
        router.sysctl("net.ipv6.conf.all.forwarding", "1")?;
        let mut lines = String::new();
        for subnet in side.subnets(&self.links) {
            lines.extend(Version::BOTH.map(|version| subnet.assignment(version, 1, "lan0")));
        }
        lines.extend(self.links.iter().map(|link| attachment(link, side) + &routes(link, side)));
        router.batch("ip", &lines)?;
        if side == Side::Branch {
            for Link { number, .. } in &self.links {
                for (version, family) in [(Version::V4, "-4"), (Version::V6, "-6")] {
                    let subnet = Subnet::Branch(*number).prefix(version, 0);
                    router.run(&format!("ip {family} rule add from {subnet} iif lan0 table {number}"))?;
                }
            }
        }
        Ok(())
    }
}

fn attachment(link: &Link, side: Side) -> String {
    let (interface, number) = (link.interface(), link.number);
    let Some(outer) = link.kind.outer_version() else {
        return Version::BOTH.map(|version| link.subnet().assignment(version, side.host(), &interface)).concat();
    };
    let [local, remote] = [side, side.other()].map(|side| link.address(side, outer));
    let [own, other] = [side, side.other()].map(|side| inner_address(side, Version::V4));
    format!(
        "link add tunnel{number} up type vxlan id {number} local {local} remote {remote} dstport 4789 dev {interface}\n\
         address add {own} peer {other} dev tunnel{number}\n\
         address add {}/64 dev tunnel{number} nodad\n",
        inner_address(side, Version::V6)
    )
}

fn routes(link: &Link, side: Side) -> String {
    let number = link.number;
    let route = |version| {
        let next_hop = match link.kind.outer_version() {
            Some(_) => format!("via {} dev tunnel{number}", inner_address(side.other(), version)),
            None => format!("via {}", link.address(side.other(), version)),
        };
        match side {
            Side::Branch => format!("route add {} {next_hop} table {number}\n", Subnet::Far.prefix(version, 0)),
            Side::Far => format!("route add {} {next_hop}\n", Subnet::Branch(number).prefix(version, 0)),
        }
    };
    if link.kind == Kind::Nat { String::new() } else { Version::BOTH.map(route).concat() }
}

/// Within a tunnel. For IPv4 it is weir's default.
fn inner_address(side: Side, version: Version) -> String {
    format!("{}{}", if version == Version::V4 { "169.254.77." } else { "fe80::" }, side.host())
}
