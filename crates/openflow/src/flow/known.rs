//! What a match and the actions so far prove of a packet.

use weir_engine::{Action, Match};
use weir_wire::Field;
use weir_wire::numbers::VLAN_PRESENT;

use crate::text::needs::Known;

impl Known {
    pub fn of(matches: &Match) -> Self {
        use Field::*;
        let mut known = Self::default();
        for field in [EthType, IpProto, VlanTci, CtState, CtIpProto, IcmpType, IcmpCode, IpFrag] {
            let (value, mask) = matches.get(field);
            known.learn(field, value, mask);
        }
        known
    }

    pub fn follow(&mut self, action: &Action) {
        match *action {
            Action::PushVlan(_) => self.tags += 1,
            Action::PopVlan => self.tags = self.tags.saturating_sub(1),
            Action::PushMpls(kind) | Action::PopMpls(kind) => (self.eth_type, self.protocol) = (kind, 0),
            Action::PushPbb(kind) => (self.eth_type, self.protocol, self.tags) = (kind, 0, 0),
            Action::PopPbb => (self.eth_type, self.protocol, self.tags) = (0, 0, 0),
            Action::Set { field: Field::VlanTci, value, mask } if mask as u16 & VLAN_PRESENT != 0 => {
                self.learn(Field::VlanTci, value, mask);
            }
            Action::Set { field: field @ (Field::EthType | Field::IpProto), value, mask } => {
                self.learn(field, value, mask)
            }
            _ => {}
        }
    }
}
