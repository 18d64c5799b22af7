use weir_engine::{Event, Handshake};

use super::script::step::*;
use super::{play, scenes};

/// To the balancer, and then out through NAT, with something to alert on.
const WEB: &[u8] = &[ASK, 0x06, ASK, 0x07, OPEN, 0x06, 0, 0, OPEN | 16, 0x05, 0, 0, BURST | 16, 5, 9, SAY | 16, 2, 0];

#[test]
fn hosts_get_through_nat_and_are_inspected() {
    for (all, scene) in [(&scenes::FLOWS, 0), (&scenes::POLICIES, 0), (&scenes::POLICIES, 1)] {
        let rig = play(&**all, true, &[&[scene, 0], WEB].concat()).unwrap();
        let is_translated = |event: &Event| matches!(event, Event::Flow(flow, _) if flow.translated.is_some() && flow.handshake == Handshake::Complete);
        assert!(rig.outbox.events.iter().any(is_translated) && rig.stats.cache_hits > 0, "{:?}", rig.stats);
        assert!(rig.stats.forwarded > 12 && rig.stats.dropped.total() > 0, "{:?}", rig.stats);
    }
}

#[test]
fn what_is_denied_is_noticed_when_it_leaves() {
    let open = [scenes::of_flows("actions=normal").unwrap()];
    let is_noticed = |script: [u8; 6]| {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(play(&open, true, &script)))).is_err()
    };
    let [web, telnet, barred] =
        [[0x02, 0], [0x02, 7], [0x42, 0]].map(|[hosts, service]| [0, 0, OPEN, hosts, service, 1]);
    assert_eq!([web, telnet, barred].map(is_noticed), [false, true, true]);
}
