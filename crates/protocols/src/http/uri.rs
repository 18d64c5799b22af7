//! The normal form of a URI, as Suricata's default settings (libhtp's `IDS` personality) define it.
//!
//! Escapes are decoded once, `%uXXXX` too; a bad one stays as it is, and so do `+` and letters' case. In the path,
//! backslashes become slashes, runs of slashes become one, UTF-8 (overlong too) becomes the nearest single byte,
//! and dot segments go. Unlike in libhtp, a final dot segment leaves its slash, as it does for a server.

use memchr::{memchr, memrchr};

use crate::hex;

/// The letters of Latin Extended-A without their accents.
const UNACCENTED: &[u8; 128] = b"AaAaAaCcCcCcCcDd?dEeEeEeEeEeGgGgGgGgHhHhIiIiIiIiIi??JjKk?LlLlLl?\
                                 ?LlNnNnNn???OoOoOo??RrRrRrSsSsSs??TtTtTtUuUuUuUuUuUuWwYy?Z?Zz???";

/// Splits a request's target into its authority, if it has one, and what follows that.
pub fn split(target: &[u8]) -> (&[u8], &[u8]) {
    let scheme = target.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
    match &target[scheme..] {
        [b':', b'/', b'/', rest @ ..] => split_authority(rest),
        [b':', path @ ..] if path.starts_with(b"/") => (&[], path),
        _ => (&[], target),
    }
}

pub fn split_authority(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| b"/?#".contains(byte)).unwrap_or(text.len()))
}

pub fn without_port(host: &[u8]) -> &[u8] {
    let end = if host.starts_with(b"[") { memchr(b']', host).map(|last| last + 1) } else { memchr(b':', host) };
    host[..end.unwrap_or(host.len())].trim_ascii()
}

pub fn write_host(authority: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    let after_user = memrchr(b'@', authority).map_or(0, |at| at + 1);
    out.extend(decoded(without_port(&authority[after_user..])).map(|byte| byte.to_ascii_lowercase()));
    while out[start..].ends_with(b".") {
        out.pop();
    }
}

/// True only if `write_normal` would change nothing, as for most URIs.
pub fn is_normal(uri: &[u8]) -> bool {
    let path = &uri[..path_length(uri)];
    memchr(b'%', uri).is_none()
        && !path.starts_with(b".")
        && path.is_ascii()
        && memchr(b'\\', path).is_none()
        && !path.windows(2).any(|pair| matches!(pair, b"//" | b"/."))
}

pub fn write_normal(uri: &[u8], out: &mut Vec<u8>) {
    out.reserve(uri.len());
    let (raw_path, rest) = uri.split_at(path_length(uri));
    let mut path = Vec::with_capacity(raw_path.len());
    path.extend(decoded(raw_path).map(|byte| if byte == b'\\' { b'/' } else { byte }));
    path.dedup_by(|byte, before| (*byte, *before) == (b'/', b'/'));
    if !path.is_ascii() {
        path = narrowed(&path).collect();
    }
    write_without_dots(&path, out);
    out.extend(decoded(rest));
}

fn path_length(uri: &[u8]) -> usize {
    memchr::memchr2(b'?', b'#', uri).unwrap_or(uri.len())
}

fn decoded(mut text: &[u8]) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let escape = match text {
            [b'%', b'u' | b'U', digits @ ..] => digits.get(..4).and_then(hex::number).map(|point| (point, 6)),
            [b'%', digits @ ..] => digits.get(..2).and_then(hex::number).map(|point| (point, 3)),
            _ => None,
        };
        let (point, length) = escape.unwrap_or((u32::from(*text.first()?), 1));
        text = &text[length..];
        Some(best_fit(point))
    })
}

/// One byte for each UTF-8 sequence, and `?` for each broken one.
fn narrowed(mut text: &[u8]) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let first = *text.split_off_first()?;
        let length = match first.leading_ones() {
            0 => return Some(first),
            ones @ 2..=4 => ones as usize - 1,
            _ => return Some(b'?'),
        };
        let tail = text.split_off(..text.iter().take(length).take_while(|&&byte| byte & 0xc0 == 0x80).count())?;
        let point =
            tail.iter().fold(u32::from(first & 0x3f >> length), |point, &byte| point << 6 | u32::from(byte & 0x3f));
        Some(if tail.len() == length { best_fit(point) } else { b'?' })
    })
}

/// The byte that Windows puts in a character's place: full-width forms, accented letters and some punctuation.
fn best_fit(point: u32) -> u8 {
    match point {
        ..0x100 => point as u8,
        0x100..0x180 => UNACCENTED[point as usize - 0x100],
        0xff01..=0xff5e => (point - 0xfee0) as u8,
        0x2b9 | 0x2bc | 0x2c8 | 0x2032 => b'\'',
        0x2ba | 0x30e => b'"',
        0x2cb | 0x300 | 0x2035 => b'`',
        0x37e => b';',
        0x589 | 0x2236 => b':',
        0x66a => b'%',
        0x1c0 | 0x2223 | 0x2758 => b'|',
        0x2000..=0x2006 | 0x3000 => b' ',
        0x2010 | 0x2011 | 0x2212 => b'-',
        0x2044 | 0x2215 => b'/',
        0x2216 => b'\\',
        0x2217 => b'*',
        0x2329 | 0x3008 => b'<',
        0x232a | 0x3009 => b'>',
        _ => b'?',
    }
}

/// RFC 3986, 5.2.4.
fn write_without_dots(path: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    let root = start + usize::from(path.starts_with(b"/"));
    for segment in path.split_inclusive(|&byte| byte == b'/') {
        match segment {
            b"." | b"./" => {}
            b".." | b"../" => {
                let parent = &out[root..out.len().saturating_sub(1).max(root)];
                out.truncate(root + memrchr(b'/', parent).map_or(0, |slash| slash + 1));
            }
            _ => out.extend_from_slice(segment),
        }
    }
}
