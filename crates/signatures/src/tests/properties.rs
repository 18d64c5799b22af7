//! What holds for any rules and any traffic.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;
use crate::fuzz;

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() }
}

fn text(length: std::ops::Range<usize>) -> impl Strategy<Value = String> {
    vec(select(&['a', 'b', 'B', 'c'][..]), length).prop_map(String::from_iter)
}

#[derive(Clone, Debug)]
struct Sought {
    text: String,
    is_caseless: bool,
    is_negated: bool,
    /// Whether it is relative, what it skips, and its room to spare.
    bounds: Option<(bool, usize, Option<usize>)>,
}

fn contents(may_negate: bool, may_anchor: bool) -> impl Strategy<Value = Vec<Sought>> {
    let bounds = proptest::option::of((any::<bool>(), 0..4usize, proptest::option::of(0..6usize)));
    let one = (text(1..5), any::<bool>(), 0..4, bounds).prop_map(move |(text, is_caseless, luck, bounds)| {
        let bounds = bounds.map(|(is_relative, skip, spare)| (is_relative || !may_anchor, skip, spare));
        Sought { text, is_caseless, is_negated: may_negate && luck == 0, bounds }
    });
    vec(one, 1..4).prop_map(move |mut all| {
        all[0].bounds = all[0].bounds.filter(|_| may_anchor);
        all
    })
}

fn options(contents: &[Sought]) -> String {
    let one = |Sought { text, is_caseless, is_negated, bounds }: &Sought| {
        let mut options = format!(
            "content:{}\"{text}\"; {}",
            if *is_negated { "!" } else { "" },
            if *is_caseless { "nocase; " } else { "" }
        );
        if let Some((is_relative, skip, spare)) = bounds {
            let [start, span] = if *is_relative { ["distance", "within"] } else { ["offset", "depth"] };
            options += &format!("{start}:{skip}; ");
            options.extend(spare.map(|spare| format!("{span}:{}; ", text.len() + spare)));
        }
        options
    };
    contents.iter().map(one).collect()
}

/// Tries every place for every content.
fn is_match(contents: &[Sought], data: &str, cursor: usize) -> bool {
    let Some((Sought { text, is_caseless, is_negated, bounds }, rest)) = contents.split_first() else { return true };
    let (is_relative, skip, spare) = bounds.unwrap_or((false, 0, None));
    let first = skip + if is_relative { cursor } else { 0 };
    let fits = |piece: &str| piece == text || *is_caseless && piece.eq_ignore_ascii_case(text);
    let mut starts =
        (first..=first + spare.unwrap_or(data.len())).filter(|&at| data.get(at..at + text.len()).is_some_and(fits));
    if *is_negated {
        starts.next().is_none() && is_match(rest, data, cursor)
    } else {
        starts.any(|at| is_match(rest, data, at + text.len()))
    }
}

fn rig(rules: &[String], is_sifted: bool) -> Rig {
    let text = numbered(&rules.iter().map(String::as_str).collect::<Vec<_>>());
    let mut rig = Rig::new(compile(text.as_bytes(), &Tuning::default(), is_sifted).unwrap()).unwrap();
    assert_eq!(rig.set.refusals(), []);
    rig.connect();
    rig
}

fn rig_for(buffer: &str, rules: &[Vec<Sought>]) -> Rig {
    rig(&rules.iter().map(|rule| format!("{buffer}{}", options(rule))).collect::<Vec<_>>(), true)
}

fn matching(rules: &[Vec<Sought>], data: &str) -> Vec<u32> {
    (1..).zip(rules).filter(|(_, rule)| is_match(rule, data, 0)).map(|(sid, _)| sid).collect()
}

fn cut<'a>(data: &'a str, cuts: &[Index]) -> Vec<&'a str> {
    let mut ends: Vec<_> = cuts.iter().map(|cut| cut.index(data.len())).chain([0, data.len()]).collect();
    ends.sort_unstable();
    ends.windows(2).map(|pair| &data[pair[0]..pair[1]]).collect()
}

