//! One name is allowed, and its resolver gives another address each time, for a few seconds.

use std::net::{IpAddr, TcpStream};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weir_engine::SECOND;
use weir_lab::traffic::{Conversation, Datagrams, Session};
use weir_lab::{output_of, read_events, wait_until};
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, SYN};

use crate::family::Family;
use crate::messages::{dns_answer_for, dns_query};
use crate::rig::{CLIENT, Rig, SERVER, alongside};
use crate::switch::BINARY;
use crate::tier::Tier;

const NAME: &str = "cdn.example.org";
const WEB: u16 = 443;
/// The addresses of the name begin with this one.
const FIRST: u16 = 100;
const LAST: u16 = 199;
const RULES: &str = "resolvers: [198.18.0.2, 'fd00::2']
rules:
  - { name: names, service: udp/53, action: allow }
  - { name: cdn, to: { dns: cdn.example.org }, service: tcp/443, action: allow }";

on_both_tiers!(a_held_connection_outlives_its_answer);
for_both_families!(an_answer_counts_until_the_end_of_its_grace);

/// The grace is short here, so that nobody waits for it.
fn a_held_connection_outlives_its_answer(family: Family, tier: Tier) -> Result<()> {
    let rig = Rig::on(tier)?;
    let (address, target) = (family.address(FIRST), family.socket(FIRST, WEB));
    rig.server
        .run(&format!("ip address add {address} dev eth0 {}", if family.v6 { "nodad preferred_lft 0" } else { "" }))?;
    let weir = rig.enforce(RULES, "")?;
    let resolver = Datagrams::open(&rig.client, &rig.server, 0, family.socket(SERVER, 53))?;
    let resolve = |ttl, address: IpAddr| -> Result<()> {
        let [near, far] = resolver.ends();
        near.send(&dns_query(NAME, address)).and_then(|_| far.recv(&mut [0]))?;
        Ok(far.send(&dns_answer_for(ttl, NAME, address)).and_then(|_| near.recv(&mut [0])).map(drop)?)
    };
    rig.amend(&weir, &format!("dns_grace: 1s\n{RULES}"))?;
    let mut held = None;
    alongside(|| resolve(0, address), || Session::open(&rig.client, &rig.server, target).map(|it| held = Some(it)))?;
    let held = held.context("no connection")?;
    // Asking also ends the folding of any SYN that came before the first answer.
    let ask = || weir.command(&format!("why {} {address} tcp/{WEB}", family.address(CLIENT)));
    assert!(output_of(&mut ask())?.contains(&format!("server_dns={NAME}")));
    tier.settle(&weir, &held)?;
    (1..100).try_for_each(|next| resolve(5, family.address(FIRST + next)))?;

    let is_answer = |known: &Value| known["source"] == "dns" && known["address"] == address.to_string();
    let is_gone = |roll: Value| roll["identities"].as_array().is_some_and(|all| !all.iter().any(is_answer));
    wait_until("the answer has expired", || weir.ask("identities").is_ok_and(is_gone))?;
    // The next answer clears it away.
    resolve(5, family.address(FIRST + 100))?;
    assert!(rig.client.enter(|| TcpStream::connect_timeout(&target, Duration::from_millis(100)))?.is_err());
    wait_until("the drop is known", || output_of(&mut ask()).is_ok_and(|why| why.contains("had expired")))?;
    let why = output_of(&mut ask())?;
    for words in [
        &format!("{NAME} was resolved to this address, but that answer had expired"),
        "dns_grace: 1m",
        "by the rule `cdn`",
    ] {
        assert!(why.contains(words), "{why}");
    }
    rig.amend(&weir, RULES)?;
    tier.settle(&weir, &held)?;
    held.talk()
}

/// On a capture's clock, with the grace as it is by default.
fn an_answer_counts_until_the_end_of_its_grace(family: Family) -> Result<()> {
    let (asker, resolver) = (family.socket(CLIENT, 5353), family.socket(SERVER, 53));
    let lookup = |time, host| {
        let (query, answer) = (dns_query(NAME, family.address(host)), dns_answer_for(5, NAME, family.address(host)));
        [(time, Draft::udp(asker, resolver).payload(&query)), (time, Draft::udp(resolver, asker).payload(&answer))]
    };
    let syn = |port, host| Draft::tcp(family.socket(CLIENT, port), family.socket(host, WEB)).seq(0);
    let data = |host| syn(1, host).flags(ACK).seq(1).ack(1).payload(b"still here");
    let hold = |time, host| {
        let answer = Draft::tcp(family.socket(host, WEB), family.socket(CLIENT, 1)).flags(SYN | ACK).seq(0).ack(1);
        [syn(1, host), answer, syn(1, host).flags(ACK).seq(1).ack(1)].map(|packet| (time, packet))
    };
    let mut packets: Vec<_> = (0..100).flat_map(|next| lookup(u64::from(next), FIRST + next)).collect();
    packets.extend(hold(0, FIRST).into_iter().chain(hold(99, LAST)));
    packets.extend([(25, syn(2, FIRST)), (100, syn(3, FIRST))]);
    // More answers than one host may have push the last one out before its time.
    packets.extend((0..4200).flat_map(|next| lookup(101, 1000 + next)));
    packets.extend([data(FIRST), data(LAST), syn(4, LAST)].map(|packet| (102, packet)));
    packets.sort_by_key(|(time, _)| *time);

    let directory = tempfile::tempdir()?;
    let frames = packets.iter().map(|(time, packet)| (time * SECOND, packet.finish()));
    weir_capture::save(&directory.path().join("names.pcap"), frames)?;
    std::fs::write(directory.path().join("weir.yaml"), format!("version: 1\n{RULES}"))?;
    let arguments = "replay names.pcap --policy weir.yaml --events eve.json --json".split(' ');
    let report: Value =
        serde_json::from_str(&output_of(Command::new(BINARY).args(arguments).current_dir(&directory))?)?;
    assert_eq!(report["drops"], json!({ "no_rule": 2 }));
    let events = read_events(&directory.path().join("eve.json"))?;
    let drops: Vec<_> = events
        .iter()
        .filter(|event| event["event_type"] == "drop")
        .map(|event| [&event["src_port"], &event["weir"]["expired_dns"]])
        .collect();
    assert_eq!(drops, [[&json!(3), &json!([{ "name": NAME, "seconds_ago": 35 }])], [&json!(4), &Value::Null]]);
    Ok(())
}
