//! The one place where other threads reach the thread that keeps the tables.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use mio::{Poll, Token, Waker};
use weir_controller::note::Note;
use weir_engine::{Alert, Event, Upcall};
use weir_wire::locks::lock;

use super::Keeper;
use super::inbox::Inbox;

pub const TOKEN: Token = Token(usize::MAX);
/// Of upcalls, and again of alerts and of notes. Beyond it they are lost, and counted.
const MAX_BYTES: usize = 8 << 20;
/// What each counts for besides its frame.
const OVERHEAD: usize = 256;

type Job = Box<dyn FnOnce(&mut Keeper) + Send>;

#[derive(Default)]
pub struct Mail {
    pub jobs: Vec<Job>,
    pub upcalls: Vec<Upcall>,
    pub alerts: Vec<Alert>,
    /// The pieces of each.
    pub notes: Vec<Vec<Vec<u8>>>,
    pub have_ports_changed: bool,
    upcall_bytes: usize,
    alert_bytes: usize,
    note_bytes: usize,
    is_announced: bool,
}

pub struct Mailbox {
    mail: Mutex<Mail>,
    waker: Waker,
    /// What goes the other way.
    pub inbox: Inbox,
    pub(super) wants_alerts: AtomicBool,
    pub(super) has_master: AtomicBool,
    pub(super) lost: AtomicU64,
}

impl Mailbox {
    /// With the poller that it wakes.
    pub fn new() -> io::Result<(Arc<Self>, Poll)> {
        let (poll, (mail, inbox, wants_alerts, has_master, lost)) = (Poll::new()?, Default::default());
        Ok((
            Arc::new(Self { mail, waker: Waker::new(poll.registry(), TOKEN)?, inbox, wants_alerts, has_master, lost }),
            poll,
        ))
    }

    /// Takes them all out of the list.
    pub fn offer_upcalls(&self, upcalls: &mut Vec<Upcall>) {
        self.deliver(|mail| {
            for upcall in upcalls.drain(..) {
                let frame = if let Upcall::PacketIn(packet) = &upcall { packet.frame.len() } else { 0 };
                if self.has_room(&mut mail.upcall_bytes, frame) {
                    mail.upcalls.push(upcall);
                }
            }
        });
    }

    /// Copies the alerts, if a controller wants those.
    pub fn offer_events(&self, events: &[Event]) {
        if !self.wants_alerts.load(Relaxed) {
            return;
        }
        for alert in events.iter().filter_map(|event| if let Event::Alert(alert) = event { Some(alert) } else { None })
        {
            self.deliver(|mail| {
                if self.has_room(&mut mail.alert_bytes, alert.packet.as_ref().map_or(0, |packet| packet.len())) {
                    mail.alerts.push(alert.clone());
                }
            });
        }
    }

    /// Whether there is one that takes notes.
    pub fn has_master(&self) -> bool {
        self.has_master.load(Relaxed)
    }

    /// Sends a note to the fabric's master, without waiting. False if it is lost here, and it may yet be lost on its way.
    pub fn tell(&self, note: &Note) -> bool {
        let Ok(pieces) = note.pieces().inspect_err(|_| _ = self.lost.fetch_add(1, Relaxed)) else { return false };
        let mut has_room = false;
        self.deliver(|mail| {
            has_room = self.has_room(&mut mail.note_bytes, pieces.iter().map(Vec::len).sum());
            mail.notes.extend(has_room.then_some(pieces));
        });
        has_room
    }

    pub fn ports_changed(&self) {
        self.deliver(|mail| mail.have_ports_changed = true);
    }

    pub(super) fn post(&self, job: impl FnOnce(&mut Keeper) + Send + 'static) {
        self.deliver(|mail| mail.jobs.push(Box::new(job)));
    }

    pub(super) fn take(&self) -> Mail {
        std::mem::take(&mut lock(&self.mail))
    }

    fn has_room(&self, used: &mut usize, frame: usize) -> bool {
        let has_room = *used < MAX_BYTES;
        if has_room {
            *used += OVERHEAD + frame;
        } else {
            self.lost.fetch_add(1, Relaxed);
        }
        has_room
    }

    fn deliver(&self, add: impl FnOnce(&mut Mail)) {
        let mut mail = lock(&self.mail);
        add(&mut mail);
        let was_announced = std::mem::replace(&mut mail.is_announced, true);
        drop(mail);
        if !was_announced {
            // It fails only if the counter behind it is full, and then the thread is awake.
            let _ = self.waker.wake();
        }
    }
}
