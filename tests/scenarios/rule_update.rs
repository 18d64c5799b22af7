//! A nightly update of signatures, some of them invalid, must not disturb traffic or leave a moment without rules.

use std::net::UdpSocket;

use anyhow::Result;
use serde_json::Value;
use weir_lab::Weir;
use weir_lab::traffic::{Conversation, Datagrams, Session, expect};

use crate::family::Family;
use crate::rig::{Rig, SERVER, alongside};

const SIGNATURES: usize = 25_000;
const INVALID: usize = 55;
const FLOWS: &str = "priority=1,actions=sec_dpi(rules=set.rules),flood";

for_both_families!(one_switch_and_no_loss);

fn one_switch_and_no_loss(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    rig.lab.write("set.rules", signatures("old", SIGNATURES, 0))?;
    let weir = rig.start(FLOWS, "")?;
    let open = || Datagrams::open(&rig.client, &rig.server, 0, family.socket(SERVER, 0));
    let (stream, steady, probes) =
        (Session::open(&rig.client, &rig.server, family.socket(SERVER, 0))?, open()?, open()?);
    assert_eq!(what_passes(&probes)?, ["new"]);

    let mut seen = Vec::new();
    let traffic = || {
        // Each datagram is sent once, so one that is lost fails the test.
        steady.talk().and_then(|()| stream.talk())?;
        seen.extend(what_passes(&probes)?);
        Ok(())
    };
    alongside(traffic, || {
        rig.lab.write("set.rules", signatures("new", SIGNATURES, INVALID))?;
        let reloaded = rig.reload(&weir, FLOWS)?;
        let set = &reloaded["signatures"][0];
        assert_eq!([&set["loaded"], &set["blocking"], &set["refused"]], [SIGNATURES - INVALID, 2, INVALID]);
        let lines: Vec<Value> =
            set["errors"].as_array().into_iter().flatten().map(|error| error["line"].clone()).collect();
        assert_eq!(lines, (1..=INVALID).map(|number| number * 100).collect::<Vec<_>>());
        assert!(reloaded["seconds"].is_number() && set["errors"][0]["keyword"] == "telepathy", "{reloaded}");

        assert!(
            refusal(&rig, &weir, &signatures("old", SIGNATURES / 2, 0))?
                .contains("has shrunk from 24945 signatures to 12500")
        );
        assert!(refusal(&rig, &weir, &signatures("old", 1000, 10).repeat(2))?.contains("are refused, and 40 may be"));
        Ok(())
    })?;
    // The two probes of one round may lie on either side of the switch, but the old set never comes back.
    seen.dedup();
    assert!(seen == ["new", "old"] || seen == ["old"] || seen == ["new"], "{seen:?}");
    assert_eq!(what_passes(&probes)?, ["old"]);

    rig.lab.write("set.rules", signatures("old", 100, 0))?;
    weir.text("reload --allow-shrink")?;
    assert_eq!(what_passes(&probes)?, ["new"]);
    stream.close()
}

/// Two of them drop: what both sets forbid, and what this one does.
fn signatures(edition: &str, count: usize, invalid: usize) -> String {
    let line = |sid: usize| match sid {
        1 => "drop ip any any -> any any (msg:\"always\"; content:\"probe always\"; sid:1;)\n".to_owned(),
        2 => format!("drop ip any any -> any any (msg:\"edition\"; content:\"probe {edition}\"; sid:2;)\n"),
        _ if sid.is_multiple_of(100) && sid / 100 <= invalid => {
            format!("alert ip any any -> any any (telepathy; sid:{sid};)\n")
        }
        _ => {
            format!("alert tcp any any -> any any (msg:\"filler\"; content:\"{:x}\"; sid:{sid};)\n", sid * 0x9e37_79b9)
        }
    };
    (1..=count).map(line).collect()
}

/// A harmless datagram follows the probes, so what has not arrived before it never will.
fn what_passes(probes: &Datagrams) -> Result<Vec<&'static str>> {
    let [near, far]: [&UdpSocket; 2] = probes.ends();
    let mut passed = Vec::new();
    for word in ["always", "new", "old"] {
        near.send(format!("probe {word}").as_bytes())?;
        near.send(b"behind")?;
        if expect(far, 0, b"behind").is_err() {
            expect(far, 0, b"behind")?;
            passed.push(word);
        }
    }
    Ok(passed)
}

fn refusal(rig: &Rig, weir: &Weir, signatures: &str) -> Result<String> {
    rig.lab.write("set.rules", signatures)?;
    Ok(format!("{:#}", rig.reload(weir, FLOWS).expect_err("it was loaded")))
}
