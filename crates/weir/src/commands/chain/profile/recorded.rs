//! The conversations of a capture.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use weir_wire::numbers::{ip, tcp};
use weir_wire::{Headers, Tuple, checksum};

use super::rig::Specimen;
use super::traffic::{MACS, Script, Step};
use crate::commands::replay::files::{Captures, Progress};

/// Of a longer capture, only the start is read.
const MOST_PACKETS: u64 = 10_000;
const FIRST_USER_PORT: u16 = 1024;

pub fn read(path: &Path) -> Result<Script> {
    let mut captures = Captures::open(&[path.into()])?;
    let (mut script, mut places, mut reframed, mut packets) = (Script::default(), HashMap::new(), Vec::new(), 0);
    loop {
        let progress = captures.read(packets >= MOST_PACKETS, |record| {
            packets += 1;
            if packets <= MOST_PACKETS {
                let frame = record.to_ethernet(&mut reframed).ok().and_then(|ethernet| usable(ethernet.bytes));
                script.left_out += u64::from(frame.and_then(|frame| add(&mut script, &mut places, frame)).is_none());
            }
        })?;
        if progress == Progress::Done {
            captures.bar().finish_and_clear();
            return Ok(script);
        }
    }
}

/// Only what could be merged says anything of a profile. A checksum that was left for the NIC is finished.
fn usable(bytes: &[u8]) -> Option<Specimen> {
    let mut frame = Specimen::new(bytes.to_vec());
    if !frame.anatomy.is_mergeable() {
        let Headers { layout, key } = Headers::of_bytes(bytes);
        let offset = if key.protocol() == ip::TCP { 16 } else { 6 };
        checksum::finish_partial(frame.bytes.get_mut(..layout.end as usize)?, layout.transport.into(), offset);
        frame = Some(Specimen::new(frame.bytes)).filter(|_| matches!(key.protocol(), ip::TCP | ip::UDP))?;
    }
    frame.anatomy.is_mergeable().then_some(frame)
}

/// `places` has each conversation's number under its client's tuple. The client is who speaks first.
fn add(script: &mut Script, places: &mut HashMap<Tuple, usize>, mut frame: Specimen) -> Option<()> {
    let tuple = frame.anatomy.connection()?;
    let known = [tuple, tuple.reversed()].iter().zip(0..).find_map(|(tuple, side)| Some((*places.get(tuple)?, side)));
    let (place, side) = known.or_else(|| {
        (!is_answer(&frame, &tuple)).then(|| {
            script.conversations.push(Vec::new());
            (*places.entry(tuple).or_insert(script.conversations.len() - 1), 0)
        })
    })?;
    // A station that is a client here and a server there would be on both sides of a learning bridge.
    frame.bytes[..12].copy_from_slice([MACS[1 - side], MACS[side]].as_flattened());
    script.conversations[place].push(Step { side, frame });
    Some(())
}

/// For the first packet that is seen of a connection.
fn is_answer(frame: &Specimen, tuple: &Tuple) -> bool {
    match frame.view().tcp_flags() & (tcp::SYN | tcp::ACK) {
        tcp::SYN => false,
        flags if flags & tcp::SYN != 0 || frame.anatomy.is_icmp_error() => true,
        _ if tuple.is_icmp() => tuple.dst_port != 0,
        _ => tuple.src_port < FIRST_USER_PORT && tuple.dst_port >= FIRST_USER_PORT,
    }
}
