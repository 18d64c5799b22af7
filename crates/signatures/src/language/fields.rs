//! The keywords that compare a field of a message, which is shown to them as a buffer.

use super::values::{Parsed, bare, interval, items, negation, number, pattern, quoted, unknown};
use crate::rule::{Buffer, Content, Interval, Operand, Step};

pub fn parse(keyword: &str, value: &str) -> Parsed<Option<(Buffer, Step)>> {
    Ok(Some(match keyword {
        "tls.subject" => (Buffer::Subject, literal(value)?),
        "tls.issuerdn" => (Buffer::Issuer, literal(value)?),
        "tls.fingerprint" => (Buffer::Fingerprint, literal(&value.to_ascii_lowercase())?),
        "ssh.softwareversion" => (Buffer::SshSoftware, prefix(bare(value))?),
        "ssh.protoversion" if bare(value) != "2_compat" => (Buffer::SshProtocol, prefix(bare(value))?),
        "tls.version" | "ssl_version" => (Buffer::TlsVersion, Step::Value(choice(value, version)?)),
        "ssl_state" => (Buffer::HelloType, Step::Value(choice(&value.replace('|', ","), hello_type)?)),
        "dns.opcode" => (Buffer::DnsOpcode, Step::Value(interval(value, 15)?)),
        "dns.rcode" => (Buffer::DnsRcode, Step::Value(interval(value, 15)?)),
        _ => return Ok(None),
    }))
}

fn literal(value: &str) -> Parsed<Step> {
    let (is_negated, text) = negation(value);
    Ok(Step::Content(Content { bytes: pattern(bare(text).as_bytes())?.into(), is_negated, ..Content::default() }))
}

fn prefix(text: &str) -> Parsed<Step> {
    let bytes = pattern(text.as_bytes())?;
    Ok(Step::Content(Content {
        span: Some(Operand::Number(bytes.len() as i64)),
        bytes: bytes.into(),
        ..Content::default()
    }))
}

/// Names of neighbouring numbers, all of them negated or none.
fn choice(text: &str, value: fn(&str) -> Parsed<u64>) -> Parsed<Interval> {
    let (is_negated, mut values) = (negation(bare(text)).0, Vec::new());
    for (negated, name) in items(bare(text)).map(negation) {
        values.push(if negated == is_negated { value(&name.to_ascii_lowercase())? } else { return unknown(text) });
    }
    values.sort_unstable();
    match (values.first(), values.last()) {
        (Some(&low), Some(&high)) if values.windows(2).all(|pair| pair[1] - pair[0] <= 1) => {
            Ok(Interval::between(low, high).negated_if(is_negated))
        }
        _ => Err("a list may leave no gap: write a rule for each".into()),
    }
}

fn version(name: &str) -> Parsed<u64> {
    match name.strip_prefix("tls").unwrap_or(name) {
        "sslv3" => Ok(0x300),
        "1.0" => Ok(0x301),
        "1.1" => Ok(0x302),
        "1.2" => Ok(0x303),
        "1.3" => Ok(0x304),
        _ if name.starts_with("0x") => number::<u16>(name).map(u64::from),
        _ => unknown(name),
    }
}

fn hello_type(name: &str) -> Parsed<u64> {
    match name {
        "client_hello" => Ok(1),
        "server_hello" => Ok(2),
        _ => Err(format!("{} is not client_hello or server_hello", quoted(name))),
    }
}
