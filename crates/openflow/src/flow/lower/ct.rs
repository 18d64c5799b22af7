//! `ct`, and the actions within it.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use weir_engine::{Action, Ct, Nat, NatRange, ct_state};

use super::fields::{Assignment, resolve};
use super::{Lowering, NO_TABLE, bad_argument};
use crate::error::{BadAction, Refusal};
use crate::flow::{Nicira, WireAction, WireCt, WireNat, WireSlice};
use crate::text::needs::Need;
use crate::text::{MAX_EXEC, is_of_connection};

const ONLY_MARKS: &str = "inside ct(), actions can only set ct_mark and ct_label";

impl Lowering<'_, '_> {
    pub(super) fn ct(&self, wire: &WireCt) -> Result<Ct, Refusal> {
        self.require(Need::Ip, "ct")?;
        if wire.alg != 0 {
            return bad_argument("`alg` is not supported: weir has no protocol helpers");
        }
        if wire.flags & !(WireCt::COMMIT | WireCt::FORCE) != 0 {
            return bad_argument("`ct` has no such flag");
        }
        let mut ct = Ct {
            commit: wire.flags & WireCt::COMMIT != 0,
            force: wire.flags & WireCt::FORCE != 0,
            table: Some(wire.table).filter(|&table| table != NO_TABLE),
            ..Ct::default()
        };
        match wire.zone_field.map(|field| WireSlice::packed(wire.zone, field)) {
            None => ct.zone = wire.zone,
            Some(slice) if slice.bits == 16 => ct.zone_from = Some(self.source(slice)?),
            Some(_) => return Err(BadAction::BadSetLen.because("a zone has 16 bits")),
        }
        for action in &wire.actions {
            match action {
                WireAction::Nicira(Nicira::Nat(nat)) if ct.nat.is_none() => ct.nat = Some(self.nat(nat)?),
                _ if ct.exec.len() == MAX_EXEC => return Err(BadAction::TooMany.into()),
                _ => ct.exec.push(self.marking(action)?),
            }
        }
        let needs_commit = ct.force || !ct.exec.is_empty() || ct.nat.as_ref().is_some_and(|nat| *nat != Nat::Existing);
        if needs_commit && !ct.commit {
            return bad_argument("`force`, `exec` and a new mapping need `commit`");
        }
        if ct.commit && self.known.ct_set & ct_state::INVALID != 0 {
            return Err(
                BadAction::MatchInconsistent.because("the rule matches invalid packets, which cannot be committed")
            );
        }
        Ok(ct)
    }

    fn marking(&self, action: &WireAction) -> Result<Action, Refusal> {
        let set = |Assignment { target, value, mask }| Action::Set { field: target.name.field, value, mask };
        let action = match *action {
            WireAction::SetField(ref oxm) | WireAction::Nicira(Nicira::Load2(ref oxm)) => set(Assignment::of(oxm)?),
            WireAction::Nicira(Nicira::Load { to, value }) => set(Assignment::load(to, value.into())?),
            WireAction::Nicira(Nicira::Move { from, to }) => {
                Action::Move { from: self.source(from)?, to: resolve(to)?.1 }
            }
            _ => return bad_argument(ONLY_MARKS),
        };
        match action {
            Action::Set { field, .. } if is_of_connection(field) => Ok(action),
            Action::Move { to, .. } if is_of_connection(to.field) => Ok(action),
            _ => bad_argument(ONLY_MARKS),
        }
    }

    fn nat(&self, nat: &WireNat) -> Result<Nat, Refusal> {
        let v4 = span(nat.ipv4.map(|end| end.map(IpAddr::V4)))?;
        let v6 = span(nat.ipv6.map(|end| end.map(IpAddr::V6)))?;
        match (&v4, &v6) {
            (Some(_), Some(_)) => bad_argument("`nat` takes addresses of one IP version")?,
            (Some(_), None) => self.require(Need::Ipv4, "nat")?,
            (None, Some(_)) => self.require(Need::Ipv6, "nat")?,
            (None, None) => {}
        }
        // Zeros ask for no change.
        let range = NatRange {
            addresses: v4.or(v6).filter(|addresses| !addresses.end().is_unspecified()),
            ports: span(nat.ports)?.filter(|ports| *ports.end() != 0),
            random: nat.flags & WireNat::RANDOM != 0,
            persistent: nat.flags & WireNat::PERSISTENT != 0,
        };
        match nat.flags & !(WireNat::RANDOM | WireNat::PERSISTENT | WireNat::HASH) {
            _ if range.random && nat.flags & WireNat::HASH != 0 => {
                bad_argument("`hash` and `random` exclude each other")
            }
            WireNat::SOURCE => Ok(Nat::Source(range)),
            WireNat::DESTINATION => Ok(Nat::Destination(range)),
            _ if *nat == WireNat::default() => Ok(Nat::Existing),
            _ => bad_argument("the arguments of `nat` need either `src` or `dst`"),
        }
    }
}

fn span<T: Copy + PartialOrd>(ends: [Option<T>; 2]) -> Result<Option<RangeInclusive<T>>, Refusal> {
    match ends {
        [None, None] => Ok(None),
        [Some(only), None] => Ok(Some(only..=only)),
        [Some(first), Some(last)] if first <= last => Ok(Some(first..=last)),
        _ => bad_argument("a range of `nat` ends before it starts"),
    }
}
