//! `weir demo`, with real hosts and on its capture.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;
use weir_lab::{Process, is_root, needs_root, output_of};

const FLOWS: &str = include_str!("../examples/demo/office.flows");
const POLICY: &str = include_str!("../examples/demo/weir.yaml");
const CHAIN: &str = include_str!("../examples/demo/chain.yaml");
const WAN: &str = include_str!("../examples/demo/wan.yaml");
const STEPS: [&str; 5] = ["web", "lateral", "scan", "payload", "flood"];
const NOBODY: u32 = 65534;

/// A directory with a copy of the binary that any user can run, and a temporary directory of its own.
struct Stage {
    directory: TempDir,
    mode: &'static str,
}

impl Stage {
    fn new(mode: &'static str) -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("with space ").tempdir()?;
        // Not copied by this process: a child that another test starts meanwhile would keep the file busy.
        output_of(Command::new("install").arg(env!("CARGO_BIN_EXE_weir")).arg(directory.path()))?;
        fs::create_dir(directory.path().join("tmp"))?;
        fs::set_permissions(directory.path(), Permissions::from_mode(0o755))?;
        fs::set_permissions(directory.path().join("tmp"), Permissions::from_mode(0o777))?;
        Ok(Self { directory, mode })
    }

    fn demo(&self) -> Command {
        let directory = self.directory.path();
        let mut command = Command::new(directory.join("weir"));
        command.arg("demo").current_dir(directory).env("TMPDIR", directory.join("tmp"));
        if self.mode == "replay" && is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Runs the demo on other rules, and returns the steps that failed.
    fn failures_with(&self, option: &str, rules: &str) -> Result<Vec<String>> {
        for (name, text) in [("own", rules), ("attacks.txt", "/etc/passwd")] {
            fs::write(self.directory.path().join(name), text)?;
            fs::set_permissions(self.directory.path().join(name), Permissions::from_mode(0o644))?;
        }
        let output = self.demo().args([option, "own", "--json"]).output()?;
        let report: Value = serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))?;
        assert_eq!(report["mode"], self.mode);
        let failed = report["steps"].as_array().context("no steps")?.iter().filter(|step| step["passed"] != true);
        // Each step's first witness is a host, so none fails only by weir's word.
        assert!(failed.clone().all(|step| step["checks"][0]["passed"] == false), "{report:#}");
        let failed: Vec<_> = failed.map(|step| step["name"].as_str().unwrap_or_default().to_owned()).collect();
        assert_eq!(report["passed"], failed.is_empty());
        assert_eq!(output.status.code(), Some(i32::from(!failed.is_empty())));
        Ok(failed)
    }

    /// The processes that run this copy of the binary.
    fn processes(&self) -> Result<usize> {
        let binary = self.directory.path().join("weir").canonicalize()?;
        let runs_it = |process: &Path| fs::read_link(process.join("exe")).is_ok_and(|path| path == binary);
        Ok(fs::read_dir("/proc")?.flatten().filter(|entry| runs_it(&entry.path())).count())
    }

    /// The namespaces have no names, so they are gone with the processes.
    fn assert_nothing_is_left(&self) -> Result<()> {
        assert_eq!(self.processes()?, 0);
        let files: Vec<_> = fs::read_dir(self.directory.path().join("tmp"))?.collect();
        assert!(files.is_empty(), "{files:?}");
        Ok(())
    }
}

fn tells_the_story(stage: &Stage, setting: &str) -> Result<()> {
    let text = output_of(&mut stage.demo())?;
    let (denial, line) =
        POLICY.lines().zip(1..).find(|(rule, _)| rule.contains("action: deny")).context("no denial")?;
    for expected in [
        setting,
        &format!("{line:4} {denial}"),
        "read \"HTTP/1.0 200 OK\"",
        "would drop what the scan found, since no rule allows it",
        &format!("drops it, by rule the-rest at weir.yaml:{line}"),
        "never found port 80 open",
        "read \"GET /../../etc/pas\" and no more",
        "blocked by sec_dpi at weir.yaml:8",
        "blocked by sec_dos",
        "All 9 steps passed.",
    ] {
        assert!(text.contains(expected), "no {expected:?} in:\n{text}");
    }
    assert!(!text.contains('\x1b'), "colour in a pipe");
    assert_eq!(text.contains("sudo"), stage.mode == "replay");
    stage.assert_nothing_is_left()
}

