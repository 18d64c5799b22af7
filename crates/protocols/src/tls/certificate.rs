//! The fields of an X.509 certificate that rules test, printed as Suricata prints them.
//!
//! An X.509 library would parse every field at once and give up on the sloppy certificates that malware makes.

use std::net::IpAddr;

use crate::hex;
use crate::reader::Reader;

const OBJECT_IDENTIFIER: u8 = 0x06;
const UTC_TIME: u8 = 0x17;
const SEQUENCE: u8 = 0x30;
const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;
const SUBJECT_ALT_NAME: &[u8] = &[0x55, 0x1d, 0x11];

// The places of a certificate's fields, after its version.
const SERIAL: usize = 0;
const ISSUER: usize = 2;
const VALIDITY: usize = 3;
const SUBJECT: usize = 4;

/// An X.509 certificate. Each field is read when it is asked for, and is `None` if it is malformed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Certificate<'a> {
    pub der: &'a [u8],
}

impl<'a> Certificate<'a> {
    /// As `C=US, O=Example, CN=example.org`.
    pub fn subject(&self) -> Option<String> {
        distinguished_name(self.field(SUBJECT)?)
    }

    pub fn issuer(&self) -> Option<String> {
        distinguished_name(self.field(ISSUER)?)
    }

    /// As `0A:1B`.
    pub fn serial(&self) -> Option<String> {
        Some(hex::encode(self.field(SERIAL)?, ":").to_ascii_uppercase())
    }

    /// SHA-1, as `0a:1b`.
    pub fn fingerprint(&self) -> String {
        hex::encode(&sha1_smol::Sha1::from(self.der).digest().bytes(), ":")
    }

    /// Not before and not after, in seconds since 1970.
    pub fn validity(&self) -> Option<(i64, i64)> {
        let mut times = elements(self.field(VALIDITY)?).map(|(tag, text)| seconds(tag, text));
        Some((times.next()??, times.next()??))
    }

    /// The host names, mail addresses, URIs and IP addresses among the subject's alternative names.
    pub fn alt_names(&self) -> Vec<String> {
        let names = self.extension(SUBJECT_ALT_NAME).and_then(sequence).unwrap_or_default();
        let address = |bytes: &[u8]| {
            <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        };
        elements(names)
            .filter_map(|(tag, name)| match tag {
                0x81 | 0x82 | 0x86 => Some(String::from_utf8_lossy(name).into_owned()),
                0x87 => Some(address(name).ok()?.to_string()),
                _ => None,
            })
            .collect()
    }

    fn fields(&self) -> Option<impl Iterator<Item = (u8, &'a [u8])>> {
        Some(elements(sequence(sequence(self.der)?)?).skip_while(|&(tag, _)| tag == VERSION))
    }

    fn field(&self, place: usize) -> Option<&'a [u8]> {
        Some(self.fields()?.nth(place)?.1)
    }

    fn extension(&self, wanted: &[u8]) -> Option<&'a [u8]> {
        let (_, extensions) = self.fields()?.find(|&(tag, _)| tag == EXTENSIONS)?;
        elements(sequence(extensions)?).find_map(|(_, extension)| {
            let mut parts = elements(extension);
            (parts.next()? == (OBJECT_IDENTIFIER, wanted)).then(|| Some(parts.last()?.1))?
        })
    }
}

/// The tags and contents of DER elements, up to the first that is malformed. Lengths need not be minimal.
fn elements(bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut reader = Reader(bytes);
    std::iter::from_fn(move || {
        let tag = reader.u8()?;
        let content = match usize::from(reader.u8()?) {
            length @ ..0x80 => reader.take(length)?,
            0x80 => return None,
            width => reader.prefixed(width - 0x80)?,
        };
        Some((tag, content))
    })
    .fuse()
}

fn sequence(bytes: &[u8]) -> Option<&[u8]> {
    elements(bytes).next().and_then(|(tag, content)| (tag == SEQUENCE).then_some(content))
}

