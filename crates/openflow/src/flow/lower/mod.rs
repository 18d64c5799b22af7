//! What instructions and actions on the wire mean.
//!
//! An action that names a field needs a match which proves that the packet has that field. One that names none, such as
//! `pop_vlan`, is refused only if the match proves it useless. Without a match, in a bucket or a packet-out, nothing is
//! asked: the engine leaves alone a packet that an action does not fit.

mod ct;
mod fields;
mod learn;
mod nicira;

use weir_engine::{Action, Controller, Match, port};
use weir_wire::Field;
use weir_wire::numbers::ether;

use super::fields::LAST_PORT;
use super::{Instruction, Place, WEIR, WireAction};
use crate::error::{BadAction, BadInstruction, Code, MeterModFailed, ONF, Refusal};
use crate::message::numbers::{group, meter};
use crate::text::needs::{Known, Need};
use crate::text::{MAX_ACTIONS, Vocabulary, fits_a_set, parse_action, quoted, show_action};

/// Where a table's number is expected, it stands for none, or for the current one.
pub(super) const NO_TABLE: u8 = 255;
/// OpenFlow 1.3 has no code of its own for this.
const DUPLICATE_INSTRUCTION: Code = Code::Experimenter { id: ONF, code: 2600 };

struct Lowering<'l, 'files> {
    vocabulary: &'l mut Vocabulary<'files>,
    /// The match asks for frames without a VLAN tag.
    is_untagged: bool,
    /// Follows the packet through the actions.
    known: Known,
    /// None in a bucket, which any table may use.
    table: Option<u8>,
    is_packet_out: bool,
    count: usize,
}

impl Instruction {
    /// The actions of a rule with this table and match. Whether groups and meters exist is not checked.
    pub fn lower_all(
        instructions: &[Self],
        table: u8,
        matches: &Match,
        vocabulary: &mut Vocabulary,
    ) -> Result<Vec<Action>, Refusal> {
        // A client takes what the switch reports. A file's `mod_nw_src`, say, needs less of a match than this would.
        let known = if vocabulary.files.shelf().is_remote() { Known::ANYTHING } else { Known::from(matches) };
        let is_untagged = matches.get(Field::VlanTci) == (0, 0xffff);
        let mut lowering =
            Lowering { vocabulary, is_untagged, known, table: Some(table), is_packet_out: false, count: 0 };
        let mut actions = Vec::with_capacity(1);
        for instruction in in_running_order(instructions)?.into_iter().flatten() {
            match *instruction {
                Self::Meter(id @ 1..=meter::MAX) => actions.push(Action::Meter(id)),
                Self::Meter(_) => return Err(MeterModFailed::InvalidMeter.into()),
                Self::ApplyActions(ref list) => lowering.append(list, &mut actions)?,
                Self::ClearActions => actions.push(Action::ClearActions),
                Self::WriteActions(ref list) => actions.push(Action::WriteActions(lowering.set(list)?.into())),
                Self::WriteMetadata { value, mask } => {
                    actions.push(Action::Set {
                        field: Field::Metadata,
                        value: (value & mask).into(),
                        mask: mask.into(),
                    });
                }
                Self::GotoTable(next) if next > table && next != NO_TABLE => actions.push(Action::Resubmit(next)),
                Self::GotoTable(_) => return Err(BadInstruction::BadTableId.because("`goto_table` goes only forward")),
                Self::Experimenter { .. } => {}
            }
        }
        check_company(&actions)?;
        Ok(actions)
    }
}

/// Each kind has its turn, in whatever order they were sent.
fn in_running_order(instructions: &[Instruction]) -> Result<[Option<&Instruction>; 6], Refusal> {
    let mut turns = [None; 6];
    for instruction in instructions {
        let turn = match instruction {
            Instruction::Meter(_) => 0,
            Instruction::ApplyActions(_) => 1,
            Instruction::ClearActions => 2,
            Instruction::WriteActions(_) => 3,
            Instruction::WriteMetadata { .. } => 4,
            Instruction::GotoTable(_) => 5,
            Instruction::Experimenter { id: WEIR, .. } => return Err(BadInstruction::BadExpType.into()),
            Instruction::Experimenter { .. } => return Err(BadInstruction::BadExperimenter.into()),
        };
        if turns[turn].replace(instruction).is_some() {
            return Err(Refusal::from(DUPLICATE_INSTRUCTION).because("an instruction is given twice"));
        }
    }
    Ok(turns)
}

