//! Just enough of nftables. The numbers of the attributes are in `linux/netfilter/nf_tables.h`.

use std::collections::BTreeMap;
use std::io;

use libc::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP};

use super::During;
use super::netlink::{self, Request, attribute};

/// The size of `struct nfgenmsg`.
const FIXED: usize = 4;
/// `NFT_OBJECT_COUNTER`.
const COUNTER: i32 = 1;

/// A switch's table of one family, in this network namespace.
pub struct Table {
    name: String,
    family: u8,
}

impl Table {
    pub fn of(switch: &str, family: i32) -> Self {
        Self { name: format!("weir-{switch}"), family: family as u8 }
    }

    /// Every message names the table in attribute 1.
    pub fn request(&self, kind: i32, flags: i32) -> Request {
        let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16;
        Request::new(kind, flags, &[self.family, 0, 0, 0]).with_text(1, &self.name)
    }

    pub fn new_chain(&self, name: &str, hook: i32, priority: i32) -> Request {
        let new = self.request(libc::NFT_MSG_NEWCHAIN, NLM_F_CREATE).with_text(3, name);
        new.with(4, &[number(1, hook), number(2, priority)].concat()).with_text(7, "filter")
    }

    pub fn new_rule(&self, chain: &str, steps: &[Vec<u8>]) -> Request {
        self.request(libc::NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND).with_text(2, chain).with(4, &steps.concat())
    }

    /// One that is there already keeps its count.
    pub fn new_counter(&self, name: &str) -> Request {
        self.counter(libc::NFT_MSG_NEWOBJ, NLM_F_CREATE, name).with(4, &[])
    }

    pub fn delete_counter(&self, name: &str) -> Request {
        self.counter(libc::NFT_MSG_DELOBJ, 0, name)
    }

    fn counter(&self, kind: i32, flags: i32, name: &str) -> Request {
        self.request(kind, flags).with_text(2, name).with(3, &COUNTER.to_be_bytes())
    }

    pub fn count_rules(&self) -> usize {
        self.list(libc::NFT_MSG_GETRULE).len()
    }

    /// The packets of each.
    pub fn counters(&self) -> BTreeMap<String, u64> {
        let read = |reply: &Vec<u8>| {
            let attributes = reply.get(FIXED..)?;
            let name = String::from_utf8(netlink::find(attributes, 2)?.strip_suffix(&[0])?.to_vec()).ok()?;
            Some((name, u64::from_be_bytes(*netlink::find(netlink::find(attributes, 4)?, 2)?.first_chunk()?)))
        };
        self.list(libc::NFT_MSG_GETOBJ).iter().filter_map(read).collect()
    }

    /// A kernel without nftables has nothing to list.
    fn list(&self, kind: i32) -> Vec<Vec<u8>> {
        self.request(kind, NLM_F_DUMP).send_to(libc::NETLINK_NETFILTER).unwrap_or_default()
    }

    /// Gives whether there was one.
    pub fn remove(&self) -> io::Result<bool> {
        if self.request(libc::NFT_MSG_GETTABLE, 0).send_to(libc::NETLINK_NETFILTER).is_err() {
            return Ok(false);
        }
        commit(vec![self.request(libc::NFT_MSG_DELTABLE, 0)]).during("delete an nftables table").map(|()| true)
    }
}

/// All the changes take effect, or none does.
pub fn commit(changes: Vec<Request>) -> io::Result<()> {
    let bound = |kind: i32| Request::new(kind as u16, 0, &[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]);
    let batch = [bound(libc::NFNL_MSG_BATCH_BEGIN)].into_iter().chain(changes).chain([bound(libc::NFNL_MSG_BATCH_END)]);
    netlink::send_together(libc::NETLINK_NETFILTER, batch)
}

pub fn load(key: i32) -> Vec<u8> {
    step("meta", &[number(1, libc::NFT_REG_1), number(2, key)])
}

/// `base` is one of the packet's headers. A packet that is too short fails the rule.
pub fn load_bytes(base: i32, offset: i32, length: usize) -> Vec<u8> {
    step("payload", &[number(1, libc::NFT_REG_1), number(2, base), number(3, offset), number(4, length as i32)])
}

pub fn count(counter: &str) -> Vec<u8> {
    step("objref", &[number(1, COUNTER), netlink::text(2, counter)])
}

pub fn equals(value: &[u8]) -> Vec<u8> {
    step("cmp", &[number(1, libc::NFT_REG_1), number(2, libc::NFT_CMP_EQ), attribute(3, &attribute(1, value))])
}

pub fn look_up(set: &str, flags: i32) -> Vec<u8> {
    step("lookup", &[netlink::text(1, set), number(2, libc::NFT_REG_1), number(5, flags)])
}

pub fn verdict(code: i32) -> Vec<u8> {
    step("immediate", &[number(1, libc::NFT_REG_VERDICT), attribute(2, &attribute(2, &number(1, code)))])
}

pub fn step(name: &str, parameters: &[Vec<u8>]) -> Vec<u8> {
    attribute(1, &[netlink::text(1, name), attribute(2, &parameters.concat())].concat())
}

pub fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}
