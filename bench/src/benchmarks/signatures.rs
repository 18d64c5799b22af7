//! A real set of signatures: how long it takes to load, how fast real captures go through it, and what a stream costs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use weir_engine::SECOND;
use weir_signatures::{Cache, Matcher, RuleSet, Source, Tuning};
use weir_wire::{Frame, Headers, Meta, Packet};

use crate::machine;
use crate::report::{Figure, Series, Target};
use crate::rig::Rig;
use crate::weir::Looped;
use crate::workloads::streams;

/// The captures are repeated until their payloads come to this much.
const PAYLOAD_BYTES: usize = 200 << 20;
/// Longer than any timeout, so that each repetition has new connections and not retransmissions.
const PAUSE: u64 = 25 * 3600 * SECOND;
const MAX_REPETITIONS: usize = 10_000;
const STREAMS: usize = 100_000;

/// The project has neither real signatures nor real traffic.
#[derive(clap::Args)]
pub struct RealData {
    /// For `signatures`: a directory of .rules files
    #[arg(long, value_name = "DIR", requires = "captures")]
    pub rules: Option<PathBuf>,
    /// For `signatures`: a capture of mixed traffic. It may be repeated
    #[arg(long = "capture", value_name = "FILE", requires = "rules")]
    captures: Vec<PathBuf>,
}

struct NoCache;

impl Cache for NoCache {
    fn get(&mut self, _key: &str) -> Option<Vec<u8>> {
        None
    }

    fn put(&mut self, _key: &str, _bytes: &[u8]) {}
}

pub fn run(rig: &Rig, data: &RealData) -> Result<Vec<Figure>> {
    let directory = data.rules.as_deref().context("it needs --rules and --capture")?.canonicalize()?;
    let rules = compile(&directory)?;
    let action = format!("sec_dpi(rules={},policy=alert,midstream=1,checksums=0)", directory.display());
    let flows = rig.write("rules", &format!("actions={action},output:2\n"))?;
    let mut figures = load(rig, &directory, rules.counts().loaded)?;
    figures.push(speed(rig, &flows, rules, &data.captures)?);
    figures.push(memory(rig, &flows)?);
    Ok(figures)
}

fn compile(directory: &Path) -> Result<RuleSet> {
    let mut files = Vec::new();
    for path in directory.read_dir()?.map(|entry| entry.map(|entry| entry.path())) {
        files.extend(Some(path?).filter(|path| path.extension().is_some_and(|extension| extension == "rules")));
    }
    let contents: Vec<_> = files.iter().map(fs::read).collect::<Result<_, _>>()?;
    let sources: Vec<_> = contents.iter().map(|bytes| Source { name: "rules", bytes }).collect();
    RuleSet::compile(&sources, &Tuning::default(), &mut NoCache).map_err(anyhow::Error::msg)
}

fn load(rig: &Rig, directory: &Path, count: usize) -> Result<Vec<Figure>> {
    let cache = tempfile::tempdir()?;
    let time = |cache: Option<&Path>| {
        let mut command = Command::new(&rig.weir.path);
        command
            .args(["check", "--json"])
            .arg(directory)
            .args(cache.iter().flat_map(|cache| ["--cache-dir".as_ref(), *cache]));
        let (began, output) = (Instant::now(), machine::pinned(&rig.cores[..1], || Ok(command.output()?))?);
        let (seconds, report) =
            (began.elapsed().as_secs_f64(), serde_json::from_slice::<serde_json::Value>(&output.stdout)?);
        ensure!(report["loaded"] == count && count > 0, "weir did not load {count} signatures");
        Ok(seconds)
    };
    time(Some(cache.path()))?;
    let [fresh, cached] = rig.interleave([&mut || time(None), &mut || time(Some(cache.path()))])?;
    let (with, without) =
        (Series::new("weir with its cache", cached.clone()), Series::new("weir without it", fresh.clone()));
    Ok(vec![
        Figure::new(format!("Loading {count} signatures"), "s", fresh, with, Target::AtMost(20.0)),
        Figure::new("The same from the cache", "s", cached, without, Target::AtMost(2.0)),
    ])
}

