//! Bundles, as the ONF's extension 230 has them: changes that take effect together or not at all.
//!
//! A bundle keeps its messages as bytes, and their meaning is checked at the commit. One that has lost a message, or has
//! timed out, stays as a *spoiled* bundle. Otherwise the messages still on their way would open it anew, and the commit
//! would apply a part.

use weir_engine::{NEVER, PacketOut, PortConfig, SECOND};

use super::edit::Edit;
use super::peer::Peer;
use super::requests::Call;
use super::{Agent, Device, ports};
use crate::error::{BundleFailed, Refusal};
use crate::message::numbers::bundle;
use crate::message::{Body, BundleAdd, BundleControl, Extension, Header, Message, frame};

/// For each connection, as is the next.
const MAX_BUNDLES: usize = 16;
const MAX_BYTES: usize = 128 << 20;
const MAX_IDLE: u64 = 10 * SECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    Closed,
    Spoiled,
}

struct Bundle {
    id: u32,
    flags: u16,
    state: State,
    messages: Vec<u8>,
    used: u64,
    /// The beginning of the request that opened it, for the error if it times out.
    opening: Vec<u8>,
}

impl Bundle {
    fn spoil(&mut self) {
        (self.state, self.messages) = (State::Spoiled, Vec::new());
    }

    fn deadline(&self) -> u64 {
        if self.state == State::Spoiled { NEVER } else { self.used + MAX_IDLE }
    }

    fn check(&self, flags: u16) -> Result<(), Refusal> {
        match self.state {
            State::Spoiled => Err(BundleFailed::MsgFailed.because("the bundle has timed out, or lost a message")),
            _ if flags != self.flags => Err(BundleFailed::BadFlags.into()),
            _ => Ok(()),
        }
    }

    fn check_open(&self, flags: u16) -> Result<(), Refusal> {
        if self.state == State::Closed { Err(BundleFailed::BundleClosed.into()) } else { self.check(flags) }
    }

    fn add(&mut self, add: &BundleAdd, xid: u32, room: usize) -> Result<(), Refusal> {
        self.check_open(add.flags)?;
        let bytes = frame(&add.message).ok().flatten().ok_or(BundleFailed::MsgBadLen)?;
        let message = Message::decode(bytes)?;
        match message.body {
            _ if message.xid != xid => Err(BundleFailed::MsgBadXid.into()),
            _ if bytes.len() > room => Err(BundleFailed::MsgTooMany.into()),
            Body::PortMod(_) if self.flags & bundle::ATOMIC != 0 => {
                Err(BundleFailed::MsgUnsup.because("a port cannot change at the same instant as the tables"))
            }
            Body::FlowMod(_) | Body::GroupMod(_) | Body::MeterMod(_) | Body::PortMod(_) | Body::PacketOut(_) => {
                self.messages.extend_from_slice(bytes);
                Ok(())
            }
            _ => Err(BundleFailed::MsgUnsup.into()),
        }
    }
}

#[derive(Default)]
pub(super) struct Bundles {
    all: Vec<Bundle>,
    /// Some bundle that lost a message is not among them. An add must not open it again, with only its later messages.
    has_forgotten: bool,
}

impl Bundles {
    pub fn next_deadline(&self) -> u64 {
        self.all.iter().map(Bundle::deadline).min().unwrap_or(NEVER)
    }

    fn position(&self, id: u32) -> Option<usize> {
        self.all.iter().position(|bundle| bundle.id == id)
    }

    fn take(&mut self, id: u32) -> Result<Bundle, BundleFailed> {
        self.position(id).map(|at| self.all.remove(at)).ok_or(BundleFailed::BadId)
    }

    /// Gives its position.
    fn open(&mut self, id: u32, flags: u16, call: &Call) -> Result<usize, BundleFailed> {
        if flags & !(bundle::ATOMIC | bundle::ORDERED) != 0 {
            return Err(BundleFailed::BadFlags);
        }
        if self.all.len() == MAX_BUNDLES {
            let spoiled = self.all.iter().position(|bundle| bundle.state == State::Spoiled);
            self.all.remove(spoiled.ok_or(BundleFailed::OutOfBundles)?);
            self.has_forgotten = true;
        }
        let opening = call.request.iter().copied().take(64).collect();
        self.all.push(Bundle { id, flags, state: State::Open, messages: Vec::new(), used: call.now, opening });
        Ok(self.all.len() - 1)
    }
}