/// Some actions of a rule rule out others.
fn check_company(actions: &[Action]) -> Result<(), Refusal> {
    let is_conjunction = |action: &Action| matches!(action, Action::Conjunction { .. });
    if actions.iter().any(is_conjunction)
        && !actions.iter().all(|action| is_conjunction(action) || matches!(action, Action::Note(_)))
    {
        return Err(Refusal::from(nicira::BAD_CONJUNCTION).because("only `note` may stand beside `conjunction`"));
    }
    if actions.iter().filter(|action| matches!(action, Action::Verdict(_))).count() > 1 {
        return Err(BadAction::BadArgument.because("the rule has two verdicts"));
    }
    Ok(())
}

impl WireAction {
    /// Whether groups and meters exist is not checked.
    pub fn lower_all(actions: &[Self], place: Place, vocabulary: &mut Vocabulary) -> Result<Vec<Action>, Refusal> {
        let is_packet_out = place == Place::PacketOut;
        let table = is_packet_out.then_some(0);
        let mut lowering =
            Lowering { vocabulary, is_untagged: false, known: Known::ANYTHING, table, is_packet_out, count: 0 };
        if is_packet_out { lowering.inner(actions) } else { lowering.set(actions) }
    }
}

impl Lowering<'_, '_> {
    fn append(&mut self, list: &[WireAction], actions: &mut Vec<Action>) -> Result<(), Refusal> {
        for wire in list {
            self.count += 1;
            if self.count > MAX_ACTIONS {
                return Err(BadAction::TooMany.because(format!("there are more than {MAX_ACTIONS} actions")));
            }
            let action = self.action(wire)?;
            if self.is_useless(&action) {
                let why = format!("no packet that matches has a header for {}", quoted(&show_action(&action)));
                return Err(BadAction::MatchInconsistent.because(why));
            }
            self.known.follow(&action);
            actions.push(action);
        }
        Ok(())
    }

    /// A list that is not a rule's own. It changes nothing for the actions after it.
    fn inner(&mut self, list: &[WireAction]) -> Result<Vec<Action>, Refusal> {
        let (before, mut actions) = (self.known, Vec::with_capacity(list.len()));
        self.append(list, &mut actions)?;
        self.known = before;
        for action in &actions {
            let name = match action {
                Action::Security(action) => action.name(),
                Action::Verdict(_) => "verdict",
                Action::Conjunction { .. } => "conjunction",
                _ => continue,
            };
            return Err(BadAction::BadType.because(format!("`{name}` stands only among a rule's own actions")));
        }
        Ok(actions)
    }

    /// A bucket is one too.
    fn set(&mut self, list: &[WireAction]) -> Result<Vec<Action>, Refusal> {
        use WireAction::{PopMpls, PopPbb, PushMpls, PushPbb, PushVlan};
        // A set runs in an order of its own, so these may come before actions that were written before them.
        if list.iter().any(|wire| matches!(wire, PushVlan(_) | PushMpls(_) | PopMpls(_) | PushPbb(_) | PopPbb)) {
            self.known = Known::ANYTHING;
        }
        let actions = self.inner(list)?;
        match actions.iter().find(|action| !fits_a_set(action)) {
            Some(action) => {
                Err(BadAction::BadType.because(format!("an action set cannot hold {}", quoted(&show_action(action)))))
            }
            None => Ok(actions),
        }
    }