fn samples() -> Vec<Vec<u8>> {
    let tuning = "version 1\nvar HOME_NET [10.0.0.0/8,!10.1.0.0/16,fd00::/8]\ndisable sid 1-4,7\ndrop class misc-attack src $HOME_NET\nshrink 5%";
    let http = b"POST /%65vil?len1.! HTTP/1.1\r\nContent-Length: 6\r\n\r\nEV\xffIL b\xff\xffHTTP/1.1 200 OK\r\n\r\nevil b64:ZXZpbA==";
    let mail = [b"\xff220 b.test ESMTP\r\n\xff\xff", MAIL.as_bytes()].concat();
    let others =
        [tuning.into(), http.into(), mail, query("evil.test"), client_hello("evil"), b"SSH-2.0-evil\r\n".into()];
    fuzz::RULES.lines().map(Vec::from).chain(others).collect()
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn the_shortcuts_of_the_exact_check_lose_no_match(
        rules in vec(contents(true, true), 20),
        texts in vec(text(1..30), 20),
    ) {
        let mut rig = rig_for("", &rules);
        for data in texts {
            let wanted = matching(&rules, &data);
            prop_assert_eq!(rig.datagram(&data), wanted);
        }
    }

    #[test]
    fn however_a_stream_is_cut_the_completing_segment_alerts(
        rules in vec(contents(false, false), 20),
        lead in 0..4000usize,
        data in text(1..80),
        cuts in vec(any::<Index>(), 0..40),
    ) {
        let (mut rig, mut sent, mut known) = (rig_for("", &rules), 0, Vec::new());
        rig.up(".".repeat(lead));
        for piece in cut(&data, &cuts) {
            sent += piece.len();
            known.extend(rig.up(piece));
            for (sid, rule) in (1..).zip(&rules) {
                prop_assert_eq!(known.contains(&sid), is_match(rule, &data[..sent], 0), "{}", options(rule));
            }
        }
    }

    #[test]
    fn however_a_body_is_cut_the_same_rules_alert_once(
        rules in vec(contents(true, true), 20),
        body in text(1..60),
        cuts in vec(any::<Index>(), 0..60),
    ) {
        let mut rig = rig_for("http.request_body; ", &rules);
        let request = format!("PUT / HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let mut sids: Vec<_> = cut(&request, &cuts).into_iter().flat_map(|piece| rig.up(piece)).collect();
        sids.sort_unstable();
        let wanted = matching(&rules, &body);
        prop_assert_eq!(sids, wanted);
    }

    #[test]
    fn the_prefilter_equals_trying_every_rule(
        rules in vec((contents(true, true), select(&["", "dsize:>2; ", "flow:to_client; "][..])), 20),
        segments in vec((any::<bool>(), text(1..20), select(&[0, 0, 0, 1400][..])), 1..20),
    ) {
        let rules: Vec<_> = rules.iter().map(|(rule, more)| format!("{more}{}", options(rule))).collect();
        let mut twins = [true, false].map(|is_sifted| rig(&rules, is_sifted));
        for (is_up, data, padding) in segments {
            let data = data + &".".repeat(padding);
            let [sifted, plain] = twins.each_mut().map(|rig| if is_up { rig.up(&data) } else { rig.down(&data) });
            prop_assert_eq!(sifted, plain);
        }
    }
}

proptest! {
    #![proptest_config(config(500))]

    #[test]
    fn the_fuzz_targets_hold_on_damaged_samples(
        mut bytes in select(samples()),
        edits in vec((any::<Index>(), any::<Index>(), any::<u8>(), 0..3), 0..4),
    ) {
        for (at, from, byte, edit) in edits.into_iter().take(bytes.len().saturating_sub(1)) {
            let at = at.index(bytes.len());
            match edit {
                0 => bytes[at] = byte,
                1 => bytes.insert(at, *from.get(&bytes)),
                _ => drop(bytes.remove(at)),
            }
        }
        fuzz::TARGETS.iter().for_each(|(_, target)| target(&bytes));
    }
}
