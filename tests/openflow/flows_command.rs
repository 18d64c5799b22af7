//! `weir flows`, and the names of ports in a running switch.

use std::fs::File;

use anyhow::Result;
use serde_json::json;
use weir_lab::traffic::{pings, wait_for_ping};
use weir_lab::{Lab, assert_says, needs_root, output_of};

use crate::rig::{LISTEN, Rig};

impl Rig<2> {
    fn dumped(&self, selection: &str) -> Result<Vec<String>> {
        let dump = self.weir.ask(&format!("flows dump {selection}"))?;
        Ok(dump["flows"].as_array().into_iter().flatten().map(|flow| flow["text"].as_str().unwrap().into()).collect())
    }
}

#[test]
fn added_flows_forward_and_their_dump_reads_back() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    // The client could not read a file named `web`.
    lab.write("words", "attack\n")?;
    let rig = Rig::<2>::start(lab, &format!("{LISTEN} --set web=words"))?;
    let [one, two] = &rig.hosts;
    let added =
        rig.weir.text("flows add priority=1,in_port=p1,actions=p2 priority=2,in_port=\"p2\",actions=output:p1")?;
    assert_eq!(added, "added 2 flows\n");
    wait_for_ping(one, two.ipv4)?;
    let flow = &rig.weir.ask("flows dump in_port=p1")?["flows"][0];
    assert_eq!((&flow["match"], &flow["actions"]), (&json!("in_port=1"), &json!("output:2")));
    assert!(flow["packets"].as_u64() > Some(0) && flow["bytes"].as_u64() > flow["packets"].as_u64(), "{flow}");

    let own = [
        "cookie=0x7,table=1,priority=9,hard_timeout=900,tcp,app=tls,host=*.a.org \
         actions=meter:1,sec_dpi(patterns=web,policy=discard),verdict(allow),group:1",
        "table=1,priority=8,ip actions=clock(zone=UTC),mod_nw_src:10.0.0.1,normal(table=2)",
    ];
    let others = "group add group_id=1,type=all,bucket=p1\nmeter add meter=1,kbps,bands=type=drop,rate=9";
    rig.lab.write("own.flows", format!("{}\n{others}", own.join("\n")))?;
    assert_eq!(rig.weir.text("flows add --file own.flows")?, "added 2 flows, 1 group, 1 meter\n");
    assert_eq!(rig.dumped("table=1")?, own);

    let before = rig.dumped("")?;
    rig.lab.write("dump.flows", &rig.weir.text("flows dump")?)?;
    assert_eq!(rig.weir.text("flows del --all")?, "deleted 4 flows\n");
    assert!(!pings(one, two.ipv4));
    output_of(rig.weir.command("flows add --file -").stdin(File::open(rig.lab.directory().join("dump.flows"))?))?;
    assert_eq!(rig.dumped("")?, before);
    Ok(())
}

#[test]
fn one_refused_flow_keeps_all_out() -> Result<()> {
    needs_root!();
    let rig = Rig::<2>::new()?;
    // More than is sent at once.
    let good: String = (0..2000).map(|number| format!("reg0={number},actions=1\n")).collect();
    for (bad, said) in [
        ("ip,actions=sec_dpi(patterns=web)", "no set named `web`"),
        ("ip,actions=sec_dos(mbps=fast)", "`mbps` must be"),
        ("actions=group:5", "BadOutGroup"),
        ("server_dns=a.org,actions=1", "no DNS server is trusted"),
        ("actions=output:p9", "the ports are p1, p2"),
    ] {
        rig.lab.write("many.flows", format!("{good}{bad}\n"))?;
        let refusal = rig.weir.refusal("flows add --file many.flows")?;
        assert_says(&refusal, "many.flows:2001:");
        assert_says(&refusal, said);
    }
    assert_eq!(rig.dumped("")?.len(), 0);
    rig.lab.write("many.flows", &good)?;
    assert_eq!(rig.weir.ask("flows add --file many.flows")?, json!({"flows": 2000, "groups": 0, "meters": 0}));
    assert_eq!(rig.dumped("")?.len(), 2000);
    Ok(())
}

#[test]
fn del_takes_only_what_it_is_told() -> Result<()> {
    needs_root!();
    let rig = Rig::<2>::new()?;
    rig.weir.text(
        "flows add priority=1,ip,actions=1 priority=2,ip,actions=1 priority=2,tcp,actions=1 cookie=5,arp,actions=1",
    )?;
    for slip in ["", "eth", "cookie=0/0", "nw_src=0.0.0.0/0"] {
        assert_says(&rig.weir.refusal(&format!("flows del {slip}"))?, if slip.is_empty() { "MATCH" } else { "--all" });
    }
    assert_says(&rig.weir.refusal("flows del priority=2")?, "--strict");
    assert_says(&rig.weir.refusal("flows del ip,actions=1")?, "by their match");
    assert_eq!(rig.dumped("priority=2")?.len(), 2);
    for (selection, count) in [("--strict ip", 0), ("--strict priority=2,ip", 1), ("cookie=5", 1), ("table=1", 0)] {
        assert_eq!(rig.weir.ask(&format!("flows del {selection}"))?, json!({"flows": count}), "{selection}");
    }
    assert_eq!(rig.dumped("")?, ["table=0,priority=2,tcp actions=output:1", "table=0,priority=1,ip actions=output:1"]);
    assert_eq!(rig.weir.text("flows del ip")?, "deleted 2 flows\n");
    Ok(())
}

#[test]
fn a_flow_file_names_the_ports_that_the_switch_has_now() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let file = "group add group_id=1,type=all,bucket=p1,bucket=p2\nactions=group:1\n";
    lab.write("named.flows", file)?;
    let rig = Rig::<2>::start(lab, "--flows named.flows")?;
    wait_for_ping(&rig.hosts[0], rig.hosts[1].ipv4)?;
    rig.lab.write("named.flows", format!("{file}priority=40000,in_port=p3,actions=mod_nw_ttl:9,output:p1"))?;
    assert_says(&rig.weir.refusal("reload")?, "unknown port `p3`");
    let _third = rig.lab.host(3)?;
    rig.weir.text("port add 7=p3")?;
    rig.weir.text("reload")?;
    assert_eq!(rig.dumped("in_port=p3")?, ["table=0,priority=40000,in_port=7 actions=mod_nw_ttl:9,output:1"]);
    assert_says(&rig.weir.text("trace in_port=p3,arp")?, "forwarded to port 1\n");
    Ok(())
}
