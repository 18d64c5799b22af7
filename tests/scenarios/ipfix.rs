//! What the real nfcapd collects must be what was sent, whichever tier carried it.

use std::collections::BTreeMap;
use std::net::UdpSocket;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weir_lab::traffic::{Conversation, Datagrams, WORDS};
use weir_lab::{Lab, Process, eventually, needs_root, output_of, wait_until};
use weir_wire::build::Draft;

use crate::family::{Family, IPV4, IPV6};
use crate::rig::{CLIENT, PUBLIC, Path, Rig, SERVER, deliver};
use crate::switch::BINARY;
use crate::tier::Tier;

const EXPORT: &str = "--ipfix 127.0.0.1:4739";
const BATCH: usize = 2000;
const DATA: usize = 200;

on_both_tiers!(the_deltas_add_up_to_what_was_sent);

/// On the loopback interface of the switch's namespace.
struct Collector<'a> {
    lab: &'a Lab,
    process: Process,
}

impl<'a> Collector<'a> {
    fn start(lab: &'a Lab) -> Result<Self> {
        let mut command = lab.switch.command("stdbuf");
        command.args("-oL nfcapd -E -b 127.0.0.1 -p 4739 -B 4000000 -w".split(' '));
        command.arg(tempfile::Builder::new().prefix("nfcapd").tempdir_in(lab.directory())?.keep());
        let collector = Self { lab, process: Process::spawn(command)? };
        collector.wait_until_idle().map(|()| collector)
    }

    fn wait_until_idle(&self) -> Result<()> {
        let is_idle = |socket: String| socket.split_whitespace().nth(1) == Some("0");
        wait_until("nfcapd has read everything", || self.lab.switch.run("ss -Hlnu sport 4739").is_ok_and(is_idle))
    }

    fn records_so_far(&self) -> usize {
        self.process.output().matches("Flow Record:").count()
    }

    /// Those of all the lab's collectors that match a filter of nfdump's.
    fn finish(mut self, filter: &str) -> Result<Vec<Value>> {
        self.wait_until_idle()?;
        self.process.stop()?;
        ensure!(self.process.output().contains("Sequence Errors: 0, Bad Packets: 0"), self.process.output());
        let mut records = Vec::new();
        for entry in std::fs::read_dir(self.lab.directory())? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(b"nfcapd") {
                let text = output_of(Command::new("nfdump").args(["-o", "json", "-R"]).arg(entry.path()).arg(filter))?;
                records.extend(serde_json::from_str::<Vec<Value>>(&text)?);
            }
        }
        Ok(records)
    }
}

/// Packets and bytes.
fn sum<'a>(records: impl IntoIterator<Item = &'a Value>) -> [usize; 2] {
    let count = |record: &Value, field| record[field].as_u64().unwrap_or(0) as usize;
    records.into_iter().fold([0; 2], |sum, it| [sum[0] + count(it, "in_packets"), sum[1] + count(it, "in_bytes")])
}

#[track_caller]
fn assert_has(record: &Value, expected: &Value) {
    for (field, value) in expected.as_object().into_iter().flatten() {
        assert_eq!(&record[field], value, "{field} in {record:#}");
    }
}

fn the_deltas_add_up_to_what_was_sent(family: Family, tier: Tier) -> Result<()> {
    let rig = Rig::on(tier)?;
    let (collector, flows) = (Collector::start(&rig.lab)?, rig.nat(family, &[family.udp])?);
    let mut weir = rig.start(&flows, &format!("--workers 2 {EXPORT} --ipfix-timeout 1s"))?;
    let flow = Datagrams::open(&rig.client, &rig.server, 5000, family.socket(SERVER, 53))?;
    let [near, far] = flow.ends();
    tier.carries(&weir, BATCH, || {
        for _ in 0..3 {
            let before = collector.records_so_far();
            deliver(near, far, &[0; DATA], BATCH)?;
            wait_until("the open connection is reported", || collector.records_so_far() > before)?;
        }
        deliver(far, near, &[0; DATA], BATCH)
    })?;
    weir.stop()?;

    let records = collector.finish("proto udp")?;
    let (out, back): (Vec<_>, Vec<_>) = records.iter().partition(|record| record["dst_port"] == 53);
    // A talk has opened the flow.
    let headers = if family.v6 { 48 } else { 28 };
    let total = |count: usize| [count + 1, count * (headers + DATA) + headers + WORDS.len()];
    assert_eq!([sum(out.iter().copied()), sum(back.iter().copied())], [total(3 * BATCH), total(BATCH)], "{records:#?}");
    let ([client, server, public], port) =
        ([CLIENT, SERVER, PUBLIC].map(|host| family.address(host)), far.peer_addr()?.port());
    let [src, dst] = if family.v6 { ["src6_addr", "dst6_addr"] } else { ["src4_addr", "dst4_addr"] };
    assert_has(out[0], &json!({src: client, dst: server, "src_port": 5000, "src_xlt_port": port.to_string()}));
    assert_has(back[0], &json!({src: server, dst: public, "dst_port": port, "dst_xlt_port": "5000"}));
    assert_has(out[0], &json!({"input_snmp": 1, "output_snmp": 2}));
    assert_has(back[0], &json!({"input_snmp": 2, "output_snmp": 1}));
    // nfdump 1.7.1 does not read translated IPv6 addresses.
    if !family.v6 {
        assert_has(out[0], &json!({"src4_xlt_ip": public, "dst4_xlt_ip": server}));
        assert_has(back[0], &json!({"src4_xlt_ip": server, "dst4_xlt_ip": client}));
    }
    Ok(())
}

