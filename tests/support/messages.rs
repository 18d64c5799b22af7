//! The messages from which facts are learned.

use std::net::IpAddr;

/// Data behind its length, which takes `width` bytes.
fn sized(width: usize, data: &[u8]) -> Vec<u8> {
    [&data.len().to_be_bytes()[size_of::<usize>() - width..], data].concat()
}

/// A TLS record of `length` bytes with a ClientHello, in which the name comes last.
pub fn client_hello(host: &str, length: usize) -> Vec<u8> {
    let record = |padding: usize| {
        let name = sized(2, &sized(2, &[&[0][..], &sized(2, host.as_bytes())].concat()));
        let extensions = [&[0, 21][..], &sized(2, &vec![0; padding]), &[0, 0], &name].concat();
        let hello = [&[3, 3][..], &[7; 32], &[0], &sized(2, &[0x13, 1]), &[1, 0], &sized(2, &extensions)].concat();
        [&[22, 3, 1][..], &sized(2, &[&[1][..], &sized(3, &hello)].concat())].concat()
    };
    record(length - record(0).len())
}

pub fn http_request(host: &str) -> Vec<u8> {
    format!("GET /index HTTP/1.1\r\nHost: {host}\r\n\r\n").into()
}

/// Asks for an address of the version that `address` has.
pub fn dns_query(name: &str, address: IpAddr) -> Vec<u8> {
    let labels: Vec<u8> = name.split('.').flat_map(|label| sized(1, label.as_bytes())).collect();
    [&[0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0][..], &labels, &[0, 0, if address.is_ipv6() { 28 } else { 1 }, 0, 1]].concat()
}

/// It lasts for a minute.
pub fn dns_answer(name: &str, address: IpAddr) -> Vec<u8> {
    dns_answer_for(60, name, address)
}

pub fn dns_answer_for(seconds: u32, name: &str, address: IpAddr) -> Vec<u8> {
    let mut message = dns_query(name, address);
    (message[2], message[3], message[7]) = (0x81, 0x80, 1);
    let octets = match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    [&message[..], &[0xc0, 12], &message[message.len() - 4..], &seconds.to_be_bytes(), &sized(2, &octets)].concat()
}
