//! Answers the controller's `weir why` from this switch's history.

use std::cmp::Reverse;
use std::sync::Arc;

use weir_controller::inquiry::Inquiry;
use weir_controller::note::Note;

use super::Handler;
use crate::daemon::Daemon;

/// Further questions go unanswered meanwhile.
const MAX_SEARCHES: usize = 4;
const MAX_ENTRIES: usize = 200;

/// A search goes through every connection, so each has a thread, and holds up no other handler.
#[derive(Default)]
pub struct Witness {
    /// Each search holds a clone.
    searches: Arc<()>,
}

impl Handler for Witness {
    fn hear(&mut self, note: &Note, daemon: &Arc<Daemon>) {
        let Note::Why(Inquiry { number, body }) = note else { return };
        let has_room = Arc::strong_count(&self.searches) <= MAX_SEARCHES;
        let Some(query) = serde_json::from_value(body.clone()).ok().filter(|_| has_room) else { return };
        let (number, daemon, seat) = (*number, Arc::clone(daemon), Arc::clone(&self.searches));
        let search = move || {
            let mut evidence = daemon.evidence(&query);
            evidence.seen.sort_by_key(|(entry, ..)| Reverse(entry.last));
            evidence.seen.truncate(MAX_ENTRIES);
            let body = serde_json::to_value(evidence).unwrap_or_default();
            daemon.openflow.mailbox.tell(&Note::Because(Inquiry { number, body }));
            drop(seat);
        };
        // Without a thread, the master says that this switch was not heard.
        let _ = weir_datapath::spawn("weir-why".into(), search);
    }
}