#[test]
fn a_restart_of_the_switch_reports_nothing_twice() -> Result<()> {
    needs_root!();
    let (rig, arguments) = (Rig::new()?, format!("{EXPORT} --state-dir state"));
    let collector = Collector::start(&rig.lab)?;
    let mut weir = rig.start("actions=flood", &arguments)?;
    let flow = Datagrams::open(&rig.client, &rig.server, 0, IPV4.socket(SERVER, 53))?;
    let [near, far] = flow.ends();
    Tier::Kernel.carries(&weir, BATCH / 2, || deliver(near, far, &[0; DATA], BATCH))?;
    weir.process.stop()?;
    collector.finish("any")?;
    let collector = Collector::start(&rig.lab)?;
    let mut weir = rig.start("actions=flood", &arguments)?;
    deliver(near, far, &[0; DATA], BATCH)?;
    weir.stop()?;
    assert_eq!(sum(&collector.finish("dst port 53")?)[0], 2 * BATCH + 1);
    Ok(())
}

#[test]
fn a_dead_collector_stops_nothing_and_its_successor_gets_the_templates() -> Result<()> {
    needs_root!();
    let rig = Rig::on(Tier::Engine)?;
    let mut weir = rig.start("actions=flood", &format!("{EXPORT} --ipfix-timeout 1s"))?;
    let flow = Datagrams::open(&rig.client, &rig.server, 0, IPV4.socket(SERVER, 53))?;
    weir.process.wait_for_output("what is sent to 127.0.0.1:4739 is lost: Connection refused")?;
    eventually("the loss is counted", || Ok(weir.count("/events_lost")? > 0))?;
    let collector = Collector::start(&rig.lab)?;
    (0..5).try_for_each(|_| flow.talk())?;
    weir.stop()?;
    assert_eq!(sum(&collector.finish("proto udp")?)[0], 10);
    Ok(())
}

#[test]
fn tags_are_named_and_not_counted() -> Result<()> {
    needs_root!();
    let rig = Rig::on(Tier::Engine)?;
    let collector = Collector::start(&rig.lab)?;
    let flows = "udp,in_port=1,actions=pop_vlan,ct(commit),output:2
                 udp,in_port=2,actions=push_vlan:0x8100,mod_vlan_vid:7,ct(commit),output:1";
    let mut weir = rig.start(flows, EXPORT)?;
    let (client, server) = (IPV4.socket(CLIENT, 5000), IPV4.socket(9, 53));
    let (out, back) = (Path::new(&rig.client, &rig.server)?, Path::new(&rig.server, &rig.client)?);
    out.send(&vec![out.frame(Draft::udp(client, server).payload(&[0; 100]).vlan(0x8100, 7)); 3])?;
    back.send(&[back.frame(Draft::udp(server, client).payload(&[0; 50]))])?;
    weir.stop()?;
    let records = collector.finish("proto udp")?;
    assert_has(&records[0], &json!({"in_packets": 3, "in_bytes": 3 * 128, "src_vlan": 7, "dst_vlan": 0}));
    assert_has(&records[1], &json!({"in_packets": 1, "in_bytes": 78, "src_vlan": 0, "dst_vlan": 7}));
    Ok(())
}

#[test]
fn denied_packets_are_reported_and_are_no_traffic() -> Result<()> {
    needs_root!();
    let rig = Rig::on(Tier::Engine)?;
    let collector = Collector::start(&rig.lab)?;
    let mut weir = rig.start("udp6,actions=verdict(deny,rule=closed)", EXPORT)?;
    let (client, server, out) = (IPV6.socket(CLIENT, 5000), IPV6.socket(9, 69), Path::new(&rig.client, &rig.server)?);
    out.send(&[out.frame(Draft::udp(client, server))])?;
    weir.stop()?;
    let records = collector.finish("proto udp")?;
    assert_eq!((records.len(), sum(&records)), (1, [0, 0]), "{records:#?}");
    assert_has(&records[0], &json!({"src6_addr": client.ip(), "dst_port": 69, "input_snmp": 1}));
    Ok(())
}

