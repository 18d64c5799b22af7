//! Rules that the portal offers.

use weir_policy::{Action, Axis, EditKind, Flaw, Policy, Ranges, advise, diff, findings, parse};

const HEAD: &str = "version: 1\nfabric: { switches: { s: { dpid: 1 } } }\nports: { p: { interface: p } }\nportal: { groups: [finance, bosses] }\n";
const ERP: &str = "{ name: erp, from: 10.1.0.0/16, to: 10.2.0.1, service: tcp/443, action: allow, offer: { users: finance, for: 8h } }";
const TEST: &str = "expect: [{ from: 10.1.0.7, to: 10.2.0.1, service: tcp/443, is: deny }]";

fn policy(rules: &str) -> Policy {
    parse("p.yaml", &format!("{HEAD}rules: [{rules}]\n{TEST}")).unwrap()
}

#[test]
fn an_offered_rule_allows_only_the_clients_that_have_a_grant_and_that_it_names() {
    let mut policy = policy(ERP);
    let verdict = |policy: &Policy, client: &str| {
        let mut traffic = policy.expectations[0].traffic.clone();
        traffic.client.address = client.parse().unwrap();
        policy.decide(&traffic).action
    };
    assert_eq!(verdict(&policy, "10.1.0.7"), Action::Deny);
    let [inside, outside] = ["10.1.0.7", "10.9.0.7"].map(|text| text.parse().unwrap());
    policy.rules[0].grant(Ranges::one(Axis::address(inside)).union(&Ranges::one(Axis::address(outside))));
    let verdicts = ["10.1.0.7", "10.1.0.8", "10.9.0.7"].map(|client| verdict(&policy, client));
    assert_eq!(verdicts, [Action::Allow, Action::Deny, Action::Deny]);
    assert_eq!([inside, outside].map(|client| policy.rules[0].may_serve(client)), [true, false]);
}

#[test]
fn an_offered_rule_can_be_shadowed_and_shadows_nothing() {
    let kinds = |rules: String| Vec::from_iter(findings(&policy(&rules)).into_iter().map(|found| found.kind));
    assert_eq!(kinds(format!("{ERP}, {{ from: 10.1.0.7, to: 10.2.0.1, service: tcp/443, action: reject }}")), []);
    assert_eq!(kinds(format!("{{ to: 10.2.0.1, action: deny }}, {ERP}")), [Flaw::Shadowed(vec![0])]);
}

#[test]
fn a_diff_shows_an_offers_terms_and_what_its_grants_open() {
    let differences = |old: &str, new: &str| {
        let found = diff(&policy(old), &policy(new));
        (Vec::from_iter(found.settings.into_iter().map(|setting| setting.key)), found.changes.len())
    };
    assert_eq!(differences(ERP, ERP), (vec![], 0));
    assert_eq!(differences(ERP, &ERP.replace("8h", "9h")), (vec!["rules.erp.offer.for".into()], 0));
    let approved = ERP.replace("8h", "8h, approval: bosses");
    assert_eq!(differences(ERP, &approved), (vec!["rules.erp.offer.approval".into()], 0));
    // Another offer that holds the same traffic does not hide the change.
    let all = "{ name: all, action: allow, offer: { users: bosses, for: 1h } }";
    let wider = ERP.replace("tcp/443", "tcp/443-444");
    assert_eq!(differences(&format!("{all}, {ERP}"), &format!("{all}, {wider}")), (vec![], 1));
    assert_eq!(differences(ERP, &ERP.replace(", offer: { users: finance, for: 8h }", "")).1, 1);
}

#[test]
fn advice_names_the_offer_first() {
    let policy = policy(ERP);
    let edits = advise(&policy, &policy.expectations[0].traffic, None);
    assert_eq!(Vec::from_iter(edits.iter().map(|edit| edit.kind)), [EditKind::Grant, EditKind::Insert]);
    assert!(edits[0].summary.contains("`erp`") && edits[0].yaml == "offer: { users: finance, for: 8h }");
}

#[test]
fn mistakes_are_named() {
    let mistakes = [
        ("users: finance", "users: finanse", "unknown group of users"),
        ("8h", "8h, approval: any", "unknown group of users"),
        (", for: 8h", "", "needs `for`"),
        ("8h", "91d", "from 1s to 90d"),
        ("name: erp, ", "", "needs a `name`"),
        ("action: allow", "action: deny", "only for a rule that allows"),
        ("portal:", "#", "needs the section `portal`"),
        ("fabric:", "#", "needs the section `fabric`"),
        ("is: deny", "is: deny, granted: crm", "unknown offered rule"),
    ];
    for (right, wrong, said) in mistakes {
        let errors = parse("p.yaml", &format!("{HEAD}rules: [{ERP}]\n{TEST}").replace(right, wrong)).unwrap_err();
        assert!(errors.to_string().contains(said), "{errors}");
    }
}
