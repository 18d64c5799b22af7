mod fields;
mod model;
mod routing;

use std::net::SocketAddr;

use super::Anatomy;
use crate::Fields;

const ENDS: [(&str, &str); 2] = [("10.0.0.1:4000", "10.0.0.2:80"), ("[fd00::1]:4000", "[fd00::2]:80")];

fn ends() -> [(SocketAddr, SocketAddr); 2] {
    ENDS.map(|(client, server)| (client.parse().unwrap(), server.parse().unwrap()))
}

fn differences(one: &[u8], other: &[u8]) -> Fields {
    Anatomy::of(one).view(one).differences(Anatomy::of(other).view(other))
}

fn merged(base: &[u8], others: &[(&[u8], Fields)]) -> Option<Vec<u8>> {
    const EARLIER: &[u8] = b"odd";
    let anatomies: Vec<_> = others.iter().map(|(bytes, _)| Anatomy::of(bytes)).collect();
    let others: Vec<_> = others.iter().zip(&anatomies).map(|(&(bytes, fields), of)| (of.view(bytes), fields)).collect();
    let mut out = EARLIER.to_vec();
    let is_done = Anatomy::of(base).view(base).merge(&others, &mut out);
    let frame = out.strip_prefix(EARLIER).unwrap().to_vec();
    assert!(is_done || frame.is_empty());
    is_done.then_some(frame)
}
