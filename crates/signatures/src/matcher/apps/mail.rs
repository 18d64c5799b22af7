//! The attachments of mail that is sent by SMTP, for `file.data`.

use memchr::memmem;

use weir_protocols::{Footprint, hex};

use crate::matcher::Scene;
use crate::matcher::bytes::{decode_base64, is_base64};
use crate::matcher::message::Message;
use crate::matcher::values::{Source, Values};
use crate::rule::{Buffer, Family};
use crate::{Direction, Limit};

/// A longer line is read in pieces.
const MAX_LINE: usize = 2048;
const MAX_BOUNDARIES: usize = 64;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Encoding {
    #[default]
    Plain,
    Base64,
    QuotedPrintable,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Commands,
    Headers,
    Text,
    File,
}

/// What the headers of a part say.
#[derive(Default)]
struct Part {
    encoding: Encoding,
    has_name: bool,
    is_message: bool,
}

pub struct Mail {
    place: Place,
    part: Part,
    line: Vec<u8>,
    /// The line continues one that was too long.
    is_continued: bool,
    /// The header that is being read, in case it is folded; or the base64 letters that make no whole group yet.
    carried: Vec<u8>,
    boundaries: Vec<Vec<u8>>,
    file: Message,
}

impl Footprint for Mail {
    fn footprint(&self) -> usize {
        let texts = self.boundaries.iter().chain([&self.line, &self.carried]).map(Vec::footprint);
        texts.sum::<usize>() + self.boundaries.footprint() + self.file.footprint()
    }
}

impl Default for Mail {
    fn default() -> Self {
        let (place, part, line, is_continued, carried, boundaries) = Default::default();
        Self {
            place,
            part,
            line,
            is_continued,
            carried,
            boundaries,
            file: Message::new(Family::Mail, Direction::ToServer),
        }
    }
}

/// A file has no buffer but its body.
impl Source for () {
    fn fill(&self, _: Buffer, _: &mut Values) {}
}

impl Mail {
    pub fn feed(&mut self, scene: &mut Scene, bytes: &[u8]) {
        if scene.direction == Direction::ToClient {
            return;
        }
        let (mut line, mut decoded) = (std::mem::take(&mut self.line), Vec::new());
        for piece in bytes.split_inclusive(|&byte| byte == b'\n').flat_map(|piece| piece.chunks(MAX_LINE)) {
            line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || line.len() >= MAX_LINE {
                self.read_line(scene, &line, &mut decoded);
                self.is_continued = !piece.ends_with(b"\n");
                line.clear();
            }
        }
        self.line = line;
        self.file.add_body(scene, &(), &decoded);
    }

    fn read_line(&mut self, scene: &mut Scene, line: &[u8], decoded: &mut Vec<u8>) {
        let text = line.trim_ascii_end();
        let delimiter = text.strip_prefix(b"--").and_then(|rest| {
            self.boundaries
                .iter()
                .filter_map(|boundary| rest.strip_prefix(&boundary[..]))
                .find(|end| matches!(*end, [] | b"--"))
        });
        let next = match (self.place, delimiter) {
            (Place::Commands, _) if text.eq_ignore_ascii_case(b"data") => Place::Headers,
            (Place::Commands, _) => return,
            _ if !self.is_continued && matches!(line, b".\r\n" | b".\n") => Place::Commands,
            (_, Some(end)) if !self.is_continued => {
                if end.is_empty() {
                    Place::Headers
                } else {
                    Place::Text
                }
            }
            (Place::Headers, _) => return self.read_header(scene, line),
            (Place::Text, _) => return,
            (Place::File, _) => {
                return self.decode(line.strip_prefix(b".").filter(|_| !self.is_continued).unwrap_or(line), decoded);
            }
        };
        if self.place == Place::File {
            decode_base64(&self.carried, decoded);
            self.file.add_body(scene, &(), &std::mem::take(decoded));
            self.file.end_body(scene, &());
            self.file.reset();
        }
        if next == Place::Commands {
            self.boundaries.clear();
        }
        (self.place, self.part, self.carried) = (next, Part::default(), Vec::new());
    }

    fn read_header(&mut self, scene: &mut Scene, line: &[u8]) {
        if self.is_continued || matches!(line, [b' ' | b'\t', ..]) {
            return self.carried.extend(line.iter().take((2 * MAX_LINE).saturating_sub(self.carried.len())));
        }
        let header = std::mem::replace(&mut self.carried, line.to_vec());
        let lower = header.to_ascii_lowercase();
        let has = |word: &[u8]| memmem::find(&lower, word);
        if lower.starts_with(b"content-transfer-encoding") {
            let encoding = has(b"base64")
                .map(|_| Encoding::Base64)
                .or(has(b"quoted-printable").map(|_| Encoding::QuotedPrintable));
            self.part.encoding = encoding.unwrap_or_default();
        } else if lower.starts_with(b"content-") {
            self.part.has_name |= has(b"name").or(has(b"attachment")).is_some();
            self.part.is_message |= has(b"message/rfc822").is_some();
            match has(b"boundary=").map(|at| &header[at + b"boundary=".len()..]) {
                Some(_) if self.boundaries.len() == MAX_BOUNDARIES => scene.findings.meet(Limit::Buffer),
                Some([b'"', rest @ ..]) => {
                    self.boundaries.extend(rest.split(|&byte| byte == b'"').next().map(Vec::from))
                }
                Some(rest) => {
                    self.boundaries.extend(rest.split(|byte| b"; \t\r\n".contains(byte)).next().map(Vec::from))
                }
                None => {}
            }
        }
        if line.trim_ascii().is_empty() {
            self.carried.clear();
            match self.part {
                Part { is_message: true, encoding: Encoding::Plain, .. } => self.part = Part::default(),
                Part { has_name, .. } => self.place = if has_name { Place::File } else { Place::Text },
            }
        }
    }

    fn decode(&mut self, mut line: &[u8], decoded: &mut Vec<u8>) {
        match self.part.encoding {
            Encoding::Plain => decoded.extend_from_slice(line),
            Encoding::Base64 => {
                // Padding ends a group, and more may follow it.
                for piece in line.split_inclusive(|&byte| byte == b'=') {
                    self.carried.extend(piece.iter().filter(|byte| is_base64(byte)));
                    let whole = self.carried.len() - if piece.ends_with(b"=") { 0 } else { self.carried.len() % 4 };
                    decode_base64(&self.carried[..whole], decoded);
                    self.carried.drain(..whole);
                }
            }
            Encoding::QuotedPrintable => {
                while let Some(&byte) = line.split_off_first() {
                    match hex::byte(line) {
                        Some(escaped) if byte == b'=' => {
                            decoded.push(escaped);
                            line = &line[2..];
                        }
                        _ if byte == b'=' && line.trim_ascii().is_empty() => return,
                        _ => decoded.push(byte),
                    }
                }
            }
        }
    }
}
