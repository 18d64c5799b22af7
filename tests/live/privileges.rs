//! What a daemon's threads give up, what still works after that, and the modes of its files.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use weir_datapath::privileges::{Capabilities, FILES, GATEWAY, NETWORK, NOTHING, PORTS};
use weir_lab::traffic::{Conversation, Session, wait_for_ping};
use weir_lab::{Lab, Process, READY, Weir, assert_says, needs_root, output_of, wait_until};

use crate::{BINARY, TRACKING, TWO_PORTS};

const NOBODY: u32 = 65_534;

/// The numbers in the status of each thread that have to do with privileges, by the thread's name.
fn threads(process: u32) -> Vec<(String, BTreeMap<String, u64>)> {
    let read = |task: fs::DirEntry| {
        let status = fs::read_to_string(task.path().join("status")).ok()?;
        let fields = || status.lines().filter_map(|line| line.split_once(":\t"));
        let numbers = fields().filter(|(key, _)| key.starts_with("Cap") || *key == "NoNewPrivs");
        let numbers = numbers.filter_map(|(key, value)| Some((key.into(), u64::from_str_radix(value, 16).ok()?)));
        Some((fields().next()?.1.into(), numbers.collect()))
    };
    fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten().filter_map(read).collect()
}

fn own(set: &str) -> u64 {
    threads(std::process::id())[0].1[set]
}

/// Waits until these threads have just these capabilities, `idle` ones are there, and all but those listed have none.
fn expect(process: &Process, holders: &[(&str, Capabilities)], idle: &[&str]) -> Result<()> {
    let check = || {
        let all = threads(process.id());
        for name in holders.iter().map(|(name, _)| name).chain(idle) {
            ensure!(all.iter().any(|(found, _)| found == name), "there is no {name}");
        }
        for (name, found) in &all {
            let wanted = holders.iter().find(|(holder, _)| holder == name).map_or(NOTHING, |&(_, wanted)| wanted);
            let (kept, is_free) = (wanted.bits() & own("CapPrm"), wanted == Capabilities::all());
            let rest = if is_free { [own("CapBnd"), own("CapAmb"), own("NoNewPrivs")] } else { [0, 0, 1] };
            let sets = ["CapPrm", "CapEff", "CapBnd", "CapAmb", "NoNewPrivs"].map(|set| found[set]);
            ensure!(sets[..2] == [kept; 2] && sets[2..] == rest, "{name} has {found:x?}, and not {wanted:?}");
        }
        Ok(())
    };
    wait_until("each thread has what it needs", || check().is_ok()).or_else(|_| check())
}

/// Makes the lab's directory and its files another user's, and closes it to all others.
fn give_away(lab: &Lab) -> Result<()> {
    output_of(Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(lab.directory()))?;
    Ok(fs::set_permissions(lab.directory(), Permissions::from_mode(0o700))?)
}

/// `weir` as nobody, with capabilities such as `+bpf,+perfmon`.
fn as_nobody(lab: &Lab, capabilities: &str, arguments: &str) -> Command {
    let mut command = lab.switch.command("setpriv");
    command.args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}"), "--clear-groups".into()]);
    command.args(["inh-caps", "ambient-caps", "bounding-set"].map(|set| format!("--{set}=-all,{capabilities}")));
    command.arg(BINARY).args(arguments.split_whitespace()).current_dir(lab.directory()).env("WEIR_RUN_DIR", ".");
    command
}

fn ready(command: Command) -> Result<Process> {
    Process::start(command, READY)
}