fn distinguished_name(bytes: &[u8]) -> Option<String> {
    let mut name = String::new();
    for (_, set) in elements(bytes) {
        for (index, (_, attribute)) in elements(set).enumerate() {
            let mut parts = elements(attribute);
            let ((_, kind), (tag, value)) = (parts.next()?, parts.next()?);
            if !name.is_empty() {
                name.push_str(if index == 0 { ", " } else { " + " });
            }
            match attribute_name(kind) {
                Some(known) => name.push_str(known),
                None => name.push_str(&format!("OID({})", dotted(kind))),
            }
            name.push('=');
            push_value(&mut name, tag, value);
        }
    }
    Some(name)
}

fn push_value(name: &mut String, tag: u8, value: &[u8]) {
    match tag {
        0x07 | 0x0c | 0x12..=0x16 | 0x19..=0x1b => name.push_str(&String::from_utf8_lossy(value)),
        0x1e => {
            let units = value.as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair));
            name.extend(char::decode_utf16(units).map(|unit| unit.unwrap_or(char::REPLACEMENT_CHARACTER)));
        }
        _ => name.push_str(&hex::encode(value, "").to_ascii_uppercase()),
    }
}

fn attribute_name(identifier: &[u8]) -> Option<&'static str> {
    Some(match identifier {
        [0x55, 4, 3] => "CN",
        [0x55, 4, 4] => "surname",
        [0x55, 4, 5] => "serialNumber",
        [0x55, 4, 6] => "C",
        [0x55, 4, 7] => "L",
        [0x55, 4, 8] => "ST",
        [0x55, 4, 9] => "streetAddress",
        [0x55, 4, 10] => "O",
        [0x55, 4, 11] => "OU",
        [0x55, 4, 12] => "title",
        [0x55, 4, 13] => "description",
        [0x55, 4, 15] => "businessCategory",
        [0x55, 4, 17] => "postalCode",
        [0x55, 4, 41] => "name",
        [0x55, 4, 42] => "givenName",
        [0x55, 4, 43] => "initials",
        [0x55, 4, 46] => "dnQualifier",
        b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x01" => "Email",
        b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x02" => "unstructuredName",
        b"\x09\x92\x26\x89\x93\xf2\x2c\x64\x01\x01" => "uid",
        b"\x09\x92\x26\x89\x93\xf2\x2c\x64\x01\x19" => "DC",
        b"\x2b\x06\x01\x04\x01\x82\x37\x3c\x02\x01\x01" => "msJurisdictionLocality",
        b"\x2b\x06\x01\x04\x01\x82\x37\x3c\x02\x01\x02" => "msJurisdictionStateOrProvince",
        b"\x2b\x06\x01\x04\x01\x82\x37\x3c\x02\x01\x03" => "msJurisdictionCountry",
        _ => return None,
    })
}

fn dotted(identifier: &[u8]) -> String {
    let mut arcs = identifier
        .split_inclusive(|byte| byte & 0x80 == 0)
        .map(|arc| arc.iter().fold(0u64, |number, byte| number << 7 | u64::from(byte & 0x7f)));
    // The first two arcs share a number.
    let both = arcs.next().unwrap_or(0);
    let first = (both / 40).min(2);
    [first, both - 40 * first].into_iter().chain(arcs).map(|arc| arc.to_string()).collect::<Vec<_>>().join(".")
}

/// Reads `YYMMDDhhmm[ss]` or `YYYYMMDDhhmm[ss]`, as UTC.
fn seconds(tag: u8, text: &[u8]) -> Option<i64> {
    let mut pairs = text.as_chunks().0.iter().map_while(|&[tens, ones]| {
        Some(i64::from(char::from(tens).to_digit(10)? * 10 + char::from(ones).to_digit(10)?))
    });
    let year = match pairs.next()? {
        year if tag == UTC_TIME => year + if year < 50 { 2000 } else { 1900 },
        century => century * 100 + pairs.next()?,
    };
    let (month, day, hour, minute) = (pairs.next()?, pairs.next()?, pairs.next()?, pairs.next()?);
    if !(1..=12).contains(&month) || !(1..=31).contains(&day) {
        return None;
    }
    // In years that begin in March, the leap day comes last.
    let (year, month) = if month < 3 { (year - 1, month + 9) } else { (year, month - 3) };
    let days = 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 719_469;
    Some(((days * 24 + hour) * 60 + minute) * 60 + pairs.next().unwrap_or(0))
}
