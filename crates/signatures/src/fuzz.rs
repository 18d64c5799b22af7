//! What a fuzzer calls, by name. Each takes any bytes, and panics only on a bug.

use std::sync::{Arc, LazyLock};

use weir_wire::build::Draft;

use crate::rig::{CLIENT, Rig, SERVER, compile};
use crate::{Direction, Refusal, RuleSet, Source, Tuning};

pub const TARGETS: &[weir_wire::FuzzTarget] =
    &[("rules", rules), ("tuning", tuning), ("matcher", matcher), ("prefilter_cache", crate::set::cache::fuzz)];

/// Something of each kind of step and of buffer.
pub(crate) const RULES: &str = r#"
alert tcp any any -> any any (content:"GET"; depth:3; content:"evil"; nocase; distance:1; content:!"ok"; within:9; sid:1;)
alert ip any any -> any any (content:"len"; byte_extract:1,0,n,relative,string; content:"!"; distance:n; within:1; sid:2;)
alert ip any any -> any any (content:"="; byte_jump:1,0,relative,align; byte_test:2,>,9,0,relative; isdataat:2,relative; sid:3;)
alert tcp any any -> any 80 (dsize:<9; content:"il"; endswith; flowbits:set,small; sid:4;)
alert tcp any any -> any any (content:"b64:"; base64_decode:bytes 12,relative; base64_data; content:"evil"; sid:5;)
alert http any any -> any any (http.uri; url_decode; content:"evil"; http.header_names; content:!"Referer"; sid:6;)
alert http any any -> any any (file.data; content:"evil"; pcre:"/^\s*\w+/R"; flowbits:isnotset,small; sid:7;)
alert http any any -> any any (http.request_body; to_lowercase; content:"evil"; http.method; content:"POST"; sid:8;)
alert smtp any any -> any any (file.data; content:"evil"; sid:9;)
alert dns any any -> any any (dns.query; dotprefix; content:".evil.test"; endswith; sid:10;)
alert tls any any -> any any (tls.sni; content:"evil"; ja3.hash; bsize:32; sid:11;)
alert ssh any any -> any any (ssh.software; content:"evil"; threshold:type both,track by_flow,count 1,seconds 9; sid:12;)
"#;

fn assert_safe(refusal: &Refusal) {
    assert!(!refusal.to_string().contains(char::is_control), "{refusal:?}");
}

/// The prefilter changes no outcome. A byte of 255 ends a segment, and the next goes the other way if it is empty.
fn assert_twins_agree(sets: &[Arc<RuleSet>; 2], traffic: &[u8]) {
    let [sifted, plain] = sets.each_ref().map(|set| {
        let (mut rig, mut direction, mut outcomes) = (Rig::new(set.clone()).ok()?, Direction::ToServer, Vec::new());
        rig.connect();
        for bytes in traffic.split(|&byte| byte == 255).map(|bytes| bytes.get(..9000).unwrap_or(bytes)) {
            direction = if bytes.is_empty() { direction.other() } else { direction };
            outcomes.push(rig.data(direction, bytes));
        }
        rig.flow = None;
        outcomes.push(
            rig.send(Direction::ToServer, &Draft::udp(CLIENT, SERVER).payload(traffic.get(..9000).unwrap_or(traffic))),
        );
        let is_complete = outcomes.iter().all(|outcome| outcome.limits.is_empty());
        is_complete.then(|| outcomes.iter().map(|outcome| rig.sids(outcome)).collect::<Vec<_>>())
    });
    if let Some((sifted, plain)) = sifted.zip(plain) {
        assert_eq!(sifted, plain);
    }
}

/// The bytes are the rules, and also the traffic.
fn rules(bytes: &[u8]) {
    if let [Ok(sifted), Ok(plain)] = [true, false].map(|is_sifted| compile(bytes, &Tuning::default(), is_sifted)) {
        sifted.refusals().iter().for_each(assert_safe);
        assert!((0..sifted.counts().loaded as u32).all(|rule| sifted.describe(rule).is_some()));
        assert_twins_agree(&[sifted, plain], bytes);
    }
}

fn tuning(bytes: &[u8]) {
    match Tuning::parse(Source { name: "tuning", bytes }) {
        Ok(tuning) => {
            let counts = compile(RULES.as_bytes(), &tuning, false).map(|set| set.counts());
            assert_eq!(counts.map(|counts| counts.loaded + counts.disabled), Ok(RULES.trim().lines().count()));
        }
        Err(refusal) => assert_safe(&refusal),
    }
}

fn matcher(bytes: &[u8]) {
    static SETS: LazyLock<[Result<Arc<RuleSet>, String>; 2]> =
        LazyLock::new(|| [true, false].map(|is_sifted| compile(RULES.as_bytes(), &Tuning::default(), is_sifted)));
    assert!(SETS.iter().all(Result::is_ok));
    if let [Ok(sifted), Ok(plain)] = &*SETS {
        assert_twins_agree(&[sifted.clone(), plain.clone()], bytes);
    }
}
