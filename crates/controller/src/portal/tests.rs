use std::net::IpAddr;

use weir_policy::{Action, Policy};

use super::*;
use crate::Stored;

const POLICY: &str = "
version: 1
fabric: { switches: { s: { dpid: 1 } } }
portal: { groups: [finance, bosses] }
rules:
  - { name: wiki, from: 10.1.0.0/16, service: tcp/80, action: allow, offer: { users: any, for: 1h } }
  - { name: erp, service: tcp/443, action: allow, offer: { users: finance, for: 1h, approval: bosses } }
expect:
  - { from: 10.1.0.1, service: tcp/80, is: deny }
  - { from: 10.1.0.1, service: tcp/443, is: deny }
  - { from: 10.1.0.2, service: tcp/80, is: deny }";

fn policy(text: &str) -> Policy {
    weir_policy::parse("p.yaml", text).unwrap()
}

fn address(last: u8) -> IpAddr {
    [10, 1, 0, last].into()
}

fn person(name: &str, groups: &[&str]) -> Person {
    Person { name: name.into(), groups: groups.iter().map(|&group| group.into()).collect(), address: address(1) }
}

#[derive(Default)]
struct Books {
    ledger: Ledger,
    store: Stored,
}

impl Books {
    /// The ledger is then read anew, as by the next master.
    fn commit(&mut self, work: impl FnOnce(&Ledger) -> Result<Change, Refusal>) -> Result<Vec<Act>, Refusal> {
        let change = work(&self.ledger)?;
        assert!(change.writes.len() <= 120);
        for (key, value) in change.writes {
            self.ledger.apply(&key, value.as_deref());
            self.store.remove(&key);
            self.store.extend(value.map(|value| (key, value)));
        }
        let mut next = Ledger::default();
        self.store.iter().for_each(|(key, value)| assert!(next.apply(key, Some(value)), "{key}"));
        let old = std::mem::replace(&mut self.ledger, next);
        assert_eq!(
            (&old.users, &old.sessions, &old.grants),
            (&self.ledger.users, &self.ledger.sessions, &self.ledger.grants)
        );
        Ok(change.entries.iter().map(|entry| entry.act).collect())
    }

    /// For each of the policy's expectations.
    fn allowed(&self, policy: &Policy, now: u64) -> Vec<bool> {
        let enforced = self.ledger.enforced(policy, now);
        policy.expectations.iter().map(|test| enforced.decide(&test.traffic).action == Action::Allow).collect()
    }
}

#[test]
fn a_grant_is_for_one_address_one_rule_and_its_time() {
    let (mut books, policy, ann) = (Books::default(), policy(POLICY), person("ann", &[]));
    let mut ask = |who: &Person, rule, seconds| books.commit(|ledger| ledger.request(&policy, who, rule, seconds, 100));
    assert_eq!(ask(&ann, "erp", 60), Err(Refusal::NotOffered));
    assert_eq!([ask(&ann, "wiki", 0), ask(&ann, "wiki", 3601)], [Err(Refusal::WrongTime), Err(Refusal::WrongTime)]);
    assert_eq!(ask(&Person { address: [10, 9, 0, 1].into(), ..ann.clone() }, "wiki", 60), Err(Refusal::WrongAddress));
    assert_eq!([ask(&ann, "wiki", 60), ask(&ann, "wiki", 60)], [Ok(vec![Act::Granted]), Err(Refusal::AlreadyAsked)]);
    assert_eq!((books.allowed(&policy, 159), books.allowed(&policy, 160)), (vec![true, false, false], vec![false; 3]));
    assert_eq!(
        books.commit(|ledger| ledger.end(&policy, &person("bob", &["bosses"]), 1, 101)),
        Err(Refusal::NoSuchGrant)
    );
    assert_eq!(books.commit(|ledger| Ok(ledger.review(&policy, 159))), Ok(vec![]));
    assert_eq!(books.commit(|ledger| Ok(ledger.review(&policy, 160))), Ok(vec![Act::Expired]));
    assert!(books.ledger.grants.is_empty());
}

#[test]
fn only_another_of_the_right_group_approves() {
    let (mut books, policy) = (Books::default(), policy(POLICY));
    let (ann, boss) = (person("ann", &["finance", "bosses"]), person("bob", &["bosses"]));
    assert_eq!(books.commit(|ledger| ledger.request(&policy, &ann, "erp", 60, 0)), Ok(vec![Act::Requested]));
    assert_eq!(books.allowed(&policy, 1), [false; 3]);
    let mut approve = |who: &Person, now| books.commit(|ledger| ledger.approve(&policy, who, 1, now));
    assert_eq!(approve(&ann, 1), Err(Refusal::OwnRequest));
    assert_eq!(approve(&person("cy", &["finance"]), 1), Err(Refusal::NoSuchGrant));
    assert_eq!(approve(&boss, 86_400), Err(Refusal::NoSuchGrant));
    // A second approval would begin the time again.
    assert_eq!([approve(&boss, 500), approve(&boss, 550)], [Ok(vec![Act::Approved]), Err(Refusal::NoSuchGrant)]);
    assert_eq!((books.allowed(&policy, 559), books.allowed(&policy, 560)), (vec![false, true, false], vec![false; 3]));
    assert_eq!(books.commit(|ledger| ledger.end(&policy, &boss, 1, 510)), Ok(vec![Act::Ended]));
    books.commit(|ledger| ledger.request(&policy, &ann, "erp", 60, 520)).unwrap();
    assert_eq!(books.commit(|ledger| ledger.end(&policy, &boss, 4, 521)), Ok(vec![Act::Refused]));
}

