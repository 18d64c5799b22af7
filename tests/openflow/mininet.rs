//! Mininet with weir as its switch.

use anyhow::Result;
use weir_lab::{Lab, assert_says, needs_root, output_of};

use crate::rig::{os_ken, source};
use crate::switch::BINARY;

/// Mininet would raise limits of the whole machine, so it gets a read-only /proc/sys. All that it starts ends with it.
fn pingall(lab: &Lab, options: &str) -> Result<String> {
    let confine = "mount --bind --read-only /proc/sys /proc/sys";
    let mut command = lab.switch.command("unshare");
    command.args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"]);
    command.arg(format!("{confine} && exec timeout 120 mn \"$@\" 2>&1")).args(["mn", "--custom"]);
    command.arg(source("examples/mininet/weir_switch.py")).args(["--topo", "tree,depth=2,fanout=2", "--wait"]);
    command.args(["--test", "pingall"]).args(options.split(' '));
    output_of(command.current_dir(lab.directory()).env("WEIR", BINARY).env("WEIR_RUN_DIR", lab.directory()))
}

#[test]
fn pingall_passes_on_a_tree_under_an_os_ken_controller() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let _controller = os_ken(&lab, &source("examples/mininet/learning_switch.py"), None)?;
    assert_says(&pingall(&lab, "--switch weir --controller remote")?, "0% dropped (12/12 received)");
    assert!(!lab.switch.run("ip link")?.contains("s1-eth"));
    Ok(())
}

#[test]
fn pingall_passes_without_a_controller() -> Result<()> {
    needs_root!();
    assert_says(&pingall(&Lab::new()?, "--switch weir --controller none")?, "0% dropped (12/12 received)");
    Ok(())
}
