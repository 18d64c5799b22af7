//! What servers tell each other of their instances.
//!
//! A message is a version byte and entries of 19 bytes: the instance's id (8), health, role and whether it has shown
//! life (1 each), then its packets a second and the sender's connections on it (4 each). Each says all that the sender
//! knows of the instances in it, so a lost one costs only time.

use std::sync::Arc;

use super::health::{Cause, Health};
use super::pool::{Member, Pool};
use super::scaling::Role;
use super::{InstanceId, MILLISECOND, SECOND};
use crate::steer::Setup;

const VERSION: u8 = 1;
const ENTRY: usize = 19;
const ENTRIES_IN_MESSAGE: usize = 60;
const INTERVAL: u64 = 300 * MILLISECOND;
/// After so long a silence, a server's instances are dead.
const PATIENCE: u64 = 3 * SECOND;

const HEALTHS: [Health; 5] = [
    Health::Alive,
    Health::Doubted,
    Health::Dead(Cause::Link),
    Health::Dead(Cause::Silence),
    Health::Dead(Cause::Server),
];
const ROLES: [Role; 3] = [Role::Active, Role::Standby, Role::Draining];

pub struct Entry {
    pub id: InstanceId,
    pub health: Health,
    pub role: Role,
    pub has_shown_life: bool,
    pub load: u32,
    pub connections: u32,
}

pub fn write(pools: &[Pool]) -> impl Iterator<Item = Vec<u8>> + use<> {
    // An instance that names no server is a different one at each.
    let shared = pools.iter().filter(|pool| pool.members.iter().any(|member| member.home.is_some()));
    let members: Vec<_> = shared.flat_map(|pool| &pool.members).collect();
    let message =
        |members: &[&Member]| [VERSION].into_iter().chain(members.iter().flat_map(|one| entry(one))).collect();
    members.chunks(ENTRIES_IN_MESSAGE).map(message).collect::<Vec<_>>().into_iter()
}

fn entry(member: &Member) -> Vec<u8> {
    let health = HEALTHS.iter().position(|&health| health == member.health).unwrap_or(0);
    let role = ROLES.iter().position(|&role| role == member.role).unwrap_or(0);
    let states = [health as u8, role as u8, member.has_shown_life().into()];
    let (load, connections) = ((member.load.round() as u32).to_be_bytes(), member.connections.to_be_bytes());
    [&member.seat.id.0.to_be_bytes()[..], &states, &load, &connections].concat()
}

pub fn read(message: &[u8]) -> Option<impl Iterator<Item = Entry>> {
    let entries = message.strip_prefix(&[VERSION])?.chunks_exact(ENTRY);
    Some(entries.filter_map(|bytes| {
        let (id, rest) = bytes.split_first_chunk()?;
        let (&[health, role, has_shown_life], rest) = rest.split_first_chunk()?;
        Some(Entry {
            id: InstanceId(u64::from_be_bytes(*id)),
            health: *HEALTHS.get(usize::from(health))?,
            role: *ROLES.get(usize::from(role))?,
            has_shown_life: has_shown_life != 0,
            load: u32::from_be_bytes(*rest.first_chunk()?),
            connections: u32::from_be_bytes(*rest.last_chunk()?),
        })
    }))
}

#[derive(Default)]
pub struct Peers {
    here: Option<usize>,
    /// Each other server's position and name, and when it was last heard. A new one counts as just heard.
    heard: Vec<(usize, Arc<str>, u64)>,
    /// The latest time that has been judged by.
    now: u64,
    next_news: u64,
}

impl Peers {
    pub fn configure(&mut self, setup: &Setup, now: u64) {
        let peers = setup.peers.iter().filter_map(|peer| {
            let name = setup.catalog.servers.get(peer.server)?.name.clone();
            let heard = self.heard.iter().find(|old| old.1 == name).map_or(now, |old| old.2);
            Some((peer.server, name, heard))
        });
        *self = Self { here: setup.here, heard: peers.collect(), now, next_news: now };
    }

    /// A switch that was itself stopped has not listened meanwhile, so no more than two intervals count at a time.
    pub fn advance(&mut self, now: u64) {
        let pause = now.saturating_sub(self.now).saturating_sub(2 * INTERVAL);
        for (.., heard) in &mut self.heard {
            *heard = heard.saturating_add(pause).min(now);
        }
        self.now = self.now.max(now);
    }

    /// False if that is no other server.
    pub fn hear(&mut self, server: usize, now: u64) -> bool {
        self.heard.iter_mut().find(|peer| peer.0 == server).map(|peer| peer.2 = now).is_some()
    }

    pub fn is_heard(&self, server: usize) -> bool {
        self.heard.iter().any(|&(own, _, heard)| own == server && self.now.saturating_sub(heard) < PATIENCE)
    }

    /// The server that scales a function, unless it is this one: the first that has an instance and is heard from.
    pub fn decider(&self, pool: &Pool) -> Option<usize> {
        let homes = pool.members.iter().filter_map(|member| Some(member.home.as_ref()?.0));
        let first = homes.filter(|&server| Some(server) == self.here || self.is_heard(server)).min();
        first.filter(|&server| Some(server) != self.here)
    }

    pub fn hasten_news(&mut self) {
        self.next_news = 0;
    }

    pub fn are_due_news(&mut self, now: u64) -> bool {
        let is_due = !self.heard.is_empty() && now >= self.next_news;
        if is_due {
            self.next_news = now.saturating_add(INTERVAL);
        }
        is_due
    }
}
