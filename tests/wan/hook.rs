//! The DHCP client's hook on one host, with no gateway.

use std::process::Output;

use anyhow::Result;
use weir_lab::{Namespace, Process, needs_root, output_of, wait_until};

use crate::machine::{HOOK, Machine};

const LEASE: &str = "10.1.1.7/24";
const THREE_LINKS: &str = "10.1.1.1/24 10.1.2.1/24 10.1.3.1/24";
const NOTHING: [&str; 0] = [];

fn host() -> Result<(Namespace, Machine)> {
    let host = Namespace::new()?;
    host.connect("eth0", &host, "eth1")?;
    host.run(&format!("ip address add {LEASE} dev eth0"))?;
    host.run("ip mptcp limits set subflows 1")?;
    let machine = Machine::new(&host)?;
    Ok((host, machine))
}

/// As dhclient-script does, in a shell that must come out of it unchanged.
fn event(machine: &Machine, reason: &str, address: &str, option: &str) -> Result<Output> {
    let script = r#"status=mine; . "$0"; outcome=$?; case $- in *f*) ;; *) echo $status ;; esac; exit $outcome"#;
    let lease = [("new_ip_address", address), ("new_subnet_mask", "255.255.255.0"), ("new_dhcp_lease_time", "600")];
    let others = [("reason", reason), ("interface", "eth0"), ("new_weir_links", option)];
    let output = machine.command("sh", "-c").args([script, HOOK]).envs(lease).envs(others).output()?;
    assert_eq!(output.stdout, b"mine\n", "{output:?}");
    Ok(output)
}

#[test]
fn it_follows_the_lease_and_touches_only_its_own() -> Result<()> {
    needs_root!();
    let (host, machine) = host()?;
    let step = |reason, address, option| {
        let output = event(&machine, reason, address, option)?;
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        anyhow::Ok(())
    };
    host.run("ip address add 10.1.3.7/24 dev eth0")?;
    host.run("ip mptcp endpoint add 10.1.3.7 backup")?;
    step("BOUND", "10.1.1.7", THREE_LINKS)?;
    assert_eq!(machine.addresses()?, [LEASE, "10.1.2.7/24", "10.1.3.7/24"]);
    assert_eq!(machine.endpoints()?, ["10.1.2.7", "10.1.3.7"]);
    assert_eq!(machine.subflow_limit()?, "8");

    // An endpoint that was made again would have lost its subflows, and its id.
    host.run("ip mptcp endpoint delete id 2")?;
    host.run("ip mptcp endpoint add 10.1.2.7 id 77 subflow")?;
    host.run("ip address change 10.1.2.7/24 dev eth0 valid_lft forever preferred_lft forever")?;
    step("RENEW", "10.1.1.7", THREE_LINKS)?;
    assert!(host.run("ip mptcp endpoint show")?.contains("10.1.2.7 id 77 "));
    let expiring = host.run("ip -4 -o address show dev eth0 dynamic")?;
    assert!(expiring.lines().count() == 1 && expiring.contains("10.1.2.7"), "{expiring}");

    step("RENEW", "10.1.1.7", "10.1.4.1/24 10.1.1.1/24")?;
    assert_eq!(machine.addresses()?, [LEASE, "10.1.3.7/24", "10.1.4.7/24"]);
    assert_eq!(machine.endpoints()?, ["10.1.3.7", "10.1.4.7"]);

    host.run(&format!("ip address delete {LEASE} dev eth0"))?;
    host.run("ip address add 10.1.1.8/24 dev eth0")?;
    step("BOUND", "10.1.1.8", "10.1.1.1/24 10.1.4.1/24")?;
    assert_eq!(machine.addresses()?, ["10.1.1.8/24", "10.1.3.7/24", "10.1.4.8/24"]);

    // The last is an old lease that the client tried, and gave up.
    for (reason, address, option) in
        [("EXPIRE", "", ""), ("RENEW", "10.1.1.8", ""), ("TIMEOUT", "10.1.1.9", THREE_LINKS)]
    {
        step("RENEW", "10.1.1.8", "10.1.1.1/24 10.1.4.1/24")?;
        step(reason, address, option)?;
        assert_eq!(machine.addresses()?, ["10.1.1.8/24", "10.1.3.7/24"], "{reason}");
        assert_eq!(machine.endpoints()?, ["10.1.3.7"]);
        assert_eq!(machine.subflow_limit()?, "1");
    }

    host.run("ip address add 10.1.2.99/24 dev eth1")?;
    let output = event(&machine, "RENEW", "10.1.1.8", "10.1.1.1/24 10.1.2.1/24")?;
    assert!(String::from_utf8(output.stderr)?.contains("10.1.2.8/24 is left out: another interface"));
    assert_eq!(machine.addresses()?, ["10.1.1.8/24", "10.1.3.7/24"]);
    Ok(())
}

