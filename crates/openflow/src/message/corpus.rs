//! Compares the codec with os-ken's samples: files `NAME.packet`, each with its values in `NAME.packet.json`.
//!
//! Messages are put into the shape of that JSON, without its class names and lengths.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::*;
use crate::error::{Code, ONF};
use crate::flow::{self, Instruction, NICIRA, Nicira, Oxm, WireAction, WireMatch, WireSlice, WireSource, WireSpec};

#[test]
#[ignore = "needs WEIR_OPENFLOW_SAMPLES, a directory of os-ken's samples"]
fn samples_decode_to_their_values_and_encode_back() {
    let directory = std::fs::read_dir(std::env::var("WEIR_OPENFLOW_SAMPLES").unwrap()).unwrap();
    let paths = directory.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("packet".as_ref()));
    let mut count = 0;
    for path in paths {
        let bytes = std::fs::read(&path).unwrap();
        let values = serde_json::from_slice(&std::fs::read(path.with_added_extension("json")).unwrap()).unwrap();
        let message = Message::decode(&bytes).unwrap_or_else(|refusal| panic!("{path:?}: {refusal}"));
        assert_eq!(body(&message.body), plain(values), "{path:?}");
        let mut again = Vec::new();
        message.encode(&mut again).unwrap();
        assert_eq!(again, bytes, "{path:?}");
        count += 1;
    }
    println!("{count} messages");
    assert!(count > 0);
}

fn plain(value: Value) -> Value {
    match value {
        Value::Array(all) => all.into_iter().map(plain).collect(),
        Value::Object(object) => match object.iter().next() {
            Some((class, it)) if class == "OXMTlv" => json!([it["field"], number(&it["value"]), number(&it["mask"])]),
            Some((class, it)) if class == "Packet" => data(&ping(&it["protocols"])),
            Some((class, it)) if class.starts_with(char::is_uppercase) => plain(it.clone()),
            _ => {
                let values = object.into_iter().filter(|(key, _)| !["len", "length", "actions_len"].contains(&&**key));
                values.map(|(key, value)| (key, plain(value))).collect()
            }
        },
        other => other,
    }
}

fn address(text: &Value) -> Vec<u8> {
    let text = text.as_str().unwrap();
    let mac = |_| text.split(':').map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
    text.parse::<IpAddr>().map_or_else(mac, |address| address.to_bytes())
}

fn decimal(bytes: &[u8]) -> String {
    bytes.iter().fold(0u128, |sum, &byte| sum << 8 | u128::from(byte)).to_string()
}

fn number(value: &Value) -> Option<String> {
    if value.is_string() { Some(decimal(&address(value))) } else { value.as_u64().map(|it| it.to_string()) }
}

/// One sample has its packet taken apart.
fn ping(layers: &Value) -> Vec<u8> {
    let (link, ip, icmp) = (&layers[0]["ethernet"], &layers[1]["ipv4"], &layers[2]["icmp"]);
    let echo = &icmp["data"]["echo"];
    let bits = |of: &Value, fields: &[(&str, usize)]| {
        let sum = fields.iter().fold(0u128, |sum, &(name, bits)| sum << bits | u128::from(of[name].as_u64().unwrap()));
        sum.to_be_bytes()[16 - fields.iter().map(|field| field.1).sum::<usize>() / 8..].to_vec()
    };
    let parts = [
        [address(&link["dst"]), address(&link["src"]), bits(link, &[("ethertype", 16)])].concat(),
        bits(ip, &[("version", 4), ("header_length", 4), ("tos", 8), ("total_length", 16), ("identification", 16)]),
        bits(ip, &[("flags", 3), ("offset", 13), ("ttl", 8), ("proto", 8), ("csum", 16)]),
        [address(&ip["src"]), address(&ip["dst"]), bits(icmp, &[("type", 8), ("code", 8), ("csum", 16)])].concat(),
        [bits(echo, &[("id", 16), ("seq", 16)]), BASE64_STANDARD.decode(echo["data"].as_str().unwrap()).unwrap()]
            .concat(),
    ];
    parts.concat()
}

fn data(bytes: &[u8]) -> Value {
    BASE64_STANDARD.encode(bytes).into()
}

fn each<T>(all: &[T], describe: impl Fn(&T) -> Value) -> Value {
    all.iter().map(describe).collect()
}

