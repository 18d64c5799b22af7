//! Keeps the host's own stack off a switch port.
//!
//! A packet socket only gets a copy of each frame, and the stack would get the original. Packet sockets see a frame
//! before tc does, so a tc filter that lets nothing pass on ingress leaves the switch as the only receiver. That filter is
//! the kernel path's forwarder, or else one that only drops. A second filter on egress drops whatever lacks weir's mark,
//! so the host cannot speak there either.
//!
//! Both hang on a clsact qdisc, which every supported kernel has, and which holds them without a process or a mount. So
//! they outlive the daemon. The egress filter carries a [`Label`], by which the next daemon finds them.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use libc::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_REPLACE, TCA_KIND, TCA_OPTIONS};

use super::During;
use super::filter::{self, Instruction, answer, load_fact, skip_if, statement};
use super::link::Link;
use super::netlink::{self, Request, attribute};

/// The mark on every frame that weir sends.
pub const MARK: u32 = 0x7700_0000;

const CLSACT: u32 = 0xffff_fff1;
const CLSACT_HANDLE: u32 = 0xffff_0000;
pub(super) const INGRESS: u32 = 0xffff_fff2;
pub(super) const EGRESS: u32 = 0xffff_fff3;
const PRIORITY: u32 = 1;
/// "weir" in ASCII.
pub(super) const HANDLE: u32 = 0x7765_6972;
/// "host", for the [filters ahead of these](super::doorman).
pub(super) const DOORMAN: u32 = 0x686f_7374;
/// The size of `struct tcmsg`.
const FIXED: usize = 20;

const TCA_BPF_OPS_LEN: u16 = 4;
pub(super) const TCA_BPF_OPS: u16 = 5;
const TCA_BPF_FD: u16 = 6;
pub(super) const TCA_BPF_NAME: u16 = 7;
const TCA_BPF_FLAGS: u16 = 8;
const TCA_BPF_ID: u16 = 11;
const DIRECT_ACTION: u32 = 1;
const DROP: u32 = 2;
/// Goes on to the user's own filters.
const CONTINUE: u32 = u32::MAX;

/// This daemon's sole right to an interface. An abstract socket name has the scope of an interface index, one network
/// namespace, and the kernel frees it however the daemon ends.
pub struct Claim {
    _name: UnixDatagram,
}

impl Claim {
    pub fn new(index: u32) -> io::Result<Self> {
        match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("weir/interface/{index}"))?) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                Err(io::Error::new(error.kind(), "it is already a port of a running switch"))
            }
            name => Ok(Self { _name: name? }),
        }
    }
}

/// Whose port an interface is. It is kept as the constants of the egress filter's first instructions, which do nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Label {
    /// A hash of the switch's name.
    pub switch: u32,
    pub port: u32,
    pub is_xdp: bool,
    pub is_tap: bool,
    /// It was added while the switch ran, so no command line names it.
    pub is_late: bool,
    pub was_promiscuous: bool,
    /// The switch has set it down, and must bring it up again.
    pub is_held_down: bool,
}

impl Label {
    const VERSION: u32 = 1;

    fn instructions(self) -> [Instruction; 4] {
        let flags = [self.is_xdp, self.is_tap, self.is_late, self.was_promiscuous, self.is_held_down];
        let flags = flags.into_iter().rev().fold(0, |all, flag| all << 1 | u32::from(flag));
        [Self::VERSION, self.switch, self.port, flags].map(|word| statement(libc::BPF_LD | libc::BPF_IMM, word))
    }

    /// Later versions may add words, and must keep these.
    pub(super) fn read(program: &[u8]) -> Option<Self> {
        let word = |at: usize| netlink::word(program, at * size_of::<Instruction>() + 4);
        let flags = word(3).filter(|_| program.starts_with(&[0; 4]))?;
        let [is_xdp, is_tap, is_late, was_promiscuous, is_held_down] = [0, 1, 2, 3, 4].map(|bit| flags >> bit & 1 != 0);
        Some(Self { switch: word(1)?, port: word(2)?, is_xdp, is_tap, is_late, was_promiscuous, is_held_down })
    }

