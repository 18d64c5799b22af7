//! `weir init`, on the interfaces of a lab.

use std::process::Output;

use anyhow::Result;
use weir_lab::traffic::{Conversation, Session, wait_for_ping};
use weir_lab::{Lab, Weir, assert_says, needs_root};

use crate::desk::WEIR;
use crate::live::{links, ports};

fn weir(lab: &Lab, arguments: &str) -> Result<Output> {
    let mut command = lab.switch.command(WEIR);
    command.args(arguments.split(' ')).current_dir(lab.directory());
    Ok(command.env("SSH_CONNECTION", "2001:db8::7 40000 2001:db8::1 2222").output()?)
}

/// The policy that it writes, which must pass `weir check`.
fn init(lab: &Lab) -> Result<String> {
    for arguments in ["init", "check weir.yaml"] {
        let output = weir(lab, arguments)?;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(std::fs::read_to_string(lab.directory().join("weir.yaml"))?)
}

#[test]
fn the_first_policy_runs_and_breaks_nothing() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let hosts = [lab.host(1)?, lab.host(2)?, lab.host(3)?, lab.host(4)?];
    links(&lab, "add br0 up type bridge; set p1 master br0; set p2 master br0")?;
    let policy = init(&lab)?;
    assert_says(&policy, "  # A bridge with p1, p2.\n  br0: { bridge: \"br0\" }\n");
    assert!(!policy.contains("host:"), "{policy}");
    let weir = Weir::start(&lab, WEIR, "weir.yaml")?;
    assert_eq!(ports(&weir, "name")?, "p1=br0 p2=br0 p3=p3 p4=p4");
    for command in ["status", "reload"] {
        assert_eq!(weir.ask(command)?["policy"], serde_json::json!({ "rules": 0, "audit": true }));
    }
    wait_for_ping(&hosts[0], hosts[1].ipv4)?;
    wait_for_ping(&hosts[2], hosts[3].ipv6)
}

#[test]
fn a_policy_without_ports_is_not_offered_for_running() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    assert_says(&String::from_utf8(weir(&lab, "init")?.stdout)?, "it found no Ethernet interface");
    let report: serde_json::Value = serde_json::from_slice(&weir(&lab, "init other.yaml --json")?.stdout)?;
    let policy = std::fs::read_to_string(lab.directory().join("other.yaml"))?;
    assert_eq!(report, serde_json::json!({ "file": "other.yaml", "ports": 0, "policy": policy }));
    Ok(())
}

#[test]
fn whoever_is_logged_in_stays_so() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (admin, _routed) = (lab.host(1)?, lab.host(2)?);
    links(
        &lab,
        "add vmbr0 up type bridge; set p1 master vmbr0; add docker0 up type bridge; add x1 type veth peer name x2",
    )?;
    for line in ["198.18.0.254/31 dev vmbr0", "172.17.0.1/16 dev docker0", "192.0.2.1/24 dev p2"] {
        lab.switch.run(&format!("ip address add {line}"))?;
    }
    lab.switch.run("ip route add 198.18.0.1 dev vmbr0")?;
    let target = ([198, 18, 0, 254], 22).into();
    let login = Session::open(&admin, &lab.switch, target)?;
    let policy = init(&lab)?;
    assert_says(&policy, r#"from: ["192.0.2.0/24", "198.18.0.1/32", "198.18.0.254/31", "2001:db8::7/128"]"#);
    assert_says(&policy, "service: [tcp/22, tcp/2222, tcp/8006]");
    assert_says(&policy, "switched together with the others.\n  # p2: { interface: \"p2\" }");
    let weir = Weir::start(&lab, WEIR, "weir.yaml")?;
    login.talk()?;
    weir.process.crash()?;
    login.talk()
}

#[test]
fn odd_names_stay_text() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    for [one, other] in
        [["host", "null"], ["a.1", "a_1"], ["\"}{'\\", "&[x]"], ["e*", "#\u{1b}[2J"], ["10", "\u{2028}é"]]
    {
        let arguments = ["link", "add", "name", one, "type", "veth", "peer", "name", other];
        weir_lab::output_of(lab.switch.command("ip").args(arguments))?;
    }
    let policy = init(&lab)?;
    assert!(policy.chars().all(|letter| letter == '\n' || !letter.is_control()) && !policy.contains('\u{2028}'));
    assert_eq!(policy.matches("a policy cannot name it").count(), 3, "{policy}");
    let status = Weir::start(&lab, WEIR, "weir.yaml")?.ask("status")?;
    let taken: Vec<_> = status["ports"].as_array().unwrap().iter().map(|port| &port["interface"]).collect();
    assert_eq!(taken, ["\"}{'\\", "&[x]", "10", "a.1", "a_1", "host", "null"]);
    Ok(())
}

#[test]
fn nothing_is_overwritten() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let policy = init(&lab)?;
    assert_eq!(weir(&lab, "init -")?.stdout, policy.as_bytes());
    std::os::unix::fs::symlink("elsewhere", lab.directory().join("link.yaml"))?;
    let mine = lab.write("mine.yaml", "mine")?;
    for file in ["mine.yaml", "link.yaml"] {
        let output = weir(&lab, &format!("init {file}"))?;
        assert_eq!(output.status.code(), Some(2));
        assert_says(&String::from_utf8(output.stderr)?, "exists already");
    }
    assert_eq!(std::fs::read(mine)?, b"mine");
    assert!(!lab.directory().join("elsewhere").exists());
    Ok(())
}
