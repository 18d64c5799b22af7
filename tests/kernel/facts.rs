//! Connections that rules on facts have let into the kernel.

use std::io::{Read, Write};

use anyhow::Result;
use serde_json::json;
use weir_lab::traffic::Datagrams;
use weir_lab::{eventually, needs_root, traffic};

use crate::family::IPV4;
use crate::messages::{client_hello, dns_answer, dns_query};
use crate::rig::{Rig, SERVER};
use crate::switch::wait_for_status;
use crate::talk::{Talk, has_heard};
use crate::{connections, terminate};

/// Has the server, as a resolver, give `name` to its own address.
fn resolve(dns: &Datagrams, name: &str) -> Result<()> {
    let ([client, server], address) = (dns.ends(), IPV4.address(SERVER));
    for (from, to, message) in [(client, server, dns_query(name, address)), (server, client, dns_answer(name, address))]
    {
        from.send(&message)?;
        traffic::expect(to, 0, &message)?;
    }
    Ok(())
}

fn resolver(rig: &Rig) -> Result<Datagrams> {
    Datagrams::open(&rig.client, &rig.server, 0, IPV4.socket(SERVER, 53))
}

#[test]
fn facts_outlive_crashes_and_restarts() -> Result<()> {
    needs_root!();
    let flows = "priority=1,ip,actions=ct(commit,table=1)
        table=1,udp,actions=flood
        table=1,tcp,app=undecided,actions=flood
        table=1,tcp,app=tls,host=a.test,server_dns=b.test,actions=flood";
    let (rig, options) = (Rig::new()?, format!("--resolver {} --state-dir state", IPV4.address(SERVER)));
    let weir = rig.start(flows, &options)?;
    resolve(&resolver(&rig)?, "b.test")?;
    let (mut talk, mut hello) = (Talk::tcp(&rig, IPV4.address(SERVER))?, client_hello("a.test", 2100));
    talk.client.write_all(&hello)?;
    talk.server.read_exact(&mut hello)?;
    talk.settle(&weir)?;
    weir.process.crash()?;

    // Without the kernel's table, the next switch has only the state file to go by.
    for _ in 0..2 {
        let weir = rig.start(flows, &format!("{options} --no-offload"))?;
        talk.exchange(10)?;
        let all = connections(&weir)?;
        let tcp = all.iter().find(|connection| connection["proto"] == "TCP").unwrap();
        assert_eq!(json!([tcp["app_proto"], tcp["host"], tcp["server_dns"]]), json!(["tls", "a.test", ["b.test"]]));
        terminate(weir)?;
    }
    Ok(())
}

#[test]
fn a_name_that_changes_no_verdict_leaves_a_connection_in_the_kernel() -> Result<()> {
    needs_root!();
    let flows = "priority=1,ip,actions=ct(commit,table=1)
        table=1,priority=2,tcp,server_dns=bad.test,actions=drop
        table=1,priority=1,actions=flood";
    let rig = Rig::new()?;
    let weir = rig.start(flows, &format!("--resolver {}", IPV4.address(SERVER)))?;
    let (dns, talk) = (resolver(&rig)?, Talk::tcp(&rig, IPV4.address(SERVER))?);
    talk.settle(&weir)?;
    resolve(&dns, "good.test")?;
    talk.exchange(1)?;
    // Reading the counters has the switch look at the name. A connection that it took back now would die with it.
    weir.ask("status")?;
    weir.process.crash()?;
    talk.exchange(10)
}

#[test]
fn a_new_name_takes_a_connection_back_and_its_resolver_is_never_lent() -> Result<()> {
    needs_root!();
    let flows = "priority=2,udp,ct_state=-trk,actions=ct(commit,table=1)
        table=1,priority=2,ct_state=+trk+est,udp,ct_nw_proto=17,ct_tp_dst=5000,server_dns=bad.test,actions=drop
        table=1,priority=1,actions=flood";
    let rig = Rig::new()?;
    let weir = rig.start(flows, &format!("--resolver {} --workers 2", IPV4.address(SERVER)))?;
    let (dns, mut talk) = (resolver(&rig)?, Talk::udp_at(&rig, IPV4.socket(SERVER, 5000))?);
    (0..30).try_for_each(|_| resolve(&dns, "good.test"))?;
    talk.settle(&weir)?;
    wait_for_status(&weir, "/kernel/connections", 1)?;

    // The connection is idle, so no packet of its own makes the engine look at it.
    resolve(&dns, "bad.test")?;
    wait_for_status(&weir, "/kernel/connections", 0)?;
    talk.client.write_all(b"?")?;
    eventually("the datagram is dropped", || Ok(weir.count("/drops/rule")? == 1))?;
    assert!(!has_heard(&talk.server)?);
    Ok(())
}
