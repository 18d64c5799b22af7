//! JA3, JA3S and JA4, by their published definitions.

use std::fmt::Write;

use md5::Md5;
use sha2::{Digest, Sha256};

use super::hello::{ALPN, Hello, SERVER_NAME, is_grease, numbers};
use super::{ClientHello, ServerHello, Transport};
use crate::hex;

const SUPPORTED_GROUPS: u16 = 10;
const POINT_FORMATS: u16 = 11;
const SIGNATURE_ALGORITHMS: u16 = 13;

impl ClientHello {
    pub fn ja3_string(&self) -> String {
        let mut text = ja3_start(&self.0);
        push_ja3_list(&mut text, numbers(self.0.list(SUPPORTED_GROUPS, 2)));
        push_ja3_list(&mut text, self.0.list(POINT_FORMATS, 1).iter().map(|&format| format.into()));
        text
    }

    pub fn ja3_hash(&self) -> String {
        hex::encode(&Md5::digest(self.ja3_string()), "")
    }

    pub fn ja4(&self, transport: Transport) -> String {
        let transport = match transport {
            Transport::Tcp => 't',
            Transport::Quic => 'q',
            Transport::Dtls => 'd',
        };
        let version = match self.version().0 {
            0x0304 => "13",
            0x0303 => "12",
            0x0302 => "11",
            0x0301 => "10",
            0x0300 => "s3",
            0x0002 => "s2",
            0xfeff => "d1",
            0xfefd => "d2",
            0xfefc => "d3",
            _ => "00",
        };
        let mut ciphers: Vec<_> = self.0.ciphers().collect();
        let mut extensions: Vec<_> = self.0.extension_kinds().collect();
        let destination = if extensions.contains(&SERVER_NAME) { 'd' } else { 'i' };
        let counts = ciphers.len().min(99) * 100 + extensions.len().min(99);
        extensions.retain(|kind| ![SERVER_NAME, ALPN].contains(kind));
        ciphers.sort_unstable();
        extensions.sort_unstable();
        let algorithms: Vec<_> = numbers(self.0.list(SIGNATURE_ALGORITHMS, 2)).collect();
        let [first, last] = ja4_alpn(self.alpn().next().unwrap_or_default());
        let (ciphers, extensions) = (ja4_hash(&ciphers, &[]), ja4_hash(&extensions, &algorithms));
        format!("{transport}{version}{destination}{counts:04}{first}{last}_{ciphers}_{extensions}")
    }
}

impl ServerHello {
    pub fn ja3s_string(&self) -> String {
        ja3_start(&self.0)
    }

    pub fn ja3s_hash(&self) -> String {
        hex::encode(&Md5::digest(self.ja3s_string()), "")
    }
}

fn ja3_start(hello: &Hello) -> String {
    let mut text = String::with_capacity(256);
    push_decimal(&mut text, hello.legacy_version);
    push_ja3_list(&mut text, hello.ciphers());
    push_ja3_list(&mut text, hello.extension_kinds());
    text
}

fn push_ja3_list(text: &mut String, list: impl Iterator<Item = u16>) {
    text.push(',');
    for (index, number) in list.enumerate() {
        if index > 0 {
            text.push('-');
        }
        push_decimal(text, number);
    }
}

/// A hello has some fifty numbers, and `write!` takes several times as long.
fn push_decimal(text: &mut String, number: u16) {
    if number >= 10 {
        push_decimal(text, number / 10);
    }
    text.push(char::from(b'0' + (number % 10) as u8));
}

fn ja4_alpn(protocol: &[u8]) -> [char; 2] {
    let (Some(&first), Some(&last)) = (protocol.first(), protocol.last()) else { return ['0'; 2] };
    if protocol.len() == 2 && is_grease(u16::from_be_bytes([first, last])) {
        ['0'; 2]
    } else if first.is_ascii_alphanumeric() && last.is_ascii_alphanumeric() {
        [first, last].map(char::from)
    } else {
        [first >> 4, last & 15].map(|digit| char::from_digit(digit.into(), 16).unwrap_or('0'))
    }
}

fn ja4_hash(list: &[u16], suffix: &[u16]) -> String {
    if list.is_empty() {
        return "0".repeat(12);
    }
    let mut text = String::with_capacity(5 * (list.len() + suffix.len()));
    for (index, number) in list.iter().chain(suffix).enumerate() {
        if index > 0 {
            text.push(if index == list.len() { '_' } else { ',' });
        }
        let _ = write!(text, "{number:04x}");
    }
    hex::encode(&Sha256::digest(text)[..6], "")
}
