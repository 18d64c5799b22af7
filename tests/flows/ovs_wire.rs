//! The rules of [`ovs_syntax`](crate::ovs_syntax) as OpenFlow 1.3 messages, from `ovs-ofctl` to weir and back.

use std::process::Command;

use weir_engine::Rule;
use weir_engine::security::Files;
use weir_openflow::Vocabulary;
use weir_openflow::flow::{Instruction, WireMatch};
use weir_openflow::message::{Body, FlowMod, Message};

use crate::ovs_syntax::{compile, rules};
use crate::{Desk, ovs_is_installed};

fn ofctl(arguments: &[&str], file: impl AsRef<[u8]>) -> String {
    let desk = Desk::new(file);
    let output = Command::new("ovs-ofctl").args(arguments).arg(desk.path("f.flows")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// So verbose, it follows each message with its bytes.
fn encoded_by_ovs(rules: &str) -> Vec<Vec<u8>> {
    let printed = ofctl(&["-O", "OpenFlow13", "-mmmmm", "parse-flows"], rules);
    let row = |line: &str| {
        let digits = line[8..].split('|').next().unwrap().replace('-', " ");
        digits.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect::<Vec<_>>()
    };
    printed.split("OFPT_FLOW_MOD").skip(1).map(|message| message.lines().skip(1).flat_map(row).collect()).collect()
}

fn assert_same(ours: &[Rule], theirs: &[Rule]) {
    assert_eq!(ours.len(), theirs.len());
    let differ = |(a, b): &(&Rule, &Rule)| (&a.matches, &a.actions) != (&b.matches, &b.actions);
    let different: Vec<_> =
        ours.iter().zip(theirs).filter(differ).map(|(a, b)| format!("{}: {:?}", a.text, b.actions)).collect();
    assert!(different.is_empty(), "{different:#?}");
}

#[test]
fn what_open_vswitch_sends_means_what_its_text_does() {
    if !ovs_is_installed() {
        return;
    }
    let text = rules().join("\n");
    let ours = compile(&text).unwrap();
    let mut vocabulary =
        Vocabulary { kinds: &[], files: Files::new(|_| Err(String::new())), learning: Default::default() };
    let lower = |(bytes, rule): (&Vec<u8>, &Rule)| {
        let (message, mut again) = (Message::decode(bytes).unwrap(), Vec::new());
        message.encode(&mut again).unwrap();
        assert_eq!(&again, bytes, "{}", rule.text);
        let Body::FlowMod(sent) = message.body else { panic!("{message:?}") };
        let (matches, _) = sent.matches.lower(&vocabulary).expect(&rule.text);
        let actions = Instruction::lower_all(&sent.instructions, rule.table, &matches, &mut vocabulary);
        Rule { matches, actions: actions.expect(&rule.text), ..Rule::default() }
    };
    assert_same(&ours, &encoded_by_ovs(&text).iter().zip(&ours).map(lower).collect::<Vec<_>>());
}

#[test]
fn open_vswitch_reads_what_weir_sends() {
    if !ovs_is_installed() {
        return;
    }
    let (ours, mut bytes) = (compile(&rules().join("\n")).unwrap(), Vec::new());
    for rule in &ours {
        let (matches, instructions) = (WireMatch::raise(rule), Instruction::raise_all(rule));
        let message =
            Message::new(0, Body::FlowMod(FlowMod { table: rule.table, matches, instructions, ..FlowMod::new(0) }));
        message.encode(&mut bytes).unwrap();
    }
    let printed = ofctl(&["ofp-parse"], bytes);
    let lines: Vec<_> = printed.lines().map(|line| line.split_once(": ADD ").expect(line).1).collect();
    assert_same(&ours, &compile(&lines.join("\n")).unwrap());
}