fn fails_on_rules_that_only_alert(stage: &Stage) -> Result<()> {
    let policy = POLICY.replace("policy: discard", "policy: alert").replace("deny", "allow");
    assert_eq!(stage.failures_with("--policy", &policy)?, STEPS[1..]);
    Ok(())
}

#[test]
fn live_tells_the_story() -> Result<()> {
    needs_root!();
    tells_the_story(&Stage::new("live")?, "weir run")
}

#[test]
fn replay_tells_the_story() -> Result<()> {
    tells_the_story(&Stage::new("replay")?, "weir replay")
}

#[test]
fn live_fails_on_rules_that_only_alert() -> Result<()> {
    needs_root!();
    fails_on_rules_that_only_alert(&Stage::new("live")?)
}

#[test]
fn replay_fails_on_rules_that_only_alert() -> Result<()> {
    fails_on_rules_that_only_alert(&Stage::new("replay")?)
}

#[test]
fn a_flow_file_goes_through_the_same_steps() -> Result<()> {
    let stage = Stage::new("replay")?;
    assert_eq!(stage.failures_with("--flows", FLOWS)?, [""; 0]);
    let flows = FLOWS.replace("policy=discard", "policy=alert").replace("actions=drop", "actions=ct(commit),output:3");
    assert_eq!(stage.failures_with("--flows", &flows)?, STEPS[1..]);
    Ok(())
}

#[test]
fn a_switch_that_drops_everything_passes_no_step() -> Result<()> {
    let output = Stage::new("replay")?.demo().args(["--flows", "/dev/null"]).output()?;
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(String::from_utf8(output.stdout)?.contains("5 of 5 steps failed."));
    Ok(())
}

#[test]
fn ctrl_c_leaves_nothing_behind() -> Result<()> {
    needs_root!();
    let stage = Stage::new("live")?;
    for (moment, signal) in [("weir.yaml", libc::SIGINT), ("3. ", libc::SIGINT), ("2. ", libc::SIGTERM)] {
        let mut demo = Process::spawn(stage.demo())?;
        demo.wait_for_output(moment)?;
        assert!(moment == "weir.yaml" || stage.processes()? >= 2, "no switch is running");
        demo.signal(signal)?;
        assert_eq!(demo.wait()?.signal(), Some(signal), "{}", demo.output());
        assert!(!demo.output().contains("FAIL") && !demo.output().contains("5. "), "{}", demo.output());
        stage.assert_nothing_is_left()?;
    }
    Ok(())
}

#[test]
fn the_chain_tour_tells_its_story() -> Result<()> {
    needs_root!();
    let stage = Stage::new("live")?;
    let text = output_of(stage.demo().arg("chain"))?;
    for expected in [
        "$ weir chain plan weir.yaml",
        "was called from 198.18.0.100",
        "saw no connection on port 23",
        "GET /login?password=sesame",
        "raised \"password in a URL\" about 198.18.0.1,",
        "ip.tos",
        "All 8 steps passed.",
    ] {
        assert!(text.contains(expected), "no {expected:?} in:\n{text}");
    }
    stage.assert_nothing_is_left()
}

/// The NAT now comes before the functions that watch, and before the firewall on the other switch, which fails open.
#[test]
fn the_chain_tour_fails_on_a_chain_in_the_wrong_order() -> Result<()> {
    needs_root!();
    let stage = Stage::new("live")?;
    let policy = CHAIN.replace("[fw, tcpdump, ids, nat]", "[tcpdump, nat, ids, fw]");
    fs::write(stage.directory.path().join("own"), policy.replace("firewall,", "firewall, on_failure: open,"))?;
    let output = stage.demo().args(["chain", "--policy", "own", "--json"]).output()?;
    let report: Value = serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))?;
    let failed = report["steps"].as_array().context("no steps")?.iter().filter(|step| step["passed"] != true);
    let failed: Vec<_> = failed.map(|step| &step["name"]).collect();
    assert_eq!(failed, ["firewall", "findings", "one-way", "fail-closed"], "{report:#}");
    assert_eq!(output.status.code(), Some(1));
    Ok(())
}

