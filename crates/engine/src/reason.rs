//! Why a packet was dropped, or went uninspected.

use std::collections::BTreeMap;

use weir_wire::{EditError, Flaw};

macro_rules! reasons {
    ($($reason:ident $name:literal $meaning:literal,)*) => {
        /// The names are in JSON output, so they never change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Reason {
            $(#[doc = $meaning] $reason,)*
        }

        impl Reason {
            pub const ALL: &[Reason] = &[$(Reason::$reason,)*];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Reason::$reason => $name,)*
                }
            }

            pub const fn meaning(self) -> &'static str {
                match self {
                    $(Reason::$reason => $meaning,)*
                }
            }
        }
    };
}

reasons! {
    NoRule "no_rule" "no rule matched",
    Rule "rule" "the rule that matched sends it nowhere",
    Spoofed "spoofed" "its source address does not belong on the port that it came in on",
    WrongVlan "wrong_vlan" "the port that it came in on does not carry its VLAN, or a second tag would take it into another",
    NotIp "not_ip" "it is neither IP nor ARP, nor of a type that the policy passes",
    RogueServer "rogue_server" "it is a DHCP answer or a router advertisement from a port that may send none",
    Discarded "discarded" "a security action discarded it",
    Quarantined "quarantined" "it is from or to a host in quarantine",
    IngressPort "ingress_port" "its only output is the port that it came in on",
    NoSuchPort "no_such_port" "its output port does not exist",
    TtlExpired "ttl_expired" "its TTL ran out",
    TooManyLookups "too_many_lookups" "the rules loop, or nest too deeply",
    TooManyActions "too_many_actions" "its action set is full",
    NoSuchGroup "no_such_group" "its group does not exist",
    NoBucket "no_bucket" "its group has no live bucket",
    NoSuchMeter "no_such_meter" "its meter does not exist",
    Metered "metered" "it is above the rate of a meter",
    NoController "no_controller" "it is for a controller, and none listens",
    NoPacketIn "no_packet_in" "it is for a controller, and its port is set to make no packet-ins",
    PacketInLimit "packet_in_limit" "it is for a controller, and its port has made too many packet-ins",
    StackFull "stack_full" "an action pushes onto its stack, which is full",
    NoHeadroom "no_headroom" "there is no room for another tag or label",
    ReservedAddress "reserved_address" "a learning switch does not forward its MAC addresses",
    UnknownLink "unknown_link" "its link type has no form on Ethernet",
    Filtered "filtered" "the capture filter left it out",
    MalformedEthernet "malformed_ethernet" "its Ethernet header is cut off, or has too many tags",
    MalformedNetwork "malformed_network" "its IP, ARP or MPLS header is cut off or impossible",
    MalformedTransport "malformed_transport" "its TCP, UDP, SCTP or ICMP header is cut off or impossible",
    MalformedLength "malformed_length" "a header claims more bytes than the packet has",
    HeaderChain "header_chain" "it has too many IPv6 extension headers",
    Truncated "truncated" "the capture holds only a part of it",
    BadChecksum "bad_checksum" "a checksum is wrong",
    TcpFlags "tcp_flags" "its TCP flags are an illegal combination",
    TcpWindow "tcp_window" "its sequence or acknowledgement number is outside the window",
    TcpState "tcp_state" "it does not fit the state of its TCP connection, or cannot start one",
    OneWay "one_way" "only one direction of its connection was seen",
    Unrelated "unrelated" "it is an ICMP error or answer that belongs to no known connection",
    Untrackable "untrackable" "packets of its kind have no connections",
    TableFull "table_full" "the connection table is full",
    SourceQuota "source_quota" "its source has as many connections as one source may",
    TupleInUse "tuple_in_use" "its replies could not be told from another connection's: NAT has no free port",
    NoBackend "no_backend" "every backend of its pool is down or draining",
    NoNeighbour "no_neighbour" "no host answers for the address that it must go to",
    NoRoute "no_route" "no link of the gateway leads from its source to its destination",
    NoLink "no_link" "every link that it may take is down",
    TooBig "too_big" "it is longer than the MTU of its route, and may not be fragmented",
    FragmentTimeout "fragment_timeout" "the rest of its datagram never came",
    FragmentOverlap "fragment_overlap" "fragments of its datagram contradict each other",
    FragmentInvalid "fragment_invalid" "a fragment of its datagram has an impossible offset or length",
    FragmentLimit "fragment_limit" "too many fragments are waiting",
    NoHandshake "no_handshake" "the start of its TCP connection was not seen",
    StreamGap "stream_gap" "bytes of its TCP stream went by unseen",
    StreamConflict "stream_conflict" "it repeats a part of its TCP stream with other bytes",
    StreamLimit "stream_limit" "there is no room to keep its TCP stream until that is acknowledged",
    UrgentData "urgent_data" "it marks urgent data, which receivers may or may not take out of the stream",
    InspectionLimit "inspection_limit" "inspecting it in full would take more memory or work than is allowed",
    MatcherFailed "matcher_failed" "the pattern matcher ran out of memory",
    UnknownHost "unknown_host" "the controller of its fabric has not located its sender or its receiver",
    NoSet "no_set" "its profile needs a file that the switch was not given with --set",
}

