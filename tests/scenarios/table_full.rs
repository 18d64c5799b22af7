//! One host must not be able to use up the connection table for the others.

use anyhow::Result;
use serde_json::Value;
use weir_lab::traffic::{Conversation, Session};
use weir_lab::{Weir, read_events};
use weir_wire::build::Draft;
use weir_wire::numbers::ip::TCP;

use crate::family::Family;
use crate::rig::{CLIENT, Path, Rig, SERVER, number, sources};
use crate::switch::wait_for_status;

const TABLE: usize = 1000;
const QUOTA: usize = TABLE / 4;
const FLOOD: u16 = 10_000;
/// No host has this address, so connections to it stay half open.
const NOBODY: u16 = 99;

for_both_families!(a_greedy_host_hits_its_own_quota, forged_sources_push_out_no_session);

fn a_greedy_host_hits_its_own_quota(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    let (mut weir, passed) = flood_beside_sessions(&rig, family, |_| CLIENT)?;
    assert_eq!(passed, QUOTA);
    wait_for_status(&weir, "/drops/source_quota", usize::from(FLOOD) - QUOTA)?;

    assert!(weir.process.stop()?.success());
    let mut events = read_events(&rig.lab.directory().join("events.json"))?;
    events.retain(|event| event["event_type"] != "flow");
    let named: Vec<_> = events.iter().map(|event| (&event["src_ip"], &event["weir"]["reason"])).collect();
    assert_eq!(named, [(&Value::from(family.address(CLIENT).to_string()), &Value::from("source_quota"))]);
    Ok(())
}

/// No quota stops these, so the table really fills.
fn forged_sources_push_out_no_session(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    let (weir, _) = flood_beside_sessions(&rig, family, |index| 256 + index)?;
    let connections = &weir.ask("status")?["connections"];
    assert!(number(&connections["open"])? <= TABLE as u64 && number(&connections["evicted"])? > 0, "{connections}");
    Ok(())
}

/// The client floods, while a third host holds one session and then opens another. Returns how many SYNs passed.
fn flood_beside_sessions(rig: &Rig, family: Family, source: impl Fn(u16) -> u16) -> Result<(Weir, usize)> {
    let (tcp, bystander) = (family.tcp, rig.lab.host(3)?);
    // Without pickup in mid-stream, a session that lost its entry is dead.
    let flows = format!(
        "{tcp},actions=ct(table=1)
         table=1,{tcp},ct_state=+trk+new,tcp_flags=+syn-ack,actions=ct(commit),output:2
         table=1,{tcp},ct_state=+trk+est-rpl,actions=output:2
         table=1,{tcp},ct_state=+trk+est+rpl,actions=output:3"
    );
    let weir = rig.start(&flows, &format!("--port 3=p3 --max-connections {TABLE} --events events.json"))?;
    let open = || Session::open(&bystander, &rig.server, family.socket(SERVER, 0));
    let held = open()?;
    held.talk()?;

    let path = Path::new(&rig.client, &rig.server)?;
    let syn = |index| path.frame(Draft::tcp(family.socket(source(index), 1024 + index), family.socket(NOBODY, 80)));
    let passed = sources(&path.send(&(0..FLOOD).map(syn).collect::<Vec<_>>())?, TCP);

    open()?.talk()?;
    held.talk()?;
    Ok((weir, passed.into_iter().filter(|&source| source != family.address(3)).count()))
}