fn with(mut one: Value, other: Value) -> Value {
    one.as_object_mut().unwrap().extend(other.as_object().unwrap().clone());
    one
}

fn aged(age: Age, rest: Value) -> Value {
    with(rest, json!({"duration_sec": age.seconds, "duration_nsec": age.nanoseconds}))
}

fn counts(traffic: &weir_engine::Traffic) -> Value {
    json!({"packet_count": traffic.packets, "byte_count": traffic.bytes})
}

fn body(body: &Body) -> Value {
    match body {
        Body::Hello(it) => {
            json!({"elements": each(&it.elements, |e| json!({"type": e.kind, "versions": it.versions()}))})
        }
        Body::Error(it) => match it.code {
            Code::Standard { kind, code } => json!({"type": kind, "code": code, "data": data(&it.data)}),
            Code::Experimenter { id, code } => {
                json!({"type": 0xffff, "code": null, "exp_type": code, "experimenter": id, "data": data(&it.data)})
            }
        },
        Body::EchoRequest(it) | Body::EchoReply(it) => json!({"data": data(it)}),
        Body::FeaturesRequest | Body::GetConfigRequest | Body::GetAsyncRequest => json!({}),
        Body::BarrierRequest | Body::BarrierReply => json!({}),
        Body::FeaturesReply(it) => json!({"datapath_id": it.dpid, "n_buffers": it.buffers, "n_tables": it.tables,
            "auxiliary_id": it.auxiliary_id, "capabilities": it.capabilities}),
        Body::GetConfigReply(it) | Body::SetConfig(it) => json!({"flags": it.flags, "miss_send_len": it.miss_send_len}),
        Body::PacketIn(it) => json!({"buffer_id": it.buffer, "total_len": it.total_len, "reason": it.reason,
            "table_id": it.table, "cookie": it.cookie, "match": matches(&it.matches), "data": data(&it.frame)}),
        Body::FlowRemoved(it) => {
            let rest = json!({"cookie": it.cookie, "priority": it.priority, "reason": it.reason, "table_id": it.table,
                "idle_timeout": it.idle_timeout, "hard_timeout": it.hard_timeout, "match": matches(&it.matches)});
            aged(it.age, with(counts(&it.traffic), rest))
        }
        Body::PortStatus(PortStatus { reason, port }) => json!({"reason": reason, "desc": {"port_no": port.number,
            "hw_addr": port.mac.map(|byte| format!("{byte:02x}")).join(":"), "name": port.name.text(),
            "config": port.config, "state": port.state, "curr": port.current, "advertised": port.advertised,
            "supported": port.supported, "peer": port.peer, "curr_speed": port.speed, "max_speed": port.max_speed}}),
        Body::PacketOut(it) => json!({"buffer_id": it.buffer, "in_port": it.in_port,
            "actions": each(&it.actions, action), "data": data(&it.frame)}),
        Body::FlowMod(it) => json!({"cookie": it.cookie, "cookie_mask": it.cookie_mask, "table_id": it.table,
            "command": it.command, "idle_timeout": it.idle_timeout, "hard_timeout": it.hard_timeout,
            "priority": it.priority, "buffer_id": it.buffer, "out_port": it.out_port, "out_group": it.out_group,
            "flags": it.flags, "match": matches(&it.matches), "instructions": each(&it.instructions, instruction)}),
        Body::GroupMod(it) => json!({"command": it.command, "type": it.kind, "group_id": it.id,
            "buckets": each(&it.buckets, |it| json!({"weight": it.weight, "watch_port": it.watch_port,
                "watch_group": it.watch_group, "actions": each(&it.actions, action)}))}),
        Body::MeterMod(it) => {
            json!({"command": it.command, "flags": it.flags, "meter_id": it.id, "bands": each(&it.bands, band)})
        }
        Body::MultipartRequest(it) => with(request(&it.body), json!({"type": it.body.tag(), "flags": it.more as u8})),
        Body::MultipartReply(it) => json!({"type": it.body.tag(), "flags": it.more as u8, "body": reply(&it.body)}),
        Body::QueueConfigRequest(it) => json!({"port": it.id}),
        Body::QueueConfigReply(it) => json!({"port": it.port, "queues": each(&it.queues, |it| {
            json!({"queue_id": it.id, "port": it.port, "properties": each(&it.properties, |it| match it.kind {
                0xffff => json!({"property": it.kind, "experimenter": it.value, "data": it.data}),
                _ => json!({"property": it.kind, "rate": it.rate()}),
            })})
        })}),
        Body::RoleRequest(it) | Body::RoleReply(it) => json!({"role": it.role, "generation_id": it.generation}),
        Body::GetAsyncReply(it) | Body::SetAsync(it) => {
            let [a, b, c] = [&it.packet_in, &it.port_status, &it.flow_removed].map(|it| [it.master, it.slave]);
            json!({"packet_in_mask": a, "port_status_mask": b, "flow_removed_mask": c})
        }
        other => unknown(other),
    }
}

