//! The fuzzer's way to the writers of events.

use weir_engine::Event;

use super::eve;
use super::ipfix::records::{self, EndReason};

/// Whatever a packet held, its event is one line of JSON, and fits an IPFIX record.
pub fn publish(event: &Event) {
    let mut line = Vec::new();
    eve::write_event(event, &mut line);
    assert!(line.pop() == Some(b'\n') && !line.iter().any(|&byte| byte < b' '));
    assert!(serde_json::from_slice::<serde::de::IgnoredAny>(&line).is_ok() && str::from_utf8(&line).is_ok());
    match event {
        Event::Flow(flow, _) => {
            records::of_flow(flow, flow.start, [flow.to_server, flow.to_client], EndReason::Idle).for_each(drop);
        }
        Event::Decision(decision) => _ = records::of_denial(decision),
        _ => {}
    }
}