#[test]
fn the_chain_tour_says_what_it_lacks() -> Result<()> {
    let refusal = |command: &mut Command| -> Result<String> {
        let output = command.output()?;
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(2), &b""[..]), "{output:?}");
        Ok(String::from_utf8(output.stderr)?)
    };
    let mut stage = Stage::new("replay")?;
    assert!(refusal(stage.demo().arg("chain"))?.contains("needs root"));
    assert!(refusal(stage.demo().args(["chain", "--flows", "/dev/null"]))?.contains("takes no --flows"));
    needs_root!();
    stage.mode = "live";
    let message = refusal(stage.demo().arg("chain").env("PATH", stage.directory.path()))?;
    assert!(message.contains("ip, nft, tcpdump") && message.contains("iproute2 nftables tcpdump"), "{message}");
    Ok(())
}

#[test]
fn without_ip_the_demo_names_its_package_and_replays() -> Result<()> {
    needs_root!();
    let stage = Stage::new("live")?;
    let output = stage.demo().args(["--flows", "/dev/null", "--json"]).env("PATH", stage.directory.path()).output()?;
    assert!(String::from_utf8_lossy(&output.stderr).contains("apt install iproute2"), "{output:?}");
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout)?["mode"], "replay");
    Ok(())
}

#[test]
fn the_fabric_tour_tells_its_story() -> Result<()> {
    needs_root!();
    let stage = Stage::new("live")?;
    let output = stage.demo().args(["fabric", "--json"]).output()?;
    let report: Value = serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))?;
    let steps = report["steps"].as_array().context("no steps")?;
    let names = Vec::from_iter(steps.iter().map(|step| &step["name"]));
    assert_eq!(names, ["topology", "isolation", "scan", "bypass", "flood", "takeover"]);
    let checks = steps.iter().flat_map(|step| step["checks"].as_array().into_iter().flatten());
    // No test measures time.
    assert!(checks.filter(|check| check["witness"] != "clock").all(|check| check["passed"] == true), "{report:#}");
    stage.assert_nothing_is_left()
}

#[test]
fn the_wan_tour_tells_its_story() -> Result<()> {
    needs_root!();
    let stage = Stage::new("live")?;
    // On a busy machine a link can be silent for 30 ms again and again, and damping then keeps it out.
    assert!(WAN.contains("bfd: 10ms"));
    fs::write(stage.directory.path().join("own"), WAN.replace("bfd: 10ms", "bfd: 100ms"))?;
    let output = stage.demo().args(["wan", "--json", "--policy", "own"]).output()?;
    let report: Value = serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))?;
    let names = Vec::from_iter(report["steps"].as_array().context("no steps")?.iter().map(|step| &step["name"]));
    assert_eq!(names, ["links", "aggregation", "handoff", "multipath", "proxy", "flapping", "no-link"]);
    assert!(report["passed"] == true && output.status.success(), "{report:#}");
    stage.assert_nothing_is_left()
}

#[test]
fn the_wan_tour_fails_on_rules_that_refuse_everything() -> Result<()> {
    needs_root!();
    let stage = Stage::new("live")?;
    fs::write(
        stage.directory.path().join("own"),
        WAN.replace("service: [tcp/80, tcp/443]", "service: tcp/1").replace("tcp/873", "tcp/2"),
    )?;
    let output = stage.demo().args(["wan", "--policy", "own"]).output()?;
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(String::from_utf8(output.stdout)?.contains("7 of 7 steps failed."));
    stage.assert_nothing_is_left()
}

#[test]
fn other_tours_are_refused_by_name() -> Result<()> {
    let no_flows = (&["wan", "--flows", "/dev/null"][..], "the wan demo takes no --flows");
    for (arguments, message) in [no_flows, (&["lan"], "there is no demo named \"lan\"")] {
        let output = Command::new(env!("CARGO_BIN_EXE_weir")).arg("demo").args(arguments).output()?;
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8(output.stderr)?.contains(message));
    }
    Ok(())
}
