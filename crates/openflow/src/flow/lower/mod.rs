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

use super::{Instruction, Place, WEIR, WireAction};
use crate::error::{BadAction, BadInstruction, Code, MeterModFailed, ONF, Refusal};
use crate::text::needs::{Known, Need};
use crate::text::{Vocabulary, parse_action};

const MAX_ACTIONS: usize = 1024;
const MAX_GROUP: u32 = 0xffff_ff00;
const MAX_METER: u32 = 0xffff_0000;
/// Where a table's number is expected, it stands for none, or for the current one.
pub(super) const NO_TABLE: u8 = 255;
/// OpenFlow 1.3 has no code of its own for this.
const DUPLICATE_INSTRUCTION: Code = Code::Experimenter { id: ONF, code: 2600 };

struct Lowering<'l, 'files> {
    vocabulary: &'l mut Vocabulary<'files>,
    matches: &'l Match,
    /// Follows the packet through the actions. None if nothing is to be asked of it.
    known: Option<Known>,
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
        let known = Some(Known::from(matches));
        let mut lowering = Lowering { vocabulary, matches, known, table: Some(table), is_packet_out: false, count: 0 };
        let mut actions = Vec::with_capacity(1);
        for instruction in in_running_order(instructions)?.into_iter().flatten() {
            match *instruction {
                Self::Meter(id @ 1..=MAX_METER) => actions.push(Action::Meter(id)),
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
        let (matches, is_packet_out) = (&Match::default(), place == Place::PacketOut);
        let table = is_packet_out.then_some(0);
        Lowering { vocabulary, matches, known: None, table, is_packet_out, count: 0 }.inner(actions)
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
            self.known.iter_mut().for_each(|known| known.follow(&action));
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

    fn set(&mut self, list: &[WireAction]) -> Result<Vec<Action>, Refusal> {
        use WireAction::{PopMpls, PopPbb, PushMpls, PushPbb, PushVlan};
        // A set runs in an order of its own, so these may come before actions that were written before them.
        if list.iter().any(|wire| matches!(wire, PushVlan(_) | PushMpls(_) | PopMpls(_) | PushPbb(_) | PopPbb)) {
            self.known = None;
        }
        self.inner(list)
    }

    fn action(&mut self, wire: &WireAction) -> Result<Action, Refusal> {
        let set = |field: Field, value: u8| Action::Set { field, value: value.into(), mask: field.ones() };
        let (action, need) = match *wire {
            WireAction::Output { port, max_len } => (self.output(port, max_len)?, Need::Nothing),
            WireAction::CopyTtlOut => (Action::CopyTtlOut, Need::Nothing),
            WireAction::CopyTtlIn => (Action::CopyTtlIn, Need::Nothing),
            WireAction::SetMplsTtl(ttl) => (set(Field::MplsTtl, ttl), Need::Mpls),
            WireAction::DecMplsTtl => (Action::DecMplsTtl, Need::Mpls),
            WireAction::PushVlan(kind @ (ether::VLAN | ether::SERVICE_VLAN)) => (Action::PushVlan(kind), Need::Nothing),
            WireAction::PopVlan => (Action::PopVlan, Need::Tag),
            WireAction::PushMpls(kind @ (ether::MPLS | ether::MPLS_MULTICAST)) => {
                (Action::PushMpls(kind), Need::Nothing)
            }
            WireAction::PopMpls(kind) => (Action::PopMpls(kind), Need::Mpls),
            WireAction::PushPbb(ether::PBB) => (Action::PushPbb(ether::PBB), Need::Nothing),
            WireAction::PopPbb => (Action::PopPbb, Need::Nothing),
            WireAction::PushVlan(kind) | WireAction::PushMpls(kind) | WireAction::PushPbb(kind) => {
                return Err(BadAction::BadArgument.because(format!("{kind:#06x} is not the type of such a header")));
            }
            WireAction::SetQueue(queue) => (Action::SetQueue(queue), Need::Nothing),
            WireAction::Group(id @ ..=MAX_GROUP) => (Action::Group(id), Need::Nothing),
            WireAction::Group(_) => return Err(BadAction::BadOutGroup.into()),
            WireAction::SetNwTtl(ttl) => (set(Field::IpTtl, ttl), Need::Ip),
            WireAction::DecNwTtl => (Action::DecTtl, Need::Ip),
            WireAction::SetField(ref oxm) => (self.set_field(oxm)?, Need::Nothing),
            WireAction::Nicira(ref action) => (self.nicira(action)?, Need::Nothing),
            WireAction::Text(ref text) => {
                let parsed = parse_action(text, self.known.unwrap_or(Known::ANYTHING), self.vocabulary);
                (parsed.map_err(|why| BadAction::BadArgument.because(why))?, Need::Nothing)
            }
            WireAction::Experimenter { id: WEIR, .. } => return Err(BadAction::BadExpType.into()),
            WireAction::Experimenter { .. } => return Err(BadAction::BadExperimenter.into()),
        };
        if self.rules_out(need) {
            return Err(BadAction::MatchInconsistent.because("no packet that matches has the header of an action"));
        }
        Ok(action)
    }

    fn output(&self, port: u32, max_len: u16) -> Result<Action, Refusal> {
        match port {
            port::CONTROLLER => Ok(Action::Controller(Box::new(Controller { max_len, ..Controller::default() }))),
            port::TABLE if self.is_packet_out => Ok(Action::Output(port)),
            port::TABLE => Err(BadAction::BadOutPort.because("only a packet-out can output to TABLE")),
            1..=port::MAX | port::IN_PORT..=port::LOCAL => Ok(Action::Output(port)),
            _ => Err(BadAction::BadOutPort.into()),
        }
    }

    fn rules_out(&self, need: Need) -> bool {
        self.known.is_some_and(|known| match need {
            _ if known.meets(need) => false,
            // Any earlier action may have changed the tags.
            Need::Tag => self.count == 1 && self.matches.get(Field::VlanTci) == (0, 0xffff),
            _ => known.eth_type != 0,
        })
    }

    fn require(&self, need: Need, name: &str) -> Result<(), Refusal> {
        if self.known.is_none_or(|known| known.meets(need)) {
            return Ok(());
        }
        Err(BadAction::MatchInconsistent.because(format!("the match lacks the prerequisite of `{name}`")))
    }
}

fn bad_argument<T>(why: &str) -> Result<T, Refusal> {
    Err(BadAction::BadArgument.because(why))
}
