//! Keeps Linux bridges from passing anything themselves.
//!
//! A port's filters cannot be there before its interface is. So each bridge that a switch takes over is also named in an
//! nftables table, which drops what the bridge would forward, deliver or send. A new member is then cut off from its
//! first frame until it becomes a port, and the table outlives the daemon. Nothing else that a bridge offers does this:
//! STP lets a port forward in the end, and whoever adds a member also sets its VLANs.
//!
//! Between a port and the bridge's own interface, the table lets the port's filters decide.
//!
//! A kernel without `CONFIG_NFT_BRIDGE_META` cannot tell which bridge a frame is on. There the table holds for all of
//! them, and spares a list of the other bridges' members.

use std::io;

use libc::{NFT_META_IIF, NFT_META_OIF, NLM_F_CREATE};

use super::During;
use super::netlink::{Request, attribute};
use super::nftables::{Table, commit, equals, load, look_up, verdict};
use super::survey::Found;

const NFT_META_BRI_IIFNAME: i32 = 17;
const NFT_META_BRI_OIFNAME: i32 = 18;
/// Before ebtables, and before the bridge calls iptables.
const PRIORITY: i32 = -500;
const PORTS: &str = "ports";
const SPARED: &str = "other_bridges";
/// What `nft` calls `iface_index`, and its note that the keys are in the host's byte order.
const INDEX_TYPE: i32 = 20;
const HOST_ORDER: [u8; 2] = [0, 4];
/// An attribute holds at most 64 KB.
const KEYS_IN_MESSAGE: usize = 1024;

struct Chain {
    name: &'static str,
    hook: i32,
    /// What names the bridge here, and what gives the members that the frame passes.
    bridge: i32,
    members: &'static [i32],
}

/// Frames to link-local addresses skip `prerouting`.
const CHAINS: [Chain; 4] = [
    Chain { name: "prerouting", hook: libc::NF_BR_PRE_ROUTING, bridge: NFT_META_BRI_IIFNAME, members: &[NFT_META_IIF] },
    Chain { name: "input", hook: libc::NF_BR_LOCAL_IN, bridge: NFT_META_BRI_IIFNAME, members: &[NFT_META_IIF] },
    Chain {
        name: "forward",
        hook: libc::NF_BR_FORWARD,
        bridge: NFT_META_BRI_IIFNAME,
        members: &[NFT_META_IIF, NFT_META_OIF],
    },
    Chain { name: "output", hook: libc::NF_BR_LOCAL_OUT, bridge: NFT_META_BRI_OIFNAME, members: &[NFT_META_OIF] },
];

#[derive(PartialEq)]
enum Scope {
    Bridges(Vec<String>),
    AllBut(Vec<u32>),
}

/// One switch's table in this network namespace.
pub struct Fence {
    table: Table,
    /// What this process has last put there.
    scope: Option<Scope>,
    ports: Vec<u32>,
}

impl Fence {
    pub fn of(switch: &str) -> Self {
        Self { table: Table::of(switch, libc::NFPROTO_BRIDGE), scope: None, ports: Vec::new() }
    }

    pub fn stands(&self) -> bool {
        self.table.count_rules() > 0
    }

    /// Whether new members of the other bridges also wait until [`Fence::enclose`] has seen them.
    pub fn is_wide(&self) -> bool {
        matches!(self.scope, Some(Scope::AllBut(_)))
    }

    /// Makes it hold for just these bridges, which need not exist, without a gap. It also mends a table that was deleted.
    /// `ports` are the indices of the interfaces that have their filters.
    pub fn enclose(&mut self, bridges: &[String], ports: &[u32], found: &[Found]) -> io::Result<()> {
        if bridges.is_empty() {
            return self.remove().map(drop);
        }
        let is_spared = |one: &&Found| one.bridge.as_ref().is_some_and(|bridge| !bridges.contains(bridge));
        let wide = Scope::AllBut(found.iter().filter(is_spared).map(|one| one.index).collect());
        let outcome = match self.scope {
            Some(Scope::AllBut(_)) => self.raise(wide, ports),
            Some(Scope::Bridges(_)) => self.raise(Scope::Bridges(bridges.into()), ports),
            None => self.raise(Scope::Bridges(bridges.into()), ports).or_else(|_| self.raise(wide, ports)),
        };
        outcome.during("add an nftables table of the bridge family (CONFIG_NF_TABLES_BRIDGE)")
    }

