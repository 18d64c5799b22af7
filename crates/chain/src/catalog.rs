//! The `functions`, `chains` and `servers` of a policy.

use std::net::Ipv4Addr;
use std::sync::Arc;

use weir_wire::Ranges;
use weir_wire::build::Mac;

use crate::Profile;

/// The most functions in one chain.
pub const MAX_CHAIN: usize = 32;
/// A set of servers is one word.
pub const MAX_SERVERS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub functions: Vec<Function>,
    pub chains: Vec<Chain>,
    pub servers: Vec<Server>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    pub name: Arc<str>,
    pub line: u32,
    /// The [kind](crate::kinds) from which its profile starts.
    pub kind: Option<&'static str>,
    pub profile: Profile,
    pub body: Body,
    pub on_failure: Failure,
    /// In nanoseconds, the silence after which a packet counts as dropped. None derives it from the delay.
    pub timeout: Option<u64>,
    /// Its own, as of a NAT or a tunnel's end. What comes for them goes through its chain in reverse before it is judged.
    pub addresses: Ranges,
    /// What one instance needs, in cores and bytes.
    pub cpus: f64,
    pub memory: u64,
    /// Positions in [`Catalog::servers`] to which it is pinned. Empty allows any.
    pub servers: Vec<usize>,
    pub scaling: Option<Scaling>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    /// Without instances it can be planned, and not run.
    Outside(Vec<Instance>),
    /// The engine inspects what comes in by either of these ports, which have no interface, and sends it out of the other.
    BuiltIn { ports: [u32; 2] },
}

impl Default for Body {
    fn default() -> Self {
        Self::Outside(Vec::new())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    /// As `--port` takes them. Clients' packets go in by the first, and replies by the second.
    pub interfaces: [String; 2],
    /// Its own addresses on those links, if it routes.
    pub macs: Option<[Mac; 2]>,
    /// A position in [`Catalog::servers`]. None is whichever switch has the packet first.
    pub server: Option<usize>,
    /// In a fabric, the datapath id of the switch whose ports those are.
    pub switch: Option<u64>,
    /// It gets connections only while the load asks for it.
    pub standby: bool,
    /// The cgroup that has its processes, for placing them on processors.
    pub cgroup: Option<String>,
}

/// What becomes of packets while no instance of a function is alive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Failure {
    #[default]
    Closed,
    Open,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Scaling {
    /// Shares of what the active instances can take.
    pub above: f64,
    pub below: f64,
    /// In nanoseconds, how long the load must stay there.
    pub hold: u64,
    /// A program and its arguments.
    pub hook: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chain {
    pub name: Arc<str>,
    pub line: u32,
    /// What flows call it: from 1 to [`weir_wire::Detour::MAX_CHAIN`], and made from its name, so that it outlasts a reload.
    pub id: u16,
    /// Positions in [`Catalog::functions`], each at most once. Chains that it names are written out.
    pub functions: Vec<usize>,
    /// `parallel: false`.
    pub stays_sequential: bool,
    /// In nanoseconds, what one mirror with its merge costs. None has it measured.
    pub overhead: Option<u64>,
    /// For sizing: packets a second, and the longest mean wait at one function in nanoseconds.
    pub rate: Option<f64>,
    pub wait: Option<u64>,
    /// For placing: the servers at which clients' packets come in and leave.
    pub enters: Option<usize>,
    pub leaves: Option<usize>,
    /// A rule sends traffic through it.
    pub is_used: bool,
    /// Another chain names it.
    pub is_included: bool,
    /// The switch may have translated a packet before it enters. Replies must then take the chain before the engine.
    pub follows_nat: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Server {
    pub name: Arc<str>,
    pub line: u32,
    /// Its end of the tunnels. Without one it can be planned with, and not run.
    pub address: Option<Ipv4Addr>,
    /// What functions may use of it. None is no limit.
    pub cpus: Option<f64>,
    pub memory: Option<u64>,
    /// In nanoseconds, one way to each of [`Catalog::servers`].
    pub delays: Vec<u64>,
}

impl Function {
    pub fn is_built_in(&self) -> bool {
        matches!(self.body, Body::BuiltIn { .. })
    }

    pub fn instances(&self) -> &[Instance] {
        if let Body::Outside(instances) = &self.body { instances } else { &[] }
    }
}

impl Catalog {
    pub fn chain(&self, id: u16) -> Option<&Chain> {
        self.chains.iter().find(|chain| chain.id == id)
    }

    /// In the order in which a client's packet meets them.
    pub fn functions_of<'a>(&'a self, chain: &'a Chain) -> impl DoubleEndedIterator<Item = &'a Function> + Clone {
        chain.functions.iter().map(|&at| &self.functions[at])
    }

    /// A chain's profiles in the order in which a packet meets them.
    pub fn profiles(&self, chain: &Chain, of_replies: bool) -> Vec<Profile> {
        let all = self.functions_of(chain).map(|function| &function.profile);
        if of_replies { all.rev().map(Profile::reversed).collect() } else { all.cloned().collect() }
    }
}
