//! Sums up a chain of IPv6 extension headers, for [`Field::Ipv6Exthdr`](crate::Field::Ipv6Exthdr).

use crate::numbers::{exthdr, ip};

/// The order that RFC 8200 recommends.
const ORDER: [(u8, u16); 7] = [
    (ip::HOP_BY_HOP, exthdr::HOP_BY_HOP),
    (ip::DESTINATION_OPTIONS, exthdr::DESTINATION_OPTIONS),
    (ip::ROUTING, exthdr::ROUTING),
    (ip::FRAGMENT, exthdr::FRAGMENT),
    (ip::AUTHENTICATION, exthdr::AUTHENTICATION),
    (ip::ESP, exthdr::ESP),
    (ip::DESTINATION_OPTIONS, exthdr::DESTINATION_OPTIONS),
];

#[derive(Default)]
pub struct Chain {
    pub bits: u16,
    /// How much of [`ORDER`] lies behind.
    passed: usize,
    destinations: u8,
}

impl Chain {
    /// Takes the next of the next-header values.
    pub fn add(&mut self, kind: u8) {
        if kind == ip::NO_NEXT_HEADER {
            self.bits |= exthdr::NO_NEXT_HEADER;
        }
        let Some(&(_, bit)) = ORDER.iter().find(|&&(known, _)| known == kind) else { return };
        self.destinations += u8::from(kind == ip::DESTINATION_OPTIONS);
        let is_repeat = if kind == ip::DESTINATION_OPTIONS { self.destinations > 2 } else { self.bits & bit != 0 };
        match ORDER.iter().skip(self.passed).position(|&(known, _)| known == kind) {
            Some(skipped) => self.passed += skipped + 1,
            None if ORDER.get(self.passed - 1) == Some(&(kind, bit)) => {}
            None => self.bits |= exthdr::OUT_OF_ORDER,
        }
        self.bits |= bit | if is_repeat { exthdr::REPEATED } else { 0 };
    }
}