    /// To be called before a port loses its filters.
    pub fn shut_out(&mut self, index: u32) -> io::Result<()> {
        if self.ports.extract_if(.., |port| *port == index).count() == 0 {
            return Ok(());
        }
        commit(self.fill(PORTS, &self.ports)).inspect_err(|_| self.ports.push(index))
    }

    /// Gives whether there was one.
    pub fn remove(&mut self) -> io::Result<bool> {
        let was_there = self.table.remove()?;
        (self.scope, self.ports) = (None, Vec::new());
        Ok(was_there)
    }

    /// The chains stay and only their rules change, since a frame could slip between an old chain and a new one.
    fn raise(&mut self, scope: Scope, ports: &[u32]) -> io::Result<()> {
        if self.scope.as_ref() == Some(&scope) && self.ports == ports && self.stands() {
            return Ok(());
        }
        let mut changes = vec![
            self.table.request(libc::NFT_MSG_NEWTABLE, NLM_F_CREATE),
            self.table.request(libc::NFT_MSG_DELRULE, 0),
        ];
        changes.extend(self.fill(PORTS, ports));
        if let Scope::AllBut(members) = &scope {
            changes.extend(self.fill(SPARED, members));
        }
        for chain in &CHAINS {
            changes.push(self.table.new_chain(chain.name, chain.hook, PRIORITY));
            changes.extend(chain.rules(&scope).iter().map(|steps| self.table.new_rule(chain.name, steps)));
        }
        commit(changes)?;
        (self.scope, self.ports) = (Some(scope), ports.into());
        Ok(())
    }

    fn fill(&self, name: &str, members: &[u32]) -> Vec<Request> {
        let set = |kind, flags| self.table.request(kind, flags).with_text(2, name);
        let new = set(libc::NFT_MSG_NEWSET, NLM_F_CREATE)
            .with(4, &INDEX_TYPE.to_be_bytes())
            .with(5, &4u32.to_be_bytes())
            .with(10, &1u32.to_be_bytes())
            .with(13, &[&HOST_ORDER[..], &1u32.to_ne_bytes()].concat());
        let key = |index: &u32| attribute(1, &attribute(1, &attribute(1, &index.to_ne_bytes())));
        let keys = members.chunks(KEYS_IN_MESSAGE).map(|some| some.iter().flat_map(key).collect::<Vec<_>>());
        let added = keys.map(|keys| set(libc::NFT_MSG_NEWSETELEM, NLM_F_CREATE).with(3, &keys));
        [new, set(libc::NFT_MSG_DELSETELEM, 0)].into_iter().chain(added).collect()
    }
}

impl Chain {
    fn rules(&self, scope: &Scope) -> Vec<[Vec<u8>; 3]> {
        let mut rules = Vec::new();
        if let [member] = *self.members {
            rules.push([load(member), look_up(PORTS, 0), verdict(libc::NF_ACCEPT)]);
        }
        match scope {
            Scope::Bridges(names) => rules.extend(names.iter().map(|name| {
                let padded: Vec<_> = name.bytes().chain(std::iter::repeat(0)).take(libc::IFNAMSIZ).collect();
                [load(self.bridge), equals(&padded), verdict(libc::NF_DROP)]
            })),
            Scope::AllBut(_) => rules.extend(
                self.members
                    .iter()
                    .map(|&member| [load(member), look_up(SPARED, libc::NFT_LOOKUP_F_INV), verdict(libc::NF_DROP)]),
            ),
        }
        rules
    }
}
