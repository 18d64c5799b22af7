//! The event `wan`: a link of the gateway has changed its state.

use serde_json::json;
use weir_engine::{Bulletin, Event};
use weir_wan::Health;

use super::Hub;
use crate::control::{UplinkState, cause_of};
use crate::daemon::note;

impl Hub {
    /// It is also said on standard error.
    pub fn link_changed(&self, name: &str, port: u32, from: Health, to: Health) {
        let cause = cause_of(to).map(|cause| format!(": {cause}")).unwrap_or_default();
        note(format_args!("link {name} is {}{cause}", UplinkState::from(to).name()));
        self.offer(&mut vec![change(crate::history::now(), name, port, from, to)]);
    }
}

pub fn change(time: u64, name: &str, port: u32, from: Health, to: Health) -> Event {
    let [previous, state] = [from, to].map(UplinkState::from);
    let mut details = json!({ "link": name, "port": port, "state": state, "previous": previous });
    if let Some(cause) = cause_of(to) {
        details["cause"] = cause.into();
    }
    let is_warning = state == UplinkState::Down;
    Event::Bulletin(Box::new(Bulletin { time, event_type: "wan", is_warning, details: details.to_string() }))
}
