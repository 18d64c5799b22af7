//! What can be done to a buffer before it is searched.

use md5::Md5;
use sha2::{Digest, Sha256};
use weir_protocols::hex;

use crate::pcre::{Exhausted, Regex, Workspace};

#[derive(Debug, PartialEq)]
pub enum Transform {
    DotPrefix,
    Lowercase,
    Uppercase,
    StripWhitespace,
    CompressWhitespace,
    UrlDecode,
    HeaderLowercase,
    StripPseudoHeaders,
    Md5,
    Sha1,
    Sha256,
    /// The first group of a match. Without one the buffer stays as it is.
    Capture(Regex),
    Xor(Vec<u8>),
}

impl Transform {
    /// Appends the result to `out`.
    pub fn apply(&self, bytes: &[u8], out: &mut Vec<u8>, workspace: &mut Workspace) -> Result<(), Exhausted> {
        let is_space = |byte: &u8| matches!(byte, b'\t'..=b'\r' | b' ');
        let lines = bytes.split_inclusive(|&byte| byte == b'\n');
        match self {
            Self::DotPrefix => out.extend(b".".iter().chain(bytes)),
            Self::Lowercase => out.extend(bytes.iter().map(u8::to_ascii_lowercase)),
            Self::Uppercase => out.extend(bytes.iter().map(u8::to_ascii_uppercase)),
            Self::StripWhitespace => out.extend(bytes.iter().filter(|byte| !is_space(byte))),
            Self::CompressWhitespace => {
                out.extend(bytes.chunk_by(|left, right| is_space(left) && is_space(right)).filter_map(<[u8]>::first));
            }
            Self::UrlDecode => url_decode(bytes, out),
            Self::HeaderLowercase => {
                for line in lines {
                    let (name, value) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
                    out.extend(name.iter().map(u8::to_ascii_lowercase).chain(value.iter().copied()));
                }
            }
            Self::StripPseudoHeaders => out.extend(lines.filter(|line| !line.starts_with(b":")).flatten()),
            Self::Md5 => out.extend(<Md5 as md5::Digest>::digest(bytes)),
            Self::Sha1 => out.extend(sha1_smol::Sha1::from(bytes).digest().bytes()),
            Self::Sha256 => out.extend(Sha256::digest(bytes)),
            Self::Capture(regex) => {
                let found = workspace.find(regex, bytes, 0, true)?;
                let range = found.map(|found| found.first_group.unwrap_or(found.whole));
                out.extend(range.and_then(|range| bytes.get(range)).unwrap_or(bytes));
            }
            Self::Xor(key) => out.extend(bytes.iter().zip(key.iter().cycle()).map(|(byte, key)| byte ^ key)),
        }
        Ok(())
    }
}

fn url_decode(mut bytes: &[u8], out: &mut Vec<u8>) {
    while let Some(&byte) = bytes.split_off_first() {
        match (byte, hex::byte(bytes)) {
            (b'%', Some(escaped)) => {
                out.push(escaped);
                bytes = &bytes[2..];
            }
            (b'+', _) => out.push(b' '),
            _ => out.push(byte),
        }
    }
}