/// It equals no sample, and shows in the failure.
fn unknown(value: &impl std::fmt::Debug) -> Value {
    json!({"not yet compared": format!("{value:?}")})
}

fn experimenter(it: &Experimenter) -> Value {
    json!({"experimenter": it.id, "exp_type": it.kind, "data": data(&it.data)})
}

fn band(it: &Band) -> Value {
    let own = match it.kind {
        2 => json!({"prec_level": it.argument[0]}),
        0xffff => json!({"experimenter": u32::from_be_bytes(it.argument)}),
        _ => json!({}),
    };
    with(own, json!({"type": it.kind, "rate": it.rate, "burst_size": it.burst}))
}

fn request(request: &Request) -> Value {
    match request {
        Request::Flows(it) | Request::Aggregate(it) => json!({"table_id": it.table, "out_port": it.out_port,
            "out_group": it.out_group, "cookie": it.cookie, "cookie_mask": it.cookie_mask, "match": matches(&it.matches)}),
        Request::PortStats(it) => json!({"port_no": it.id}),
        Request::Queues(it) => json!({"port_no": it.port, "queue_id": it.queue}),
        Request::MeterStats(it) | Request::Meters(it) => json!({"meter_id": it.id}),
        Request::Experimenter(it) => experimenter(it),
        _ => json!({}),
    }
}

fn reply(reply: &Reply) -> Value {
    match reply {
        Reply::Flows(all) => each(all, |it| {
            let rest = json!({"table_id": it.table, "priority": it.priority, "idle_timeout": it.idle_timeout,
                "hard_timeout": it.hard_timeout, "flags": it.flags, "cookie": it.cookie, "match": matches(&it.matches),
                "instructions": each(&it.instructions, instruction)});
            aged(it.age, with(counts(&it.traffic), rest))
        }),
        Reply::Aggregate(it) => with(counts(&it.traffic), json!({"flow_count": it.flows})),
        Reply::Tables(all) => each(
            all,
            |it| json!({"table_id": it.table, "active_count": it.flows, "lookup_count": it.lookups, "matched_count": it.matches}),
        ),
        Reply::PortStats(all) => each(all, |it| {
            let rest = json!({"port_no": it.number, "rx_packets": it.received_packets, "tx_packets": it.sent_packets,
                "rx_bytes": it.received_bytes, "tx_bytes": it.sent_bytes, "rx_dropped": it.receive_drops,
                "tx_dropped": it.send_drops, "rx_errors": it.receive_errors, "tx_errors": it.send_errors,
                "rx_frame_err": it.framing_errors, "rx_over_err": it.overruns, "rx_crc_err": it.crc_errors,
                "collisions": it.collisions});
            aged(it.age, rest)
        }),
        Reply::GroupStats(all) => each(all, |it| {
            let rest = json!({"group_id": it.id, "ref_count": it.users, "bucket_stats": each(&it.buckets, counts)});
            aged(it.age, with(counts(&it.traffic), rest))
        }),
        Reply::MeterStats(all) => each(all, |it| {
            let bands = each(&it.bands, |it| json!({"packet_band_count": it.packets, "byte_band_count": it.bytes}));
            let rest = json!({"meter_id": it.id, "flow_count": it.flows, "packet_in_count": it.traffic.packets,
                "byte_in_count": it.traffic.bytes, "band_stats": bands});
            aged(it.age, rest)
        }),
        Reply::Meters(all) => {
            each(all, |it| json!({"flags": it.flags, "meter_id": it.id, "bands": each(&it.bands, band)}))
        }
        Reply::MeterFeatures(it) => json!([{"max_meter": it.max_meters, "band_types": it.band_kinds,
            "capabilities": it.capabilities, "max_bands": it.max_bands, "max_color": it.max_color}]),
        Reply::TableFeatures(all) => each(all, |it| {
            json!({"table_id": it.table, "name": it.name.text(), "metadata_match": it.metadata_match,
                "metadata_write": it.metadata_write, "config": it.config, "max_entries": it.max_entries,
                "properties": each(&it.properties, table_property)})
        }),
        Reply::Experimenter(it) => experimenter(it),
        other => unknown(other),
    }
}

