//! The threads that act on what the monitor finds. They share no lock with the rest of the daemon but the [`Scene`].

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use weir_datapath::bystander::Doorbell;
use weir_datapath::privileges::{Capabilities, NOTHING, spawn};
use weir_datapath::{Datapath, TunnelDevice};
use weir_engine::{Action, PacketOut, Uplink, port};
use weir_policy::Carrier;
use weir_wan::{Advertiser, Farewell, Monitor, Notice, Usable};
use weir_wire::locks::lock;

use super::Layout;
use super::handover::{Handover, Step};
use super::ties::{Doomed, Outages, ties_of};
use crate::events::Hub;
use crate::output::note;

/// Beyond these, more are lost.
const MAX_SOLICITATIONS: usize = 64;
const MAX_UNTOLD: usize = 4096;
/// How often the machine asks for the next hop of a tunnel that is out of use, once it has lost that.
const SEEKING: Duration = Duration::from_millis(100);

/// It is locked only for moments.
#[derive(Default)]
pub struct Scene {
    /// That of the tables in force, once their ports are open.
    pub layout: Option<Arc<Layout>>,
    usable: Vec<u32>,
    outages: Outages,
}

enum Input {
    Notice(Notice),
    /// It is dropped when all that came before has been acted on.
    Barrier(#[expect(dead_code, reason = "it is only held")] Sender<()>),
}

pub struct Threads {
    pub monitor: Monitor,
    pub scene: Mutex<Scene>,
    datapath: Arc<Datapath>,
    inputs: Sender<Input>,
    /// A solicitation, or None if only the scene has changed.
    advertiser: SyncSender<Option<Vec<u8>>>,
    sweeper: SyncSender<()>,
    /// No connection may be ended, since the workers have yet to take over those in the kernel.
    pub is_inheriting: AtomicBool,
    /// The datapath is to stay as it is.
    is_closed: AtomicBool,
}

impl Threads {
    /// All but the monitor's last as long as the process.
    pub fn start(datapath: Arc<Datapath>, events: Hub, leased: Arc<Doorbell>) -> io::Result<Arc<Self>> {
        let ((inputs, waiting), (advertiser, cues)) = (channel(), sync_channel(MAX_SOLICITATIONS));
        let ((sweeper, calls), (teller, untold)) = (sync_channel(1), sync_channel(MAX_UNTOLD));
        // Until it is told, the engine takes every port with a carrier for usable.
        datapath.set_uplinks(Vec::new());
        let told = inputs.clone();
        let monitor = Monitor::start(move |notice| drop(told.send(Input::Notice(notice))))?;
        let (scene, is_inheriting, is_closed) = Default::default();
        let threads =
            Arc::new(Self { monitor, scene, datapath, inputs, advertiser, sweeper, is_inheriting, is_closed });
        let [steering, advertising, sweeping, seeking] = [&threads; 4].map(Arc::clone);
        spawn("weir-wan-steer", NOTHING, move || steering.steer(&waiting, &teller, &leased))?;
        spawn("weir-wan-advert", NOTHING, move || advertising.advertise(&cues))?;
        spawn("weir-wan-sweep", NOTHING, move || calls.iter().for_each(|()| sweeping.sweep(None)))?;
        spawn("weir-wan-seek", Capabilities::NET_ADMIN, move || seeking.seek())?;
        spawn("weir-wan-tell", NOTHING, move || {
            for notice in untold {
                match notice {
                    Notice::Health { name, port, from, to } => events.link_changed(&name, port, from, to),
                    Notice::Unwatched { name, cause } => {
                        note(format_args!("warning: the link {name} is down, since it cannot be watched: {cause}"));
                    }
                    _ => {}
                }
            }
        })?;
        Ok(threads)
    }

    /// Returns once the datapath follows all that the monitor has said.
    pub fn catch_up(&self) {
        let (barrier, passed) = channel();
        let _ = self.inputs.send(Input::Barrier(barrier));
        let _ = passed.recv();
    }

    pub fn set_layout(&self, layout: Option<Arc<Layout>>) {
        lock(&self.scene).layout = layout;
        self.cue(None);
    }

    /// It never waits. The advertiser looks at the scene after each cue, so it can do without one that finds no room.
    pub fn cue(&self, solicitation: Option<Vec<u8>>) {
        let _ = self.advertiser.try_send(solicitation);
    }

    /// Ends the connections of the links that have failed, and those with any tie but the `known`.
    pub fn sweep(&self, known: Option<Vec<u32>>) {
        let scene = lock(&self.scene);
        let links = scene.layout.iter().flat_map(|layout| &layout.watches);
        let failed = links.filter_map(|one| Some((ties_of([&one.link]), scene.outages.of(one.port)?)));
        let failed: Vec<_> = failed.filter(|(ties, _)| !ties.is_empty()).collect();
        drop(scene);
        let may_sweep = !self.is_inheriting.load(SeqCst) && !self.is_closed.load(SeqCst);
        if may_sweep && (known.is_some() || !failed.is_empty()) {
            let doomed = Doomed { failed, known };
            self.datapath.end_connections(move |label| doomed.includes(label));
        }
    }

