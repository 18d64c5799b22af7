//! A chain across two switches.

use anyhow::Result;
use weir_lab::frame::holds;
use weir_lab::function::Function;
use weir_lab::traffic::{Conversation, Datagrams, echo, expect};
use weir_lab::{Lab, RawSocket, Weir, needs_root, wait_until};

use crate::live::{BULK, READER, WEIR, functions, named, watching};

const SERVERS: &str = "servers: { east: { address: 192.0.2.1 }, west: { address: 192.0.2.2 } }";

/// How many frames that hold `text` arrive before the first that holds `end`.
fn count(wire: &RawSocket, text: &[u8], end: &[u8]) -> Result<usize> {
    let mut count = 0;
    wire.receive(|frame| {
        count += usize::from(holds(frame, text));
        holds(frame, end)
    })?;
    Ok(count)
}

#[test]
fn no_packet_doubles_back_between_two_servers() -> Result<()> {
    needs_root!();
    let labs @ [east, west] = &[Lab::new()?, Lab::new()?];
    let (client, server) = (east.host(1)?, west.host(2)?);
    east.switch.connect("under", &west.switch, "under")?;
    east.switch.run("ip address add 192.0.2.1/24 dev under")?;
    west.switch.run("ip address add 192.0.2.2/24 dev under")?;
    let near = Function::rewriter(&east.switch, "near", "ip dscp set cs1")?;
    let (far, last) = (Function::bridge(&west.switch, "far")?, Function::bridge(&west.switch, "last")?);
    let [marks, reads] = [format!("{READER}, writes: [ip.tos], server: east"), format!("{READER}, server: west")];
    let reads = reads.replace("[all]", "[payload]");
    let all = functions(&[("near", &near, &marks), ("far", &far, &reads), ("last", &last, &reads)]);

    // In parallel, west gets one copy for both its functions, and the result of east's.
    for (parallel, crossings) in [(false, 1), (true, 2)] {
        let chains = format!("chains: {{ c: {{ functions: [near, far, last], parallel: {parallel} }} }}");
        let start = |(lab, own): (&Lab, u8)| {
            let trunk = format!("vxlan:trunk,local_ip=192.0.2.{own},remote_ip=192.0.2.{},key=5", 3 - own);
            let ports = format!("ports: {{ hosts: {{ interface: p{own} }}, trunk: {{ interface: trunk }} }}");
            let rules = "rules: [{ name: out, from: [198.18.0.1, \"fd00::1\"], chain: c, action: allow }]";
            lab.write("p.yaml", ["version: 1", &ports, SERVERS, &all, &chains, rules, ""].join("\n"))?;
            Weir::start(lab, WEIR, &format!("p.yaml --no-offload --workers {own} --port 9={trunk}"))
        };
        let mut switches = labs.iter().zip(1..).map(start).collect::<Result<Vec<_>>>()?;
        let test = || {
            let is_up = |weir, name| named(weir, "functions", name).is_ok_and(|function| function["state"] == "up");
            wait_until("each knows the other's functions", || {
                is_up(&switches[0], "far") && is_up(&switches[1], "near")
            })?;
            for address in server.addresses() {
                echo(&client, &server, address, BULK)?;
            }
            let datagrams = Datagrams::open(&client, &server, 0, (server.ipv4, 0).into())?;
            let [to_east, to_west] = [RawSocket::open(&east.switch, "under")?, RawSocket::open(&west.switch, "under")?];
            let (wire, inside) = (RawSocket::open(&server, "eth0")?, RawSocket::open(&last, "a")?);
            for (words, [from, to]) in [(b"<request>", [0, 1]), (b"<a reply>", [1, 0])] {
                datagrams.ends()[from].send(words)?;
                expect(datagrams.ends()[to], 0, words)?;
            }
            datagrams.exchange(b"<the end>")?;
            assert_eq!(wire.receive(|frame| frame.ends_with(b"<request>"))?[15], 0x20);
            assert_eq!(count(&inside, b"<request>", b"<the end>")?, 1);
            assert_eq!(count(&to_west, b"<request>", b"<the end>")?, crossings);
            assert_eq!(count(&to_east, b"<request>", b"<the end>")?, 0);

            let to_west = RawSocket::open(&west.switch, "under")?;
            datagrams.ends()[1].send(b"<a reply>")?;
            expect(datagrams.ends()[0], 0, b"<a reply>")?;
            datagrams.exchange(b"<the end>")?;
            assert_eq!(count(&to_west, b"<a reply>", b"<the end>")?, 0);
            Ok(())
        };
        watching(&switches[0], || watching(&switches[1], test))?;
        switches.iter_mut().try_for_each(Weir::stop)?;
    }
    Ok(())
}