impl Peer {
    pub(super) fn expire_bundles(&mut self, now: u64) {
        while let Some(bundle) = self.bundles.all.iter_mut().find(|bundle| bundle.deadline() <= now) {
            bundle.spoil();
            let opening = std::mem::take(&mut bundle.opening);
            self.refuse(Header::of(&opening).map_or(0, |header| header.xid), &opening, &BundleFailed::Timeout.into());
        }
    }
}

impl Agent {
    pub(super) fn control_bundle(&mut self, call: &mut Call, control: &BundleControl) -> Result<(), Refusal> {
        self.may_change(call, BundleFailed::Eperm)?;
        let (&BundleControl { id, command, flags, .. }, bundles) = (control, &mut self.peers[call.seat].bundles);
        match command {
            bundle::OPEN => match bundles.position(id).map(|at| &mut bundles.all[at]) {
                Some(bundle) if bundle.state != State::Spoiled => {
                    bundle.spoil();
                    return Err(BundleFailed::BadId.because("the bundle is open already"));
                }
                _ => {
                    bundles.all.retain(|bundle| bundle.id != id);
                    bundles.open(id, flags, call)?;
                }
            },
            bundle::CLOSE => {
                let bundle = bundles.all.iter_mut().find(|bundle| bundle.id == id).ok_or(BundleFailed::BadId)?;
                bundle.check_open(flags).inspect_err(|_| bundle.spoil())?;
                (bundle.state, bundle.used) = (State::Closed, call.now);
            }
            bundle::COMMIT => {
                let bundle = bundles.take(id)?;
                bundle.check(flags)?;
                self.commit(call, &bundle.messages)?;
            }
            bundle::DISCARD => drop(bundles.take(id)?),
            _ => return Err(BundleFailed::BadType.into()),
        }
        let reply = BundleControl { id, command: command + 1, ..BundleControl::default() };
        self.reply(call, Extension::BundleControl(reply))
    }

    pub(super) fn add_to_bundle(&mut self, call: &Call, add: &BundleAdd) -> Result<(), Refusal> {
        let permission = self.may_change(call, BundleFailed::Eperm);
        let bundles = &mut self.peers[call.seat].bundles;
        let room = MAX_BYTES - bundles.all.iter().map(|bundle| bundle.messages.len()).sum::<usize>();
        let at = match bundles.position(add.id) {
            Some(at) => at,
            None if bundles.has_forgotten => return Err(BundleFailed::BadId.because("open the bundle first")),
            None => bundles.open(add.id, add.flags, call).inspect_err(|_| bundles.has_forgotten = true)?,
        };
        let bundle = &mut bundles.all[at];
        bundle.used = call.now;
        permission.and_then(|()| bundle.add(add, call.xid, room)).inspect_err(|_| bundle.spoil())
    }

    fn commit(&mut self, call: &mut Call, mut messages: &[u8]) -> Result<(), Refusal> {
        let mut effects = Effects::default();
        let outcome = self.edit(call.now, true, |edit| {
            while let Ok(Some(message)) = frame(messages) {
                effects.apply(message, edit, call.device).map_err(|refusal| (message, refusal))?;
                messages = &messages[message.len()..];
            }
            Ok(())
        });
        if let Err((message, refusal)) = &outcome {
            for &(port, config) in effects.ports.iter().rev() {
                // If even that fails, the status below tells how the port has been left.
                let _ = call.device.configure_port(port, config);
            }
            self.peers[call.seat].refuse(Header::of(message).map_or(0, |header| header.xid), message, refusal);
        }
        if !effects.ports.is_empty() {
            self.after_port_mods(call);
        }
        outcome.or(Err(BundleFailed::MsgFailed))?;
        self.flush(call.now, call.device);
        effects.packets.into_iter().for_each(|packet| self.send_packet(call, packet));
        self.settle(call.device);
        Ok(())
    }
}

/// What a commit does outside the tables.
#[derive(Default)]
struct Effects {
    /// They leave once all else has succeeded.
    packets: Vec<PacketOut>,
    /// How each was before.
    ports: Vec<(u32, PortConfig)>,
}

impl Effects {
    fn apply(&mut self, message: &[u8], edit: &mut Edit, device: &mut dyn Device) -> Result<(), Refusal> {
        match Message::decode(message)?.body {
            Body::FlowMod(change) => edit.flow(&change),
            Body::GroupMod(change) => edit.group(change),
            Body::MeterMod(change) => edit.meter(&change),
            Body::PortMod(change) => ports::modify(&change, device).map(|old| self.ports.push((change.number, old))),
            Body::PacketOut(packet) => edit.packet(packet).map(|packet| self.packets.push(packet)),
            _ => Err(BundleFailed::MsgUnsup.into()),
        }
    }
}
