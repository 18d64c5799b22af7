//! Keeps the offload model of a running switch fresh, from the switch's own flow records.
//!
//! Records cross a bounded queue to one thread, which keeps the latest of them and learns from those. A full queue
//! drops records, which only thins the sample. The thread ends with the last [`Retrainer`].

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use weir_datapath::privileges;
use weir_engine::Flow;
use weir_offload::{Algorithm, Features, Model, Record, SharedModel, WINDOW};

use crate::model_file;
use crate::output::note;

const QUEUE: usize = 8192;
/// The thread polls, so that offering a record never costs a worker the system call to wake it.
const POLL: Duration = Duration::from_millis(100);
/// A new model takes this many new records, and this much time after the last.
const FRESH_RECORDS: usize = 1000;
const INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Retrainer {
    records: SyncSender<Record>,
}

impl Retrainer {
    /// Loads `file` into `model` if it exists, and saves each new model there.
    pub fn start(model: SharedModel, file: Option<PathBuf>) -> Result<Self> {
        if let Some(saved) = file.as_deref().map(adopt).transpose()?.flatten() {
            model.set(saved);
        }
        let (records, queue) = mpsc::sync_channel(QUEUE);
        let trainer = Trainer::new(model, file);
        privileges::spawn("weir-retraining", privileges::FILES, move || trainer.run(&queue))
            .context("cannot start a thread")?;
        Ok(Self { records })
    }

    /// Takes a connection that has ended. It never waits.
    pub fn offer(&self, flow: &Flow) {
        if weir_offload::can_hold(&flow.tuple) {
            let _ = self.records.try_send(Record {
                features: Features { tuple: flow.tuple, first_packet: flow.first_packet },
                start: flow.start,
                end: flow.end,
                packets: flow.to_server.packets + flow.to_client.packets,
                bytes: flow.to_server.bytes + flow.to_client.bytes,
            });
        }
    }
}

/// A model is no reason not to start, so one that cannot be used is set aside.
fn adopt(path: &Path) -> Result<Option<Model>> {
    let fault = match model_file::load(path) {
        Ok(Ok(model)) => return Ok(Some(model)),
        Ok(Err(fault)) => fault,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error).with_context(|| format!("cannot read {path:?}")),
    };
    crate::state::set_aside(path, &fault.to_string())?;
    Ok(None)
}

struct Trainer {
    model: SharedModel,
    file: Option<PathBuf>,
    window: VecDeque<Record>,
    fresh: usize,
    trained: Option<Instant>,
    saving_fails: bool,
}

impl Trainer {
    fn new(model: SharedModel, file: Option<PathBuf>) -> Self {
        Self { model, file, window: VecDeque::new(), fresh: 0, trained: None, saving_fails: false }
    }

    fn run(mut self, queue: &Receiver<Record>) {
        loop {
            for _ in 0..QUEUE {
                match queue.try_recv() {
                    Ok(record) => self.add(record),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return,
                }
            }
            self.train_if_due(Instant::now());
            thread::sleep(POLL);
        }
    }

    fn add(&mut self, record: Record) {
        if self.window.len() == WINDOW {
            self.window.pop_front();
        }
        self.window.push_back(record);
        self.fresh += 1;
    }