#[test]
fn threads_keep_only_what_they_need_and_the_switch_can_still_be_changed() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server, _third) = (lab.host(1)?, lab.host(2)?, lab.host(3)?);
    lab.write("test.flows", "")?;
    lab.write("words", "attack\n")?;
    give_away(&lab)?;
    let arguments = format!("--flows test.flows {TWO_PORTS} --workers 2 --events events --set bad=words --api 0");
    let mut weir = Weir::start(&lab, BINARY, &arguments)?;

    lab.write("test.flows", TRACKING)?;
    for change in ["reload", "port add 3=xdp:p3", "port add 4=tap:guest", "port del 3"] {
        weir.text(change)?;
    }
    weir.text("flows add udp,tp_dst=9,actions=sec_dpi(patterns=bad)")?;
    wait_for_ping(&client, server.ipv4)?;
    let mut holders =
        ["weir", "weir-deputy", "weir-links", "weir-reload", "weir-confirm"].map(|it| (it, PORTS)).to_vec();
    holders.extend([("weir-file", FILES), ("weir-history", FILES)]);
    expect(&weir.process, &holders, &["weir-worker-1", "weir-api", "weir-openflow", "weir-fabric", "weir-hooks"])?;
    assert!(threads(weir.process.id()).iter().all(|(_, sets)| sets["CapPrm"] & Capabilities::SYS_ADMIN.bits() == 0));

    fs::remove_file(lab.directory().join("events"))?;
    weir.stop()?;
    let left = fs::read_dir(lab.directory())?.map(|file| Ok(file?.file_name().display().to_string()));
    let mut left = left.collect::<Result<Vec<_>>>()?;
    left.retain(|name| !name.ends_with("read-token"));
    left.sort();
    assert_eq!(left, ["events", "test.flows", "words"]);
    Ok(())
}

#[test]
fn a_reload_can_still_make_a_gateway_with_a_tunnel_and_a_proxy() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let _hosts = (lab.host(1)?, lab.host(2)?);
    lab.switch.run("ip address add 192.0.2.2/24 dev p2")?;
    let policy = "version: 1\nports: { lan: { interface: p1 } }\n";
    lab.write("weir.yaml", policy)?;
    let mut weir = Weir::start(&lab, BINARY, "weir.yaml")?;
    let wan = "wan:\n  address: 198.18.0.254/24\n  links: { far: { tunnel: { local: 192.0.2.2, remote: 192.0.2.3 } } }\n  \
               proxy: { port: 479, peers: { hq: { address: 10.2.0.1, net: 10.2.0.0/16 } } }\n";
    lab.write("weir.yaml", format!("{policy}{wan}"))?;
    weir.text("reload")?;

    let steering = ["weir", "weir-deputy", "weir-reload", "weir-confirm", "weir-site"];
    let mut holders = steering.map(|name| (name, PORTS | GATEWAY)).to_vec();
    holders.extend([("weir-hooks", Capabilities::all()), ("weir-links", PORTS), ("weir-history", FILES)]);
    holders.extend(["weir-proxy", "weir-wan-seek"].map(|name| (name, Capabilities::NET_ADMIN)));
    holders.push(("weir-wan-links", NETWORK));
    expect(&weir.process, &holders, &["weir-worker-0", "weir-wan", "weir-wan-advert"])?;
    weir.stop()
}

#[test]
fn a_controller_keeps_only_the_right_to_files() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    lab.write("weir.yaml", "version: 1\nfabric: { switches: { one: { dpid: 1 } } }\n")?;
    give_away(&lab)?;
    let weir = |arguments: &str| {
        let mut command = lab.switch.command(BINARY);
        command.args(arguments.split_whitespace()).current_dir(lab.directory()).env("WEIR_RUN_DIR", ".");
        command
    };
    let controller = ready(weir("controller weir.yaml --listen ptcp:653"))?;
    Process::spawn(weir("reload --name controller"))?.wait_for_output("reloaded weir.yaml")?;
    assert_eq!(output_of(&mut weir("status --name controller --json"))?.parse::<Value>()?["file_differs"], false);
    let holders = ["weir", "weir-deputy", "weir-reload", "weir-store", "weir-lease"].map(|name| (name, FILES));
    expect(&controller, &holders, &["weir-switches", "weir-api"])
}

