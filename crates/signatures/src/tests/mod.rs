//! Rules as a user writes them, against packets made by hand.

mod applications;
mod language;
mod matching;
mod properties;
mod tuning;

use weir_wire::build::Draft;

use crate::Direction::{ToClient, ToServer};
use crate::rig::{CLIENT, Rig, SERVER, compile};
use crate::{Source, Tuning};

const NONE: [u32; 0] = [];

/// Numbers the rules from 1. A line without a header is for all IP traffic.
fn numbered(rules: &[&str]) -> String {
    let line = |(sid, rule): (u32, &&str)| match rule.split_once(" (") {
        Some((header, options)) if header.contains('>') => format!("{header} ({options} sid:{sid};)\n"),
        _ => format!("alert ip any any -> any any ({rule} sid:{sid};)\n"),
    };
    (1..).zip(rules).map(line).collect()
}

fn tuned(rules: &[&str], tuning: &str) -> Rig {
    let tuning = Tuning::parse(Source { name: "site", bytes: tuning.as_bytes() }).unwrap();
    let set = compile(numbered(rules).as_bytes(), &tuning, true).unwrap();
    assert_eq!(set.refusals(), []);
    Rig::new(set).unwrap()
}

fn connected(rules: &[&str]) -> Rig {
    let mut rig = tuned(rules, "");
    rig.connect();
    rig
}

/// Each gives the ids of the rules that alert, and holds that no limit is reached.
impl Rig {
    fn alerts(&mut self, direction: crate::Direction, draft: &Draft) -> Vec<u32> {
        let outcome = self.send(direction, draft);
        assert_eq!(outcome.limits, []);
        self.sids(&outcome)
    }

    fn up(&mut self, bytes: impl AsRef<[u8]>) -> Vec<u32> {
        self.alerts(ToServer, &Draft::tcp(CLIENT, SERVER).flags(0x10).payload(bytes.as_ref()))
    }

    fn down(&mut self, bytes: impl AsRef<[u8]>) -> Vec<u32> {
        self.alerts(ToClient, &Draft::tcp(SERVER, CLIENT).flags(0x10).payload(bytes.as_ref()))
    }

    /// A packet of a connection of its own.
    fn alone(&mut self, draft: Draft) -> Vec<u32> {
        self.flow = None;
        self.alerts(ToServer, &draft)
    }

    fn datagram(&mut self, bytes: impl AsRef<[u8]>) -> Vec<u32> {
        self.alone(Draft::udp(CLIENT, SERVER).payload(bytes.as_ref()))
    }
}

fn query(name: &str) -> Vec<u8> {
    let labels = name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
    [0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0].into_iter().chain(labels).chain([0, 0, 1, 0, 1]).collect()
}

/// Bytes behind their length.
fn sized(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[8 - width..], bytes].concat()
}

fn handshake(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[22, 3, 3][..], &sized(2, &[&[kind][..], &sized(3, body)].concat())].concat()
}

fn client_hello(name: &str) -> Vec<u8> {
    let sni = [&[0, 0][..], &sized(2, &sized(2, &[&[0][..], &sized(2, name.as_bytes())].concat()))].concat();
    handshake(1, &[&[3, 3][..], &[7; 32], &[0, 0, 2, 0, 0x2f, 1, 0], &sized(2, &sni)].concat())
}

const MAIL: &str = "EHLO a.test\r\nMAIL FROM:<a@a.test>\r\nRCPT TO:<b@b.test>\r\nDATA\r\n\
    Content-Type: multipart/mixed;\r\n boundary=\"cut\"\r\n\r\n--cut\r\n\r\nevil text\r\n--cut\r\n\
    Content-Disposition: attachment; filename=a\r\nContent-Transfer-Encoding: base64\r\n\r\nTVogZX\r\nZpbA==\r\n--cut\r\n\
    Content-Type: a/b; name=b\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\nPK e=76=\r\nil\r\n--cut--\r\n.\r\n";