    pub fn on(index: u32) -> Option<Self> {
        Self::read(&option(index, HANDLE, EGRESS, TCA_BPF_OPS)?)
    }
}

/// The id of the eBPF program that weir has on an interface.
pub fn program_on(index: u32) -> Option<u32> {
    netlink::word(&option(index, HANDLE, INGRESS, TCA_BPF_ID)?, 0)
}

/// Whether something other than weir looks at what leaves by an interface.
pub fn has_foreign_egress_filter(index: u32) -> bool {
    filters(index, EGRESS).is_none_or(|all| {
        all.iter().any(|filter| netlink::word(filter, 8).is_some_and(|handle| ![0, HANDLE, DOORMAN].contains(&handle)))
    })
}

/// The two filters on one interface, which also is promiscuous unless it is a TAP. All that is undone on drop.
pub struct Isolation {
    pub index: u32,
    label: Label,
    _claim: Claim,
    /// Drop leaves everything in place.
    pub stays: bool,
}

impl Isolation {
    /// Replaces, without a gap, what an earlier daemon has left.
    pub fn new(link: &Link, mut label: Label, forwarder: Option<BorrowedFd>) -> io::Result<Self> {
        let (index, _claim, earlier) = (link.index, Claim::new(link.index)?, Label::on(link.index));
        add_qdisc(index)?;
        label.was_promiscuous = earlier.map_or(link.is_promiscuous, |earlier| earlier.was_promiscuous);
        label.is_held_down = earlier.is_some_and(|earlier| earlier.is_held_down);
        let mut isolation = Self { index, label, _claim, stays: earlier.is_some() };
        isolation.close_egress()?;
        let ingress = forwarder.map_or_else(|| classic(&[answer(DROP)]), |program| extended(program, "weir\0"));
        attach(index, HANDLE, INGRESS, ingress)?;
        if !label.is_tap {
            Link::set_flag(index, libc::IFF_PROMISC, true).during("make it promiscuous")?;
        }
        isolation.stays = false;
        Ok(isolation)
    }

    /// Takes over what an earlier daemon has left, as it is. Fails if a running switch has the interface.
    pub fn take(index: u32, label: Label) -> io::Result<Self> {
        Ok(Self { index, label, _claim: Claim::new(index)?, stays: true })
    }

    /// From now on nothing at all passes.
    pub fn shut(&self) -> io::Result<()> {
        attach(self.index, HANDLE, INGRESS, classic(&[answer(DROP)]))
    }

    pub fn is_held_down(&self) -> bool {
        self.label.is_held_down
    }

    /// Sets the interface down or up. The label says so for as long as it may be down, whenever the daemon dies.
    pub fn hold_down(&mut self, is_held: bool) -> io::Result<()> {
        if !is_held {
            Link::set_flag(self.index, libc::IFF_UP, true)?;
        }
        self.label.is_held_down = is_held;
        self.close_egress()?;
        Link::set_flag(self.index, libc::IFF_UP, !is_held)
    }

    fn close_egress(&self) -> io::Result<()> {
        let only_marked = [load_fact(libc::SKF_AD_MARK), skip_if(MARK, 0, 1), answer(CONTINUE), answer(DROP)];
        attach(self.index, HANDLE, EGRESS, classic(&[self.label.instructions(), only_marked].concat()))
    }
}

impl Drop for Isolation {
    fn drop(&mut self) {
        if self.stays {
            return;
        }
        // These fail when the interface is gone, and its filters with it.
        if !self.label.was_promiscuous && !self.label.is_tap {
            let _ = Link::set_flag(self.index, libc::IFF_PROMISC, false);
        }
        if self.label.is_held_down {
            let _ = Link::set_flag(self.index, libc::IFF_UP, true);
        }
        for hook in [INGRESS, EGRESS] {
            if has_filter(self.index, DOORMAN, hook) {
                let _ = attach(self.index, HANDLE, hook, idle());
            } else {
                detach(self.index, HANDLE, hook);
            }
        }
        remove_qdisc_if_empty(self.index);
    }
}