#[test]
fn a_grant_lasts_only_while_the_policy_would_give_it() {
    let (mut books, first) = (Books::default(), policy(POLICY));
    books.commit(|ledger| ledger.request(&first, &person("ann", &[]), "wiki", 3600, 0)).unwrap();
    let edits = [
        ("name: wiki", "name: docs", Act::Withdrawn),
        ("users: any", "users: bosses", Act::Withdrawn),
        ("any, for: 1h", "any, for: 1h, approval: bosses", Act::Withdrawn),
        ("any, for: 1h", "any, for: 1m", Act::Expired),
    ];
    assert!(books.allowed(&first, 60)[0]);
    for (old, new, act) in edits {
        let edited = policy(&POLICY.replace(old, new));
        assert_eq!((books.allowed(&edited, 60)[0], books.ledger.review(&edited, 60).entries[0].act), (false, act));
    }
}

#[test]
fn a_users_sessions_and_grants_go_with_the_account() {
    let (mut books, policy) = (Books::default(), policy(&POLICY.replace(", approval: bosses", "")));
    let set =
        |books: &mut Books, group: &str| books.commit(|it| it.set_user(&policy, "Ann", "h".into(), &[group.into()], 0));
    assert_eq!(set(&mut books, "sales"), Err(Refusal::NoSuchGroup("sales".into())));
    assert_eq!(set(&mut books, "finance"), Ok(vec![Act::UserAdded]));
    assert_eq!(books.commit(|ledger| ledger.sign_in("ann", "old", "0", address(1), 0)), Err(Refusal::NoSuchUser));
    for nth in 0..9 {
        books.commit(|ledger| ledger.sign_in("ann", "h", &nth.to_string(), address(1), nth)).unwrap();
    }
    let is_in = |books: &Books, digest, now| books.ledger.signed_in(digest, address(1), now).is_some();
    assert_eq!(
        [("0", 9), ("1", 9), ("1", SESSION_SECONDS + 1)].map(|(it, now)| is_in(&books, it, now)),
        [false, true, false]
    );

    books.ledger.audited = MAX_ENTRIES;
    for last in 1..=MAX_GRANTS_PER_USER as u8 + 1 {
        let ann = books.ledger.signed_in("8", address(last), 9).unwrap();
        let asked = books.commit(|ledger| ledger.request(&policy, &ann, "erp", 60, 9));
        assert_eq!(asked.is_ok(), usize::from(last) <= MAX_GRANTS_PER_USER);
    }
    assert!(!books.store.contains_key(&format!("{AUDIT}{:020}", 1)), "the oldest entry has made room");
    assert!(books.allowed(&policy, 10)[1]);
    let removal = books.ledger.remove_user("ann", 10).unwrap();
    assert_eq!(set(&mut books, "bosses"), Ok(vec![Act::UserChanged]));
    assert!(!books.allowed(&policy, 10)[1] && !is_in(&books, "8", 10));
    assert_eq!(books.commit(|_| Ok(removal)).unwrap().len(), MAX_GRANTS_PER_USER + 1);
    assert!(books.ledger.users.is_empty() && books.ledger.grants.is_empty());
    assert_eq!(books.commit(|ledger| ledger.remove_user("ann", 11)), Err(Refusal::NoSuchUser));
}

#[test]
fn a_damaged_record_is_told_and_counts_as_removed() {
    let mut books = Books::default();
    books.commit(|ledger| ledger.set_user(&policy(POLICY), "ann", "h".into(), &[], 0)).unwrap();
    for key in ["users/ann", "sessions/1", "grants/1", "audited", "secret"] {
        assert!(!books.ledger.apply(&format!("{LEDGER}{key}"), Some(b"{")), "{key}");
    }
    assert!(books.ledger.users.is_empty() && books.ledger.audited == 1);
}

/// Guesses as often as it is let, for an hour. Gives how often that was, and in how many seconds `ann` was kept out at a
/// new address.
fn guess(attempts: &mut Attempts, name: impl Fn(usize) -> String, from: std::ops::Range<u8>) -> (usize, usize) {
    let (mut guesses, mut kept_out) = (0, 0);
    for now in 0..3600 {
        for from in from.clone().map(address) {
            while attempts.allows(&name(guesses), from, false, now) {
                attempts.fail(&name(guesses), from, false, now);
                guesses += 1;
            }
        }
        kept_out += usize::from(!attempts.allows("ann", address(200), false, now));
        assert!(attempts.allows("ann", address(201), true, now));
    }
    (guesses, kept_out)
}

#[test]
fn guessing_is_slow_and_locks_nobody_out() {
    assert_eq!(guess(&mut Attempts::default(), |_| "ann".into(), 1..2), (5 + 59, 0));
    assert_eq!(guess(&mut Attempts::default(), |nth| format!("user{nth}"), 1..2), (20 + 239, 0));
    let mut attempts = Attempts::default();
    assert_eq!(guess(&mut attempts, |_| "ann".into(), 1..9).0, 20 + 239);
    assert!(attempts.allows("ann", address(200), false, 3615));
    (0..5).for_each(|_| attempts.fail("ann", address(201), true, 4000));
    assert_eq!([4059, 4060].map(|now| attempts.allows("ann", address(201), true, now)), [false, true]);
}