#[test]
fn another_user_runs_restarts_and_stops_a_switch_with_the_documented_capabilities() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    lab.write("test.flows", TRACKING)?;
    give_away(&lab)?;
    let weir = |arguments: &str| as_nobody(&lab, "+net_admin,+net_raw,+bpf,+perfmon,+sys_admin", arguments);
    let in_kernel = || -> Result<u64> {
        let status: Value = output_of(&mut weir("status --json"))?.parse()?;
        status["kernel"]["connections"].as_u64().context("the status has no kernel")
    };
    let run = format!("run --flows test.flows {TWO_PORTS}");
    let mut first = ready(weir(&run))?;
    let session = Session::open(&client, &server, (server.ipv4, 0).into())?;
    wait_until("the kernel has it", || session.talk().is_ok() && in_kernel().is_ok_and(|count| count == 1))?;
    for (name, sets) in threads(first.id()) {
        let has_no_more = sets["CapPrm"] & !PORTS.bits() == 0 && sets["CapAmb"] == 0 && sets["NoNewPrivs"] == 1;
        assert!(has_no_more, "{name} has {sets:x?}");
    }
    // The user's other processes cannot get at those capabilities through a thread that has none.
    assert_eq!(fs::metadata(format!("/proc/{}/mem", first.id()))?.uid(), 0);

    first.stop()?;
    let mut second = ready(weir(&run))?;
    assert_eq!(in_kernel()?, 1, "{}", second.output());
    session.talk()?;
    second.stop()?;
    let refused = output_of(&mut as_nobody(&lab, "+net_raw", "stop")).unwrap_err();
    assert_says(&refused.to_string(), "needs root, or CAP_NET_ADMIN");
    assert_says(&output_of(&mut as_nobody(&lab, "+net_admin", "stop"))?, "detached it from p1, p2");
    Ok(())
}

#[test]
fn a_missing_capability_is_named() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let _host = lab.host(1)?;
    let wan = "{ address: 198.18.0.254/24, links: { up: { interface: p9, address: 192.0.2.2, gateway: 192.0.2.1 } }, \
               proxy: { peers: { hq: { address: 10.2.0.1, net: 10.2.0.0/16 } } } }";
    lab.write("weir.yaml", format!("version: 1\nports: {{ lan: {{ interface: p1 }} }}\nwan: {wan}\n"))?;
    give_away(&lab)?;
    for (given, arguments, missing) in [
        ("+net_raw", "--port 1=p1", "CAP_NET_ADMIN"),
        ("+net_admin", "--port 1=p1", "CAP_NET_RAW"),
        ("+net_admin,+net_raw", "--api 80", "CAP_NET_BIND_SERVICE"),
        ("+net_admin,+net_raw", "weir.yaml", "CAP_SYS_ADMIN"),
    ] {
        let mut process = Process::spawn(as_nobody(&lab, given, &format!("run {arguments}")))?;
        assert_eq!(process.wait()?.code(), Some(2));
        assert_says(&process.output(), &format!("this needs root, or {missing}\n"));
    }
    Ok(())
}

#[test]
fn files_are_private_whatever_the_umask_and_links_in_the_state_directory_are_not_followed() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (precious, state) = (lab.write("precious", "as it was")?, lab.directory().join("state"));
    let run = || {
        let mut command = lab.switch.command("sh");
        command.args(["-c", "umask 0; exec \"$0\" run --name n --state-dir state --events run/events --api 0", BINARY]);
        command.current_dir(lab.directory()).env("WEIR_RUN_DIR", "run");
        command
    };
    let modes =
        || output_of(Command::new("find").args(["run", "state", "-printf", "%m %p\n"]).current_dir(lab.directory()));
    let mut weir = ready(run())?;
    let while_running = modes()?;
    symlink(&precious, state.join("connections.new"))?;
    assert!(weir.stop()?.success() && !weir.output().contains("warning"), "{}", weir.output());
    assert_eq!(fs::read_to_string(&precious)?, "as it was");
    let all = while_running + &modes()?;
    for name in ["run/n.sock", "run/n.openflow", "state/lock", "state/read-token", "state/connections"] {
        assert_says(&all, name);
    }
    for line in all.lines() {
        assert!(
            ["700 run", "700 state", "700 state/cache", "640 run/events"].contains(&line) || line.starts_with("600 "),
            "{line}"
        );
    }

    fs::set_permissions(&state, Permissions::from_mode(0o777))?;
    assert_says(&ready(run())?.output(), "warning: every user can write to \"state\"");
    fs::remove_file(state.join("lock"))?;
    symlink(lab.directory().join("elsewhere"), state.join("lock"))?;
    Process::spawn(run())?.wait_for_output("cannot use the state directory")?;
    assert!(!lab.directory().join("elsewhere").exists());
    Ok(())
}
