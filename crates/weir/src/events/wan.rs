//! The event `wan`: a link of the gateway has changed its state.

use serde::Serialize;
use utoipa::ToSchema;
use weir_controller::events::Details;
use weir_engine::{Bulletin, Event};
use weir_wan::Health;

use super::Hub;
use crate::control::{UplinkState, cause_of};
use crate::output::note;

#[derive(Serialize, ToSchema)]
pub struct LinkChange<'a> {
    link: &'a str,
    port: u32,
    state: UplinkState,
    previous: UplinkState,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<&'a str>,
}

impl Details for LinkChange<'_> {
    const TYPE: &'static str = "wan";
}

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
    let details = LinkChange { link: name, port, state, previous, cause: cause_of(to) }.to_json().to_string();
    let is_warning = state == UplinkState::Down;
    Event::Bulletin(Box::new(Bulletin { time, event_type: LinkChange::TYPE, is_warning, details }))
}
