//! What a function does to the packets that go through it.

use weir_wire::Ranges;

use crate::Fields;

/// Said of a client's packets. [`Profile::reversed`] says it of replies.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// With all that decides what it writes, drops or remembers.
    pub reads: Fields,
    /// A field that is written may change its size.
    pub writes: Fields,
    pub drops: bool,
    /// A packet changes what it does to later ones.
    pub stateful: bool,
    /// What comes out is not one packet for each that went in, as with a tunnel or a proxy. Nothing runs beside it.
    pub opaque: bool,
    /// What comes out cannot be inspected.
    pub encrypts: bool,
    /// It passes all other packets unchanged, and takes no notice of them.
    pub scope: Scope,
    /// In nanoseconds.
    pub delay: u64,
    /// The packets a second that one instance can take.
    pub rate: Option<f64>,
}

/// A set of packets. None stands for any value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// As [`weir_wire::Address::bits`] has them.
    pub src: Option<Ranges>,
    pub dst: Option<Ranges>,
    /// The protocol times 65,536, plus the server's port.
    pub service: Option<Ranges>,
    /// The packets are replies, whose server's port is their source port.
    pub of_replies: bool,
}

impl Profile {
    pub fn reversed(&self) -> Self {
        let Scope { src, dst, service, of_replies } = self.scope.clone();
        let scope = Scope { src: dst, dst: src, service, of_replies: !of_replies };
        Self { reads: self.reads.reversed(), writes: self.writes.reversed(), scope, ..*self }
    }
}
