//! The engine as a whole.
//!
//! An input is a [`script`]: hosts that talk, time that passes, reloads, edits and restarts. It is played to the plain
//! interpreter, a packet at a time, and the hosts answer what really comes out. So connections open, even through NAT.
//! All that was done is then done again to an engine with caches, shortcuts and batches. These must hold:
//!
//! - Both send the same frames, and count the same.
//! - Every packet is forwarded, or dropped with a reason.
//! - Every event is a line of JSON.
//! - What all [`scenes`] deny never leaves, as another library reads it.
//! - Only sound frames leave, for as long as only sound frames have come.

mod rig;
mod scenes;
mod script;
pub mod seeds;
mod talk;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use weir_engine::{Caching, Entries, Settings};

use self::rig::Rig;
use self::script::Script;
use super::input::{Input, pick};

/// What hosts say: requests, each followed by its answer.
pub static PHRASES: LazyLock<Vec<Vec<u8>>> =
    LazyLock::new(|| super::seeds::lines(include_str!("../../../scenes/phrases.txt")));

pub fn with_flows(bytes: &[u8]) {
    play(&*scenes::FLOWS, true, bytes);
}

pub fn with_policy(bytes: &[u8]) {
    play(&*scenes::POLICIES, true, bytes);
}

/// A flow file, a zero byte and a script.
pub fn with_any_rules(bytes: &[u8]) {
    let mut halves = bytes.splitn(2, |&byte| byte == 0);
    if let Ok(scene) = scenes::of_flows(&String::from_utf8_lossy(halves.next().unwrap_or_default())) {
        play(&[scene], false, halves.next().unwrap_or_default());
    }
}

/// A pipeline's rules, and how it learns facts.
pub type Scene = (Entries, weir_facts::Settings);

/// The first byte chooses a scene and the size of batches, and the second the settings. Gives the faster engine.
fn play(scenes: &[Scene], is_guarded: bool, bytes: &[u8]) -> Option<Rig> {
    let mut input = Input(bytes);
    let [choice, manner] = input.bytes();
    let has = |bit: u8| manner >> bit & 1 != 0;
    let settings = |caching| Settings {
        workers: if has(0) { 2 } else { 1 },
        max_connections: if has(1) { 4 } else { 64 },
        connections_per_source: Some(if has(1) { 3 } else { 64 }),
        study: has(2),
        track: has(3),
        meter: has(3),
        fold_alerts: has(4),
        flow_events: true,
        decisions: true,
        seed: 1,
        caching,
        ..Settings::default()
    };
    let scene = pick(scenes, choice & 15);
    let mut script = Script::new(Rig::new(settings(Caching::Never), scene, 1)?, scenes, is_guarded);
    script.play(input);
    let (mut plain, deeds) = script.finish();

    // A packet that is handed over is overtaken by the rest of its batch.
    let batch = if has(0) { 1 } else { *pick(&[64, 8, 3, 1], choice >> 4) };
    let mut fast = Rig::new(settings(if has(5) { Caching::WhereFaster } else { Caching::Always }), scene, batch)?;
    fast.is_traced = true;
    deeds.iter().for_each(|deed| fast.apply(deed));
    [&mut plain, &mut fast].into_iter().for_each(Rig::finish);

    let differs = |&at: &usize| plain.sent.get(at) != fast.sent.get(at);
    if let Some(at) = (0..=plain.sent.len()).find(differs) {
        panic!("output {at} is {:02x?}, but with caches {:02x?}", plain.sent.get(at), fast.sent.get(at));
    }
    assert_eq!(plain.counts(), fast.counts());
    assert_eq!(plain.stats.forwarded + plain.stats.dropped.total(), plain.given, "{:?}", plain.stats);
    fast.outbox.events.iter().for_each(weir::fuzz::publish);
    Some(fast)
}
