use std::fs;

use super::*;

/// A line of format 1, which every later weir must read.
const STORED: &str = r#"{"client":{"ip":"10.1.0.7","port":40000,"mac":"02:00:00:00:00:01","switch_port":1,"port_name":"office"},"server":{"ip":"10.2.0.10","port":445,"mac":null,"switch_port":null,"port_name":null},"eth_type":2048,"protocol":6,"icmp_type":null,"vlan":null,"covers":"pair","verdict":"deny","reason":"no_rule","rule":null,"file":null,"line":null,"text":null,"revision":7,"first":"2026-01-05T10:00:00.000000Z","last":"2026-01-05T10:00:03.000000Z","connections":0,"packets":3,"state":null,"tcp_flags":2,"is_reply":false,"app_proto":null,"client_dhcp":["pc-7"],"expired":[],"ended":null}"#;

fn entry(switch_port: u32, client: u32, port: u16) -> Entry {
    let mut entry: Entry = serde_json::from_str(STORED).unwrap();
    (entry.client.ip, entry.server.port) = (client.to_be_bytes().into(), Some(port));
    entry.client.switch_port = Some(crate::control::PortNumber(switch_port));
    entry
}

fn ports<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<u16> {
    let mut ports: Vec<_> = entries.filter_map(|entry| entry.server.port).collect();
    ports.sort_unstable();
    ports
}

#[test]
fn a_scanner_pushes_out_only_its_own_drops() {
    let mut table = Table::new(320);
    table.add(entry(1, 7, 1));
    table.add(Entry { verdict: weir_engine::Outcome::Allow, ..entry(1, 66, 2) });
    (100..2100).for_each(|port| table.add(entry(1, 66, port)));
    assert_eq!(ports(table.entries()), [1, 2].into_iter().chain(2090..2100).collect::<Vec<_>>());
    assert!(table.is_crowded(entry(1, 66, 0).client.ip) && !table.is_crowded(entry(1, 7, 0).client.ip));
}

#[test]
fn forged_sources_push_out_only_drops_of_their_own_port() {
    let mut table = Table::new(320);
    table.add(entry(2, 7, 1));
    table.add(Entry { verdict: weir_engine::Outcome::Allow, ..entry(1, 8, 2) });
    (1000..4000).for_each(|forged| table.add(entry(1, forged, 80)));
    assert_eq!((table.entries().count(), &ports(table.entries())[..3]), (320, &[1, 2, 80][..]));
    let mut unsaved = 0;
    table.save_some([usize::MAX; 2], |_| unsaved += 1);
    assert_eq!(unsaved, 320);
}

#[test]
fn an_entry_that_is_seen_again_is_young_again_and_is_charged_to_its_new_port() {
    let mut table = Table::new(64);
    let saved = |table: &mut Table| {
        let mut all = Vec::new();
        table.save_some([usize::MAX; 2], |entry| all.push((entry.server.port, entry.packets)));
        all
    };
    [1, 2].into_iter().for_each(|port| table.add(entry(1, 7, port)));
    assert_eq!(saved(&mut table), [(Some(1), 3), (Some(2), 3)]);
    [2, 2].into_iter().for_each(|switch_port| table.add(entry(switch_port, 7, 1)));
    assert_eq!(saved(&mut table), [(Some(1), 9)]);
    table.add(entry(1, 7, 3));
    assert_eq!(ports(table.entries()), [1, 3]);
    (1000..1100).for_each(|forged| table.add(entry(1, forged, 80)));
    assert_eq!(ports(table.entries())[..2], [1, 80]);
}

#[test]
fn a_file_keeps_the_latest_state_and_loses_only_damaged_lines() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("history");
    let line = |entry: Entry| {
        let mut line = Vec::new();
        Line::Entry(Box::new(Cow::Owned(entry))).write(&mut line);
        line
    };
    let mut journal = Journal::new(path.clone());
    journal.rewrite(&[line(entry(1, 7, 1)), line(entry(1, 7, 2)), line(entry(1, 7, 3))].concat()).unwrap();
    journal.append(&line(Entry { packets: 9, ..entry(1, 7, 1) })).unwrap();
    let read = || Book::read(&path).map(|book| book.unwrap().entries().map(|entry| entry.packets).sum::<u64>());
    assert_eq!(read().unwrap(), 15);

    let whole = fs::read(&path).unwrap();
    fs::write(&path, &whole[..whole.len() - 20]).unwrap();
    assert_eq!(read().unwrap(), 9);
    fs::write(&path, String::from_utf8(whole.clone()).unwrap().replace(r#""port":2,"#, r#""port":4,"#)).unwrap();
    assert_eq!(read().unwrap(), 12);
    fs::write(&path, [&whole[..16], &[2], &whole[17..]].concat()).unwrap();
    assert!(read().unwrap_err().to_string().contains("from a newer weir"));
}

#[test]
fn only_recent_editions_keep_the_texts_of_their_rules() {
    let mut book = Book::new(64, 0);
    for epoch in 1..=6 {
        let text = format!("version: 1\nrules:\n  - {{ name: web, service: tcp/{epoch}, action: allow }}\n");
        let file = crate::load::Loader::default().policy_in("p.yaml".as_ref(), &text).unwrap();
        let revision = Some(file.revision().clone());
        book.begin_edition(epoch, &Loaded { policy: Some(file), revision, ..Loaded::default() });
    }
    let has_text = |epoch| {
        let mut ended = Entry { ended: Some(Ended::default()), rule: Some("web".into()), ..entry(1, 7, 80) };
        ended.ended.as_mut().unwrap().best.state = "closed".into();
        let mut flow = ended.flow().unwrap();
        flow.judgement.as_mut().unwrap().epoch = epoch;
        book.entry_for(&flow).text.is_some_and(|text| text.contains(&format!("tcp/{epoch}")))
    };
    assert_eq!([1, 2, 3, 6].map(has_text), [false, false, true, true]);
}