fn table_property(property: &TableProperty) -> Value {
    use TableFeature::*;
    let ids = |ids| each(ids, |id: &FeatureId| json!({"type": id.kind}));
    let own = match &property.feature {
        Instructions(all) => json!({"instruction_ids": ids(all)}),
        NextTables(all) => json!({"table_ids": all}),
        WriteActions(all) | ApplyActions(all) => json!({"action_ids": ids(all)}),
        Match(all) | Wildcards(all) | WriteSetField(all) | ApplySetField(all) => json!({"oxm_ids": each(all, |word| {
            json!({"type": field_name((word >> 16) as u16, (word >> 9) as u8 & 0x7f), "hasmask": word >> 8 & 1})
        })}),
        Experimenter(it) => with(experimenter(it), json!({"data": Vec::<u32>::take_whole(&it.data).unwrap()})),
    };
    with(own, json!({"type": property.feature.tag() + u16::from(property.for_miss)}))
}

fn field_name(class: u16, field: u8) -> String {
    const BASIC: &str = "in_port in_phy_port metadata eth_dst eth_src eth_type vlan_vid vlan_pcp ip_dscp ip_ecn ip_proto \
        ipv4_src ipv4_dst tcp_src tcp_dst udp_src udp_dst sctp_src sctp_dst icmpv4_type icmpv4_code arp_op arp_spa arp_tpa \
        arp_sha arp_tha ipv6_src ipv6_dst ipv6_flabel icmpv6_type icmpv6_code ipv6_nd_target ipv6_nd_sll ipv6_nd_tll \
        mpls_label mpls_tc mpls_bos pbb_isid tunnel_id ipv6_exthdr";
    match (class, field) {
        (0x8000, _) => BASIC.split(' ').nth(field.into()).unwrap_or("?"),
        (0, 1) => "eth_dst_nxm",
        (0, 2) => "eth_src_nxm",
        (1, ..16) => return format!("reg{field}"),
        (1, 16) => "tunnel_id_nxm",
        (1, 31) => "tun_ipv4_src",
        (1, 32) => "tun_ipv4_dst",
        (1, 33) => "pkt_mark",
        (1, 37) => "conj_id",
        (1, 105) => "ct_state",
        _ => "?",
    }
    .into()
}

fn oxm(it: &Oxm) -> Value {
    match (it.experimenter, &it.value[..]) {
        (Some(ONF), [0x0a, 0, value @ ..]) => json!(["pbb_uca", decimal(value), null]),
        _ => json!([field_name(it.class, it.field), decimal(&it.value), it.mask.as_deref().map(decimal)]),
    }
}

fn matches(it: &WireMatch) -> Value {
    json!({"type": 1, "oxm_fields": each(&it.0, oxm)})
}

fn instruction(it: &Instruction) -> Value {
    let own = match it {
        Instruction::GotoTable(table) => json!({"table_id": table}),
        Instruction::WriteActions(all) | Instruction::ApplyActions(all) => json!({"actions": each(all, action)}),
        Instruction::Meter(id) => json!({"meter_id": id}),
        other => unknown(other),
    };
    with(own, json!({"type": it.kind()}))
}

fn action(it: &WireAction) -> Value {
    use WireAction::*;
    let own = match it {
        Output { port, max_len } => json!({"port": port, "max_len": max_len}),
        SetMplsTtl(ttl) => json!({"mpls_ttl": ttl}),
        SetNwTtl(ttl) => json!({"nw_ttl": ttl}),
        PushVlan(kind) | PushMpls(kind) | PopMpls(kind) | PushPbb(kind) => json!({"ethertype": kind}),
        SetQueue(id) => json!({"queue_id": id}),
        Group(id) => json!({"group_id": id}),
        SetField(field) => json!({"field": oxm(field)}),
        Nicira(action) => with(nicira(action), json!({"experimenter": NICIRA})),
        Experimenter { id, data: bytes } => json!({"experimenter": id, "data": data(bytes)}),
        _ => json!({}),
    };
    with(own, json!({"type": it.kind()}))
}

