//! Small files that stand for large ones are refused.

use super::{read, refusals};

#[track_caller]
fn refused(body: &str, words: &str) {
    let errors = refusals(body);
    assert!(errors[0].message.contains(words), "{}", errors[0]);
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (1..=count).map(|number| line(number) + "\n").collect()
}

#[test]
fn aliases_count_as_what_they_stand_for() {
    let doubling = lines(30, |n| format!("  g{n}: &g{n} [*g{0}, *g{0}, *g{0}, *g{0}]", n - 1));
    refused(&format!("groups:\n  g0: &g0 {}\n{doubling}", "a".repeat(6400)), "values, with its aliases");
    let deepening = lines(30, |n| format!("  g{n}: &g{n} [*g{}]", n - 1));
    refused(&format!("groups:\n  g0: &g0 ::1\n{deepening}"), "nest more than");
}

#[test]
fn nesting_is_bounded() {
    refused(&format!("groups:\n  a: {}::1", "[".repeat(100)), "nest more than");
    refused(&format!("rules:\n{}a", "- ".repeat(100_000)), "nest more than");
    let downwards =
        |count| format!("groups:\n{}  g{}: ::1", lines(count, |n| format!("  g{n}: g{}", n + 1)), count + 1);
    let upwards = |count| format!("groups:\n  g0: ::1\n{}", lines(count, |n| format!("  g{n}: g{}", n - 1)));
    for chain in [&downwards as &dyn Fn(usize) -> String, &upwards] {
        read(&chain(15));
        refused(&chain(5000), "more than 16 deep");
    }
}

#[test]
fn names_count_as_what_they_stand_for() {
    let groups = |count| {
        format!("groups:\n  g0: []\n{}", lines(count, |n| format!("  g{n}: [{}]", format!("g{},", n - 1).repeat(10))))
    };
    refused(&groups(8), "more than 100000 parts");
    let rules = |count| format!("{}rules:\n{}", groups(4), "- { to: g4, action: deny }\n".repeat(count));
    read(&rules(800));
    refused(&rules(1000), "the rules have more than");
}

#[test]
fn size_and_errors_are_bounded() {
    refused(&"#".repeat(32 << 20), "larger than 32 MiB");
    refused(&format!("ports:\n{}", lines(2001, |n| format!("  p{n}:"))), "more than 2000 ports");
    refused(&format!("rules:\n{}", "-\n".repeat(60_001)), "more than 60000 rules");
    let errors = weir_policy::parse("p.yaml", &format!("version: 1\nrules:\n{}", "- a\n".repeat(1000))).unwrap_err();
    assert_eq!((errors.errors.len(), errors.more), (20, true));
}

/// Gone through name by name, this would be a thousand million ranges, and as many parts.
#[test]
fn a_group_that_is_named_again_and_again_is_worked_out_once() {
    let hosts = Vec::from_iter((0..2000).map(|n| format!("10.0.{}.{}", n / 100, 2 * (n % 100)))).join(",");
    let tenfold = lines(4, |n| format!("  g{n}: [{}]", format!("g{},", n - 1).repeat(10)));
    let idle = lines(10_000, |n| format!("  idle{n}: [g4, g4, g4, g4]"));
    let nat = lines(50, |n| format!("- {{ from: g4, source: 192.0.2.{n} }}"));
    let policy = read(&format!("groups:\n  g0: [{hosts}]\n{tenfold}{idle}nat:\n{nat}"));
    assert_eq!((policy.translations[49].from.size(), weir_policy::findings(&policy).len()), (2000, 10_000));
}
