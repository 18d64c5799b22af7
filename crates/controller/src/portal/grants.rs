//! Asking for a service, deciding, and what the policy then is.

use std::collections::HashMap;

use weir_policy::{Axis, Offer, Policy};

use super::{Act, Change, Entry, Grant, Ledger, Person, Refusal};

pub const MAX_GRANTS: usize = 10_000;
/// Also the most that end in one change.
pub const MAX_GRANTS_PER_USER: usize = 32;
/// How long a request waits for approval.
const PENDING_SECONDS: u64 = 24 * 3600;
const SESSIONS_PER_CHANGE: usize = 16;

fn offer_of<'a>(policy: &'a Policy, grant: &Grant) -> Option<&'a Offer> {
    policy.offers().find(|(rule, _)| *rule.name == *grant.rule).map(|(_, offer)| offer)
}

fn offers(policy: &Policy) -> HashMap<&str, &Offer> {
    policy.offers().map(|(rule, offer)| (&*rule.name, offer)).collect()
}

impl Grant {
    /// An offer that has been shortened shortens its grants.
    pub fn until(&self, offer: &Offer) -> Option<u64> {
        Some(self.since?.saturating_add(self.seconds.min(offer.longest.as_secs())))
    }
}

impl Ledger {
    /// Turns a service on for the person's address, or asks for approval.
    pub fn request(
        &self,
        policy: &Policy,
        person: &Person,
        rule: &str,
        seconds: u64,
        now: u64,
    ) -> Result<Change, Refusal> {
        let offered = policy.offers().find(|(own, offer)| *own.name == *rule && offer.is_for(&person.groups));
        let (offered, offer) = offered.ok_or(Refusal::NotOffered)?;
        let Person { name, groups, address } = person.clone();
        if !offered.may_serve(address) {
            return Err(Refusal::WrongAddress);
        } else if !(1..=offer.longest.as_secs()).contains(&seconds) {
            return Err(Refusal::WrongTime);
        } else if self.grants_of(&name).any(|grant| grant.rule == rule && grant.address == address) {
            return Err(Refusal::AlreadyAsked);
        } else if self.grants_of(&name).count() >= MAX_GRANTS_PER_USER {
            return Err(Refusal::Full(MAX_GRANTS_PER_USER, "grants of yours"));
        } else if self.grants.len() >= MAX_GRANTS {
            return Err(Refusal::Full(MAX_GRANTS, "grants"));
        }
        let (mut change, since) = (self.change(), offer.approvers.is_empty().then_some(now));
        let (id, rule) = (change.next_number(), rule.into());
        let grant = Grant { id, user: name, groups, rule, address, asked: now, seconds, since, approver: None };
        change.keep_grant(&grant, if since.is_some() { Act::Granted } else { Act::Requested }, person, now);
        Ok(change)
    }

    /// The time that was asked for begins now.
    pub fn approve(&self, policy: &Policy, person: &Person, id: u64, now: u64) -> Result<Change, Refusal> {
        let grant = self.grants.get(&id).filter(|grant| grant.since.is_none()).ok_or(Refusal::NoSuchGrant)?;
        let offer = offer_of(policy, grant);
        if grant.user == person.name {
            return Err(Refusal::OwnRequest);
        } else if !offer.is_some_and(|offer| offer.is_approved_by(&person.groups))
            || self.lapse(grant, offer, now).is_some()
        {
            return Err(Refusal::NoSuchGrant);
        }
        let (mut change, approver) = (self.change(), Some(person.name.clone()));
        change.keep_grant(&Grant { since: Some(now), approver, ..grant.clone() }, Act::Approved, person, now);
        Ok(change)
    }

    /// Its user can end a grant or a request, and so can whoever may approve it.
    pub fn end(&self, policy: &Policy, person: &Person, id: u64, now: u64) -> Result<Change, Refusal> {
        let grant = self.grants.get(&id).ok_or(Refusal::NoSuchGrant)?;
        let is_own = grant.user == person.name;
        if !is_own && !offer_of(policy, grant).is_some_and(|offer| offer.is_approved_by(&person.groups)) {
            return Err(Refusal::NoSuchGrant);
        }
        let (mut change, act) =
            (self.change(), if is_own || grant.since.is_some() { Act::Ended } else { Act::Refused });
        change.end_grant(grant, act, Some(&person.name), now);
        Ok(change)
    }

