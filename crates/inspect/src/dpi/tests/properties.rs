//! Random segments against models of receivers.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use proptest::prelude::*;

use super::*;

const LENGTH: usize = 48;
/// Two letters make near misses and conflicts common.
const PATTERNS: [&str; 3] = ["abbab", "aaaaaa", "babababa"];

static PIPELINES: LazyLock<[Arc<Pipeline>; 3]> = LazyLock::new(|| {
    let midstream = "actions=sec_dpi(patterns=words,policy=discard,midstream=1),output:2";
    [DISCARD, midstream, ALERT].map(|flows| pipeline(flows, &PATTERNS.join("\n"), None).unwrap())
});

#[derive(Clone, Debug)]
struct Step {
    start: usize,
    length: usize,
    /// Which of two texts its bytes are from.
    forged: bool,
    /// It is lost between the switch and the receiver.
    lost: bool,
    acknowledged: bool,
}

fn steps(forgery: f64) -> impl Strategy<Value = Vec<Step>> {
    let chance = prop::bool::weighted;
    let step = (0..LENGTH, 1..8usize, chance(forgery), chance(0.2), chance(0.3));
    let step = step.prop_map(|(start, length, forged, lost, acknowledged)| Step {
        start,
        length: length.min(LENGTH - start),
        forged,
        lost,
        acknowledged,
    });
    prop::collection::vec(step, 1..80)
}

fn text() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop::sample::select(&b"ab"[..]), LENGTH)
}

/// A text whose every match is spoiled at its last byte.
fn clean_text() -> impl Strategy<Value = Vec<u8>> {
    text().prop_map(|mut text| {
        for end in 1..=LENGTH {
            if PATTERNS.iter().any(|pattern| text[..end].ends_with(pattern.as_bytes())) {
                text[end - 1] = b'c';
            }
        }
        text
    })
}

/// The values that each offset may have at some receiver, whichever of the overlapping segments it believes.
struct Receiver {
    values: Vec<BTreeSet<u8>>,
    /// It takes no more bytes before this.
    delivered: usize,
}

impl Receiver {
    fn could_assemble_a_pattern(&self) -> bool {
        PATTERNS.iter().any(|pattern| {
            let spells = |run: &[BTreeSet<u8>]| run.iter().zip(pattern.bytes()).all(|(set, byte)| set.contains(&byte));
            self.values.windows(pattern.len()).any(spells)
        })
    }
}

/// Plays the steps through `PIPELINES[which]`, and gives the link, the receiver and the fates of the packets.
fn play(which: usize, seq: u32, texts: [&[u8]; 2], steps: &[Step]) -> (Link, Receiver, Vec<Fate>) {
    let mut link = Link::with(PIPELINES[which].clone(), Settings { max_connections: 8, ..Settings::default() });
    link.initial_seq = seq;
    if which != 1 {
        link.handshake();
    }
    let (mut receiver, mut fates) = (Receiver { values: vec![BTreeSet::new(); LENGTH], delivered: 0 }, Vec::new());
    let mut arrived = [false; LENGTH];
    for step in steps {
        let (range, text) = (step.start..step.start + step.length, texts[usize::from(step.forged)]);
        fates.push(link.up(step.start as u32, &text[range.clone()]));
        if let Some(Passed | Unseen(_)) = fates.last() {
            for at in range.filter(|&at| at >= receiver.delivered) {
                receiver.values[at].insert(text[at]);
                arrived[at] |= !step.lost;
            }
        }
        if step.acknowledged {
            receiver.delivered = arrived.iter().take_while(|&&arrived| arrived).count();
            fates.push(link.acknowledge(receiver.delivered as u32));
        }
    }
    (link, receiver, fates)
}

fn seqs() -> impl Strategy<Value = u32> {
    prop_oneof![any::<u32>(), u32::MAX - LENGTH as u32..=u32::MAX]
}

proptest! {
    #[test]
    fn no_receiver_gets_a_pattern(which in 0..2usize, seq in seqs(), one in clean_text(), other in text(), steps in steps(0.3)) {
        let (_, receiver, _) = play(which, seq, [&one, &other], &steps);
        prop_assert!(!receiver.could_assemble_a_pattern());
    }

    #[test]
    fn a_clean_stream_is_left_alone(which in 0..3usize, seq in seqs(), text in clean_text(), steps in steps(0.0)) {
        let (link, _, fates) = play(which, seq, [&text, &text], &steps);
        prop_assert!(fates.iter().all(|&fate| fate == Passed), "{:?}", fates);
        prop_assert!(link.alerts.is_empty());
    }

    #[test]
    fn a_consistent_stream_alerts_if_and_only_if_it_matches(seq in seqs(), text in text(), steps in steps(0.0)) {
        let (link, receiver, _) = play(2, seq, [&text, &text], &steps);
        prop_assert_eq!(!link.alerts.is_empty(), receiver.could_assemble_a_pattern());
    }
}