#[test]
fn a_bad_option_is_refused_whole() -> Result<()> {
    needs_root!();
    let (_host, machine) = host()?;
    let nine: String = (3..10).map(|number| format!(" 10.1.{number}.1/24")).collect();
    let malformed = "entry 3 is not like 10.1.2.1/24";
    let cases = [
        ("$(touch${IFS}made).1.3.1/24", malformed),
        ("10.1.3.1/24;x\u{1b}[2J", malformed),
        ("*", malformed),
        ("10.1.3.1", malformed),
        ("10.1.3/24", malformed),
        ("10.1.3.1.1/24", malformed),
        ("10.1.010.1/24", malformed),
        ("10.1.256.1/24", malformed),
        ("10.1.3.1/0", malformed),
        ("10.3.0.1/16", "entry 3 has another length than the lease's subnet"),
        ("127.0.0.1/24", "entry 3 is not a subnet for hosts"),
        ("224.0.0.1/24", "entry 3 is not a subnet for hosts"),
        ("10.1.3.7/24", "the gateway of entry 3 has this host's number"),
        ("10.1.2.9/24", "entry 3 repeats a subnet"),
        (&nine, "it has more than 8 entries"),
        (&" ".repeat(255), "it is longer than 255 bytes"),
    ];
    let cases = cases.map(|(rest, fault)| (format!("10.1.1.1/24 10.1.2.1/24 {rest}"), fault));
    assert!(event(&machine, "BOUND", "10.1.1.7", THREE_LINKS)?.status.success());
    for (option, fault) in cases.into_iter().chain([("10.1.2.1/24".into(), "it lacks the lease's subnet")]) {
        let output = event(&machine, "RENEW", "10.1.1.7", &option)?;
        assert_eq!(
            String::from_utf8(output.stderr)?,
            format!("weir-multipath: eth0: option 224 is ignored: {fault}\n")
        );
        assert_eq!(machine.addresses()?, [LEASE], "{option}");
    }
    assert_eq!(machine.endpoints()?, NOTHING);
    assert!(!machine.0.directory().join("made").exists());
    Ok(())
}

#[test]
fn udhcpc_can_call_it() -> Result<()> {
    needs_root!();
    let (host, server) = (Namespace::new()?, Namespace::new()?);
    host.connect("eth0", &server, "eth0")?;
    server.run("ip address add 10.1.1.3/24 dev eth0")?;
    let (machine, server) = (Machine::new(&host)?, Machine::new(&server)?);
    let _dnsmasq = server.dnsmasq()?;
    let script = format!("#!/bin/sh\n[ $1 != bound ] || ip address add $ip/$mask dev eth0\n'{HOOK}' udhcpc \"$1\"\n");
    // A copy by another process, which no process that is being started here can hold open for writing.
    machine.0.write("text", script)?;
    output_of(&mut machine.command("install", "text script"))?;
    output_of(&mut machine.command("busybox", "udhcpc -i eth0 -O 224 -s ./script -f -q -n"))?;
    let addresses = machine.addresses()?;
    assert_eq!(addresses, [1, 2, 3].map(|link| addresses[0].replace("10.1.1.", &format!("10.1.{link}."))));
    assert_eq!(machine.endpoints()?.len(), 2);
    output_of(machine.command(HOOK, "udhcpc deconfig").env("interface", "eth0"))?;
    assert_eq!(machine.addresses()?, addresses[..1]);
    Ok(())
}

#[test]
fn each_ipv6_subnet_has_one_endpoint() -> Result<()> {
    needs_root!();
    let (host, machine) = host()?;
    let address = |line: &str| host.run(&format!("ip address {line} dev eth0 nodad"));
    let wait_for = |all: &[&str]| {
        wait_until(&format!("the endpoints are {all:?}"), || machine.endpoints().is_ok_and(|now| now == all))
    };
    address("add fd00:1:1::7/64")?;
    let watcher = Process::spawn(machine.command(HOOK, "watch eth0"))?;
    wait_for(&["fd00:1:1::7"])?;
    address("add fd00:1:2::7/64")?;
    wait_for(&["fd00:1:1::7", "fd00:1:2::7"])?;
    // A subnet is deprecated while its link is down, and an address when another takes its place.
    address("change fd00:1:1::7/64 preferred_lft 0")?;
    address("add fd00:1:2::8/64")?;
    address("change fd00:1:2::7/64 preferred_lft 0")?;
    wait_for(&["fd00:1:1::7", "fd00:1:2::8"])?;
    host.run("ip address delete fd00:1:1::7/64 dev eth0")?;
    wait_for(&["fd00:1:2::8"])?;
    assert_eq!(watcher.output(), "");
    Ok(())
}
