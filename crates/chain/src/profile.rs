//! What a function does to the packets that go through it.

use weir_wire::{Ranges, Tuple};

use crate::{Field, Fields};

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

    /// What it reads, with the fields that tell whether a packet is in its scope.
    pub fn looks_at(&self) -> Fields {
        self.reads | self.scope.fields()
    }

    /// The fields by which it may make a packet longer or shorter.
    pub fn resizes(&self) -> Fields {
        self.writes & Fields::ELASTIC
    }

    /// Lengths are in no field. They are taken to be known to whatever could count bytes, or find a field's end.
    pub fn sees_length(&self) -> bool {
        self.stateful || self.reads.meets(Fields::ELASTIC | Field::L4Seq.into())
    }

    /// What comes out can be matched with what went in: by its connection and its place in that, or by its content.
    pub fn can_be_paired(&self) -> bool {
        let content = Fields::of(&[Field::IpProto, Field::L4Seq, Field::Payload]);
        !self.opaque && [Fields::TUPLE, content].iter().any(|&key| !self.writes.meets(key))
    }
}

impl Scope {
    /// A protocol without ports is in it if any of its services is.
    pub fn may_contain(&self, tuple: &Tuple) -> bool {
        let protocol = u128::from(tuple.protocol) << 16;
        let port = u128::from(if self.of_replies { tuple.src_port } else { tuple.dst_port });
        let (first, last) =
            if tuple.has_ports() { (protocol | port, protocol | port) } else { (protocol, protocol | 0xffff) };
        self.src.as_ref().is_none_or(|src| src.contains(tuple.src.bits()))
            && self.dst.as_ref().is_none_or(|dst| dst.contains(tuple.dst.bits()))
            && self.service.as_ref().is_none_or(|all| all.list().iter().any(|one| one.0 <= last && first <= one.1))
    }

    /// Those that it tests.
    pub fn fields(&self) -> Fields {
        self.tests().into_iter().filter(|(_, values)| values.is_some()).fold(Fields::NONE, |all, (own, _)| all | own)
    }

    /// No packet is in both, even if the fields in `rewritten` change on its way from one to the other.
    pub fn is_apart_from(&self, other: &Self, rewritten: Fields) -> bool {
        self.tests().into_iter().zip(other.tests()).any(|((fields, own), (_, others))| {
            !fields.meets(rewritten) && own.zip(others).is_some_and(|(own, others)| !own.meets(others))
        })
    }

    fn tests(&self) -> [(Fields, Option<&Ranges>); 3] {
        let port = if self.of_replies { Field::L4Src } else { Field::L4Dst };
        [
            (Field::IpSrc.into(), self.src.as_ref()),
            (Field::IpDst.into(), self.dst.as_ref()),
            (Fields::of(&[Field::IpProto, port]), self.service.as_ref()),
        ]
    }
}
