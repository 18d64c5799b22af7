use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::{End, Name, Source};

const SERVER_DNS: Subject = Subject::Name(End::Server, Source::Dns);
const CLIENT_DHCP: Subject = Subject::Name(End::Client, Source::Dhcp);

fn text(parts: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(select(parts), 1..4).prop_map(|parts| parts.join("."))
}

fn values(parts: &'static [&'static str]) -> impl Strategy<Value = (Subject, String)> {
    prop_oneof![
        1 => select(&["tls", "unknown", "undecided"][..]).prop_map(|app| (Subject::App, app.to_owned())),
        1 => select(&["a", "b"][..]).prop_map(|class| (Subject::Class, class.to_owned())),
        4 => (select(&[Subject::Host, SERVER_DNS, CLIENT_DHCP][..]), text(parts)),
    ]
}

fn labels() -> impl Strategy<Value = Arc<Label>> {
    let condition = values(&["a", "b", "ab", "*", "a*", "?", "*b"])
        .prop_map(|(subject, value)| Condition::new(subject, &value).unwrap());
    let parts = (prop::collection::vec(condition, 0..3), prop::collection::vec(memberships(), 0..3));
    parts.prop_filter_map("it is empty", |(conditions, sets)| {
        Label::with_sets(conditions, sets.into_iter().map(|(membership, _)| membership).collect()).map(Arc::new)
    })
}

/// Each with its members as conditions of their own.
fn memberships() -> impl Strategy<Value = (Membership, Vec<Condition>)> {
    (prop::collection::vec(values(&["a", "b", "ab", "a", "b", "*", "a*"]), 1..9), any::<bool>()).prop_map(
        |(values, is_negated)| {
            let subject = values[0].0;
            let own = values.iter().filter(|(about, _)| *about == subject);
            let members: Vec<_> = own.map(|(_, value)| Condition::new(subject, value).unwrap()).collect();
            let set = Arc::new(Set::new(subject, members.iter().map(|member| member.pattern.clone()).collect()));
            (Membership { set, is_negated }, members)
        },
    )
}

fn facts() -> impl Strategy<Value = Facts> {
    prop::collection::vec(values(&["a", "b", "ab"]), 0..8).prop_map(|values| {
        let mut facts = Facts::default();
        values.iter().for_each(|(subject, value)| facts.insert(*subject, value));
        facts
    })
}

proptest! {
    #[test]
    fn the_index_finds_what_a_scan_does(labels in prop::collection::vec(labels(), 0..60), facts in facts()) {
        let mut scanned: Vec<u64> = labels.iter().filter(|label| label.holds(&facts)).map(|label| label.id()).collect();
        scanned.sort_unstable();
        scanned.dedup();
        prop_assert_eq!(LabelIndex::new(&labels).find(&facts), scanned);
    }

    #[test]
    fn a_set_holds_if_a_member_does((membership, members) in memberships(), facts in facts()) {
        prop_assert_eq!(membership.holds(&facts), members.iter().any(|member| member.holds(&facts)) != membership.is_negated);
    }

    #[test]
    fn stored_facts_come_back(facts in facts(), room in 0..40usize) {
        prop_assert_eq!(Facts::from_bytes(&facts.to_bytes(usize::MAX)), Some(facts.clone()));
        let cut = facts.to_bytes(room);
        prop_assert!(cut.len() <= room && Facts::from_bytes(&cut).is_some());
    }

    #[test]
    fn damaged_facts_do_no_harm(facts in facts(), at: prop::sample::Index, byte in 0..12u8) {
        let mut bytes = facts.to_bytes(usize::MAX);
        *at.get_mut(&mut bytes) = byte;
        crate::stored::fuzz(&bytes);
    }
}

#[test]
fn a_pattern_for_subdomains_matches_only_those() {
    let condition = Condition::new(Subject::Host, "*.Example.ORG.").unwrap();
    let holds = |host: &str| condition.holds(&Facts { host: Some(host.into()), ..Facts::default() });
    assert_eq!(["a.example.org", "a.b.example.org", "a.example.org."].map(holds), [true; 3]);
    assert_eq!(["example.org", "badexample.org", "a.example.org.test"].map(holds), [false; 3]);
}

#[test]
fn a_device_has_its_latest_name_and_resolved_names_stay() {
    let name = |source, text: &str| Name { end: End::Server, source, text: text.into() };
    let mut facts = Facts::default();
    facts.rename(vec![name(Source::Dhcp, "old"), name(Source::Lldp, "kept"), name(Source::Dns, "first")]);
    facts.rename(vec![name(Source::Dhcp, "new")]);
    (0..99).for_each(|number| facts.rename(vec![name(Source::Dns, &number.to_string())]));
    let texts: Vec<&str> = facts.names.iter().map(|name| &*name.text).collect();
    assert_eq!((&texts[..3], texts.last(), texts.len()), (&["kept", "first", "new"][..], Some(&"98"), 19));
}
