//! What a fuzzer calls, by name. Each takes any bytes, and panics only on a bug.

use std::sync::{Arc, LazyLock};

use weir_engine::SECOND;
use weir_openflow::flow::WireMatch;
use weir_openflow::message::numbers::role;
use weir_openflow::message::{
    Body, Description, Extension, Features, Hello, Message, Name, PacketIn, Part, PortDescription, Reply, Role,
    VERSION, frame,
};
use weir_policy::Policy;

use crate::note::{Joiner, Note};
use crate::portal::Ledger;
use crate::session::xid;
use crate::{Caller, Controller, SessionId, Stored, TICK};

pub const TARGETS: &[weir_wire::FuzzTarget] =
    &[("controller_session", |bytes| _ = session(bytes)), ("controller_records", records)];

const MAX_LINES: usize = 16;

const TEXT: &str = "
version: 1
fabric: { switches: { weir: { dpid: 1 }, stock: { dpid: 2 } }, engines: { engine: { dpid: 3 } } }
ports: { hosts: { interface: 'h*' } }
inspect: { scans: { vscan: { ports: 2, time: 5s, by: src, policy: quarantine, for: 10m } } }
rules:
  - { name: no, service: udp, action: reject }
  - { name: watched, service: tcp/22, inspect: scans, action: allow }
  - { name: yes, action: allow }";

static POLICY: LazyLock<Arc<Policy>> = LazyLock::new(|| Arc::new(weir_policy::parse("", TEXT).unwrap_or_default()));

/// Three switches join a master with all its parts. Then each step is a length, a choice, a detail, and that many bytes.
fn session(mut bytes: &[u8]) -> Controller {
    let (mut controller, mut now) = (Controller::new("c1", Arc::clone(&POLICY)), SECOND);
    controller.lead(1, &Stored::new(), now);
    let ids = [1, 2, 3].map(|dpid| join(&mut controller, dpid, now));
    while let Some(&[length, choice, detail]) = bytes.split_off(..3) {
        let body = bytes.split_off(..bytes.len().min(length.into())).unwrap_or_default();
        let (choice, id) = (choice / 3, ids[usize::from(choice % 3)]);
        let message = match choice {
            // A fuzzer would seldom hit on the right length, or on the frame of a note or a packet.
            ..32 => {
                [&[VERSION, choice][..], &(body.len() as u16 + 8).to_be_bytes(), &[0, 0, 0, detail % 16], body].concat()
            }
            32..40 => encoded(0, Extension::Note([&[1, 3], body].concat())),
            _ => {
                let matches = WireMatch::of_context((detail % 4).into(), &[]);
                encoded(
                    0,
                    Body::PacketIn(PacketIn {
                        table: detail / 4 % 8,
                        matches,
                        frame: body.into(),
                        ..PacketIn::default()
                    }),
                )
            }
        };
        controller.receive(id, &message, now);
        now += TICK / 2;
        ids.iter().for_each(|&id| confirm(&mut controller, id, now));
    }
    controller
}

/// Each line is a key, a blank and a record of the store. One whose key is a digit is a note from that switch.
fn records(bytes: &[u8]) {
    let (mut stored, mut notes, mut ledger) = (Stored::new(), Vec::new(), Ledger::default());
    for line in bytes.split(|&byte| byte == b'\n').take(MAX_LINES) {
        let mut words = line.splitn(2, |&byte| byte == b' ');
        match (words.next().unwrap_or_default(), words.next().unwrap_or_default()) {
            (&[digit @ b'1'..=b'3'], json) => notes.push((usize::from(digit - b'1'), [&[1, 3], json].concat())),
            (key, record) => drop(stored.insert(String::from_utf8_lossy(key).into(), record.into())),
        }
    }
    let (mut controller, mut now) = (Controller::new("c1", Arc::clone(&POLICY)), SECOND);
    stored.iter().for_each(|(key, record)| _ = ledger.apply(key, Some(record)));
    ledger.review(&POLICY, now);
    ledger.enforced(&POLICY, now);
    controller.lead(1, &stored, now);
    let ids = [1, 2, 3].map(|dpid| join(&mut controller, dpid, now));
    ids.iter().for_each(|&id| confirm(&mut controller, id, now));
    for (from, piece) in notes {
        // A switch takes its control routes from such a note, and keeps them in its state directory.
        if let Some(Note::Control(Some(plan))) = Joiner::default().join(&piece) {
            crate::control::fuzz::follow(plan);
        }
        controller.receive(ids[from], &encoded(0, Extension::Note(piece)), now);
        now += 2 * TICK;
        ids.iter().for_each(|&id| confirm(&mut controller, id, now));
    }
}

