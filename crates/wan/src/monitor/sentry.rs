//! The real-time thread.
//!
//! Each turn takes the time, then reads the sockets, and then judges by that time. So wherever the thread is held up, no
//! packet is missed that had arrived.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_datapath::bystander::{Poller, Readiness, be_punctual};
use weir_datapath::privileges;
use weir_wire::build::Mac;

use super::keeper::{Post, Sockets};
use super::{Farewell, Inbox, Order, lock};
use crate::Notice;
use crate::chance::secret;
use crate::ration::Ration;
use crate::watch::{Link, Watcher};

/// Waking later than this is a stall.
const STALL: Duration = Duration::from_millis(2);
/// The least time between two looks at a link's traffic.
const SAMPLING: Duration = Duration::from_millis(2);
/// What is read from one link in a period, so that a flood cannot take a processor at this thread's priority.
const READS: u32 = 100;
const READING_PERIOD: Duration = Duration::from_millis(10);
/// AdminDown is sent so often, this far apart.
const FAREWELLS: u8 = 3;
const FAREWELL_GAP: Duration = Duration::from_millis(3);
/// For the longest ping that fits a jumbo frame.
const BUFFER: usize = 10_000;

/// A link's sockets, while it has any.
struct Line {
    sockets: Arc<Sockets>,
    reads: Ration,
    /// Whose traffic is counted, and when the count was last taken.
    counted: Option<Mac>,
    sampled: Instant,
}

impl Line {
    fn new(sockets: Arc<Sockets>, now: Instant) -> Self {
        Self { sockets, reads: Ration::new(READS, READING_PERIOD, now), counted: None, sampled: now }
    }

    fn read(&mut self, link: &mut Link, buffer: &mut [u8], now: Instant) {
        while self.reads.take(now)
            && let Some(frame) = self.sockets.listener.receive(buffer)
        {
            link.receive(&frame, Instant::now());
        }
    }

    fn sample_traffic(&mut self, link: &mut Link, now: Instant) {
        let (Some(tallies), Some(peer)) = (&self.sockets.tallies, link.bfd_peer()) else { return };
        if now < self.sampled + SAMPLING {
            return;
        }
        let since = std::mem::replace(&mut self.sampled, now);
        if tallies.traffic.take() > 0 {
            link.excuse_queueing(since);
        }
        if self.counted != Some(peer) && tallies.traffic.count_instead(&[vec![(6, peer.into())]]).is_ok() {
            self.counted = Some(peer);
        }
    }
}

pub struct Sentry {
    watcher: Watcher,
    /// In the order of the watcher's links.
    lines: Vec<Option<Line>>,
    poller: Poller,
    buffer: Vec<u8>,
}

impl Sentry {
    pub fn new(ping_id: u16) -> Self {
        let watcher = Watcher::new(ping_id, secret());
        Self { watcher, lines: Vec::new(), poller: Poller::default(), buffer: vec![0; BUFFER] }
    }

    pub fn run(mut self, inbox: &Inbox, mut tell: impl FnMut(Notice)) {
        be_punctual();
        privileges::keep(privileges::NOTHING);
        loop {
            let (planned, is_called) = self.sleep(inbox);
            let now = Instant::now();
            self.listen(now);
            if let Some(lost) = planned.map(|planned| now.duration_since(planned)).filter(|&lost| lost > STALL) {
                self.watcher.links.iter_mut().for_each(|link| link.excuse_stall(now, lost));
            }
            let mut waiting = Vec::new();
            for order in if is_called { take_orders(inbox) } else { Vec::new() } {
                match order {
                    Order::Configure(posts, done) => {
                        self.configure(posts, now);
                        waiting.push(done);
                    }
                    Order::Report(answer) => {
                        self.count_forgeries();
                        let _ = answer.send(self.watcher.links.iter().map(|link| link.report(now)).collect());
                    }
                    Order::Mark(token, ports) => self.watcher.mark(token, &ports),
                    Order::Tell(notice) => tell(notice),
                    Order::Close(farewell) => return self.close(inbox, farewell),
                }
            }
            let notices = self.watcher.tick(now);
            self.send();
            notices.into_iter().for_each(&mut tell);
            for done in waiting {
                let _ = done.send(());
            }
        }
    }

    /// Returns when it meant to wake at the latest, and whether there are orders.
    fn sleep(&mut self, inbox: &Inbox) -> (Option<Instant>, bool) {
        let (now, lines) = (Instant::now(), self.lines.iter().flatten());
        let planned = lines.clone().filter_map(|line| line.reads.spent_until(now)).chain(self.watcher.deadline()).min();
        let open = lines.filter(|line| line.reads.spent_until(now).is_none()).map(|line| line.sockets.listener.as_fd());
        let timeout = planned.map(|planned| planned.duration_since(now));
        let news = self.poller.wait([inbox.bell.as_fd()].into_iter().chain(open), timeout);
        (planned, news.first() == Some(&Readiness::Readable))
    }

    fn listen(&mut self, now: Instant) {
        let descriptors = self.lines.iter().flatten().map(|line| line.sockets.listener.as_fd());
        let news = self.poller.wait(descriptors, Some(Duration::ZERO));
        for ((line, link), readiness) in open(&mut self.lines, &mut self.watcher).zip(news) {
            if *readiness != Readiness::Quiet {
                line.read(link, &mut self.buffer, now);
            }
            line.sample_traffic(link, now);
        }
    }

    fn send(&mut self) {
        for (line, link) in self.lines.iter().zip(&mut self.watcher.links) {
            for (outgoing, line) in link.outbox.drain(..).filter_map(|outgoing| Some((outgoing, line.as_ref()?))) {
                // A full queue or a vanished interface is a loss like any other.
                let _ = line.sockets.listener.send(&outgoing.frame, outgoing.is_urgent);
            }
        }
    }

    fn configure(&mut self, posts: Vec<Post>, now: Instant) {
        self.count_forgeries();
        self.watcher.configure(posts.iter().map(|post| post.watch.clone()), now);
        let mut old = std::mem::take(&mut self.lines);
        for (post, link) in posts.into_iter().zip(&mut self.watcher.links) {
            link.set_carrier(post.has_carrier, now);
            self.lines.push(post.sockets.map(|sockets| {
                let kept = old.iter_mut().find_map(|line| line.take_if(|line| Arc::ptr_eq(&line.sockets, &sockets)));
                kept.unwrap_or_else(|| Line::new(sockets, now))
            }));
        }
    }

    fn count_forgeries(&mut self) {
        for (line, link) in open(&mut self.lines, &mut self.watcher) {
            link.refused += line.sockets.tallies.as_ref().map_or(0, |tallies| u64::from(tallies.forged.take()));
        }
    }

    fn close(mut self, inbox: &Inbox, farewell: Farewell) {
        lock(&inbox.orders).take();
        for _ in (0..FAREWELLS).filter(|_| farewell == Farewell::ForNow) {
            self.watcher.links.iter_mut().for_each(|link| link.turn_bfd_off(Instant::now()));
            self.send();
            std::thread::sleep(FAREWELL_GAP);
        }
    }
}

fn take_orders(inbox: &Inbox) -> Vec<Order> {
    inbox.bell.silence();
    lock(&inbox.orders).as_mut().map(std::mem::take).unwrap_or_default()
}

/// The links that have sockets.
fn open<'a>(
    lines: &'a mut [Option<Line>],
    watcher: &'a mut Watcher,
) -> impl Iterator<Item = (&'a mut Line, &'a mut Link)> {
    lines.iter_mut().zip(&mut watcher.links).filter_map(|(line, link)| Some((line.as_mut()?, link)))
}
