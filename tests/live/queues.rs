//! Queues on a port: order, counters and configuration. Their rates are a matter for the benchmark.

use std::net::UdpSocket;
use std::ops::Range;

use anyhow::Result;
use serde_json::json;
use weir_lab::traffic::{Conversation, Session, expect, udp_socket};
use weir_lab::{Lab, Weir, assert_says, eventually, needs_root};

use crate::api::metrics;
use crate::{TWO_PORTS, silent_hosts, start, wait_for_status};

fn into_queue(queue: u32) -> String {
    format!("in_port=1,ip,actions=ct(commit),set_queue:{queue},output:2\nin_port=2,ip,actions=ct(commit),output:1")
}

#[test]
fn what_waits_stays_in_order_as_connections_move_and_queues_change() -> Result<()> {
    needs_root!();
    const CONNECTIONS: u16 = 32;
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    // Each round takes this port 40 s, and no connection has enough waiting to lose any.
    let weir = start(&lab, &into_queue(1), &format!("{TWO_PORTS} --workers 3 --queues 2=8k,1,2"))?;
    let near = udp_socket(&client, client.ipv4, 0)?;
    let far: Vec<_> = (1..=CONNECTIONS).map(|port| udp_socket(&server, server.ipv4, port)).collect::<Result<_>>()?;
    let send = |numbers: Range<u8>| {
        let send_to = |far: &UdpSocket, number| near.send_to(&[number], far.local_addr()?).map(drop);
        numbers.into_iter().try_for_each(|number| far.iter().try_for_each(|far| send_to(far, number)))
    };
    let waiting = |queue: usize| weir.count(&format!("/ports/1/queues/{queue}/waiting_packets"));
    send(0..30)?;
    wait_for_status(&weir, "/forwarded", 30 * CONNECTIONS)?;
    assert!(waiting(1)? > 0 && waiting(2)? == 0);

    lab.write("test.flows", into_queue(2))?;
    weir.text("reload")?;
    send(30..60)?;
    wait_for_status(&weir, "/forwarded", 60 * CONNECTIONS)?;
    assert!(waiting(1)? == 0 && waiting(2)? > 0);

    weir.text("port queues 2=8k,1")?;
    send(60..90)?;
    wait_for_status(&weir, "/forwarded", 90 * CONNECTIONS)?;
    assert!(waiting(0)? > 0 && waiting(1)? == 0);

    std::thread::scope(|scope| {
        let sender = scope.spawn(|| send(90..120));
        weir.text("port queues 2=none").and(sender.join().expect("it only sends").map_err(Into::into))
    })?;
    far.iter().try_for_each(|far| (0..120).try_for_each(|number| expect(far, 0, &[number])))
}

#[test]
fn connections_leave_the_kernel_while_their_port_has_queues() -> Result<()> {
    needs_root!();
    const LENGTH: usize = 300_000;
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let weir = start(&lab, &into_queue(7), TWO_PORTS)?;
    let session = Session::open(&client, &server, (server.ipv4, 80).into())?;
    let is_lent = || session.talk().and_then(|()| Ok(weir.count("/kernel/connections")? == 1));
    eventually("the kernel holds the connection", is_lent)?;

    // At the first rate offloaded frames are cut up, and at the second they stay whole.
    for (rate, copies) in [("100M", 1), ("100G", 2)] {
        weir.text(&format!("port queues 2={rate},7:min=50M"))?;
        session.copy(LENGTH)?;
        assert_eq!(weir.count("/kernel/connections")?, 0);
        assert!(weir.count("/ports/1/queues/1/tx_bytes")? > copies * LENGTH as u64);
        assert_eq!(weir.count("/ports/1/queues/0/tx_bytes")?, 0);
    }
    weir.text("port queues 2=none")?;
    eventually("the kernel holds the connection again", is_lent)
}

