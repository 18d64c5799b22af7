//! The buffers of DNS.

use weir_protocols::apps::App;
use weir_protocols::dns;
use weir_protocols::footprint;

use crate::Direction;
use crate::matcher::Scene;
use crate::matcher::message::Message;
use crate::matcher::values::{Source, Values};
use crate::rule::{Apps, Buffer, Family, Stage};

/// DNS over TCP.
#[derive(Default)]
pub struct Streams([dns::Stream; 2]);

footprint!(Streams: 0);

impl Streams {
    pub fn feed(&mut self, scene: &mut Scene, bytes: &[u8]) {
        self.0[scene.direction as usize].feed(bytes, &mut |message| read(scene, Apps::of(App::Dns), message));
    }

    pub fn gap(&mut self, direction: Direction) {
        self.0[direction as usize].gap();
    }
}

pub fn read(scene: &mut Scene, apps: Apps, bytes: &[u8]) {
    // Whoever sent first counts as the client, so the message itself must say what it is.
    let is_response = bytes.get(2).is_some_and(|flags| flags & 0x80 != 0);
    let lane = if is_response { Direction::ToClient } else { Direction::ToServer };
    if !scene.set.plan(Family::Dns, lane).is_empty()
        && let Some(message) = dns::Message::parse(bytes)
    {
        Message::new(Family::Dns, lane).of(apps).advance(scene, &message, Stage::Opening);
    }
}

impl Source for dns::Message {
    fn fill(&self, buffer: Buffer, values: &mut Values) {
        let records = match buffer {
            Buffer::DnsQuery | Buffer::DnsQuestions => {
                return values.add_all(self.questions.iter().map(|question| &question.name));
            }
            Buffer::DnsOpcode => return values.add([self.opcode()]),
            Buffer::DnsRcode => return values.add([self.rcode()]),
            Buffer::DnsAnswers => &self.answers,
            Buffer::DnsAuthorities => &self.authorities,
            Buffer::DnsAdditionals => &self.additionals,
            _ => return,
        };
        values.add_all(records.iter().map(|record| &record.name));
    }
}