fn join(controller: &mut Controller, dpid: u64, now: u64) -> SessionId {
    let reply = |xid, body| encoded(xid, Body::MultipartReply(Part { more: false, body }));
    let port = |(number, name)| PortDescription { number, name: Name::new(name), ..PortDescription::default() };
    let maker = Name::new(if dpid == 2 { "" } else { "weir" });
    let messages = [
        encoded(0, Body::Hello(Hello::ours())),
        encoded(0, Body::FeaturesReply(Features { dpid, ..Features::default() })),
        reply(0, Reply::Description(Description { maker, ..Description::default() })),
        encoded(xid::ROLE, Body::RoleReply(Role { role: role::MASTER, generation: 1 })),
        reply(xid::PORTS, Reply::Ports([(1, "h1"), (2, "h2"), (3, "up")].map(port).into())),
        reply(xid::READ_FLOWS, Reply::Flows(Vec::new())),
    ];
    let id = controller.connect(Caller::default(), now);
    controller.receive(id, &messages.concat(), now);
    id
}

/// Answers the barriers. All that the controller has sent must be well formed.
fn confirm(controller: &mut Controller, id: SessionId, now: u64) {
    controller.advance(now);
    while let Ok(Some(bytes)) = frame(controller.output(id)) {
        let (length, message) = (bytes.len(), Message::decode(bytes));
        assert!(message.is_ok(), "{message:?}");
        controller.written(id, length);
        if let Ok(Message { xid, body: Body::BarrierRequest, .. }) = message {
            controller.receive(id, &encoded(xid, Body::BarrierReply), now);
            controller.advance(now);
        }
    }
    assert!(controller.output(id).is_empty());
}

fn encoded(xid: u32, body: impl Into<Body>) -> Vec<u8> {
    let mut bytes = Vec::new();
    Message::new(xid, body).encode(&mut bytes).map(|()| bytes).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use weir_wire::build::Draft;

    use super::*;

    fn packet_in(choice: u8, port: u8, table: u8, [from, to]: [u8; 2]) -> Vec<u8> {
        let [from, to] = [from, to].map(|last| ([10, 0, 0, last], 80).into());
        let frame = Draft::tcp(from, to).finish();
        [&[frame.len() as u8, 120 + choice, table * 4 + port][..], &frame].concat()
    }

    fn hosts() -> Vec<u8> {
        [packet_in(0, 1, 1, [1, 2]), packet_in(1, 1, 1, [2, 1]), packet_in(1, 2, 1, [3, 2])].concat()
    }

    #[test]
    fn the_steps_reach_the_parts() {
        let controller = session(&hosts());
        assert_eq!(controller.fabric().hosts.len(), 3);
        assert!(controller.is_in_step());
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(6))]

        #[test]
        fn nothing_that_one_switch_says_disturbs_another(steps in prop::collection::vec(any::<[u8; 24]>(), 40)) {
            let step = |[choice, detail, length, body @ ..]: [u8; 24]| {
                [&[length % 22, choice / 3 % 80 * 3 + 1, detail], &body[..usize::from(length % 22)]].concat()
            };
            let controller = session(&[hosts(), steps.into_iter().flat_map(step).collect()].concat());
            prop_assert!(controller.fabric().switches[&1].is_connected && controller.status(1).trouble.is_none());
        }
    }
}
