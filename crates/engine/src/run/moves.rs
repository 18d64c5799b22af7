//! Open vSwitch's actions, most of which take a value from the packet: `move`, the stack, `output` to a field.
//!
//! What they read need not be anything that a rule matches. The action cache stays right because those that write are
//! barriers. Shortcuts do because all that they [read](crate::Action::reads) is in the context, or follows from the
//! connection. So each value is the same for all packets that go one way, and a way holds those that leave the registers.

use weir_wire::{Field, FlowKey, Layer, Slice};

use super::{Recorder, Run, Stop};
use crate::cache::Cursor;
use crate::{Action, Note, Reason, slices};

const MAX_STACK: usize = 256;

impl<R: Recorder> Run<'_, '_, R> {
    /// False if the rest of the rule's actions are to be skipped.
    #[inline(never)]
    pub(super) fn extension(&mut self, action: &Action) -> Result<bool, Stop> {
        match *action {
            Action::Move { from, to } => return self.read(from).and_then(|value| self.load(value, to)),
            Action::Push(from) => self.push(from)?,
            Action::Pop(to) => match self.stack().last() {
                Some(&value) => {
                    self.stacked -= 1;
                    return self.load(value, to);
                }
                // Open vSwitch goes on too, although its manual says otherwise.
                None => self.recorder.cut_short(),
            },
            Action::OutputField(from) => self.output_to(from)?,
            Action::ResubmitAs { in_port, table, original } => self.resubmit_as(table, in_port, original)?,
            Action::Clone(ref actions) => self.run_clone(actions).map(|()| self.note_resumed())?,
            Action::Exit => {
                self.recorder.note(|| Note::Exited);
                return Err(Stop::Exit);
            }
            Action::ChooseLink(ref choice) => self.choose_link(choice)?,
            Action::CtEnd => self.end_connection(),
            Action::Learn(ref learn) => self.learn(learn, self.acting.rule)?,
            Action::FinTimeout { idle, hard } => self.fin_timeout(idle, hard, self.acting.rule)?,
            _ => {}
        }
        Ok(true)
    }

    fn note_resumed(&mut self) {
        if let Some(rule) = self.acting.rule {
            self.recorder.note(|| Note::Resumed { rule });
        }
    }

    /// Stops a packet that lacks the header, as a rule that matched those bits would.
    pub(super) fn require(&mut self, from: Slice) -> Result<(), Stop> {
        if let Some(flaw) = self.flaw()
            && from.field.spread(from.mask()).any(|(word, bits)| Layer::behind(word, bits) >= Some(flaw.layer()))
        {
            return Err(self.stop_for(flaw));
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn read(&mut self, from: Slice) -> Result<u128, Stop> {
        self.require(from).map(|()| slices::read(&self.prepared.headers.key, from))
    }

    pub(super) fn load(&mut self, value: u128, to: Slice) -> Result<bool, Stop> {
        if slices::has_effect(to) {
            self.recorder.took(value);
        }
        self.recorder.note(|| Note::Loaded { to, value: value & to.mask() >> to.offset });
        self.edit(&slices::load(value, to))
    }

    fn push(&mut self, from: Slice) -> Result<(), Stop> {
        let value = self.read(from)?;
        if usize::from(self.stacked) == MAX_STACK {
            return Err(self.stop(Reason::StackFull));
        }
        self.state.stack.truncate(self.stacked.into());
        self.state.stack.push(value);
        self.stacked += 1;
        self.recorder.note(|| Note::Pushed { from, value });
        Ok(())
    }

    pub(super) fn stack(&self) -> &[u128] {
        self.state.stack.get(..self.stacked.into()).unwrap_or_default()
    }

    fn output_to(&mut self, from: Slice) -> Result<(), Stop> {
        let value = self.read(from)?;
        self.recorder.took(value);
        match slices::port(value) {
            Some(port) => self.output(port),
            None => self.not_sent(Reason::NoSuchPort),
        }
        Ok(())
    }

    /// Looks the packet up as it would be with another port, or with its connection's first tuple.
    fn resubmit_as(&mut self, table: u8, in_port: Option<u32>, original: bool) -> Result<(), Stop> {
        let key = &mut self.prepared.headers.key;
        if original && (key.get(Field::CtIpProto) == 0 || !key.is_ip()) {
            self.recorder.cut_short();
            return Ok(());
        }
        let real = key.clone();
        if original {
            swap_tuples(key);
        }
        in_port.inspect(|&port| key.set(Field::InPort, port.into()));
        self.recorder.note(|| Note::Disguised { in_port, original });
        let found = self.lookup(table);
        // The cache entry that is now open is for the changed key.
        (self.cursor, self.prepared.headers.key) = (Cursor::default(), real);
        self.nested_with(table, false, Some(found?)).map(|()| self.note_resumed())
    }
}

fn swap_tuples(key: &mut FlowKey) {
    use Field::*;
    let addresses = match key.is_ipv6() {
        true => [(Ipv6Src, CtIpv6Src), (Ipv6Dst, CtIpv6Dst)],
        false => [(Ipv4Src, CtIpv4Src), (Ipv4Dst, CtIpv4Dst)],
    };
    for (own, first) in addresses.into_iter().chain([(IpProto, CtIpProto), (TpSrc, CtTpSrc), (TpDst, CtTpDst)]) {
        let values = (key.get(own), key.get(first));
        key.set(own, values.1);
        key.set(first, values.0);
    }
}
