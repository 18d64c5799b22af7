//! What a flow file holds besides plain rules: groups, meters, names of ports, and checks for overlap.

use weir_engine::meters::{Band, Meter};
use weir_engine::security::{Files, Shelf};
use weir_engine::{Entries, port};
use weir_openflow::{parse_flows, show_rule};

struct Switch;

impl Shelf for Switch {
    fn read(&mut self, path: &str) -> Result<Vec<u8>, String> {
        Err(path.into())
    }

    fn port(&self, name: &str) -> Result<u32, String> {
        let ports = [("eth1", 1), ("a,b)", 2), ("exit", 3), ("reg0", 4), ("1", 5), ("br0", port::LOCAL)];
        ports.iter().find(|(known, _)| *known == name).map(|&(_, number)| number).ok_or_else(|| "no".into())
    }
}

fn read(text: &str) -> Result<Entries, String> {
    parse_flows("f", text, &[], &mut Files::on(Switch), &Default::default()).map_err(|errors| errors.to_string())
}

#[test]
fn a_name_stands_wherever_a_port_does() {
    for (named, numbered) in [
        ("in_port=eth1 actions=output:\"a,b)\",eth1,br0", "in_port=1 actions=2,1,LOCAL"),
        ("in_port=\"a,b)\",actions=clone(output:\"a,b)\"),\"1\",1", "in_port=2 actions=clone(2),5,1"),
        ("actions=exit,\"exit\",output:exit,output:reg0,output:reg0[]", "actions=exit,3,3,4,output:NXM_NX_REG0[]"),
        ("actions=resubmit(eth1,2),enqueue(eth1,7)", "actions=resubmit(1,2),enqueue(1,7)"),
        ("actions=set_field:eth1->in_port,learn(in_port=br0)", "actions=set_field:1->in_port,learn(in_port=LOCAL)"),
    ] {
        assert_eq!(show_rule(&read(named).unwrap().rules[0]), show_rule(&read(numbered).unwrap().rules[0]));
    }
    let groups = read("group group_id=1,type=ff,bucket=watch_port:eth1,eth1").unwrap().groups;
    assert_eq!(groups[0].buckets[0].watch_port, Some(1));
}

#[test]
fn a_meter_has_its_bands() {
    let text = "meter add meter=7 pktps burst stats bands=type=drop rate=5 burst_size=6 \
        type=dscp_remark,prec_level=2,burst_size=4,rate=3";
    let bands = vec![Band { rate: 5, burst: 6, remark: None }, Band { rate: 3, burst: 4, remark: Some(2) }];
    let meter = Meter { id: 7, counts_packets: true, has_bursts: true, wants_stats: true, bands, since: 0 };
    assert_eq!(read(text).unwrap().meters, [meter]);
}

#[test]
fn a_line_is_held_against_those_before_it() {
    let group = |id, action| format!("group add group_id={id},type=all,bucket={action}\n");
    for (text, said) in [
        (group(1, "1") + &group(1, "2"), "f:2:1: group 1: it is defined twice"),
        (group(1, "group:2") + &group(2, "group:1"), "f:2:1: group 2: it would lead back to itself"),
        ("meter meter=1,kbps,band=type=drop,rate=1\n".repeat(2), "f:2:1: meter 1: it is defined twice"),
        ("ip,actions=1\nflow add check_overlap,in_port=1,actions=2".into(), "f:2:1: the rule overlaps line 1"),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.starts_with(said), "{error}");
    }
    let apart =
        "ip,actions=1\ncheck_overlap,arp,actions=2\ncheck_overlap,ip,actions=2\ncheck_overlap,priority=1,actions=";
    assert_eq!(read(apart).unwrap().rules.len(), 4);
}
