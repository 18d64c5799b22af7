//! For commands that drive workers themselves: the frames of captures, each at the time that a replay gives it.

use std::path::PathBuf;

use weir_engine::{Settings, Switch};
use weir_wire::{Checksum, Meta};

use super::files::{Captures, Progress};
use super::intake::{Intake, Seen};
use super::store::Store;

pub fn walk(paths: &[PathBuf], mut each: impl FnMut(&[u8], Meta)) -> anyhow::Result<Seen> {
    let mut captures = Captures::open(paths)?;
    let (mut intake, mut store) = (Intake::new(Switch::new(Settings::default()), None, false), Store::new(1, u64::MAX));
    let usual = Meta { in_port: 1, checksum: Checksum::Captured, ..Meta::default() };
    loop {
        match captures.read(false, |record| intake.add(record, &mut store))? {
            Progress::More => {}
            Progress::EndOfFile => intake.end_file(&mut store),
            Progress::Done => break,
        }
        let queue = store.queue(0);
        for entry in &queue.entries {
            let number = store.first_number() + u64::from(entry.number);
            let meta = Meta { time: entry.time, number, missing: entry.missing, ..usual };
            each(&queue.bytes[entry.start as usize..][..entry.len as usize], meta);
        }
        store.clear();
    }
    captures.bar().finish_and_clear();
    intake.timeline.warn();
    Ok(intake.seen)
}