#[test]
fn every_frame_of_a_flood_is_counted_as_sent_waiting_or_lost() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let weir = start(&lab, &into_queue(3), &format!("{TWO_PORTS} --queues 2=1M,3:max=8k:priority=2"))?;
    let (near, _far) = (udp_socket(&client, client.ipv4, 0)?, udp_socket(&server, server.ipv4, 9)?);
    (0..1000).try_for_each(|_| near.send_to(&[0; 1400], (server.ipv4, 9)).map(drop))?;
    wait_for_status(&weir, "/forwarded", 1000)?;
    let port = weir.ask("status")?["ports"][1].take();
    let queue = &port["queues"][1];
    let terms = json!([port["rate"], queue["queue"], queue["min"], queue["max"], queue["priority"]]);
    assert_eq!(terms, json!([1_000_000, 3, null, 8000, 2]));
    let fates = ["/tx_packets", "/waiting_packets", "/drops/queue_full", "/drops/queue_delay"];
    assert_eq!(fates.iter().filter_map(|fate| queue.pointer(fate)?.as_u64()).sum::<u64>(), 1000);
    assert!(queue["drops"]["queue_full"].as_u64() > Some(0));
    assert_eq!(port["drops"]["queue_full"], queue["drops"]["queue_full"]);
    let lost = metrics(&lab)?["weir_queue_lost_packets_total port=2 interface=p2 queue=3 reason=queue_full"];
    assert_eq!(Some(lost), queue["drops"]["queue_full"].as_f64());
    assert_says(&weir.text("status")?, "PORT  QUEUE  PORT RATE  MIN  MAX");
    assert_says(&weir.text("trace in_port=1,udp")?, "-> queue: now 3");

    for (arguments, why) in [
        ("port queues 9=1M", "there is no such port"),
        ("port queues 2=100", "bits per second"),
        ("port queues 2=1M,min=1M", "write its number first"),
        ("port queues 2=1M,1:least=1M", "the keys are min, max and priority"),
        ("port queues 2=1M,1:min=1M:min=8k", "min is given twice"),
        ("port queues 2=1M,1:priority=8", "from 0 to 7"),
        ("port queues 2=1M,1:min=600k,2:min=600k", "queue 2: with it the minimums come to 1.2M"),
        ("run --port 1=p1 --queues 2=1M", "no --port does"),
        ("run --port 1=p1 --queues 1=1M --queues 1=2M", "twice"),
    ] {
        assert_says(&weir.refusal(arguments)?, why);
    }
    assert_eq!(weir.count("/ports/1/queues/1/max")?, 8000);
    Ok(())
}

#[test]
fn a_rule_of_a_policy_chooses_the_queue_in_both_directions() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let write = |queues: &str, choice: &str| {
        let ports = format!("ports: {{ a: {{ interface: p1, {queues} }}, b: {{ interface: p2, {queues} }} }}");
        lab.write("p.yaml", format!("version: 1\n{ports}\nrules: [{{ service: tcp/80, action: allow, {choice} }}]"))
    };
    write("rate: 100M, queues: { web: { min: 10M } }", "queue: web")?;
    let weir = Weir::start(&lab, crate::BINARY, "p.yaml")?;
    let session = Session::open(&client, &server, (server.ipv4, 80).into())?;
    let sent = |queue: usize| {
        let [a, b] = [0, 1].map(|port| weir.count(&format!("/ports/{port}/queues/{queue}/tx_bytes")));
        anyhow::Ok([a?, b?])
    };
    session.copy(50_000)?;
    assert!(sent(0)? == [0; 2] && sent(1)?.iter().all(|&bytes| bytes > 50_000));
    assert_says(&weir.refusal("port queues 1=1M")?, "the policy says");

    // The new queue takes the old one's position, and not its counters.
    write("rate: 100M, queues: { bulk: { max: 50M }, web: { min: 10M } }", "queue: bulk")?;
    weir.text("reload")?;
    session.copy(10_000)?;
    assert_eq!(weir.ask("status")?["ports"][0]["queues"][1]["name"], "bulk");
    assert!(
        sent(1)?.iter().all(|bytes| (10_000..50_000).contains(bytes)) && sent(2)?.iter().all(|&bytes| bytes > 50_000)
    );

    write("", "")?;
    weir.text("reload")?;
    assert_eq!(weir.ask("status")?["ports"][0]["queues"], json!([]));
    session.talk()
}
