//! What a peer settles for its own connection: the version, its role, and what it is told.

use super::Agent;
use super::peer::Peer;
use super::requests::Call;
use crate::error::{BadRequest, HelloFailed, Refusal, RoleRequestFailed, SwitchConfigFailed};
use crate::message::numbers::{packet_in_format, role, topic};
use crate::message::{Body, Config, ErrorMessage, Extension, Header, Message, Role, RoleStatus, Subscription, VERSION};

impl Peer {
    pub(super) fn greet(&mut self, header: Header, hello: &[u8]) {
        let listed = match Message::decode(hello) {
            Ok(Message { body: Body::Hello(hello), .. }) => hello.versions(),
            _ => None,
        };
        let versions = listed.unwrap_or_else(|| (1..=header.version).collect());
        self.is_open = versions.contains(&VERSION);
        if !self.is_open {
            let names: Vec<_> = versions.iter().filter_map(|it| Some(format!("1.{}", it.checked_sub(1)?))).collect();
            let offer = if names.is_empty() { "no version".into() } else { names.join(", ") };
            let advice = "ovs-ofctl needs -O OpenFlow13";
            self.turn_away(header, format!("weir speaks only OpenFlow 1.3, and the peer offers {offer} ({advice})"));
        }
    }

    /// The error has a version that the peer can read.
    pub(super) fn turn_away(&mut self, header: Header, why: String) {
        let error = ErrorMessage { code: Refusal::from(HelloFailed::Incompatible).code, data: why.clone().into() };
        self.send(&Message { version: header.version.clamp(1, VERSION), xid: header.xid, body: Body::Error(error) });
        self.ending = Some(why);
    }

    pub(super) fn configure(&mut self, config: &Config) -> Result<(), Refusal> {
        if config.flags != 0 {
            return Err(SwitchConfigFailed::BadFlags.because("fragments can only be handled as `normal`"));
        }
        self.miss_send_len = config.miss_send_len;
        Ok(())
    }

    pub(super) fn set_packet_in_format(&mut self, format: u32) -> Result<(), Refusal> {
        if ![packet_in_format::STANDARD, packet_in_format::NICIRA_2].contains(&format) {
            return Err(BadRequest::Eperm.because("the formats of packet-ins are standard and nxt_packet_in2"));
        }
        self.packet_in_format = format;
        Ok(())
    }

    pub(super) fn subscribe(&mut self, subscription: Subscription) -> Result<(), Refusal> {
        if subscription.topics & !(topic::ALERTS | topic::DETAILS | topic::NOTES) != 0 {
            return Err(BadRequest::BadExpType.because("there is no such topic"));
        }
        self.subscription = subscription;
        Ok(())
    }
}

impl Agent {
    pub(super) fn change_role(&mut self, call: &Call, Role { role, generation }: Role) -> Result<Role, Refusal> {
        match role {
            role::NO_CHANGE | role::EQUAL => {}
            role::MASTER | role::SLAVE => {
                // Generations wrap around.
                if self.generation.is_some_and(|last| generation.wrapping_sub(last).cast_signed() < 0) {
                    return Err(RoleRequestFailed::Stale.into());
                }
                self.generation = Some(generation);
            }
            _ => return Err(RoleRequestFailed::BadRole.into()),
        }
        let caller = self.peers[call.seat].id;
        for peer in &mut self.peers {
            if peer.id == caller && role != role::NO_CHANGE {
                peer.role = role;
            } else if role == role::MASTER && peer.role == role::MASTER && peer.is_live() {
                peer.role = role::SLAVE;
                let status = RoleStatus { role: role::SLAVE, generation, ..RoleStatus::default() };
                peer.report(&Message::new(0, Extension::RoleStatus(status)));
            }
        }
        Ok(Role { role: self.peers[call.seat].role, generation: self.generation.unwrap_or(u64::MAX) })
    }

    /// `forbidden` is how a switch that is read-only refuses this kind of request.
    pub(super) fn may_change(&self, call: &Call, forbidden: impl Into<Refusal>) -> Result<(), Refusal> {
        if self.peers[call.seat].role == role::SLAVE {
            return Err(BadRequest::IsSlave.into());
        }
        self.settings.read_only.map_or(Ok(()), |why| Err(forbidden.into().because(why)))
    }
}
