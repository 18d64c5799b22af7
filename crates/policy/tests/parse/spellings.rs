//! Other ways to write the same thing.

use weir_policy::Condition;

use super::{EXAMPLES, read};

fn conditions(body: &str) -> Vec<Condition> {
    let rules = read(&format!("resolvers: 10.0.0.53\nrules:\n{body}")).rules;
    rules.into_iter().flat_map(|rule| rule.clauses).map(|clause| clause.condition).collect()
}

#[test]
fn values_read_like_clean_ones() {
    let macs =
        ["01-02-03-04-05-0A", "0102.0304.050a", "01020304050A", "1:2:3:4:5:a", "010203-04050a", "01 02 03 04 05 0a"];
    let prefixes = ["'AA-BB-CC-*'", "aa:bb:cc:*:*:*", "aabbcc*", "aabb.cc*", "aa:bb:cc:00:00:00/24", "aa:bb:cc/24"];
    let cases: &[(&str, &str, &[&str])] = &[
        (
            "service: $",
            "tcp/443",
            &["TCP/443", "' tcp / 443 '", "[tcp/443, tcp/443-443]", "\"tcp\\/443\"", "\ttcp/443"],
        ),
        ("service: $", "gre", &["GRE", "ip/47"]),
        ("to: { mac: $ }", "'01:02:03:04:05:0a'", &macs),
        ("to: { mac: $ }", "'01:02:03:04:05:06'", &["010203040506", "01:02:03:04:05:06"]),
        ("to: { mac: $ }", "'aa:bb:cc:*'", &prefixes),
        ("to: $", "10.0.0.0/30", &["10.0.0.0 - 10.0.0.3", "10.0.0.0/255.255.255.252", "[10.0.0.2/31, 10.0.0.0/31]"]),
        ("to: $", "10.0.0.1", &["10.0.0.1/32", "::ffff:10.0.0.1", "{ net: 10.0.0.1 }", ">\n    10.0.0.1"]),
        ("to: $", "['::1', 'fd00::/8']", &["[::1, FD00::/8]", "[0:0:0:0:0:0:0:1,fd00::/8]"]),
        ("to: $", "any", &["ANY", "[Any]"]),
        ("to: { dns: $ }", "a.example.org", &["A.Example.ORG.", "[a.example.org, ' a.example.org. ']"]),
        ("server_name: $", "any", &["[example.org, any]"]),
        ("app: $", "[http, tls]", &["[TLS, Http]"]),
        ("time: $", "sat-sun", &["sat,sun", "Saturday, Sunday", "[sun, sat 00:00-24:00]"]),
    ];
    for (key, clean, others) in cases {
        let rule = |value| conditions(&format!("- action: Allow\n  {}", key.replace('$', value)));
        others.iter().for_each(|other| assert_eq!(rule(other), rule(clean), "{other}"));
    }
    for (words, on) in [(["true", "Yes", "on"], true), (["FALSE", "no", "off"], false)] {
        for word in words {
            assert_eq!(read(&format!("rules: [{{ action: deny, audit: {word} }}]")).rules[0].audit, on);
        }
    }
}

#[test]
fn files_from_other_systems_read_the_same() {
    for example in EXAMPLES {
        let read = |text: &str| format!("{:?}", weir_policy::parse("p.yaml", text).unwrap());
        let others = [
            format!("\u{feff}{}", example.replace('\n', "\r\n")),
            example.replace('\n', "\r"),
            example.replace(' ', "\u{a0}"),
            example.replace('\n', " \t\n"),
            format!("{example}...\n---\n# nothing\n"),
        ];
        others.iter().for_each(|other| assert!(read(other) == read(example), "{other}"));
    }
}

#[test]
fn aliases_and_merge_keys_repeat_values() {
    let short = "- &a { to: &b [10.0.0.1], service: tcp/1, action: allow }\n- { <<: *a, from: *b, service: tcp/2 }";
    let long = "- { to: 10.0.0.1, service: tcp/1, action: allow }\n\
                - { from: 10.0.0.1, service: tcp/2, to: 10.0.0.1, action: allow }";
    assert_eq!(conditions(short), conditions(long));
}

#[test]
fn json_is_yaml() {
    let text = r#"{"version":1,"rules":[{"name":"caf\u00e9","to":["10.0.0.1"],"action":"allow"}]}"#;
    assert_eq!(&*weir_policy::parse("p.yaml", text).unwrap().rules[0].name, "café");
}