pub(super) fn add_qdisc(index: u32) -> io::Result<()> {
    match qdisc(libc::RTM_NEWQDISC, NLM_F_CREATE, index).send() {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
            Err(io::Error::new(error.kind(), "it has an ingress qdisc, where weir needs clsact"))
        }
        added => added.map(drop).during("add a clsact qdisc"),
    }
}

pub(super) fn remove_qdisc_if_empty(index: u32) {
    if [INGRESS, EGRESS].into_iter().all(|hook| filters(index, hook).is_some_and(|found| found.is_empty())) {
        let _ = qdisc(libc::RTM_DELQDISC, 0, index).send();
    }
}

/// A filter that is there already keeps its place in line.
pub(super) fn attach(index: u32, handle: u32, hook: u32, program: [Vec<u8>; 2]) -> io::Result<()> {
    let options = [program.concat(), attribute(TCA_BPF_FLAGS, &DIRECT_ACTION.to_ne_bytes())];
    let request = filter(libc::RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_REPLACE, [index, handle, hook]);
    request.with(TCA_OPTIONS, &options.concat()).send().map(drop).during("add a tc bpf filter at priority 1")
}

pub(super) fn detach(index: u32, handle: u32, hook: u32) {
    let _ = filter(libc::RTM_DELTFILTER, 0, [index, handle, hook]).send();
}

fn filter(kind: u16, flags: i32, [index, handle, hook]: [u32; 3]) -> Request {
    let every_protocol = u32::from((libc::ETH_P_ALL as u16).to_be());
    request(kind, flags, [index, handle, hook, PRIORITY << 16 | every_protocol]).with_text(TCA_KIND, "bpf")
}

/// `name` ends in a zero.
pub(super) fn extended(program: BorrowedFd, name: &str) -> [Vec<u8>; 2] {
    [attribute(TCA_BPF_FD, &program.as_raw_fd().to_ne_bytes()), attribute(TCA_BPF_NAME, name.as_bytes())]
}

pub(super) fn idle() -> [Vec<u8>; 2] {
    classic(&[answer(CONTINUE)])
}

fn classic(program: &[Instruction]) -> [Vec<u8>; 2] {
    [
        attribute(TCA_BPF_OPS_LEN, &(program.len() as u16).to_ne_bytes()),
        attribute(TCA_BPF_OPS, &filter::to_bytes(program)),
    ]
}

fn filters(index: u32, hook: u32) -> Option<Vec<Vec<u8>>> {
    request(libc::RTM_GETTFILTER, NLM_F_DUMP, [index, 0, hook, 0]).send().ok()
}

pub(super) fn has_filter(index: u32, handle: u32, hook: u32) -> bool {
    option(index, handle, hook, TCA_BPF_FLAGS).is_some()
}

/// One of the options of a filter.
pub(super) fn option(index: u32, handle: u32, hook: u32, kind: u16) -> Option<Vec<u8>> {
    let own = filters(index, hook)?.into_iter().find(|filter| netlink::word(filter, 8) == Some(handle))?;
    netlink::find(netlink::find(own.get(FIXED..)?, TCA_OPTIONS)?, kind).map(<[u8]>::to_vec)
}

fn qdisc(kind: u16, flags: i32, index: u32) -> Request {
    request(kind, flags, [index, CLSACT_HANDLE, CLSACT, 0]).with_text(TCA_KIND, "clsact")
}

/// A request that begins with `struct tcmsg`.
fn request(kind: u16, flags: i32, [index, handle, parent, info]: [u32; 4]) -> Request {
    Request::new(kind, flags, [0, index, handle, parent, info].map(u32::to_ne_bytes).as_flattened())
}