    fn action(&mut self, wire: &WireAction) -> Result<Action, Refusal> {
        let set = |field: Field, value: u8| Action::Set { field, value: value.into(), mask: field.ones() };
        Ok(match *wire {
            WireAction::Output { port, max_len } => self.output(port, max_len)?,
            WireAction::CopyTtlOut => Action::CopyTtlOut,
            WireAction::CopyTtlIn => Action::CopyTtlIn,
            WireAction::SetMplsTtl(ttl) => set(Field::MplsTtl, ttl),
            WireAction::DecMplsTtl => Action::DecMplsTtl,
            WireAction::PushVlan(kind @ (ether::VLAN | ether::SERVICE_VLAN)) => Action::PushVlan(kind),
            WireAction::PopVlan => Action::PopVlan,
            WireAction::PushMpls(kind @ (ether::MPLS | ether::MPLS_MULTICAST)) => Action::PushMpls(kind),
            WireAction::PopMpls(kind) => Action::PopMpls(kind),
            WireAction::PushPbb(kind @ ether::PBB) => Action::PushPbb(kind),
            WireAction::PopPbb => Action::PopPbb,
            WireAction::PushVlan(kind) | WireAction::PushMpls(kind) | WireAction::PushPbb(kind) => {
                bad_argument(&format!("{kind:#06x} is not the type of such a header"))?
            }
            WireAction::SetQueue(queue) => Action::SetQueue(queue),
            WireAction::Group(id @ ..=group::MAX) => Action::Group(id),
            WireAction::Group(_) => return Err(BadAction::BadOutGroup.into()),
            WireAction::SetNwTtl(ttl) => set(Field::IpTtl, ttl),
            WireAction::DecNwTtl => Action::DecTtl,
            WireAction::SetField(ref oxm) => self.set_field(oxm)?,
            WireAction::Nicira(ref action) => self.nicira(action)?,
            WireAction::Text(ref text) => self.text(text)?,
            WireAction::Experimenter { id: WEIR, .. } => return Err(BadAction::BadExpType.into()),
            WireAction::Experimenter { .. } => return Err(BadAction::BadExperimenter.into()),
        })
    }

    fn output(&self, port: u32, max_len: u16) -> Result<Action, Refusal> {
        match port {
            port::CONTROLLER => Ok(Action::Controller(Box::new(Controller { max_len, ..Controller::default() }))),
            port::TABLE if self.is_packet_out => Ok(Action::Output(port)),
            port::TABLE => Err(BadAction::BadOutPort.because("only a packet-out can output to TABLE")),
            1..=LAST_PORT | port::FIRST_BUILT_IN..port::MAX | port::SINK | port::IN_PORT..=port::LOCAL => {
                Ok(Action::Output(port))
            }
            _ => Err(BadAction::BadOutPort.into()),
        }
    }

    fn text(&mut self, text: &str) -> Result<Action, Refusal> {
        match parse_action(text, self.known, self.vocabulary).or_else(|why| bad_argument(&why))? {
            Action::Meter(_) | Action::ClearActions | Action::WriteActions(_) => {
                bad_argument("an instruction is no action")
            }
            action => Ok(action),
        }
    }

    /// Whether no packet that gets this far has the header that the action works on.
    fn is_useless(&self, action: &Action) -> bool {
        let need = match action {
            Action::DecTtl | Action::Set { field: Field::IpTtl, .. } => Need::Ip,
            Action::DecMplsTtl | Action::PopMpls(_) | Action::Set { field: Field::MplsTtl, .. } => Need::Mpls,
            Action::PopPbb => Need::Pbb,
            // Any earlier action may have changed the tags.
            Action::PopVlan => return self.count == 1 && self.is_untagged && !self.known.meets(Need::Tag),
            _ => return false,
        };
        self.known.eth_type != 0 && !self.known.meets(need)
    }

    fn require(&self, need: Need, name: &str) -> Result<(), Refusal> {
        if self.known.meets(need) {
            return Ok(());
        }
        Err(BadAction::MatchInconsistent.because(format!("the match lacks the prerequisite of `{name}`")))
    }
}

fn bad_argument<T>(why: &str) -> Result<T, Refusal> {
    Err(BadAction::BadArgument.because(why))
}
