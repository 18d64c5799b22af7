//! Keeps the host's own stack off a switch port.
//!
//! A packet socket only gets a copy of each frame, and the stack would get the original. Packet sockets see a frame
//! before tc does, so a tc filter that drops everything on ingress leaves the switch as the only receiver. A second
//! filter on egress drops whatever lacks the mark of weir's sockets, so the host cannot speak there either.
//!
//! Both are classic BPF on a clsact qdisc, which every supported kernel has. They outlive a killed daemon, so the
//! port stays closed; their fixed place lets the next daemon replace them and, in the end, remove them.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use libc::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_REPLACE, TCA_KIND, TCA_OPTIONS};

use super::During;
use super::filter::{self, Instruction, answer, load_fact, skip_if};
use super::netlink::{Request, attribute};

/// The mark on every frame that weir sends through a packet socket.
pub const MARK: u32 = 0x7700_0000;

const CLSACT: u32 = 0xffff_fff1;
const CLSACT_HANDLE: u32 = 0xffff_0000;
const INGRESS: u32 = 0xffff_fff2;
const EGRESS: u32 = 0xffff_fff3;
const PRIORITY: u32 = 1;
/// "weir" in ASCII.
const HANDLE: u32 = 0x7765_6972;

const TCA_BPF_OPS_LEN: u16 = 4;
const TCA_BPF_OPS: u16 = 5;
const TCA_BPF_FLAGS: u16 = 8;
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

/// The two filters on one interface, removed on drop. Only the holder of its [`Claim`] may add them.
pub struct Isolation {
    index: u32,
}

impl Isolation {
    pub fn new(index: u32) -> io::Result<Self> {
        match qdisc(libc::RTM_NEWQDISC, NLM_F_CREATE, index).send() {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                return Err(io::Error::new(error.kind(), "it has an ingress qdisc, where weir needs clsact"));
            }
            added => added.during("add a clsact qdisc")?,
        };
        let isolation = Self { index };
        isolation.attach(INGRESS, &[answer(DROP)])?;
        isolation
            .attach(EGRESS, &[load_fact(libc::SKF_AD_MARK), skip_if(MARK, 0, 1), answer(CONTINUE), answer(DROP)])?;
        Ok(isolation)
    }

    fn attach(&self, hook: u32, program: &[Instruction]) -> io::Result<()> {
        let options = [
            attribute(TCA_BPF_OPS_LEN, &(program.len() as u16).to_ne_bytes()),
            attribute(TCA_BPF_OPS, &filter::to_bytes(program)),
            attribute(TCA_BPF_FLAGS, &DIRECT_ACTION.to_ne_bytes()),
        ];
        let request = self.filter(libc::RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_REPLACE, hook);
        request.with(TCA_OPTIONS, &options.concat()).send().map(drop).during("add a tc bpf filter at priority 1")
    }

    fn filter(&self, kind: u16, flags: i32, hook: u32) -> Request {
        let every_protocol = u32::from((libc::ETH_P_ALL as u16).to_be());
        request(kind, flags, [self.index, HANDLE, hook, PRIORITY << 16 | every_protocol]).with_text(TCA_KIND, "bpf")
    }

    fn is_empty(&self, hook: u32) -> bool {
        request(libc::RTM_GETTFILTER, NLM_F_DUMP, [self.index, 0, hook, 0]).send().is_ok_and(|found| found.is_empty())
    }
}

impl Drop for Isolation {
    fn drop(&mut self) {
        // These fail when the interface is gone, and its filters with it.
        for hook in [INGRESS, EGRESS] {
            let _ = self.filter(libc::RTM_DELTFILTER, 0, hook).send();
        }
        if self.is_empty(INGRESS) && self.is_empty(EGRESS) {
            let _ = qdisc(libc::RTM_DELQDISC, 0, self.index).send();
        }
    }
}

fn qdisc(kind: u16, flags: i32, index: u32) -> Request {
    request(kind, flags, [index, CLSACT_HANDLE, CLSACT, 0]).with_text(TCA_KIND, "clsact")
}

/// A request that begins with `struct tcmsg`.
fn request(kind: u16, flags: i32, [index, handle, parent, info]: [u32; 4]) -> Request {
    Request::new(kind, flags, [0, index, handle, parent, info].map(u32::to_ne_bytes).as_flattened())
}
