//! Keeps sockets open on the links' interfaces, as those come, go and lose their carrier.

use std::io;
use std::sync::Arc;

use weir_datapath::bystander::{Link, Listener, Tally};

use super::{Inbox, Order};
use crate::watch::frames::Sieve;
use crate::{Notice, Watch};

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
    /// Why it has no sockets, unless that is for want of an interface.
    trouble: Option<String>,
}

impl Post {
    fn new(watch: Watch, sockets: io::Result<Option<Arc<Sockets>>>, has_carrier: bool) -> Self {
        let (trouble, sockets) = (sockets.as_ref().err().map(io::Error::to_string), sockets.ok().flatten());
        Self { watch, has_carrier: sockets.is_some() && has_carrier, sockets, trouble }
    }

    fn state(&self) -> (Option<u32>, bool, Option<&str>) {
        (self.sockets.as_ref().map(|sockets| sockets.index), self.has_carrier, self.trouble.as_deref())
    }

    /// A socket is tried again and again, so only a new cause is told.
    fn complaint(&self, earlier: &[Self]) -> Option<Notice> {
        let (name, cause) = (Arc::clone(&self.watch.link.name), self.trouble.clone()?);
        let is_known = earlier.iter().any(|old| old.watch.link.name == name && old.trouble == self.trouble);
        (!is_known).then_some(Notice::Unwatched { name, cause })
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
        posts.iter().filter_map(|post| post.complaint(&self.posts)).for_each(|notice| inbox.post(Order::Tell(notice)));
        inbox.ask(|done| Order::Configure(posts.clone(), done));
        self.posts = posts;
    }

    fn look_up(&self, watch: Watch) -> Post {
        let old = self.posts.iter().find(|post| post.watch.interface == watch.interface);
        let kept = old.and_then(|old| old.sockets.clone());
        let (index, has_carrier) = match (Link::find(&watch.interface), &kept) {
            (Ok(Some(link)), _) if link.is_ethernet => (link.index, link.has_carrier),
            (Ok(_), _) => return Post::new(watch, Ok(None), false),
            // A lack of descriptors or memory says nothing of the link.
            (Err(_), Some(kept)) => (kept.index, old.is_some_and(|old| old.has_carrier)),
            (Err(error), None) => return Post::new(watch, Err(error), false),
        };
        let sieve = Sieve::of(&watch, self.ping_id);
        let kept = kept.filter(|kept| kept.index == index && kept.sieve == sieve);
        let sockets = kept.map_or_else(|| Sockets::open(index, sieve).map(Arc::new), Ok);
        Post::new(watch, sockets.map(Some), has_carrier)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watch::sim::watch;

    #[test]
    fn why_a_socket_does_not_open_is_told_once() {
        let failed = |cause| Post::new(watch(0), Err(io::Error::other(cause)), true);
        let (post, absent) = (failed("no room"), Post::new(watch(0), Ok(None), false));
        assert!(!post.has_carrier && post.state() != absent.state());
        assert_eq!(absent.complaint(&[]), None);
        let told = Some(Notice::Unwatched { name: "link".into(), cause: "no room".into() });
        let earlier = [absent, failed("no right"), failed("no room")];
        assert_eq!(earlier.map(|earlier| post.complaint(&[earlier])), [told.clone(), told, None]);
    }
}