    fn train_if_due(&mut self, now: Instant) {
        let present = self.model.get();
        // A model from before a restart, or from `weir offload train`, does not give way to one that knows less.
        let knows_as_much = self.window.len() >= present.as_ref().map_or(0, |model| model.flows().min(WINDOW));
        if self.fresh < FRESH_RECORDS || !knows_as_much || self.trained.is_some_and(|last| now - last < INTERVAL) {
            return;
        }
        (self.fresh, self.trained) = (0, Some(now));
        let algorithm = present.map_or_else(Algorithm::default, |model| model.algorithm());
        let Some(model) = Model::train(algorithm, self.window.make_contiguous()) else { return };
        let saved = self.file.as_ref().map_or(Ok(()), |file| model_file::save(&model, file));
        if let (Err(error), false) = (&saved, self.saving_fails) {
            note(format_args!("warning: {error:#}"));
        }
        self.saving_fails = saved.is_err();
        self.model.set(model);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use weir_engine::{Phase, Traffic};
    use weir_wire::Tuple;
    use weir_wire::numbers::ip;

    use super::*;

    fn to_port(dst_port: u16) -> Features {
        Features { tuple: Tuple { dst_port, protocol: ip::TCP, ..Tuple::default() }, first_packet: 74 }
    }

    /// Flows to the ports 0 to 9, of which one has the large ones.
    fn records(count: usize, large_port: u16) -> impl Iterator<Item = Record> {
        (0..10).cycle().take(count).map(move |port| {
            let bytes = if port == large_port { 1_000_000 } else { 500 };
            Record { features: to_port(port), start: 0, end: 0, packets: 5, bytes }
        })
    }

    fn large_ports(model: &Model) -> Vec<u16> {
        (0..10).filter(|&port| model.predicts_large(&to_port(port))).collect()
    }

    #[test]
    fn offered_flows_become_a_model_that_the_next_start_finds() {
        let folder = tempfile::tempdir().unwrap();
        let (model, file) = (SharedModel::default(), folder.path().join("offload.model"));
        let retrainer = Retrainer::start(model.clone(), Some(file.clone())).unwrap();
        for Record { features, packets, bytes, .. } in records(FRESH_RECORDS, 3) {
            let (id, zone, translated, in_port, start, end, expires, to_server, committed, mark) = Default::default();
            let (tuple, to_client, phase) = (features.tuple, Traffic { packets, bytes }, Phase::Closed);
            let flow = Flow {
                facts: None,
                handshake: Default::default(),
                was_offloaded: false,
                judgement: None,
                entrances: [None; 2],
                id,
                zone,
                tuple,
                translated,
                in_port,
                start,
                end,
                expires,
                to_server,
                to_client,
                phase,
                committed,
                mark,
                label: 0,
                first_packet: features.first_packet,
                offloaded: Default::default(),
            };
            retrainer.offer(&flow);
        }
        weir_lab::wait_until("there is a model", || model.get().is_some()).unwrap();
        let restarted = SharedModel::default();
        Retrainer::start(restarted.clone(), Some(file)).unwrap();
        assert_eq!(large_ports(&restarted.get().unwrap()), [3]);
    }

    #[test]
    fn a_model_gives_way_to_one_of_its_kind_that_knows_as_much_once_a_minute() {
        let (model, start) = (SharedModel::default(), Instant::now());
        model.set(Model::train(Algorithm::Bayes, &records(3000, 3).collect::<Vec<_>>()).unwrap());
        let mut trainer = Trainer::new(model.clone(), None);
        let mut after = |count, large_port, now| {
            records(count, large_port).for_each(|record| trainer.add(record));
            trainer.train_if_due(now);
            large_ports(&model.get().unwrap())
        };
        assert_eq!(after(2990, 5, start), [3]);
        assert_eq!(after(10, 5, start), [5]);
        assert_eq!(after(WINDOW, 7, start + INTERVAL / 2), [5]);
        assert_eq!(after(0, 7, start + INTERVAL), [7]);
        assert_eq!(model.get().map(|model| (model.algorithm(), model.flows())), Some((Algorithm::Bayes, WINDOW)));
    }

    #[test]
    fn a_damaged_or_newer_file_is_set_aside() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("offload.model");
        for (text, ending) in [(r#"{"version":1,"flows":"#, "unusable"), (r#"{"version":2}"#, "unusable.1")] {
            fs::write(&file, text).unwrap();
            let model = SharedModel::default();
            Retrainer::start(model.clone(), Some(file.clone())).unwrap();
            assert!(model.get().is_none() && !file.exists());
            assert_eq!(fs::read_to_string(file.with_added_extension(ending)).unwrap(), text);
        }
    }
}
