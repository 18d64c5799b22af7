//! Writes the headers of a packet in flow syntax.

use weir_engine::ct_state;
use weir_wire::{Field, Headers, Layer};

use super::names::{FRAGMENTS, Form, Name, SHORTHANDS, TCP_FLAGS};
use super::needs::{Known, Need};
use super::show::Plain;
use super::{ports, value};

/// The fields that describe a packet, outermost first.
const FIELDS: &str = "dl_src dl_dst dl_vlan dl_vlan_pcp dl_type mpls_label mpls_tc mpls_bos mpls_ttl pbb_isid \
    arp_op arp_spa arp_tpa arp_sha arp_tha nw_src nw_dst ipv6_src ipv6_dst ipv6_label nw_proto nw_tos nw_ecn nw_ttl \
    nw_frag tp_src tp_dst tcp_flags icmp_type icmp_code nd_target nd_sll nd_tll";
/// Fields that are not worth mentioning while they have this value.
const UNREMARKABLE: [(&str, &str); 6] =
    [("dl_vlan_pcp", "0"), ("mpls_tc", "0"), ("ipv6_label", "0"), ("nw_tos", "0"), ("nw_ecn", "0"), ("nw_frag", "no")];

/// The name and the value of each field that the packet has.
pub fn packet_fields(headers: &Headers) -> Vec<(&'static str, String)> {
    let (key, mut known) = (&headers.key, Known::default());
    for field in [Field::EthType, Field::IpProto, Field::VlanTci, Field::IcmpType, Field::IcmpCode] {
        known.learn(field, key.get(field), field.ones());
    }
    let has = |name: Name| {
        let layer = name.field.spread(u128::MAX).find_map(|(word, mask)| Layer::behind(word, mask));
        let need = match name.field {
            Field::VlanTci => Need::Tag,
            Field::TpSrc | Field::TpDst => Need::Ports,
            Field::IcmpType | Field::IcmpCode if key.is_ipv6() => Need::Icmpv6,
            _ => name.need,
        };
        known.meets(need) && layer.is_none_or(|layer| headers.layout.lacks(layer).is_none())
    };
    let describe =
        |word| Name::find(word).filter(|&name| has(name)).map(|name| (word, show(name, key.get(name.field))));
    FIELDS.split(' ').filter_map(describe).collect()
}

/// The packet as one would write it, with a word such as `tcp` for its type and protocol.
pub fn describe_packet(headers: &Headers) -> String {
    let (key, mut fields) = (&headers.key, packet_fields(headers));
    let word = |protocol| SHORTHANDS.iter().find(|&&(_, kind, named)| (kind, named) == (key.eth_type(), protocol));
    let shorthand = word(Some(key.protocol())).or_else(|| word(None));
    fields.retain(|(name, value)| match *name {
        "dl_type" => shorthand.is_none(),
        "nw_proto" => shorthand.is_none_or(|(.., protocol)| protocol.is_none()),
        _ => !UNREMARKABLE.contains(&(name, value)),
    });
    let fields = fields.iter().map(|(name, value)| format!("{name}={value}"));
    let port = format!("in_port={}", port_name(key.in_port()));
    [port].into_iter().chain(shorthand.map(|(word, ..)| word.to_string())).chain(fields).collect::<Vec<_>>().join(",")
}

/// A number, or a word such as `LOCAL`.
pub fn port_name(port: u32) -> String {
    ports::reserved_name(port).map_or_else(|| port.to_string(), str::to_owned)
}

/// The flags that are set, as in `+est+trk`.
pub fn describe_ct_state(state: u8) -> String {
    set_flags(state.into(), &ct_state::NAMES).map(|name| format!("+{name}")).collect()
}

fn set_flags<'n>(bits: u128, names: &[&'n str]) -> impl Iterator<Item = &'n str> {
    names.iter().enumerate().filter(move |(bit, _)| bits >> bit & 1 != 0).map(|(_, name)| *name)
}

fn show(name: Name, bits: u128) -> String {
    match name.form {
        Form::TcpFlags if bits != 0 => set_flags(bits, &TCP_FLAGS).collect::<Vec<_>>().join("|"),
        Form::Fragment => {
            let exact =
                FRAGMENTS.iter().rfind(|&&(_, value, mask)| (value.into(), mask.into()) == (bits, name.field.ones()));
            exact.map_or("yes", |(word, ..)| word).to_owned()
        }
        Form::Tos => (bits << 2).to_string(),
        Form::Vlan => (bits & value::ones(name.bits())).to_string(),
        Form::VlanPriority => (bits / name.place(1)).to_string(),
        _ => Plain(name, bits).to_string(),
    }
}
