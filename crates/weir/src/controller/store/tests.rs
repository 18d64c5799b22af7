use std::time::Instant;

use serde_json::json;
use weir_lab::{Lab, needs_root, wait_until};

use super::embedded::Embedded;
use super::etcd::Etcd;
use super::*;

fn put(key: &str, value: &str) -> Write {
    (key.into(), Some(value.into()))
}

fn win(store: &dyn Store, name: &str) -> Result<LeaseId> {
    let mut won = None;
    wait_until("it gets the lease", || {
        if let Ok(Ballot::Won(lease, _)) = store.campaign(name) {
            won = Some(lease);
        }
        won.is_some()
    })?;
    Ok(won.unwrap())
}

fn is_deposed<T>(outcome: Result<T>) -> bool {
    outcome.is_err_and(|error| error.is::<Deposed>())
}

/// What both kinds must do. It leaves the lease free.
fn keeps_records(store: &dyn Store, count: usize) -> Result<()> {
    let lease = win(store, "first")?;
    assert!(store.read("")?.keys().all(|key| ["leader", "serial"].contains(&&**key)));
    let many = Vec::from_iter((0..count).map(|nth| put(&format!("hosts/{nth}"), "here")));
    many.chunks(MAX_WRITES).try_for_each(|batch| store.write(lease, batch))?;
    let large = ("large".into(), Some(vec![0xff; MAX_WRITE_BYTES]));
    store.write(lease, &[put("hosts", ""), put("hosts0", "other"), ("hosts/0".into(), None), large.clone()])?;
    assert_eq!(store.read("hosts/")?.len(), count - 1);
    assert!(store.read("large")?.pop_first().map(|(key, value)| (key, Some(value))) == Some(large));
    store.resign(lease)?;
    assert!(is_deposed(store.write(lease, &[put("late", "")])) && store.read("late")?.is_empty());
    Ok(())
}

#[test]
fn the_embedded_store_keeps_records_from_one_run_to_the_next() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let open = || Embedded::open(&directory.path().join("store"));
    keeps_records(&open()?, 130)?;
    assert_eq!(open()?.read("hosts0")?["hosts0"], b"other");
    Ok(())
}

#[test]
fn etcd_takes_writes_only_from_the_holder_of_the_lease() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let etcd = weir_lab::Etcd::on_loopback(&lab, 1, "--heartbeat-interval 20 --election-timeout 200")?;
    lab.switch.enter(|| {
        // One member refuses, and one never answers.
        let mute = std::net::TcpListener::bind("127.0.0.1:0")?;
        let urls = ["http://127.0.0.1:9".into(), format!("http://{}", mute.local_addr()?), etcd.urls()];
        let open = |prefix| Etcd::new(&urls.each_ref().map(|url| url.parse().unwrap()), prefix, None, None);
        let (first, second) = (open("a/")?, open("a/")?);
        keeps_records(&first, 2_100)?;
        assert!(open("b/")?.read("")?.is_empty());

        let old = win(&first, "first")?;
        let until = first.renew(old)?;
        assert!(matches!(second.campaign("second")?, Ballot::Lost(name) if name == "first"));
        let new = win(&second, "second")?;
        assert!(until < Some(Instant::now()), "the two terms overlap");
        // etcd itself still has the old lease.
        assert!(etcd.members[0].ask("lease/timetolive", &json!({"ID": old.to_string()}))?["TTL"] != "-1");
        assert!(is_deposed(first.write(old, &[put("late", "")])) && is_deposed(first.renew(old)));
        second.write(new, &[put("late", "new")])?;
        second.write(new, &[put("late", "newer")])?;
        // A client that counts from 1 again stands for a request that has been long on its way.
        assert!(is_deposed(open("a/")?.write(new, &[put("late", "new")])));
        assert_eq!(first.read("late")?["late"], b"newer");
        Ok(())
    })?
}
