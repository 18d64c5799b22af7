//! The rules of [`ovs_syntax`](crate::ovs_syntax) as OpenFlow 1.3 messages, from `ovs-ofctl` to weir and back.

use std::process::Command;

use weir_engine::Rule;
use weir_engine::security::Files;
use weir_openflow::Vocabulary;
use weir_openflow::flow::Instruction;
use weir_openflow::message::{Body, Message};

use crate::ovs_syntax::{self, compile};
use crate::{Desk, ovs_is_installed};

/// Each form of an action that has several on the wire.
const FORMS: &str = "controller controller:64 controller(reason=no_match,id=3) controller(max_len=9,userdata=01.02.03)
    dec_ttl(0) set_tunnel:5 set_tunnel64:0x100000000 set_field:1.2.3.4->tun_dst enqueue:2:3 exit note:01.02.03.04.05.06
    resubmit:3 resubmit(LOCAL,4) resubmit(,4,ct) output:NXM_NX_REG0[0..15] output:NXM_OF_IN_PORT[] fin_timeout(idle_timeout=5)
    move:eth_src->eth_dst move:NXM_OF_IN_PORT[]->reg1[8..23] move:xxreg0->xxreg1 push:reg0[4..7],pop:tcp_src[0..3]
    clone(push_vlan:0x8100,set_field:4101->vlan_vid,clone(2)) conjunction(7,1/2),conjunction(8,3/3) group:4
    meter:1,2,clear_actions,write_actions(set_queue:1,3),write_metadata:1,goto_table:9
    ct(commit,zone=reg0[16..31],exec(set_field:1/1->ct_label,move:reg1->ct_mark))
    learn(table=3,idle_timeout=1,hard_timeout=2,fin_idle_timeout=3,fin_hard_timeout=4,priority=5,cookie=6,send_flow_rem)
    learn(limit=9,delete_learned,NXM_OF_VLAN_TCI[0..11],eth_dst=eth_src,in_port=LOCAL,output:NXM_OF_IN_PORT[])
    learn(eth_type=0x800,nw_proto=17,udp_dst=tcp_src,load:5->reg0[0..2],load:tun_id->tun_id)";

fn rules() -> Vec<String> {
    let condition = "tcp,ct_state=+trk+est,ct_label=1/1,tun_id=5,tun_src=10.0.0.0/8,pkt_mark=2/2,tcp_flags=+syn";
    let forms = FORMS.split_whitespace().map(|actions| format!("{condition},actions={actions}"));
    ovs_syntax::rules().into_iter().chain(forms).chain(["conj_id=7,actions=2".into()]).collect()
}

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
    let ours = compile(&text);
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
    let (ours, mut bytes) = (compile(&rules().join("\n")), Vec::new());
    for rule in &ours {
        Message::new(0, Body::FlowMod(rule.into())).encode(&mut bytes).unwrap();
    }
    let printed = ofctl(&["ofp-parse"], bytes);
    let lines: Vec<_> = printed.lines().map(|line| line.split_once(": ADD ").expect(line).1).collect();
    let lines = lines.join("\n").replace("idle:", "idle_timeout=").replace("hard:", "hard_timeout=");
    assert_same(&ours, &compile(&lines));
}