impl From<Flaw> for Reason {
    fn from(flaw: Flaw) -> Self {
        match flaw {
            Flaw::Link => Reason::MalformedEthernet,
            Flaw::Network | Flaw::ExtensionHeader => Reason::MalformedNetwork,
            Flaw::HeaderChain => Reason::HeaderChain,
            Flaw::Transport => Reason::MalformedTransport,
            Flaw::Length => Reason::MalformedLength,
            Flaw::Fragment | Flaw::OpaqueFragment => Reason::FragmentInvalid,
        }
    }
}

impl From<EditError> for Reason {
    fn from(error: EditError) -> Self {
        match error {
            EditError::Lacks(flaw) => flaw.into(),
            EditError::NoHeadroom => Reason::NoHeadroom,
        }
    }
}

/// Packets counted by reason. Those that a security action discarded are counted under that action's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally {
    by_reason: [u64; Reason::ALL.len()],
    by_action: BTreeMap<&'static str, u64>,
}

impl Default for Tally {
    fn default() -> Self {
        Self { by_reason: [0; Reason::ALL.len()], by_action: BTreeMap::new() }
    }
}

impl Tally {
    #[inline]
    pub fn add(&mut self, reason: Reason, packets: u64) {
        self.by_reason[reason as usize] += packets;
    }

    pub(crate) fn add_discarded(&mut self, action: &'static str, packets: u64) {
        *self.by_action.entry(action).or_default() += packets;
    }

    pub fn merge(&mut self, other: &Tally) {
        Reason::ALL.iter().for_each(|&reason| self.add(reason, other.get(reason)));
        other.by_action.iter().for_each(|(action, &packets)| self.add_discarded(action, packets));
    }

    pub fn get(&self, reason: Reason) -> u64 {
        self.by_reason[reason as usize]
    }

    /// Those that rules and security actions have dropped, and that had no fault of their own.
    #[inline(never)]
    pub(crate) fn refusals(&self) -> u64 {
        let by_rules = [Reason::Rule, Reason::NoRule, Reason::NoHandshake].map(|reason| self.get(reason));
        by_rules.iter().chain(self.by_action.values()).sum()
    }

    pub fn total(&self) -> u64 {
        self.iter().map(|(_, packets)| packets).sum()
    }

    /// The names and the counts that are not zero.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let reasons = Reason::ALL.iter().map(|&reason| (reason.name(), self.get(reason)));
        reasons.chain(self.by_action.iter().map(|(&name, &packets)| (name, packets))).filter(|&(_, count)| count > 0)
    }
}