    pub fn revoke(&self, id: u64, now: u64) -> Result<Change, Refusal> {
        let mut change = self.change();
        change.end_grant(self.grants.get(&id).ok_or(Refusal::NoSuchGrant)?, Act::Revoked, None, now);
        Ok(change)
    }

    /// Clears away some of what has lapsed. Enforcement does not wait for that.
    pub fn review(&self, policy: &Policy, now: u64) -> Change {
        let (mut change, offers) = (self.change(), offers(policy));
        let lapsed =
            self.grants.values().filter_map(|it| Some((it, self.lapse(it, offers.get(&*it.rule).copied(), now)?)));
        lapsed.take(MAX_GRANTS_PER_USER).for_each(|(grant, act)| change.end_grant(grant, act, None, now));
        let over = self.sessions.iter().filter(|(_, session)| session.until <= now);
        over.take(SESSIONS_PER_CHANGE).for_each(|(digest, _)| change.end_session(digest));
        change
    }

    /// The grants and requests that have not lapsed, each with its offer.
    pub fn standing<'a>(&'a self, policy: &'a Policy, now: u64) -> impl Iterator<Item = (&'a Grant, &'a Offer)> {
        let offers = offers(policy);
        let offered = self.grants.values().filter_map(move |grant| Some((grant, *offers.get(&*grant.rule)?)));
        offered.filter(move |&(grant, offer)| self.lapse(grant, Some(offer), now).is_none())
    }

    pub fn in_force<'a>(&'a self, policy: &'a Policy, now: u64) -> impl Iterator<Item = &'a Grant> {
        self.standing(policy, now).map(|(grant, _)| grant).filter(|grant| grant.since.is_some())
    }

    /// The policy with the grants in it.
    pub fn enforced(&self, policy: &Policy, now: u64) -> Policy {
        let mut clients: HashMap<&str, Vec<u128>> = HashMap::new();
        for grant in self.in_force(policy, now) {
            clients.entry(&grant.rule).or_default().push(Axis::address(grant.address));
        }
        let mut enforced = policy.clone();
        for rule in enforced.rules.iter_mut().filter(|rule| rule.offer.is_some()) {
            rule.grant(clients.get(&*rule.name).into_iter().flatten().map(|&client| client..=client).collect());
        }
        enforced
    }

    pub(super) fn grants_of(&self, name: &str) -> impl Iterator<Item = &Grant> {
        self.grants.values().filter(move |grant| grant.user == name)
    }

    fn lapse(&self, grant: &Grant, offer: Option<&Offer>, now: u64) -> Option<Act> {
        let groups = self.users.get(&grant.user).map_or(&grant.groups, |user| &user.groups);
        let is_unapproved = grant.since.is_some() && grant.approver.is_none();
        let is_waiting = grant.since.is_none();
        match offer.filter(|offer| offer.is_for(groups)) {
            Some(offer) if if offer.approvers.is_empty() { is_waiting } else { is_unapproved } => Some(Act::Withdrawn),
            Some(offer) => {
                let end = grant.until(offer).unwrap_or(grant.asked.saturating_add(PENDING_SECONDS));
                (end <= now).then_some(Act::Expired)
            }
            None => Some(Act::Withdrawn),
        }
    }
}

impl Change {
    fn keep_grant(&mut self, grant: &Grant, act: Act, by: &Person, now: u64) {
        self.set(format_args!("grants/{}", grant.id), Some(grant));
        self.log(Entry { seconds: Some(grant.seconds), ..entry(grant, act, Some(&by.name), now) });
    }

    pub(super) fn end_grant(&mut self, grant: &Grant, act: Act, by: Option<&str>, now: u64) {
        self.set(format_args!("grants/{}", grant.id), None::<&Grant>);
        self.log(entry(grant, act, by, now));
    }
}

fn entry(grant: &Grant, act: Act, by: Option<&str>, time: u64) -> Entry {
    let Grant { id, user, rule, address, .. } = grant.clone();
    let (by, grant, rule, address) = (by.map(Into::into), Some(id), Some(rule), Some(address));
    Entry { time, act, user, by, grant, rule, address, ..Entry::default() }
}
