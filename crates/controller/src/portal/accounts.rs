//! Local users, and their sessions.

use std::net::IpAddr;

use weir_policy::Policy;

use super::{Act, Change, Entry, Ledger, Person, Refusal, Session, User};

pub const MAX_USERS: usize = 10_000;
pub const SESSION_SECONDS: u64 = 12 * 3600;
/// Of one user. The oldest makes room.
const MAX_SESSIONS: usize = 8;
const MAX_ADDRESSES: usize = 8;

/// In lower case, so that nobody is two people.
pub fn user_name(text: &str) -> Result<String, Refusal> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-@+".contains(&byte);
    let is_name = text.len() <= 128 && text.bytes().all(is_allowed) && text.starts_with(|first| first != '.');
    is_name.then(|| text.to_ascii_lowercase()).ok_or(Refusal::BadName)
}

impl Ledger {
    /// A user of that name is replaced, and signed out.
    pub fn set_user(
        &self,
        policy: &Policy,
        name: &str,
        hash: String,
        groups: &[String],
        now: u64,
    ) -> Result<Change, Refusal> {
        let (name, mut change) = (user_name(name)?, self.change());
        let known = policy.portal.as_ref().map_or(&[][..], |portal| &portal.groups);
        if let Some(stray) = groups.iter().find(|group| !known.contains(group)) {
            return Err(Refusal::NoSuchGroup(stray.clone()));
        }
        let before = self.users.get(&name);
        if before.is_none() && self.users.len() >= MAX_USERS {
            return Err(Refusal::Full(MAX_USERS, "users"));
        }
        let groups = Vec::from_iter(known.iter().filter(|group| groups.contains(group)).cloned());
        let addresses = before.map(|user| user.addresses.clone()).unwrap_or_default();
        change.set(format_args!("users/{name}"), Some(&User { hash, groups: groups.clone(), addresses }));
        self.sessions_of(&name).for_each(|(digest, _)| change.end_session(digest));
        let act = if before.is_some() { Act::UserChanged } else { Act::UserAdded };
        change.log(Entry { time: now, act, user: name, groups: Some(groups), ..Entry::default() });
        Ok(change)
    }

    /// It also ends the grants of a proxy's user, who has no account.
    pub fn remove_user(&self, name: &str, now: u64) -> Result<Change, Refusal> {
        let (name, mut change) = (user_name(name)?, self.change());
        self.grants_of(&name).for_each(|grant| change.end_grant(grant, Act::Revoked, None, now));
        if change.entries.is_empty() && !self.users.contains_key(&name) {
            return Err(Refusal::NoSuchUser);
        }
        change.set(format_args!("users/{name}"), None::<&User>);
        self.sessions_of(&name).for_each(|(digest, _)| change.end_session(digest));
        change.log(Entry { time: now, act: Act::UserRemoved, user: name, ..Entry::default() });
        Ok(change)
    }

    /// `hash` is the one that the password has fitted. The user may have been given another meanwhile.
    pub fn sign_in(&self, name: &str, hash: &str, digest: &str, address: IpAddr, now: u64) -> Result<Change, Refusal> {
        let mut user = self.users.get(name).filter(|user| user.hash == hash).ok_or(Refusal::NoSuchUser)?.clone();
        user.addresses.retain(|&known| known != address);
        user.addresses.insert(0, address);
        user.addresses.truncate(MAX_ADDRESSES);
        let (mut change, mut sessions) = (self.change(), Vec::from_iter(self.sessions_of(name)));
        change.set(format_args!("users/{name}"), Some(&user));
        sessions.sort_by_key(|(_, session)| session.until);
        sessions.iter().rev().skip(MAX_SESSIONS - 1).for_each(|(digest, _)| change.end_session(digest));
        change
            .set(format_args!("sessions/{digest}"), Some(&Session { user: name.into(), until: now + SESSION_SECONDS }));
        Ok(change)
    }

    pub fn sign_out(&self, digest: &str) -> Change {
        let mut change = self.change();
        if self.sessions.contains_key(digest) {
            change.end_session(digest);
        }
        change
    }

    pub fn signed_in(&self, digest: &str, address: IpAddr, now: u64) -> Option<Person> {
        let name = &self.sessions.get(digest).filter(|session| now < session.until)?.user;
        Some(Person { name: name.clone(), groups: self.users.get(name)?.groups.clone(), address })
    }

    fn sessions_of(&self, name: &str) -> impl Iterator<Item = (&String, &Session)> {
        self.sessions.iter().filter(move |(_, session)| session.user == name)
    }
}

impl Change {
    pub(super) fn end_session(&mut self, digest: &str) {
        self.set(format_args!("sessions/{digest}"), None::<&Session>);
    }
}