/// The records of a message as values by information element. Each is taken to follow the latest template.
fn decode(message: &[u8], template: &mut Vec<[usize; 2]>) -> Vec<BTreeMap<usize, u128>> {
    let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte));
    let (mut rest, mut records) = (&message[16..], Vec::new());
    while !rest.is_empty() {
        let (set, mut body);
        (set, rest) = rest.split_at(number(&rest[2..4]) as usize);
        body = &set[4..];
        if number(&set[..2]) == 2 {
            *template =
                body[4..].chunks(4).map(|field| [&field[..2], &field[2..]].map(|it| number(it) as usize)).collect();
            continue;
        }
        while !body.is_empty() {
            let mut take = |length| number(body.split_off(..length).expect("a whole record"));
            records.push(template.iter().map(|&[element, length]| (element, take(length))).collect());
        }
    }
    records
}

#[test]
fn what_nfdump_does_not_show_is_there_too() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let collector = lab.switch.enter(|| UdpSocket::bind("127.0.0.1:4739"))??;
    collector.set_read_timeout(Some(std::time::Duration::from_secs(60)))?;
    let frames = [53, 69, 69, 69].map(|port| Draft::udp(IPV6.socket(CLIENT, 5000), IPV6.socket(SERVER, port)).finish());
    weir_capture::save(&lab.directory().join("in.pcap"), (0..).zip(frames))?;
    let flows = "udp6,tp_dst=53,actions=ct(commit,zone=7,nat(src=[fd00::64]:2000)),output:2
                 udp6,tp_dst=69,actions=verdict(deny)";
    lab.write("test.flows", flows)?;
    let arguments = format!("replay in.pcap --flows test.flows {EXPORT}");
    output_of(lab.switch.command(BINARY).args(arguments.split(' ')).current_dir(lab.directory()))?;
    let (mut records, mut template, mut buffer) = (Vec::new(), Vec::new(), [0; 1500]);
    while !records.iter().any(|record: &BTreeMap<_, _>| record.contains_key(&281)) {
        let length = collector.recv(&mut buffer)?;
        records.extend(decode(&buffer[..length], &mut template));
    }
    let values =
        |at: usize, elements: &[usize]| elements.iter().map(|element| records[at][element]).collect::<Vec<_>>();
    // firewallEvent, forwardingStatus and droppedPacketDeltaCount.
    assert_eq!([values(0, &[233, 89, 133]), values(1, &[233, 89, 133])], [[3, 129, 1], [3, 129, 2]]);
    // postNATSourceIPv6Address, flowEndReason and observationPointId.
    assert_eq!(values(2, &[281, 136, 138]), [0xfd00 << 112 | 0x64, 4, 7]);
    Ok(())
}

#[test]
fn a_replay_exports_every_connection_with_the_captures_times() -> Result<()> {
    needs_root!();
    const START: u64 = 1_767_607_203_120_000_000;
    let lab = Lab::new()?;
    let (client, server) = (IPV6.address(CLIENT), IPV6.address(SERVER));
    let pings = [Draft::echo_request(client, server, 9), Draft::echo_reply(server, client, 9)];
    let datagrams = (1..=300).map(|port| Draft::udp(IPV4.socket(CLIENT, port), IPV4.socket(SERVER, 53)));
    let frames = pings.into_iter().chain(datagrams).map(|draft| draft.finish());
    weir_capture::save(&lab.directory().join("in.pcap"), (START..).step_by(5_000_000).zip(frames))?;
    let replay = || {
        let arguments = format!("replay in.pcap {EXPORT}");
        output_of(lab.switch.command(BINARY).args(arguments.split(' ')).current_dir(lab.directory()))
    };
    assert!(replay().is_err_and(|error| error.to_string().contains("not all of --ipfix has arrived")));
    let collector = Collector::start(&lab)?;
    replay()?;
    let records = collector.finish("any")?;
    assert_eq!(sum(&records), [302, 2 * 48 + 300 * 28]);
    assert_has(&records[0], &json!({"icmp_type": 128, "src6_addr": client}));
    assert_has(&records[1], &json!({"icmp_type": 129, "src6_addr": server}));
    let times = ["first", "last"].map(|field| records[0][field].as_str().and_then(|time| time.get(17..)));
    assert_eq!(times, [Some("03.120"), Some("03.125")], "{:#}", records[0]);
    Ok(())
}
