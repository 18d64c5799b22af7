//! What is read, what is refused, and what is said about it.

use super::*;
use crate::RuleSet;
use crate::rig::Shelf;

#[test]
fn refuses_by_line_and_keyword() {
    for (rule, complaint) in [
        ("lua:a.lua;", "lua: this keyword is not supported"),
        ("nocase;", "nocase: it needs a `content`"),
        (r#"content:"a|0|";"#, "content: `0` is not pairs"),
        (r#"content:"a\x";"#, "content: a backslash"),
        (r#"content:"abc"; depth:2;"#, "depth: it must be at least 3"),
        (r#"content:"a"; depth:2; within:3;"#, "within: a content cannot have both"),
        (r#"content:"a"; distance:n;"#, "distance: no `byte_extract` has defined `n`"),
        (r#"pcre:"/(/";"#, "pcre: missing closing parenthesis"),
        (r#"pcre:"/a/L";"#, "pcre: the flags `L`"),
        ("byte_test:1,=,1,0,dce;", "byte_test: `dce` is not understood"),
        ("byte_test:9,=,1,0;", "byte_test: it can read at most 8"),
        ("dsize:5<>6;", "dsize: no number fits"),
        ("ttl:256;", "ttl: `256` is above 255"),
        ("flow:to_client; urilen:3;", "flow: the rule asks for both directions"),
        (r#"http.uri; content:"a"; tls.sni; content:"b";"#, "buffer: weir has no protocol"),
        ("http.uri;", "buffer: a buffer is named, but nothing"),
        ("threshold:type limit, count 1, seconds 5;", "threshold: `track` is missing"),
        ("flowbits:reset;", "flowbits: `reset` is not understood"),
        ("\x1b[2J:1;", "\\u{1b}[2j: this keyword"),
        ("log ip any any -> any any (", "action: `log`"),
        ("alert pkthdr any any -> any any (", "protocol: `pkthdr`"),
        ("alert ip $NOWHERE any -> any any (", "address: `$NOWHERE` is not defined"),
        ("alert ip !any any -> any any (", "address: `!any` leaves nothing"),
        ("alert tcp any 9:8 -> any any (", "port: `9:8` is not"),
        ("alert tcp any any => any any (", "direction: `=>`"),
    ] {
        let set = compile(numbered(&["ttl:1;", rule]).as_bytes(), &Tuning::default(), true).unwrap();
        let said: Vec<_> = set.refusals().iter().map(|refusal| (refusal.sid, refusal.to_string())).collect();
        assert!(
            matches!(&said[..], [(Some(2), text)] if text.starts_with(&format!("test.rules:2: {complaint}"))),
            "{said:?}"
        );
        assert_eq!(set.counts().loaded, 1);
    }
}

#[test]
fn refuses_a_repeated_or_missing_id_and_a_rule_that_is_cut_off() {
    let text = "alert ip any any -> any any (sid:1;)\nalert ip any any -> any any (sid:1; rev:2;)\n\
        alert ip any any -> any any (sid:1; gid:2;)\nalert ip any any -> any any (ttl:1;)\nalert ip any any -> any any (sid:5; ttl:1;";
    let set = compile(text.as_bytes(), &Tuning::default(), true).unwrap();
    let said: Vec<_> = set.refusals().iter().map(ToString::to_string).collect();
    let wanted =
        ["2: sid: the rule at test.rules:1 has it too", "4: sid: it is missing", "5: rule: it does not end with `)`"];
    assert_eq!(said, wanted.map(|text| format!("test.rules:{text}")));
}

#[test]
fn reads_files_as_editors_save_them() {
    let text = b"\xef\xbb\xbf# a note \\\r\n\r\n  alert\tudp any any -> [ 192.0.2.0/24, ::1 ] any \\\r\n\
        (msg:\"caf\xe9 \\\"a\\\"\\; b\"; content:\"caf\xe9\"; \\\r\n sid: 7 ) # why\r\n";
    let mut rig = Rig::new(compile(text, &Tuning::default(), true).unwrap()).unwrap();
    let described = rig.set.describe(0).unwrap();
    assert_eq!((described.line, described.message.as_str()), (3, "caf\u{e9} \"a\"; b"));
    assert_eq!([rig.datagram(b"caf\xe9"), rig.datagram("caf\u{e9}")], [vec![7], vec![]]);
    assert!(compile(b"\xff\xfea\0l\0", &Tuning::default(), true).err().unwrap().contains("UTF-16"));
}

#[test]
fn describes_a_rule() {
    let rules = [
        "classtype:trojan-activity; rev:3; metadata:a b c, d e; metadata:f g; reference:cve,1-2; target:dest_ip;",
        "classtype:Ours;",
        "classtype:ours; priority:4;",
        "classtype:other;",
    ];
    let set = tuned(&rules, "config classification: ours,Ours, and no more,2").set;
    let all: Vec<_> = (0..4).map(|rule| set.describe(rule).unwrap()).collect();
    let classes: Vec<_> = all.iter().map(|rule| (rule.category.as_str(), rule.severity)).collect();
    assert_eq!(
        classes,
        [("A Network Trojan was detected", 1), ("Ours, and no more", 2), ("Ours, and no more", 4), ("other", 3)]
    );
    assert_eq!(all[0].metadata, [("a", "b c"), ("d", "e"), ("f", "g")].map(|(key, value)| (key.into(), value.into())));
    assert_eq!(
        (all[0].gid, all[0].revision, &*all[0].references[0], all[0].target_is_source),
        (1, 3, "cve,1-2", Some(false))
    );
}

#[test]
fn a_damaged_cache_is_replaced_and_a_good_one_is_used() {
    struct Counting(Shelf, usize);
    impl crate::Cache for Counting {
        fn get(&mut self, key: &str) -> Option<Vec<u8>> {
            self.0.get(key)
        }
        fn put(&mut self, key: &str, bytes: &[u8]) {
            self.1 += 1;
            self.0.put(key, bytes);
        }
    }
    let load = |word: &str, cache: &mut Counting| {
        let text = numbered(&[&format!("content:\"{word}\"; nocase;")]);
        let set = RuleSet::compile(&[Source { name: "a", bytes: text.as_bytes() }], &Tuning::default(), cache).unwrap();
        let mut rig = Rig::new(set.into()).unwrap();
        assert_eq!((rig.datagram(word.to_uppercase()), rig.matcher.prefilter(word.as_bytes())), (vec![1], 1));
        cache.1
    };
    let mut cache = Counting(Shelf::default(), 0);
    assert_eq!([load("evil", &mut cache), load("evil", &mut cache)], [1, 1]);
    for (damage, compilations) in [(0, 2), (20, 3), (300, 4)] {
        cache.0.0.values_mut().for_each(|entry| entry[damage] ^= 1);
        assert_eq!(load("evil", &mut cache), compilations);
    }
    assert_eq!(load("other", &mut cache), 5);
}
