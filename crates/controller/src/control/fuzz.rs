//! What a fuzzer calls, by name. Each takes any bytes, and panics only on a bug.

use super::message::Message;
use super::plan::{Plan, Trunk};
use super::router::{HELLO, Router};
use super::warden::Warden;

pub const TARGETS: &[weir_wire::FuzzTarget] = &[("control_message", messages)];

/// Each is a byte for its port and delay, one for its length, and what follows its Ethernet header.
fn messages(mut bytes: &[u8]) {
    let trunk = |neighbour| Trunk { name: String::new(), neighbour: Some(neighbour) };
    let preorders = [(0, [(0, 1), (1, 1)].into()), (1, [(0, 0), (1, 2)].into())].into();
    let plan = Plan { trunks: [(0, trunk(1)), (1, trunk(2))].into(), preorders, ..Plan::default() };
    let (mut router, mut now) = (Router::default(), 0);
    router.follow(&plan, now);
    let header = &Message { from: 0, offers: Vec::new() }.frame()[..14];
    Message::of(bytes);
    while let Some((&[port, length], rest)) = bytes.split_first_chunk() {
        let body;
        (body, bytes) = rest.split_at(rest.len().min(length.into()));
        now += u64::from(port >> 5) * HELLO;
        if let Some(message) = Message::of(&[header, body].concat()) {
            assert_eq!(Message::of(&message.frame()).as_ref(), Some(&message));
            router.hear(u32::from(port % 3), &message, now);
        }
        for (_, said) in router.advance(now) {
            assert_eq!(Message::of(&said.frame()), Some(said));
        }
    }
}

/// Gives a switch these control routes.
pub(crate) fn follow(plan: Plan) {
    let Ok((mut agent, mut device)) = weir_openflow::agent::model::start(None, 0) else { return };
    let mut warden = Warden::new(&mut agent, 0);
    warden.follow(plan, &mut agent, &mut device, 0);
    [HELLO, 9 * HELLO].into_iter().for_each(|now| warden.turn(&mut agent, &mut device, now));
    warden.leave(&mut agent, &mut device, 9 * HELLO);
}
