//! Frames through `weir replay`, and what becomes of them.

use anyhow::Result;
use serde_json::Value;
use weir_lab::read_events;

use crate::desk::Desk;

pub struct Replay {
    pub summary: Value,
    pub alerts: Vec<Value>,
    pub forwarded: Vec<Vec<u8>>,
}

impl Desk {
    pub fn replay(&self, arguments: &str, frames: &[Vec<u8>]) -> Result<Replay> {
        weir_capture::save(&self.path("in.pcap"), (1000..).step_by(1000).zip(frames))?;
        let line = format!("replay in.pcap --out out.pcap --events log --json {arguments}");
        Ok(Replay {
            summary: serde_json::from_str(&self.weir(line.trim_end()).success())?,
            alerts: self.events("alert")?,
            forwarded: weir_capture::load(&self.path("out.pcap"))?.into_iter().map(|(_, frame)| frame).collect(),
        })
    }

    /// Those of one type, from the last replay.
    pub fn events(&self, kind: &str) -> Result<Vec<Value>> {
        Ok(read_events(&self.path("log"))?.into_iter().filter(|event| event["event_type"] == kind).collect())
    }
}
