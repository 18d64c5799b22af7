//! The ports that a policy names, over reloads and restarts.

use std::time::Duration;

use anyhow::Result;
use weir_lab::traffic::{Conversation, Datagrams, Session, pings, wait_for_ping};
use weir_lab::{Lab, assert_says, needs_root, repeating, wait_until};

use crate::live::{ALLOW_ALL, ports, refused_start, start, wait_for_ports, write};

fn policy(entries: &str) -> String {
    let entries = entries.split(' ').filter_map(|entry| entry.split_once('='));
    let entries: Vec<_> =
        entries.map(|(name, interface)| format!("{name}: {{ interface: \"{interface}\" }}")).collect();
    format!("ports: {{ {} }}\n{ALLOW_ALL}", entries.join(", "))
}

#[test]
fn a_reload_changes_ports_and_the_untouched_lose_nothing() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let hosts = [lab.host(1)?, lab.host(2)?, lab.host(3)?, lab.host(4)?];
    let weir = start(&lab, &policy("a=p1 b=p2 c=p3"), "")?;
    let talk = Datagrams::open(&hosts[0], &hosts[1], 0, (hosts[1].ipv4, 0).into())?;
    let change = || {
        write(&lab, &policy("d=p4 second=p2 a=p1"))?;
        weir.ask("reload")?;
        assert_eq!(ports(&weir, "port")?, "p1=1 p2=2 p4=4");
        assert_eq!(ports(&weir, "name")?, "p1=a p2=second p4=d");
        assert_says(&weir.text("status")?, "\n2     second  p2 ");
        assert!(!lab.is_attached("p3")? && !pings(&hosts[0], hosts[2].ipv4));
        wait_for_ping(&hosts[0], hosts[3].ipv4)?;

        write(&lab, &policy("a=p1 b=p2 c=p3 d=xdp:p4 e=p9"))?;
        assert_says(&weir.refusal("reload")?, "p.yaml:2: cannot open p9 for the port e: there is no interface");
        assert_eq!(ports(&weir, "kind")?, "p1=packet p2=packet p4=packet");
        assert!(!lab.is_attached("p3")?);

        write(&lab, &policy("a=p1 b=p2 c=xdp:p3"))?;
        weir.ask("reload --confirm 1s")?;
        wait_until("it rolls back", || weir.ask("status").is_ok_and(|status| status["reloads"]["rolled_back"] == 1))?;
        assert_eq!(ports(&weir, "name")?, "p1=a p2=second p4=d");
        wait_for_ping(&hosts[0], hosts[3].ipv4)
    };
    repeating(Duration::ZERO, || talk.talk(), change)
}

#[test]
fn numbers_and_connections_outlast_a_crash_and_another_order() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(2)?, lab.host(3)?);
    let weir = start(&lab, &policy("a=p2 rest=p*"), "")?;
    let session = Session::open(&client, &server, (server.ipv4, 0).into())?;
    wait_until("the kernel has the connection", || {
        session.talk().is_ok() && weir.ask("status").is_ok_and(|status| status["kernel"]["connections"] == 1)
    })?;
    weir.process.crash()?;
    let _newcomer = lab.host(1)?;
    let weir = start(&lab, &policy("rest=p* a=p2"), "")?;
    assert_eq!(ports(&weir, "port")?, "p1=4 p2=1 p3=3");
    assert_eq!(weir.ask("status")?["kernel"]["connections"], 1);
    session.talk()?;
    session.close()
}

#[test]
fn ports_beside_the_policy_have_an_entry_only_if_one_covers_them() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let hosts = [lab.host(1)?, lab.host(2)?, lab.host(3)?];
    let rules = "rules: [{ name: out, from: { port: a }, action: allow }]";
    let weir = start(&lab, &format!("ports: {{ a: {{ interface: p1 }} }}\n{rules}"), "--port 7=p1 --port 1=p2")?;
    assert_says(&weir.refusal("port add 7=p3")?, "that number is taken by p1");
    weir.ask("port add 9=p3")?;
    assert_eq!(ports(&weir, "port")?, "p1=7 p2=1 p3=9");
    assert_eq!(ports(&weir, "name")?, "p1=a p2=null p3=null");
    wait_for_ping(&hosts[0], hosts[1].ipv4)?;
    wait_for_ping(&hosts[0], hosts[2].ipv4)?;
    assert!(!pings(&hosts[2], hosts[0].ipv4));
    assert_says(&weir.refusal("port del 7")?, "the policy has it under `a`");
    weir.ask("port del 9")?;
    wait_for_ports(&weir, "port", "p1=7 p2=1")
}

#[test]
fn what_cannot_be_a_port_is_refused_by_its_line() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let _host = lab.host(1)?;
    lab.switch.run("ip link add br0 type bridge")?;
    for (entries, arguments, words) in [
        ("a: { interface: p1 }, b: { interface: br0 }", "", "p.yaml:2: br0 is a bridge; to take its members, write"),
        ("a: { bridge: p1 }", "", "p.yaml:2: p1 is not a Linux bridge"),
        ("a: { interface: \"tap:x*\" }", "", "needs a name and not a pattern"),
        ("a: { interface: p1 }, b: { interface: lo }", "", "cannot open lo for the port b: it is not an Ethernet"),
        ("a: { interface: p1 }, b: { bridge: br0 }", "--on-failure open", "bridges or wires that must stay apart"),
    ] {
        assert_says(&refused_start(&lab, &format!("ports: {{ {entries} }}"), arguments), words);
        assert!(!lab.is_attached("p1")?);
    }
    Ok(())
}