    /// Leaves the links in use, for the kernel's connections to go on over a restart.
    pub fn close(&self, farewell: Farewell) {
        self.is_closed.store(true, SeqCst);
        self.monitor.close(farewell);
        self.catch_up();
    }

    /// Failover waits for this thread, so whatever can be slow is left to the others.
    fn steer(&self, inputs: &Receiver<Input>, teller: &SyncSender<Notice>, leased: &Doorbell) {
        let mut handover = Handover::default();
        while let Some(first) = next_by(inputs, handover.deadline()) {
            let batch: Vec<_> = first.into_iter().chain(inputs.try_iter()).collect();
            let latest = batch.iter().rev().find_map(|input| match input {
                Input::Notice(Notice::Usable(links)) => Some(links),
                _ => None,
            });
            if let Some(links) = latest {
                let ports: Vec<_> = links.iter().map(|link| link.port).collect();
                lock(&self.scene).outages.end(&ports);
                let uplinks = links.iter().map(|&Usable { port, next_hops }| Uplink { port, next_hops });
                self.take(handover.change(uplinks.collect(), Instant::now()));
                lock(&self.scene).usable = ports;
                self.cue(None);
            }
            for input in &batch {
                match *input {
                    Input::Notice(Notice::Marked(token)) => self.take(handover.marked(token)),
                    Input::Notice(ref notice @ Notice::Health { port, to, .. }) => {
                        lock(&self.scene).outages.note(port, to);
                        let _ = teller.try_send(notice.clone());
                    }
                    Input::Notice(ref notice @ Notice::Unwatched { .. }) => drop(teller.try_send(notice.clone())),
                    Input::Notice(Notice::Leased) => leased.ring(),
                    Input::Notice(Notice::Usable(_)) | Input::Barrier(_) => {}
                }
            }
            self.sweep_new_outages();
            self.take(handover.expire(Instant::now()));
        }
    }

    fn take(&self, steps: Vec<Step>) {
        for step in steps {
            match step {
                Step::Release(port) => self.datapath.release(port),
                _ if self.is_closed.load(SeqCst) => {}
                Step::Hold(port) => self.datapath.hold(port),
                Step::Use(links) => self.datapath.set_uplinks(links),
                Step::Mark(token, ports) => self.monitor.mark(token, &ports),
            }
        }
    }

    /// A link is out of use by now, so a client that is reset finds another.
    fn sweep_new_outages(&self) {
        let Scene { usable, outages, .. } = &mut *lock(&self.scene);
        if outages.update(usable) {
            // If there is no room, a sweep is about to begin.
            let _ = self.sweeper.try_send(());
        }
    }

    /// After a long outage, a tunnel would else be back up to a second late.
    fn seek(&self) {
        while !self.is_closed.load(SeqCst) {
            std::thread::sleep(SEEKING);
            let scene = lock(&self.scene);
            let (layout, usable) = (scene.layout.clone(), scene.usable.clone());
            drop(scene);
            for watch in layout.iter().flat_map(|layout| &layout.watches) {
                if matches!(watch.link.carrier, Carrier::Tunnel(_)) && !usable.contains(&watch.port) {
                    // Without an interface, a route or a neighbour, there is nothing to hurry.
                    let _ = TunnelDevice::seek_next_hop(&watch.interface);
                }
            }
        }
    }

    fn advertise(&self, cues: &Receiver<Option<Vec<u8>>>) {
        let (mut advertiser, mut known) = (Advertiser::new(Instant::now()), None);
        while let Some(cue) = next_by(cues, known.as_ref().and_then(|_| advertiser.deadline())) {
            let (scene, now) = (lock(&self.scene), Instant::now());
            let layout = scene.layout.clone().filter(|_| !self.is_closed.load(SeqCst));
            let state = layout.map(|layout| (layout.positions_of(&scene.usable), layout));
            drop(scene);
            if let Some((usable, layout)) = state.as_ref().filter(|_| state != known) {
                advertiser.update(&layout.wan, usable, now);
            }
            known = state;
            cue.flatten().inspect(|frame| advertiser.solicited(frame, now));
            while let Some(frame) = known.as_ref().and_then(|_| advertiser.poll(now)) {
                self.datapath.send(PacketOut { in_port: port::CONTROLLER, actions: vec![Action::Resubmit(0)], frame });
            }
        }
    }
}

/// The next message, or nothing once the deadline has passed. None if no more can come.
fn next_by<T>(receiver: &Receiver<T>, deadline: Option<Instant>) -> Option<Option<T>> {
    let Some(deadline) = deadline else { return receiver.recv().ok().map(Some) };
    match receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        Err(RecvTimeoutError::Disconnected) => None,
        outcome => Some(outcome.ok()),
    }
}