fn speed(rig: &Rig, flows: &Path, rules: RuleSet, captures: &[PathBuf]) -> Result<Figure> {
    let frames = read(captures)?;
    let payloads: Vec<_> = frames.iter().map(|(_, frame)| payload(frame)).filter(|bytes| !bytes.is_empty()).collect();
    let (once, period) = (payloads.concat(), frames.last().map_or(0, |(time, _)| time + PAUSE));
    let repetitions = PAYLOAD_BYTES.div_ceil(once.len().max(1));
    ensure!(repetitions <= MAX_REPETITIONS, "the captures have too little payload");
    let repeat = |round: u64| frames.iter().map(move |(time, frame)| (round * period + time, frame));
    let capture = rig.timed_capture("packets", (0..repetitions as u64).flat_map(repeat))?;
    let (weir, all) = (Looped::once(rig, &capture, flows.into()), once.repeat(repetitions));
    let mut matcher = Matcher::new(rules.into()).map_err(anyhow::Error::msg)?;
    // The first call compiles it.
    matcher.prefilter(b"warm");
    let gigabits = |seconds: f64| all.len() as f64 * 8.0 / seconds / 1e9;

    let [ours, bare] = rig.interleave([
        &mut || {
            let run = weir.run()?;
            ensure!(
                run.forwarded == run.packets && run.connections >= repetitions as u64,
                "weir skipped work: {run:?}"
            );
            Ok(gigabits(run.seconds))
        },
        &mut || {
            machine::pinned(&rig.cores[..1], || {
                let (began, mut rest, mut finds) = (Instant::now(), &all[..], 0);
                for length in payloads.iter().map(Vec::len).cycle() {
                    let Some(payload) = rest.split_off(..length) else { break };
                    finds += matcher.prefilter(payload);
                }
                ensure!(finds > 0, "the prefilter found nothing");
                Ok(gigabits(began.elapsed().as_secs_f64()))
            })
        },
    ])?;
    let bare = Series::new("its bare prefilter", bare);
    Ok(Figure::new("Signatures on real captures", "Gbit/s", ours, bare, Target::RatioAtLeast(0.334)))
}

/// The frames of all captures, one after another, on a clock that starts at 0 and never goes back.
fn read(captures: &[PathBuf]) -> Result<Vec<(u64, Vec<u8>)>> {
    let (mut frames, mut now) = (Vec::new(), 0);
    for path in captures {
        let mut last = None;
        let mut add = |record: weir_capture::Record| {
            now += record.time.saturating_sub(last.replace(record.time).unwrap_or(record.time)).min(SECOND);
            let whole = record
                .to_ethernet(&mut Vec::new())
                .ok()
                .filter(|frame| frame.cut == 0)
                .map(|frame| frame.bytes.to_vec());
            frames.extend(whole.map(|frame| (now, frame)));
        };
        let mut reader = weir_capture::Reader::new(File::open(path).with_context(|| format!("cannot read {path:?}"))?)?;
        while reader.read(&mut add)? {}
    }
    Ok(frames)
}

fn payload(frame: &[u8]) -> Vec<u8> {
    let mut storage = Vec::new();
    let frame = Frame::copy_into(&mut storage, frame, Meta::default());
    Packet::new(&frame, &Headers::of(&frame)).payload().to_vec()
}

/// The difference between two counts leaves out what the signatures themselves take.
fn memory(rig: &Rig, flows: &Path) -> Result<Figure> {
    let tracking = rig.write("tracking", "ip,actions=ct(commit),output:2\n")?;
    let mut peaks = Vec::new();
    for count in [STREAMS, 2 * STREAMS] {
        let capture = rig.capture("packets", streams::idle_web_connections(count))?;
        for flows in [flows, &tracking] {
            let (run, peak) = rig.weir.stream(&capture, flows, 8 * STREAMS)?;
            run.expect_all(count as u64)?;
            peaks.push(peak);
        }
    }
    let [ours, tracked] = [0, 1].map(|at| vec![peaks[at + 2].saturating_sub(peaks[at]) as f64 / STREAMS as f64]);
    let tracked = Series::new("weir with `ct()` alone", tracked);
    Ok(Figure::new("Each idle HTTP connection", "bytes", ours, tracked, Target::None))
}
