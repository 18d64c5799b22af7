//! The programs of `bpf/host.c`, and their maps.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use zerocopy::{Immutable, IntoBytes};

use super::Blocks;
use crate::offload::{failure, load_host, map_in, program_in};
use crate::ports::MAX_PORTS;

/// For all sets together. They get twice the room, since the old are there until the new are in force.
const MAX_BLOCKS: u32 = 1 << 18;

pub mod role {
    pub const HOST: u32 = 1;
    pub const BRIDGE: u32 = 2;
    pub const DOOR: u32 = 4;
    pub const RELAY: u32 = 8;
    pub const SERVES_DHCP: u32 = 16;
    pub const ROUTES: u32 = 32;
    pub const RETAGGED: u32 = 64;
}

/// See `struct post`. Set 0 is empty.
#[derive(Clone, Copy, Default, PartialEq, Eq, IntoBytes, Immutable)]
#[repr(C)]
pub struct Post {
    pub roles: u32,
    pub host: u32,
    pub relay: u32,
    pub services: u32,
    pub addresses: u32,
    pub near_addresses: u32,
    pub near_macs: u32,
    pub all_managers: u32,
    pub managers: u32,
    pub sources: u32,
    pub macs: u32,
    pub vlans: u32,
}

/// A set never changes, so an interface goes from one plan to the next in the one step that replaces its post.
pub struct Doormen {
    pub keeper: Arc<OwnedFd>,
    ingress: OwnedFd,
    egress: OwnedFd,
    post_map: MapHandle,
    set_map: MapHandle,
    /// The kernel empties it once no process has it open.
    _next: MapHandle,
    posts: HashMap<u32, Post>,
    sets: HashMap<Blocks, u32>,
    /// The sets that have been asked for since posts were last published.
    needed: HashSet<u32>,
    last_set: u32,
}

impl Doormen {
    pub fn load(gatekeeper: Option<BorrowedFd>) -> io::Result<Self> {
        let object = load_host(4 * MAX_PORTS as u32, 2 * MAX_BLOCKS)?;
        let (program, map) = (|name| program_in(&object, name), |name| map_in(&object, name));
        let next = map("weir_next")?;
        if let Some(gatekeeper) = gatekeeper {
            next.update(&[0; 4], gatekeeper.as_raw_fd().as_bytes(), MapFlags::ANY).map_err(failure)?;
        }
        Ok(Self {
            keeper: Arc::new(program("weir_doorkeeper")?),
            ingress: program("weir_door_in")?,
            egress: program("weir_door_out")?,
            post_map: map("weir_posts")?,
            set_map: map("weir_sets")?,
            _next: next,
            posts: HashMap::new(),
            sets: HashMap::new(),
            needed: HashSet::new(),
            last_set: 0,
        })
    }

    /// For ingress and egress.
    pub fn programs(&self) -> [BorrowedFd<'_>; 2] {
        [self.ingress.as_fd(), self.egress.as_fd()]
    }

    /// The number of a set, for a post that is about to be published.
    pub fn set(&mut self, blocks: &Blocks) -> io::Result<u32> {
        let number = match self.sets.get(blocks) {
            Some(&number) => number,
            None => self.add_set(blocks)?,
        };
        self.needed.insert(number);
        Ok(number)
    }

    fn add_set(&mut self, blocks: &Blocks) -> io::Result<u32> {
        self.last_set += 1;
        let number = self.last_set;
        if let Err(error) = members(number, blocks).try_for_each(|key| self.set_map.update(&key, &[1], MapFlags::ANY)) {
            members(number, blocks).for_each(|key| drop(self.set_map.delete(&key)));
            let limit = format!("`host` has room for {MAX_BLOCKS} prefixes of managers and of ports' sources");
            return Err(io::Error::other(format!("{limit}: {}", failure(error))));
        }
        self.sets.insert(Arc::clone(blocks), number);
        Ok(number)
    }

    /// Puts these in the place of all earlier ones.
    pub fn publish(&mut self, posts: &[(u32, Post)]) -> io::Result<()> {
        for &(index, post) in posts {
            if self.posts.get(&index) != Some(&post) {
                self.post_map.update(index.as_bytes(), post.as_bytes(), MapFlags::ANY).map_err(failure)?;
                self.posts.insert(index, post);
            }
        }
        let (current, needed): (HashSet<_>, _) = (posts.iter().map(|post| post.0).collect(), &self.needed);
        for (index, _) in self.posts.extract_if(|index, _| !current.contains(index)) {
            self.post_map.delete(index.as_bytes()).map_err(failure)?;
        }
        for (blocks, number) in self.sets.extract_if(|_, number| !needed.contains(number)) {
            // One that is listed twice is gone the second time.
            members(number, &blocks).for_each(|key| drop(self.set_map.delete(&key)));
        }
        self.needed.clear();
        Ok(())
    }
}

/// Each is a `struct member`.
fn members(set: u32, blocks: &[(u128, u32)]) -> impl Iterator<Item = Vec<u8>> {
    let key = move |&(first, open): &(u128, u32)| {
        [[u32::BITS + u128::BITS - open, set].as_bytes(), &first.to_be_bytes()].concat()
    };
    blocks.iter().map(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_lasts_for_as_long_as_a_post_needs_it() -> anyhow::Result<()> {
        weir_lab::needs_root!();
        let mut doormen = Doormen::load(None)?;
        let (old, new): (Blocks, Blocks) = ([(0, 8), (1 << 100, 0)].into(), [(0, 128)].into());
        for (blocks, members) in [(&old, 2), (&old, 2), (&new, 1)] {
            let post = Post { managers: doormen.set(blocks)?, ..Post::default() };
            doormen.publish(&[(1, post)])?;
            assert_eq!(doormen.set_map.keys().count(), members);
        }
        doormen.publish(&[])?;
        assert_eq!((doormen.set_map.keys().count(), doormen.post_map.keys().count()), (0, 0));
        Ok(())
    }
}