fn nicira(it: &Nicira) -> Value {
    let name = |field: flow::Header| field_name(field.class, field.field);
    let place = |slice: &WireSlice| json!([name(slice.field), slice.offset]);
    let source = |source: &WireSource| match source {
        WireSource::Constant(bytes) => json!(decimal(bytes).parse::<u64>().unwrap()),
        WireSource::Field(slice) => place(slice),
    };
    fn text(address: Option<impl ToString>) -> String {
        address.map_or_else(String::new, |it| it.to_string())
    }
    match it {
        Nicira::Move { from, to } => json!({"subtype": 6, "n_bits": from.bits, "src_field": name(from.field),
            "src_ofs": from.offset, "dst_field": name(to.field), "dst_ofs": to.offset}),
        Nicira::Note(note) => json!({"subtype": 8, "note": note}),
        Nicira::ResubmitTable { in_port, table, original: false } => {
            json!({"subtype": 14, "in_port": in_port, "table_id": table})
        }
        Nicira::Learn(it) => json!({"subtype": 16, "idle_timeout": it.idle_timeout, "hard_timeout": it.hard_timeout,
        "priority": it.priority, "cookie": it.cookie, "flags": it.flags, "table_id": it.table,
        "fin_idle_timeout": it.fin_idle_timeout, "fin_hard_timeout": it.fin_hard_timeout,
        "specs": each(&it.specs, |spec| match spec {
            WireSpec::Match(from, to) | WireSpec::Load(from, to) => {
                json!({"src": source(from), "dst": place(to), "n_bits": to.bits})
            }
            WireSpec::Output(from, bits) => json!({"src": source(from), "dst": "", "n_bits": bits}),
        })}),
        Nicira::FinTimeout { idle, hard } => json!({"subtype": 19, "fin_idle_timeout": idle, "fin_hard_timeout": hard}),
        Nicira::Controller { max_len, id, reason } => {
            json!({"subtype": 20, "max_len": max_len, "controller_id": id, "reason": reason})
        }
        Nicira::DecTtl(ids) => json!({"subtype": 21, "cnt_ids": ids}),
        // What os-ken calls the end is the number of bits.
        Nicira::Pop(it) => json!({"subtype": 28, "field": name(it.field), "start": it.offset, "end": it.bits}),
        Nicira::Conjunction { clause, clauses, id } => {
            json!({"subtype": 34, "clause": clause, "n_clauses": clauses, "id": id})
        }
        Nicira::Ct(it) => json!({"subtype": 35, "flags": it.flags, "zone_src": text(it.zone_field.map(name)),
            "zone_ofs_nbits": it.zone, "recirc_table": it.table, "alg": it.alg, "actions": each(&it.actions, action)}),
        Nicira::Nat(it) => json!({"subtype": 36, "flags": it.flags,
            "range_ipv4_min": text(it.ipv4[0]), "range_ipv4_max": text(it.ipv4[1]),
            "range_ipv6_min": text(it.ipv6[0]), "range_ipv6_max": text(it.ipv6[1]),
            "range_proto_min": it.ports[0], "range_proto_max": it.ports[1]}),
        Nicira::Controller2(all) => all.iter().fold(json!({"subtype": 37}), |so_far, it| {
            let own = match it {
                flow::Property::MaxLen(max_len) => json!({"max_len": max_len}),
                flow::Property::Id(id) => json!({"controller_id": id}),
                flow::Property::Reason(reason) => json!({"reason": reason}),
                flow::Property::Userdata(bytes) => json!({"userdata": bytes}),
                flow::Property::Pause => json!({"pause": true}),
                other => unknown(other),
            };
            with(so_far, own)
        }),
        Nicira::OutputTruncated { port, max_len } => json!({"subtype": 39, "port": port, "max_len": max_len}),
        Nicira::Unknown { subtype, data: bytes } => json!({"subtype": subtype, "data": data(bytes)}),
        other => unknown(other),
    }
}
