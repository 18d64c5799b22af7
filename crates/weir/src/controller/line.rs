//! One connection: moves bytes between its socket and the controller.

use std::io;

use weir_controller::{Caller, Controller, NameCheck, SessionId};
use weir_engine::SECOND;

use crate::openflow::{Ending, Stream, has_name};

const HANDSHAKE_TIME: u64 = 10 * SECOND;
/// The most that is written to one switch before the others have their turn.
const WRITE: usize = 256 << 10;

pub struct Line {
    pub stream: Stream,
    pub listener: usize,
    pub address: String,
    pub since: u64,
    /// None until TLS has shown who it is.
    pub session: Option<SessionId>,
    input: Vec<u8>,
    /// The controller may have left whole messages in the input.
    is_held_up: bool,
    has_ended: bool,
    ending: Option<Ending>,
}

impl Line {
    pub fn new(stream: Stream, listener: usize, address: String, since: u64) -> Self {
        let (session, input, is_held_up, has_ended, ending) = Default::default();
        Self { stream, listener, address, since, session, input, is_held_up, has_ended, ending }
    }

    /// Whether a turn would do something without news from the poller.
    pub fn has_work(&self, controller: &Controller) -> bool {
        let has_output = self.session.is_some_and(|id| !controller.output(id).is_empty());
        self.is_held_up || self.stream.is_readable || has_output && self.stream.is_writable
    }

    /// Reads once, so that no switch can keep the others waiting.
    pub fn listen(&mut self, scratch: &mut [u8], controller: &mut Controller, now: u64) {
        if !self.is_held_up {
            match self.stream.is_readable.then(|| self.stream.read(scratch, &mut self.input)) {
                Some(Ok(goes_on)) => self.has_ended = !goes_on,
                Some(Err(error)) => return self.ending = Some(error.into()),
                None => return,
            }
        }
        if !self.stream.is_handshaking() {
            let id = *self.session.get_or_insert_with(|| {
                let check = |certificate| Box::new(move |name: &str| has_name(&certificate, name)) as NameCheck;
                let is_certified_as = self.stream.certificate().map(check);
                controller.connect(Caller { address: self.address.clone(), is_certified_as }, now)
            });
            let taken = controller.receive(id, &self.input, now);
            self.input.drain(..taken);
            self.is_held_up = taken > 0 && !matches!(weir_openflow::message::frame(&self.input), Ok(None));
        }
        if self.has_ended && !self.is_held_up {
            self.ending = Some(Ending::HungUp);
        }
    }

    /// Writes what it can. Says why if the connection is over.
    pub fn speak(&mut self, controller: &mut Controller, now: u64) -> Option<Ending> {
        let failure = self.write(controller).err().map(Ending::from);
        let verdict = self.session.and_then(|id| controller.ending(id));
        let is_late = self.session.is_none() && now >= self.since + HANDSHAKE_TIME;
        let fault = verdict.or(is_late.then_some("it has not finished the TLS handshake in time"));
        fault.map(|why| Ending::Fault(why.into())).or(self.ending.take()).or(failure)
    }

    fn write(&mut self, controller: &mut Controller) -> io::Result<()> {
        let Some(id) = self.session else { return self.stream.write(&[]).map(drop) };
        let mut all = 0;
        while let taken @ 1.. = self.stream.write(controller.output(id))? {
            controller.written(id, taken);
            all += taken;
            if all >= WRITE {
                break;
            }
        }
        Ok(())
    }
}
