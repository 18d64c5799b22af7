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
        let ([previous, state], cause) = ([from, to].map(UplinkState::from), cause_of(to));
        note(format_args!("link {name} is {}{}", state.name(), cause.map(|it| format!(": {it}")).unwrap_or_default()));
        let details = LinkChange { link: name, port, state, previous, cause }.to_json().to_string();
        let (time, is_warning) = (crate::history::now(), state == UplinkState::Down);
        let bulletin = Bulletin { time, event_type: LinkChange::TYPE, is_warning, details };
        self.offer(&mut vec![Event::Bulletin(Box::new(bulletin))]);
    }
}
