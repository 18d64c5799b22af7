//! The first four steps: from an open network to a policy.

use std::fs;

use anyhow::Result;
use weir_lab::output_of;

use super::network::{Call, DB, INTRUDER, Network, WEB, Wait};
use super::rules::{self, REVIEWED, Rules};
use super::step::{Check, check};
use super::story::{PAGE, QUERY, Scene, still_works, verdict};

pub const SCENES: [Scene; 4] = [
    Scene { name: "watch", title: "Watch: the network is open, and weir only takes notes", act: watch },
    Scene { name: "learn", title: "Learn: weir writes a policy for what has worked", act: learn },
    Scene { name: "audit", title: "Audit: the web server tries the database, which it never did before", act: audit },
    Scene { name: "enforce", title: "Enforce: the policy is reviewed, and gets inspection and a test", act: enforce },
];

fn watch(network: &mut dyn Network, _: &Rules) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for (call, server) in [(&PAGE, "the web server"), (&QUERY, "the database")] {
        let works = network.call(call, Wait::Patiently)?.client_read == call.answer.as_bytes();
        checks.push(check("laptop", works, format!("gets {} answer from {server}", if works { "an" } else { "no" })));
    }
    let ports: Vec<u16> = (QUERY.port - 14..=QUERY.port + 15).collect();
    let found = network.scan(INTRUDER, DB, &ports, QUERY.port)?.contains(&QUERY.port);
    let end = if found { "finds" } else { "misses" };
    checks.push(check("intruder", found, format!("scans {} ports of the database, and {end} 5432 open", ports.len())));
    Ok(checks)
}

fn learn(network: &mut dyn Network, rules: &Rules) -> Result<Vec<Check>> {
    let mut learned = network.learn()?;
    let shown = learned.clone();
    // One that is learned from a capture enforces.
    if !learned.lines().any(|line| line.starts_with("mode:")) {
        learned += "mode: audit\n";
    }
    fs::write(rules.path(), learned)?;
    network.reload()?;
    let reached = network.call(&Call { from: INTRUDER, ..QUERY }, Wait::Patiently)?.accepted;
    let scanner = network.why(&Call { from: INTRUDER, ..QUERY }, "would_drop")?;
    let works = still_works(network, &QUERY, "the database")?;
    let laptop = network.why(&QUERY, "allow")?;
    Ok(vec![
        works.after("weir learn", shown),
        verdict(&laptop, "allow", "the laptop's query", rules),
        check("intruder", reached, "still gets through, since nothing is enforced yet"),
        verdict(&scanner, "would_drop", "what the scan found", rules),
    ])
}

fn audit(network: &mut dyn Network, rules: &Rules) -> Result<Vec<Check>> {
    let call = Call { from: WEB, ..QUERY };
    let accepted = network.call(&call, Wait::Patiently)?.accepted;
    let saw = if accepted { "accepted the connection" } else { "saw no connection" };
    let why = network.why(&call, "would_drop")?;
    Ok(vec![check("db", accepted, saw), verdict(&why, "would_drop", "it", rules).explained(why)])
}

fn enforce(network: &mut dyn Network, rules: &Rules) -> Result<Vec<Check>> {
    fs::write(rules.path(), REVIEWED)?;
    let checked = output_of(rules::weir("check")?.arg(rules.path()))?;
    network.reload()?;
    let works = still_works(network, &QUERY, "the database")?.after("cat weir.yaml", REVIEWED);
    Ok(vec![works, check("weir", checked.starts_with("ok"), format!("check says {:?}", checked.trim()))])
}
