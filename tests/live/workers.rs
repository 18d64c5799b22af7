//! Several workers, their load, and their sleep.

use std::fs;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use weir_lab::{Lab, Weir, needs_root, wait_until};

use crate::{NORMAL, TRACKING, TWO_PORTS, silent_hosts, start, udp_socket, wait_for_status};
use weir_lab::traffic::{echo, wait_for_ping};

/// Enough that no worker of three is left without one, except once in millions of runs.
const CONNECTIONS: usize = 40;

fn of_each_worker(weir: &Weir, field: &str) -> Result<Vec<u64>> {
    let status = weir.ask("status")?;
    Ok(status["workers"].as_array().into_iter().flatten().filter_map(|worker| worker[field].as_u64()).collect())
}

#[test]
fn the_kernel_gives_each_packet_to_the_owner_of_its_connection() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    let weir = start(&lab, TRACKING, &format!("{TWO_PORTS} --workers 3"))?;
    for address in server.addresses() {
        (0..CONNECTIONS).try_for_each(|_| echo(&client, &server, address, 10_000).map(drop))?;
        wait_for_ping(&client, address)?;
    }
    assert_eq!(of_each_worker(&weir, "handed_over")?, [0, 0, 0]);
    assert!(of_each_worker(&weir, "connections")?.iter().all(|&count| count > 0));
    Ok(())
}

#[test]
fn replies_through_nat_are_handed_to_their_owner() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    // A new source port would be chosen to need no hand-over, so it is the destination that changes.
    let service = Ipv4Addr::new(198, 18, 0, 77);
    client.run(&format!("ip neighbour add {service} lladdr 02:00:00:00:00:02 dev eth0"))?;
    let flows = "arp,actions=flood
        in_port=1,tcp,actions=ct(commit,nat(dst=198.18.0.2)),output:2
        in_port=2,tcp,actions=ct(nat,table=1)
        table=1,tcp,ct_state=+trk+est,actions=output:1";
    let weir = start(&lab, flows, &format!("{TWO_PORTS} --workers 3"))?;
    for _ in 0..CONNECTIONS {
        assert_eq!(echo(&client, &server, service, 300_000)?, client.ipv4);
    }
    assert!(of_each_worker(&weir, "handed_over")?.iter().sum::<u64>() > 0);
    assert_eq!(weir.ask("status")?["connections"]["total"], CONNECTIONS);
    assert_eq!(weir.ask("connections")?["connections"][0]["nat"]["dest_ip"], "198.18.0.2");
    Ok(())
}

/// How often the threads have been on a CPU, or None if one of them is there now.
fn wake_ups(weir: &Weir) -> Option<u64> {
    let threads = fs::read_dir(format!("/proc/{}/task", weir.process.id())).ok()?;
    let switches = |status: String| {
        let lines = status.lines().filter_map(|line| line.split_once("ctxt_switches:"));
        status
            .contains("(sleeping)")
            .then(|| lines.filter_map(|(_, count)| count.trim().parse::<u64>().ok()).sum::<u64>())
    };
    threads.map(|thread| switches(fs::read_to_string(thread.ok()?.path().join("status")).ok()?)).sum()
}

#[test]
fn a_switch_that_has_been_busy_never_wakes_once_it_is_idle() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let ports = "--port 1=p1 --port 2=xdp:p2 --port 3=tap:idle --workers 2 --events events.jsonl";
    let weir = start(&lab, NORMAL, ports)?;
    echo(&client, &server, server.ipv4, 3 << 20)?;
    wait_until("no thread has woken for three seconds", || {
        let before = wake_ups(&weir);
        before.is_some() && {
            std::thread::sleep(Duration::from_secs(3));
            wake_ups(&weir) == before
        }
    })
}

#[test]
fn the_load_rises_with_traffic_and_returns_to_nothing() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let weir = start(&lab, NORMAL, TWO_PORTS)?;
    let sender = udp_socket(&client, client.ipv4, 9)?;
    wait_until("util+ is above 0", || {
        (0..1000).for_each(|_| drop(sender.send_to(b"x", (server.ipv4, 9))));
        let load = weir.ask("status").unwrap_or(Value::Null)["workers"][0]["util_plus"].as_f64();
        load.is_some_and(|load| load > 0.0 && load <= 1.0)
    })?;
    wait_for_status(&weir, "/workers/0/util_plus", 0.0)
}
