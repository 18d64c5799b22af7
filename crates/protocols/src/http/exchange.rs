//! Pairs responses with requests.

use std::collections::VecDeque;

use crate::Direction;
use crate::footprint;

/// The most HEAD and CONNECT requests that may await their answers. Other requests take no room.
pub const MAX_PIPELINE: usize = 512;

/// A method that changes how its response is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Special {
    Head,
    Connect,
}

#[derive(Default)]
pub struct Exchange {
    requests: u64,
    /// The transaction of the next response.
    answered: u64,
    specials: VecDeque<(u64, Special)>,
    responses_lost: bool,
    /// Whether the latest request has been answered with an error.
    pub last_refused: bool,
    pub tunnel: bool,
}

footprint!(Exchange: specials);

impl Exchange {
    /// Numbers a request, and says whether there was room for it.
    pub fn ask(&mut self, method: &[u8]) -> (u64, bool) {
        let transaction = self.requests;
        self.requests += 1;
        self.last_refused = false;
        let special = match method {
            b"HEAD" => Special::Head,
            b"CONNECT" => Special::Connect,
            _ => return (transaction, true),
        };
        let has_room = self.specials.len() < MAX_PIPELINE;
        if has_room {
            self.specials.push_back((transaction, special));
        }
        (transaction, has_room)
    }

    /// The oldest request without an answer.
    pub fn waiting(&self) -> Option<u64> {
        (self.answered < self.requests).then_some(self.answered)
    }

    /// Numbers a response, whether or not its request was seen.
    pub fn begin_answer(&mut self) -> u64 {
        // There is no telling how many were lost, but few clients send a request before the last is answered.
        if std::mem::take(&mut self.responses_lost) {
            self.answered = self.answered.max(self.requests.saturating_sub(1));
        }
        self.requests = self.requests.max(self.answered + 1);
        self.answered
    }

    /// Takes note of a final response.
    pub fn answer(&mut self, transaction: u64, status: u16) -> Option<Special> {
        self.answered = transaction + 1;
        self.last_refused = status >= 400 && self.answered == self.requests;
        let mut special = None;
        while let Some((asked, method)) = self.specials.pop_front_if(|(asked, _)| *asked <= transaction) {
            special = (asked == transaction).then_some(method);
        }
        if self.specials.is_empty() {
            self.specials = VecDeque::new();
        }
        special
    }

    pub fn gap(&mut self, direction: Direction) {
        self.responses_lost |= direction == Direction::ToClient;
    }
}
