//! How long a connection may be idle.

use weir_wire::numbers::ip;

use super::{Connection, TIMEOUT, TIMEOUT_SHIFT};
use crate::{Phase, SECOND};

#[derive(Clone, Copy)]
enum Timeout {
    Reset,
    Brief,
    Opening,
    Udp,
    Other,
    Closing,
    Established,
    /// Its FIN may have gone by unseen. This is the least that outlasts TCP's keep-alive (RFC 5382).
    Hidden,
}

/// By [`Timeout`].
const TIMEOUTS: [u64; 8] = [
    10 * SECOND,
    30 * SECOND,
    60 * SECOND,
    180 * SECOND,
    600 * SECOND,
    900 * SECOND,
    24 * 3600 * SECOND,
    124 * 60 * SECOND,
];

impl Connection {
    #[inline(always)]
    pub(in crate::connections) fn expires(&self) -> u64 {
        self.last_seen + self.timeout()
    }

    #[inline(always)]
    pub(in crate::connections) fn timeout(&self) -> u64 {
        TIMEOUTS[usize::from((self.flags & TIMEOUT) >> TIMEOUT_SHIFT)]
    }

    #[inline(always)]
    pub(in crate::connections) fn has_expired(&self, now: u64) -> bool {
        now >= self.expires()
    }

    /// Sets the timeout that goes with the phase. Returns that phase, and whether the timeout is shorter than before.
    #[inline]
    pub(in crate::connections) fn retime(&mut self) -> (Phase, bool) {
        let phase = self.phase();
        let timeout = match (self.first.protocol, phase) {
            (ip::TCP, _) if self.tcp.may_be_reset() => Timeout::Reset,
            (ip::TCP, Phase::Established) if self.was_hidden() => Timeout::Hidden,
            (ip::TCP, Phase::Established) => Timeout::Established,
            (ip::TCP, Phase::Closing) => Timeout::Closing,
            (ip::TCP, Phase::Opening) => Timeout::Opening,
            (ip::UDP, Phase::Established) => Timeout::Udp,
            (ip::TCP | ip::UDP | ip::ICMP | ip::ICMPV6, _) | (_, Phase::Opening) => Timeout::Brief,
            _ => Timeout::Other,
        };
        let old = self.timeout();
        self.flags = self.flags & !TIMEOUT | (timeout as u16) << TIMEOUT_SHIFT;
        (phase, self.timeout() < old)
    }
}
