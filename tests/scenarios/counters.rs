//! What the kernel forwards must be counted as if the engine had: once, and for every rule on its way.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weir_lab::read_events;
use weir_lab::traffic::{Datagrams, WORDS};

use crate::family::Family;
use crate::rig::{Rig, SERVER, alongside, deliver};
use crate::tier::Tier;

const OUT: usize = 100_000;
const BACK: usize = 1000;
const OUT_DATA: usize = 200;
const BACK_DATA: usize = 30;

on_both_tiers!(every_count_equals_what_was_sent);

fn every_count_equals_what_was_sent(family: Family, tier: Tier) -> Result<()> {
    let (rig, udp) = (Rig::on(tier)?, family.udp);
    let flows = |edit: &str| {
        format!(
            "cookie=1,{udp},actions=ct(table=1)
             cookie=2,table=1,{udp},in_port=1,ct_state=+trk-inv,actions=ct(commit),goto_table:2
             cookie=3,table=1,{udp},in_port=2,ct_state=+trk+est,actions=output:1
             table=2,{udp},actions={edit}output:2"
        )
    };
    let mut weir = rig.start(&flows(""), "--workers 2 --events events.json")?;
    let flow = Datagrams::open(&rig.client, &rig.server, 0, family.socket(SERVER, 0))?;
    let [near, far] = flow.ends();
    let send = |share| {
        deliver(near, far, &[0; OUT_DATA], OUT / share)?;
        deliver(far, near, &[0; BACK_DATA], BACK / share)
    };
    tier.carries(&weir, OUT / 2, || {
        send(4)?;
        // New rules renumber the counters, under the kernel's feet.
        alongside(|| rig.reload(&weir, &flows("")).map(drop), || send(2))?;
        // These take the connection back from the kernel, until it has a new route.
        assert_eq!(rig.reload(&weir, &flows("dec_ttl,"))?["recalled"], tier.holds(1));
        let mut edits = ["", "dec_ttl,"].into_iter().cycle();
        alongside(|| rig.reload(&weir, &flows(edits.next().unwrap_or_default())).map(drop), || send(4))
    })?;

    // A talk has opened the flow.
    let headers = if family.v6 { 62 } else { 42 };
    let total = |count: usize, data: usize| [count + 1, count * (headers + data) + headers + WORDS.len()];
    let (out, back) = (total(OUT, OUT_DATA), total(BACK, BACK_DATA));
    let pick = |object: &Value, fields: [&str; 2]| json!(fields.map(|field| &object[field]));
    let assert_counts = |flow: &Value| {
        assert_eq!(pick(flow, ["pkts_toserver", "bytes_toserver"]), json!(out), "{flow}");
        assert_eq!(pick(flow, ["pkts_toclient", "bytes_toclient"]), json!(back), "{flow}");
    };
    let status = weir.ask("status --rules")?;
    let rules = status["rules"].as_array().context("no rules")?.iter().filter(|rule| rule["cookie"] != 0);
    let counts: Value = rules.map(|rule| pick(rule, ["packets", "bytes"])).collect();
    assert_eq!(counts, json!([[out[0] + back[0], out[1] + back[1]], out, back]), "{status}");
    assert_counts(&weir.ask("connections --proto udp")?["connections"][0]);

    weir.stop()?;
    let mut events = read_events(&rig.lab.directory().join("events.json"))?;
    events.retain(|event| event["event_type"] == "flow" && event["proto"] == "UDP");
    assert_eq!(events.len(), 1, "{events:?}");
    assert_counts(&events[0]["flow"]);
    Ok(())
}
