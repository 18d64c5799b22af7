//! A capture or a file of events, told apart by its first byte.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use weir_capture::{Error, Reader};
use weir_offload::Record;
use weir_offload::evaluation::{Recorder, Trace};
use weir_wire::{Frame, Headers, Meta, Packet};

use super::records;
use crate::output::note;

pub struct Input<T> {
    pub traffic: T,
    /// Packets that no slot could hold.
    pub skipped_packets: u64,
}

enum Traffic {
    Captured(Trace),
    Records(Vec<Record>),
}

pub fn trace(path: &Path) -> Result<Input<Trace>> {
    read(path, true, |traffic| match traffic {
        Traffic::Captured(trace) => Ok(trace),
        Traffic::Records(records) => Ok(Trace::from_records(records)?),
    })
}

pub fn flows(path: &Path) -> Result<Input<Vec<Record>>> {
    read(path, false, |traffic| match traffic {
        Traffic::Captured(trace) => Ok(trace.flows().to_vec()),
        Traffic::Records(records) => Ok(records),
    })
}

fn read<T>(path: &Path, keep_packets: bool, convert: impl FnOnce(Traffic) -> Result<T>) -> Result<Input<T>> {
    let name = crate::paths::name(path);
    let attempt = || {
        let mut file = BufReader::new(open(path)?);
        let Input { traffic, skipped_packets } = match file.fill_buf()?.first() {
            None => bail!("it is empty"),
            Some(b'{') => records::read(file, &name).map(|input| input.map(Traffic::Records))?,
            Some(_) => capture(file, &name, keep_packets)?.map(Traffic::Captured),
        };
        let flows = match &traffic {
            Traffic::Captured(trace) => trace.flows(),
            Traffic::Records(records) => records,
        };
        ensure!(!flows.is_empty(), "it has no TCP or UDP flow");
        Ok(Input { traffic: convert(traffic)?, skipped_packets })
    };
    attempt().with_context(|| format!("cannot use {name}"))
}

fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    if path != "-" {
        return Ok(Box::new(File::open(path)?));
    }
    ensure!(!io::stdin().is_terminal(), "it is a terminal");
    Ok(Box::new(io::stdin()))
}

fn capture(file: impl Read + Send + 'static, name: &str, keep_packets: bool) -> Result<Input<Trace>> {
    let mut reader = match Reader::new(file) {
        Err(Error::NotACapture) => bail!("it is neither a capture nor uncompressed EVE JSON"),
        reader => reader?,
    };
    let (mut recorder, mut skipped_packets, mut refusal) = (Recorder::new(keep_packets), 0, None);
    let (mut reframed, mut storage) = (Vec::new(), Vec::new());
    loop {
        let more = reader.read(|record| {
            let added = record.to_ethernet(&mut reframed).map_or(Ok(false), |ethernet| {
                let meta = Meta { time: record.time, missing: ethernet.cut, ..Meta::default() };
                let frame = Frame::copy_into(&mut storage, ethernet.bytes, meta);
                recorder.add(&Packet::new(&frame, &Headers::of(&frame)))
            });
            match added {
                Ok(added) => skipped_packets += u64::from(!added),
                Err(too_long) => refusal = Some(too_long),
            }
        });
        if let Some(too_long) = refusal {
            bail!(too_long);
        }
        match more {
            Ok(true) => continue,
            Ok(false) => {}
            Err(damage @ Error::Damaged { .. }) => {
                note(format_args!("warning: {name} is {damage}; the rest of it is left out"));
            }
            Err(error) => bail!(error),
        }
        return Ok(Input { traffic: recorder.finish(), skipped_packets });
    }
}

impl<T> Input<T> {
    fn map<U>(self, convert: impl FnOnce(T) -> U) -> Input<U> {
        Input { traffic: convert(self.traffic), skipped_packets: self.skipped_packets }
    }
}
