//! A profile of `inspect` as a function in a chain.

use weir_chain::{Body, Field, Fields, Function};
use weir_engine::port;
use weir_engine::security::{Files, Parameters, Policy};
use weir_openflow::{Fault, Parsed, quoted};
use weir_wire::Layer;

use crate::parse::Reader;
use crate::{Inspector, MAX_FUNCTIONS};

/// Of port numbers.
pub const PAIRS: u32 = (port::MAX - port::FIRST_BUILT_IN) / 2;
/// In nanoseconds, what plans assume for a pass through the engine.
const DELAY: u64 = 2_000;

pub fn ports(pair: u32) -> [u32; 2] {
    [0, 1].map(|side| port::FIRST_BUILT_IN + 2 * pair + side)
}

impl<'a> Reader<'a> {
    /// Makes a function of the profile at a position. Its ports are given when all names are known.
    pub(super) fn built_in(&mut self, at: usize, mention: &'a str) -> Parsed<'a, usize> {
        let written = &self.policy.profiles[at];
        if written.inspectors.iter().any(|inspector| inspector.says("policy", "quarantine")) {
            let fault =
                Fault::new(mention, format!("the profile {} quarantines, which a chain cannot", quoted(mention)));
            return Err(fault.help("behind a NAT it would blame the wrong host: name it in the rule's `inspect`"));
        }
        if self.draft.catalog.functions.len() == MAX_FUNCTIONS {
            return Err(Fault::new(
                mention,
                format!("with this profile there are more than {MAX_FUNCTIONS} functions"),
            ));
        }
        let mut profile = weir_chain::Profile { stateful: true, delay: DELAY, ..Default::default() };
        for (reads, drops) in written.inspectors.iter().map(|inspector| self.declared(inspector)) {
            profile.reads |= reads;
            profile.drops |= drops && !self.policy.audit;
        }
        let (line, body) = (written.place.line, Body::BuiltIn { ports: [0; 2] });
        Ok(self.add_function(mention, Function { line, profile, body, ..Function::default() }))
    }

    /// What an action reads, and whether it may drop. No file is read here, so one that needs files is taken at its worst.
    fn declared(&self, inspector: &Inspector) -> (Fields, bool) {
        let parameters: Vec<_> = inspector.parameters.iter().map(|(name, value)| (&**name, &**value)).collect();
        let parameters = Parameters(&parameters);
        let kind = self.registered.iter().find(|kind| kind.name == inspector.action);
        let action = kind.and_then(|kind| kind.action(&parameters, &mut Files::new(|_| Err(String::new()))).ok());
        let Some(action) = action else { return (Fields::ALL, !inspector.says("policy", "alert")) };
        let reads = match action.effects().reads {
            _ if action.effects().tracks => Fields::ALL,
            None => Fields::NONE,
            Some(Layer::Link) => Fields::of(&[Field::EthSrc, Field::EthDst]),
            Some(Layer::Network | Layer::Protocol) => !Fields::of(&[Field::L4Flags, Field::L4Seq]),
            Some(Layer::Transport | Layer::Payload) => Fields::ALL,
        };
        // Every action may count the size of a packet, and names the tuple in its alerts.
        (reads | Fields::TUPLE | Fields::ELASTIC, action.policy() != Policy::Alert)
    }
}
