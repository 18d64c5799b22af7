//! Keeps sockets open on the links' interfaces, as those come, go and lose their carrier.

use std::io;
use std::sync::Arc;

use weir_datapath::bystander::{Link, Listener, Tally};

use super::{Inbox, Order};
use crate::Watch;
use crate::watch::frames::Sieve;

pub struct Sockets {
    index: u32,
    sieve: Sieve,
    pub listener: Listener,
    pub tallies: Option<Tallies>,
}

/// For a link with BFD.
pub struct Tallies {
    /// BFD packets with the wrong TTL or source, which anyone could send, and which so must cost nothing.
    pub forged: Tally,
    /// All frames from the peer.
    pub traffic: Tally,
}

impl Sockets {
    fn open(index: u32, sieve: Sieve) -> io::Result<Self> {
        let tallies = |bfd| {
            let forged = Tally::open(index, &sieve.wanted, std::slice::from_ref(bfd))?;
            io::Result::Ok(Tallies { forged, traffic: Tally::open(index, &[], &[])? })
        };
        let tallies = sieve.bfd.as_ref().map(tallies).transpose()?;
        Ok(Self { index, listener: Listener::open(index, &sieve.wanted)?, tallies, sieve })
    }
}

#[derive(Clone)]
pub struct Post {
    pub watch: Watch,
    pub sockets: Option<Arc<Sockets>>,
    pub has_carrier: bool,
}

impl Post {
    fn state(&self) -> (Option<u32>, bool) {
        (self.sockets.as_ref().map(|sockets| sockets.index), self.has_carrier)
    }
}

pub struct Keeper {
    ping_id: u16,
    posts: Vec<Post>,
}

impl Keeper {
    pub fn new(ping_id: u16) -> Self {
        Self { ping_id, posts: Vec::new() }
    }

    pub fn configure(&mut self, watches: Vec<Watch>, inbox: &Inbox) {
        let posts = watches.into_iter().map(|watch| self.look_up(watch)).collect();
        self.hand_over(posts, inbox);
    }

    pub fn refresh(&mut self, inbox: &Inbox) {
        let posts: Vec<_> = self.posts.iter().map(|post| self.look_up(post.watch.clone())).collect();
        if !posts.iter().map(Post::state).eq(self.posts.iter().map(Post::state)) {
            self.hand_over(posts, inbox);
        }
    }

    /// The old posts outlast the other thread's copies, so that their sockets are closed here.
    fn hand_over(&mut self, posts: Vec<Post>, inbox: &Inbox) {
        inbox.ask(|done| Order::Configure(posts.clone(), done));
        self.posts = posts;
    }

    fn look_up(&self, watch: Watch) -> Post {
        let old = self.posts.iter().find(|post| post.watch.interface == watch.interface);
        let (index, has_carrier) = match Link::find(&watch.interface) {
            Ok(found) => found.filter(|link| link.is_ethernet).map(|link| (link.index, link.has_carrier)).unzip(),
            // A lack of descriptors or memory says nothing of the link.
            Err(_) => old.map(Post::state).map_or((None, None), |(index, has_carrier)| (index, Some(has_carrier))),
        };
        let sieve = Sieve::of(&watch, self.ping_id);
        let sockets = index.and_then(|index| {
            let kept = old.and_then(|old| old.sockets.clone()).filter(|old| old.index == index && old.sieve == sieve);
            kept.or_else(|| Sockets::open(index, sieve).ok().map(Arc::new))
        });
        Post { watch, has_carrier: sockets.is_some() && has_carrier == Some(true), sockets }
    }
}
