//! A flood of one alert must not bury another, fill the disk, or stop the traffic. Nor may a disk that is full.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;
use weir_lab::{SmallDisk, Weir, read_events, wait_until};

use crate::family::Family;
use crate::rig::{CLIENT, Rig, SERVER, deliver, number};
use crate::switch::wait_for_status;
use weir_lab::traffic::udp_socket;

const MILLION: usize = 1_000_000;
const LOG: &str = "log/events.json";

/// A million take long, and once is enough to show what the number does.
fn repeats(family: Family) -> usize {
    if family.address(CLIENT).is_ipv4() { MILLION } else { MILLION / 20 }
}

for_both_families!(repeats_are_counted, the_disk_is_full, without_folding_the_size_is_still_capped);

fn repeats_are_counted(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    fs::create_dir(rig.lab.directory().join("log"))?;
    let mut weir = start(&rig, family, "")?;
    flood(&rig, family, repeats(family))?;
    assert!(weir.process.stop()?.success());
    assert_summarised(&rig.lab.directory().join(LOG), &weir, repeats(family))
}

fn the_disk_is_full(family: Family) -> Result<()> {
    const DISK: usize = 256 << 10;
    let rig = Rig::new()?;
    let _disk = SmallDisk::mount(&rig.lab.directory().join("log"), DISK)?;
    let (ballast, log) = (rig.lab.directory().join("log/ballast"), rig.lab.directory().join(LOG));
    fs::write(&ballast, vec![1; DISK])?;
    let mut weir = start(&rig, family, "")?;
    flood(&rig, family, repeats(family))?;
    weir.process.wait_for_output("No space left on device")?;
    assert!(weir.ask("status")?["events_error"].is_string());
    assert_eq!(fs::metadata(&log)?.len(), 0);

    // Nothing was lost, once there is room again.
    fs::remove_file(ballast)?;
    wait_for_status(&weir, "/events_error", Value::Null)?;
    assert!(weir.process.stop()?.success());
    assert_eq!(weir.process.output().matches("No space left on device").count(), 1, "the complaint floods too");
    assert_summarised(&log, &weir, repeats(family))
}

fn without_folding_the_size_is_still_capped(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    let directory = rig.lab.directory().join("log");
    fs::create_dir(&directory)?;
    let mut weir = start(&rig, family, "--no-fold --events-max-size 64K")?;
    flood(&rig, family, 10_000)?;
    wait_until("the log has been rotated", || directory.join("events.json.3").exists())?;
    assert!(weir.process.stop()?.success());
    let sizes: Vec<_> = fs::read_dir(directory)?.map(|file| Ok(file?.metadata()?.len())).collect::<Result<_>>()?;
    assert!(sizes.len() == 4 && sizes.iter().all(|&size| size <= 64 << 10), "{sizes:?}");
    Ok(())
}

/// The two alerts are as alike as can be: one rule, one action, one connection.
fn start(rig: &Rig, Family { udp, .. }: Family, arguments: &str) -> Result<Weir> {
    rig.lab.write("patterns.txt", "common\nrare\n")?;
    rig.start(&format!("{udp},actions=sec_dpi(patterns=patterns.txt),flood"), &format!("--events {LOG} {arguments}"))
}

/// Sends the common pattern `times` times, and the rare one midway. Fails unless every datagram arrives.
fn flood(rig: &Rig, family: Family, times: usize) -> Result<()> {
    let client = udp_socket(&rig.client, family.address(CLIENT), 0)?;
    let server = udp_socket(&rig.server, family.address(SERVER), 0)?;
    client.connect(server.local_addr()?)?;
    deliver(&client, &server, b"harmless", 1)?;
    for (text, count) in [("common", times / 2), ("rare", 1), ("common", times / 2)] {
        deliver(&client, &server, text.as_bytes(), count)?;
    }
    Ok(())
}

fn assert_summarised(log: &Path, weir: &Weir, repeats: usize) -> Result<()> {
    let events = read_events(log)?;
    let total = |pattern: &str| -> Result<u64> {
        let is_it = |event: &&Value| event["alert"]["signature"].as_str().is_some_and(|name| name.contains(pattern));
        events.iter().filter(is_it).map(|event| number(&event["weir"]["count"])).sum()
    };
    assert_eq!((total("common")?, total("rare")?), (repeats as u64, 1), "{}", weir.process.output());
    assert!(events.len() < 200, "{} events", events.len());
    Ok(())
}
