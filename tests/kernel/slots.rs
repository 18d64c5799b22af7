//! Which connections the kernel gets, if any.

use anyhow::Result;
use serde_json::json;
use weir_engine::SECOND;
use weir_lab::{Process, Weir, eventually, needs_root, output_of};
use weir_wire::build::Draft;

use crate::family::IPV4;
use crate::rig::{Rig, SERVER};
use crate::switch::{BINARY, TWO_PORTS};
use crate::talk::Talk;
use crate::{assert_printed, connections, firewall, terminate};

fn flows() -> String {
    firewall(IPV4, "nat", ["2", "1"])
}

#[test]
fn a_busy_connection_takes_the_slot_of_a_quiet_one() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    let weir = rig.start(&flows(), "--offload-slots 2")?;
    let talks = (0..5).map(|_| Talk::tcp(&rig, IPV4.address(SERVER))).collect::<Result<Vec<_>>>()?;
    for (number, talk) in (1..).zip(&talks) {
        talk.settle(&weir)?;
        assert_eq!(weir.count("/kernel/connections")?, number.min(2));
    }
    talks.iter().try_for_each(Talk::transfer)?;
    eventually("two are shown as held", || {
        Ok(connections(&weir)?.iter().filter(|one| one["offloaded"] == true).count() == 2)
    })
}

#[test]
fn every_strategy_picks_a_connection_that_goes_on() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    for strategy in weir_offload::Strategy::ALL {
        let weir = rig.start(&flows(), &format!("--offload-strategy {strategy} --offload-slots 8"))?;
        Talk::udp(&rig, IPV4.address(SERVER))?.settle(&weir)?;
        assert_eq!(weir.ask("status")?["kernel"]["strategy"], strategy.name());
        terminate(weir)?;
    }
    Ok(())
}

#[test]
fn a_trained_model_decides() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    let flow = |number: u16| {
        let (port, packets) = if number.is_multiple_of(2) { (443, 30) } else { (53, 1) };
        let datagram = Draft::udp(IPV4.socket(1, 2000 + number), IPV4.socket(SERVER, port)).payload(&[0; 1000]);
        vec![(u64::from(number) * SECOND, datagram.finish()); packets]
    };
    weir_capture::save(&rig.lab.directory().join("past.pcap"), (0..200).flat_map(flow).collect::<Vec<_>>())?;
    std::fs::create_dir(rig.lab.directory().join("state"))?;
    let mut train = std::process::Command::new(BINARY);
    output_of(
        train.args("offload train past.pcap --out state/offload.model".split(' ')).current_dir(rig.lab.directory()),
    )?;

    let weir = rig.start(&flows(), "--offload-strategy predict --state-dir state")?;
    Talk::udp_at(&rig, IPV4.socket(SERVER, 53))?.exchange(100)?;
    assert_eq!(weir.count("/kernel/connections")?, 0);
    Talk::udp_at(&rig, IPV4.socket(SERVER, 443))?.settle(&weir)
}

/// `weir run` without some of root's capabilities.
fn start_without(rig: &Rig, capabilities: &str, arguments: &str) -> Result<Weir> {
    let script = format!("#!/bin/sh\nexec setpriv --bounding-set={capabilities} '{BINARY}' \"$@\"\n");
    let source = rig.lab.write("weir.sh", script)?;
    // A file that this process has written cannot be run while another thread's child may hold it open.
    let launcher = source.with_extension("");
    output_of(std::process::Command::new("install").arg(&source).arg(&launcher))?;
    rig.lab.write("test.flows", format!("arp,actions=flood\n{}", flows()))?;
    Weir::start(&rig.lab, launcher, &format!("--flows test.flows {TWO_PORTS} {arguments}"))
}

#[test]
fn without_ebpf_the_engine_does_all_and_says_why() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    let weir = start_without(&rig, "-bpf,-sys_admin", "")?;
    assert_printed(&weir, "no kernel path, so every packet goes through the engine");
    Talk::tcp(&rig, IPV4.address(SERVER))?.transfer()?;
    let status = weir.ask("status")?;
    assert_eq!((&status["kernel"]["active"], &status["kernel"]["forwarded"]), (&json!(false), &json!(0)));
    assert!(status["kernel"]["reason"].to_string().contains("needs CAP_BPF"), "{status}");
    assert_eq!(status["guarantees"]["survives_crash"], false);
    assert!(weir.text("status")?.contains("everything drops"));

    let failing_open = weir.command(&format!("run {TWO_PORTS} --on-failure open"));
    terminate(weir)?;
    let mut refused = Process::spawn(failing_open)?;
    assert_eq!(refused.wait()?.code(), Some(2));
    refused.wait_for_output("failing open needs eBPF")
}

#[test]
fn a_table_that_cannot_be_adopted_is_no_guarantee_and_a_clean_restart_does_without() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    let weir = start_without(&rig, "-sys_admin", "--state-dir state")?;
    assert_printed(&weir, "without CAP_SYS_ADMIN");
    assert_eq!(weir.ask("status")?["guarantees"]["survives_crash"], false);
    let talk = Talk::tcp(&rig, IPV4.address(SERVER))?;
    talk.settle(&weir)?;
    terminate(weir)?;
    talk.transfer()?;
    let weir = start_without(&rig, "-sys_admin", "--state-dir state")?;
    assert_printed(&weir, "cannot adopt the kernel's table");
    talk.transfer()
}
