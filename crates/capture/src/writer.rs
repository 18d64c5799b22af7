//! Writes Ethernet frames as pcap or pcapng, with nanosecond times.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;

use crate::format::{pcap, pcapng};
use crate::{LinkType, NANOS_PER_SECOND};

/// The most that tcpdump and Wireshark accept of one Ethernet frame. A longer one is written as cut short.
const SNAPSHOT_LEN: u32 = 1 << 18;
const NANOSECONDS: &[u8] = &[9];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Pcap,
    Pcapng,
}

impl Format {
    /// pcap for a name that ends in `.pcap`, and pcapng for any other.
    pub fn for_path(path: &Path) -> Self {
        if path.as_os_str().as_encoded_bytes().ends_with(b".pcap") { Self::Pcap } else { Self::Pcapng }
    }
}

/// Makes many small writes, so `W` should be buffered.
pub struct Writer<W> {
    out: W,
    format: Format,
    /// The pcapng interface that stands for each port.
    interfaces: HashMap<u32, u32>,
    port_names: HashMap<u32, &'static str>,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, format: Format) -> io::Result<Self> {
        let mut writer = Self { out, format, interfaces: HashMap::new(), port_names: HashMap::new() };
        let ethernet = u32::from(LinkType::ETHERNET.0);
        match format {
            Format::Pcap => writer.words(&[pcap::NANOSECOND_MAGIC, halves(2, 4), 0, 0, SNAPSHOT_LEN, ethernet])?,
            Format::Pcapng => {
                let unknown_length = u32::MAX;
                let fields = [pcapng::BYTE_ORDER_MARK, halves(1, 0), unknown_length, unknown_length];
                writer.block(pcapng::SECTION_HEADER, &fields, &[], &[])?;
            }
        }
        Ok(writer)
    }

    /// Gives a port's interface a name in place of its number.
    pub fn name_port(mut self, port: u32, name: &'static str) -> Self {
        self.port_names.insert(port, name);
        self
    }

    /// Records a frame, of which a snapshot has cut `cut` more bytes, as sent out of `ports`. pcap has no place for
    /// ports and holds it once. pcapng holds it once for each port, on an interface named like `port 2`.
    pub fn write(&mut self, time: u64, frame: &[u8], cut: u32, ports: &[u32]) -> io::Result<()> {
        let original_len = (frame.len() as u32).saturating_add(cut);
        let frame = frame.get(..SNAPSHOT_LEN as usize).unwrap_or(frame);
        let captured = frame.len() as u32;
        match self.format {
            Format::Pcap => {
                let time = time.min((1 << 32) * NANOS_PER_SECOND - 1);
                let (seconds, nanos) = (time / NANOS_PER_SECOND, time % NANOS_PER_SECOND);
                self.words(&[seconds as u32, nanos as u32, captured, original_len])?;
                self.out.write_all(frame)
            }
            Format::Pcapng => ports.iter().try_for_each(|&port| self.packet(time, (frame, original_len), port, "")),
        }
    }

    /// Describes a port's interface before its first packet. This and the next two are for pcapng alone.
    pub fn add_interface(&mut self, port: u32, name: &str, description: &str) -> io::Result<u32> {
        self.describe_interface(name, description)?;
        let id = self.interfaces.len() as u32;
        Ok(*self.interfaces.entry(port).or_insert(id))
    }

    pub fn write_commented(&mut self, time: u64, frame: &[u8], port: u32, comment: &str) -> io::Result<()> {
        self.packet(time, (frame.get(..SNAPSHOT_LEN as usize).unwrap_or(frame), frame.len() as u32), port, comment)
    }

    /// Says how many of a port's packets are missing, from the start until `time`.
    pub fn write_losses(&mut self, time: u64, port: u32, lost: u64) -> io::Result<()> {
        let fields = [self.interface(port)?, (time >> 32) as u32, time as u32];
        self.block(pcapng::STATISTICS, &fields, &[], &[(pcapng::OPTION_DROPPED, &lost.to_le_bytes())])
    }

    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Completes the file. Dropping the writer instead would hide a failure of the last write.
    pub fn finish(mut self) -> io::Result<W> {
        // libpcap refuses a pcapng file that describes no interface.
        if self.format == Format::Pcapng && self.interfaces.is_empty() {
            self.describe_interface("no port", "")?;
        }
        self.flush()?;
        Ok(self.out)
    }

    fn interface(&mut self, port: u32) -> io::Result<u32> {
        if let Some(&id) = self.interfaces.get(&port) {
            return Ok(id);
        }
        let name = self.port_names.get(&port).map_or_else(|| format!("port {port}"), |&name| name.into());
        self.add_interface(port, &name, "")
    }

    fn describe_interface(&mut self, name: &str, description: &str) -> io::Result<()> {
        let options = [
            (pcapng::OPTION_RESOLUTION, NANOSECONDS),
            (pcapng::OPTION_NAME, name.as_bytes()),
            (pcapng::OPTION_DESCRIPTION, description.as_bytes()),
        ];
        self.block(pcapng::INTERFACE, &[halves(LinkType::ETHERNET.0, 0), SNAPSHOT_LEN], &[], &options)
    }

    fn packet(&mut self, time: u64, (frame, original_len): (&[u8], u32), port: u32, comment: &str) -> io::Result<()> {
        let fields = [self.interface(port)?, (time >> 32) as u32, time as u32, frame.len() as u32, original_len];
        self.block(pcapng::ENHANCED_PACKET, &fields, frame, &[(pcapng::OPTION_COMMENT, comment.as_bytes())])
    }

    /// An option that is empty or too long is left out.
    fn block(&mut self, kind: u32, fields: &[u32], data: &[u8], options: &[(u16, &[u8])]) -> io::Result<()> {
        let options = options.iter().filter(|(_, value)| (1..=u16::MAX.into()).contains(&value.len()));
        let end = options.clone().next().map(|_| &(pcapng::OPTION_END, &[] as &[u8]));
        let options = options.chain(end);
        let options_len: usize = options.clone().map(|(_, value)| 4 + value.len().next_multiple_of(4)).sum();
        let len = (pcapng::FRAMING + size_of_val(fields) + data.len().next_multiple_of(4) + options_len) as u32;
        self.words(&[kind, len])?;
        self.words(fields)?;
        self.padded(data)?;
        for &(code, value) in options {
            self.words(&[halves(code, value.len() as u16)])?;
            self.padded(value)?;
        }
        self.words(&[len])
    }

    fn padded(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.out.write_all(bytes)?;
        self.out.write_all(&[0; 3][..bytes.len().next_multiple_of(4) - bytes.len()])
    }

    fn words(&mut self, words: &[u32]) -> io::Result<()> {
        words.iter().try_for_each(|word| self.out.write_all(&word.to_le_bytes()))
    }
}

/// Two 16-bit fields as one little-endian word.
fn halves(first: u16, second: u16) -> u32 {
    u32::from(first) | u32::from(second) << 16
}
