//! A controller's store, in its own file and in etcd, and its notes to switches.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::process::Command;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use redb::ReadableTable;
use serde_json::json;
use weir_controller::note::Joiner;
use weir_lab::{Etcd, Network, Process, needs_root, output_of, wait_until};

use super::{answers_as_then, copy, curl, get, has_all, replaced, sample};
use crate::desk::{Desk, WEIR};

/// The cookie of Ann's browser, and the token of the forms that it was shown.
const SESSION: &str = "weir=ulxVTIK2cPuuqiNJlS6b9OqoD7taVUBus_sLdRUPySY";
const FORM: &str = "token=ZPiWRY6KX8LBc1teXGLIBhmJnMcclRvw3TVBZeO0sdw";

fn store() -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(fs::File::open(sample("controller/store.redb.gz"))?).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn is_whole(network: &Network, generation: u64) -> Result<()> {
    let lab = &network.lab;
    wait_until("it leads", || network.ask("c1", "status").unwrap()["generation"] == generation)?;
    answers_as_then("controller", |path| get(lab, "c1", path))?;
    let post = |path: &str, fields: &str| {
        let (url, form) = (format!("http://127.0.0.1:8080/{path}"), format!("{FORM}&{fields}"));
        curl(lab, &["-o", "/dev/null", "-w", "%{http_code}", "-b", SESSION, "-d", &form, &url])
    };
    assert_eq!(post("end", "grant=4")?, "303");
    assert_eq!(post("sign-in", "name=bob&password=correct+horse")?, "303");
    let log = get(lab, "c1", "/v1/portal/audit")?;
    has_all(&json!({"number": 11, "act": "ended", "user": "ann"}), &log["entries"][10])
}

#[test]
fn the_embedded_store_opens_whole() -> Result<()> {
    needs_root!();
    let network = Network::new(WEIR)?;
    copy("controller", network.lab.directory())?;
    network.lab.write("store.redb", store()?)?;
    let _controller = network.controller(1, "weir.yaml --state-dir . --portal 8080")?;
    is_whole(&network, 2)
}

#[test]
fn the_keys_in_etcd_open_whole() -> Result<()> {
    needs_root!();
    let network = Network::new(WEIR)?;
    let etcd = Etcd::on_loopback(&network.lab, 1, "--heartbeat-interval 20 --election-timeout 200")?;
    let put = |records: &BTreeMap<String, String>| {
        let base64 = |text| BASE64_STANDARD.encode(text);
        let each =
            records.iter().map(|(key, value)| json!({"request_put": {"key": base64(key), "value": base64(value)}}));
        let transaction = json!({"success": Vec::from_iter(each)});
        wait_until("etcd has them", || {
            etcd.members[0].ask("kv/txn", &transaction).is_ok_and(|it| it["succeeded"] == true)
        })
    };
    put(&serde_json::from_slice(&fs::read(sample("controller/etcd.json"))?)?)?;
    // The policy too comes from the store.
    network.lab.write("weir.yaml", "version: 1\nfabric: { switches: { left: { dpid: 1 } } }\nportal: {}\n")?;
    let arguments = format!("weir.yaml --etcd {} --portal 8080", etcd.urls());
    let mut controller = network.controller(1, &arguments)?;
    is_whole(&network, 3)?;
    controller.stop()?;

    put(&["weir/portal/audited", "weir/portal/users/bob", "weir/fabric/links"]
        .map(|key| (key.into(), "{".into()))
        .into())?;
    let controller = network.controller(1, &arguments)?;
    controller.wait_for_output("the store's record \"portal/users/bob\" is damaged")?;
    controller.wait_for_output("the store's record \"fabric/links\" is damaged")?;
    wait_until("it leads", || network.ask("c1", "status").unwrap()["role"] == "master")?;
    output_of(&mut network.command("controller grants revoke 5 --name c1"))?;
    let log = network.ask("c1", "controller audit")?;
    assert_eq!([&log["entries"][0]["act"], &log["entries"][11]["act"]], ["user_added", "revoked"]);
    Ok(())
}

fn refusal(desk: &Desk) -> Result<String> {
    let mut command = Command::new(WEIR);
    command.args(["controller", "--state-dir", ".", "--listen", "punix:switches"]).arg(sample("controller/weir.yaml"));
    command.current_dir(desk.path("")).env("WEIR_RUN_DIR", ".");
    let mut controller = Process::spawn(command)?;
    controller.wait_for_output("the store")?;
    assert_eq!(controller.wait()?.code(), Some(2));
    Ok(controller.output())
}

#[test]
fn a_damaged_store_is_refused_and_left_as_it_is() -> Result<()> {
    let whole = store()?;
    let blank = [&whole[..4096], &vec![0; whole.len() - 4096]].concat();
    for damaged in [replaced(&whole, r#"["finance"]"#, r#"["finants"]"#), blank, whole[..30_000].into()] {
        let desk = Desk::with("store.redb", &damaged);
        let refusal = refusal(&desk)?;
        assert!(refusal.contains("cannot use the store \"./store.redb\": DB corrupted"), "{refusal}");
        assert!(fs::read(desk.path("store.redb"))? == damaged);
    }
    Ok(())
}

#[test]
fn a_newer_store_is_refused_and_keeps_its_records() -> Result<()> {
    let desk = Desk::with("store.redb", store()?);
    let mark_as_newer = || -> Result<Vec<(String, Vec<u8>)>> {
        let database = redb::Database::open(desk.path("store.redb"))?;
        let transaction = database.begin_write()?;
        let mut table = transaction.open_table(redb::TableDefinition::<&str, &[u8]>::new("records"))?;
        table.insert("meta/format", &b"9"[..])?;
        let records = table.iter()?.flatten().map(|(key, value)| (key.value().into(), value.value().into())).collect();
        drop(table);
        Ok(transaction.commit().map(|()| records)?)
    };
    let before = mark_as_newer()?;
    assert!(refusal(&desk)?.contains("the store has format 9, from a newer weir"));
    assert_eq!(mark_as_newer()?, before);
    Ok(())
}

/// Switches and controllers are upgraded one at a time.
#[test]
fn notes_are_understood_and_put_in_the_same_words() -> Result<()> {
    for line in fs::read_to_string(sample("controller/notes.jsonl"))?.lines() {
        let note = Joiner::default().join(&[b"\x01\x03", line.as_bytes()].concat()).unwrap();
        let piece = note.pieces()?.remove(0);
        has_all(&line.parse()?, &serde_json::from_slice(piece.strip_prefix(b"\x01\x03").unwrap())?)?;
    }
    Ok(())
}
