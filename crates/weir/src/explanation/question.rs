//! What `weir trace` asks.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_engine::Assumed;
use weir_openflow::{Sample, parse_ct_state, parse_packet_at};

use crate::load::PortNames;

/// Fits in a request to a running switch.
const MAX_FRAME_BYTES: usize = 60_000;

/// A packet to trace.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// In flow syntax, such as `in_port=1,tcp,nw_dst=10.0.0.2,tp_dst=80`, or a frame in hexadecimal.
    pub packet: String,
    /// The data that it carries, in Base64.
    #[serde(default)]
    pub payload: String,
    /// The state that every `ct()` is assumed to find, such as `est,rpl`.
    pub ct_state: Option<String>,
}

impl Question {
    /// The frame, its port, and what is assumed of it.
    pub fn parse(&self, ports: &PortNames) -> Result<(Vec<u8>, u32, Assumed)> {
        let payload = BASE64_STANDARD.decode(&self.payload).context("the payload is not in Base64")?;
        let Sample { in_port, frame, facts, out_port, minute, tunnel } =
            parse_packet_at(&self.packet, &payload, ports)?;
        ensure!(frame.len() <= MAX_FRAME_BYTES, "the frame is longer than {MAX_FRAME_BYTES} bytes");
        let state = self.ct_state.as_deref().map(parse_ct_state).transpose()?;
        Ok((frame, in_port, Assumed { state, facts, out_port, minute, tunnel }))
    }
}
