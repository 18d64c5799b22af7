//! What a switch keeps: its state directory, and the list of what `--cpus` has changed.

use std::fs;
use std::net::UdpSocket;

use anyhow::Result;
use weir_lab::{Lab, Namespace, PATIENCE, Weir, needs_root};
use weir_offload::{Algorithm, Features, Model};
use weir_wire::Tuple;

use super::{answers_as_then, copy, curl, get, replaced, sample};
use crate::desk::{Desk, WEIR};

const YEAR: u64 = 365 * 24 * 3600;

fn socket(namespace: &Namespace, address: &str) -> Result<UdpSocket> {
    let socket = namespace.enter(|| UdpSocket::bind(address))??;
    socket.set_read_timeout(Some(PATIENCE))?;
    Ok(socket)
}

#[test]
fn a_state_directory_opens_whole() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    copy("switch", lab.directory())?;
    let hosts @ [client, server, provider] = &[lab.host(1)?, lab.host(2)?, lab.host(3)?];
    // What they said by themselves would be added to the history's counts.
    hosts.iter().try_for_each(|host| host.sysctl("net.ipv6.conf.all.disable_ipv6", "1"))?;
    provider.run("ip address add 203.0.113.1/24 dev eth0")?;
    client.run("ip route add default via 198.18.0.254")?;
    let weir = Weir::start(&lab, WEIR, "weir.yaml --name s --state-dir state --no-offload --api 8080")?;
    answers_as_then("switch", |path| get(&lab, "s", path))?;
    assert!(get(&lab, "s", "/v1/quarantine")?["hosts"][0]["expires"].as_u64() > Some(100 * YEAR));
    let token = format!("Authorization: Bearer {}", fs::read_to_string(sample("switch/state/read-token"))?.trim());
    curl(&lab, &["--fail", "-H", &token, "http://127.0.0.1:8080/v1/status"])?;

    // No rule allows these, but as replies. Their marks and labels must mean what they meant.
    weir.process.wait_for_output("link fibre is up")?;
    for (far, from, to, near, seen_from) in [
        (server, "198.18.0.2:7001", "198.18.0.1:4010", "198.18.0.1:4010", "198.18.0.100:7000"),
        (provider, "203.0.113.1:7000", "203.0.113.2:4013", "198.18.0.1:4013", "203.0.113.1:7000"),
    ] {
        let (far, near) = (socket(far, from)?, socket(client, near)?);
        far.send_to(b"still there", to)?;
        assert_eq!(near.recv_from(&mut [0; 64])?.1, seen_from.parse()?);
        near.send_to(b"yes", seen_from)?;
        assert_eq!(far.recv_from(&mut [0; 64])?.1, to.parse()?);
    }
    assert!(!weir.process.output().contains("cannot"), "{}", weir.process.output());
    Ok(())
}

#[test]
fn control_routes_open() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    copy("controller/left", &lab.directory().join("state"))?;
    lab.switch.run("ip link add left-right up type veth peer name p8")?;
    let ports = "--port 1=left-right --port 4=p8";
    let weir =
        Weir::start(&lab, WEIR, &format!("--dpid 1 --state-dir state --no-offload --controller unix:absent {ports}"))?;
    let routes = || weir.ask("status").unwrap()["openflow"]["control_routes"].take();
    weir_lab::wait_until("the switch has its routes", || routes().is_object())?;
    let routes = routes();
    assert_eq!(routes["trunks"], 1);
    assert_eq!([&routes["routes"][0]["to"], &routes["routes"][1]["to"]], ["0000000000000001", "0000000000000002"]);
    Ok(())
}

#[test]
fn models_open_and_predict_the_same() -> Result<()> {
    for (name, algorithm) in [("tree", Algorithm::Tree), ("forest", Algorithm::Forest), ("bayes", Algorithm::Bayes)] {
        let model = Model::from_json(&fs::read(sample(&format!("models/{name}.model")))?)?;
        let is_large = |(client, dst_port)| {
            let [src, dst] = [[10, 1, 0, client], [10, 2, 0, 10]].map(|address| std::net::IpAddr::from(address).into());
            let tuple = Tuple { src, dst, src_port: 40_000, dst_port, protocol: 6, v6: false };
            model.predicts_large(&Features { tuple, first_packet: 74 })
        };
        assert!(model.algorithm() == algorithm && model.flows() == 600, "{name}");
        assert_eq!([(1, 53), (1, 443), (2, 443), (2, 873)].map(is_large), [false, true, false, true], "{name}");
    }
    Ok(())
}

#[test]
fn what_is_newer_or_damaged_is_kept_aside() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let state = lab.directory().join("state");
    let samples = ["connections", "history", "hosts", "identities"].map(|name| (name, format!("switch/state/{name}")));
    let others =
        [("control-routes", "controller/left/control-routes".into()), ("offload.model", "models/tree.model".into())];
    for is_newer in [true, false] {
        fs::create_dir(&state)?;
        let mut spoilt = Vec::new();
        for (name, path) in samples.iter().chain(&others) {
            let mut bytes = fs::read(sample(path))?;
            let middle = bytes.len() / 2;
            match (is_newer, *name) {
                (true, "offload.model") => bytes = replaced(&bytes, r#""version":1"#, r#""version":9"#),
                (true, _) => bytes[16] = 9,
                (false, _) => bytes[middle] = 0,
            }
            fs::write(state.join(name), &bytes)?;
            spoilt.push((name, bytes));
        }
        let mut weir = Weir::start(&lab, WEIR, "--state-dir state --listen ptcp:6653 --offload-strategy predict")?;
        for (name, bytes) in spoilt {
            weir.process.wait_for_output(&format!("it is now \"state/{name}.unusable\""))?;
            let output = weir.process.output();
            let complaint = output.lines().find(|line| line.contains(&format!("state/{name}"))).unwrap();
            assert_eq!(complaint.contains("format 9") || complaint.contains("version 9"), is_newer, "{complaint}");
            assert_eq!(fs::read(state.join(format!("{name}.unusable")))?, bytes);
        }
        // The whole lines of a history are used all the same.
        assert_eq!(weir.ask("why 198.18.0.1 198.18.0.2 udp/53")?["answers"][0]["rule"] == "names", !is_newer);
        weir.stop()?;
        fs::remove_dir_all(&state)?;
    }
    Ok(())
}

#[test]
fn the_changes_of_a_killed_switch_to_processors_are_undone() -> Result<()> {
    let (cpuset, schemata) = ("sys/fs/cgroup/ids/cpuset.cpus", "sys/fs/resctrl/schemata");
    let desk = Desk::with(cpuset, "0\n");
    desk.write(schemata, "L3:4=00f\n");
    desk.write("sys/fs/resctrl/info/L3/cbm_mask", "7ff\n");
    desk.write("sys/fs/resctrl/weir.s.0/tasks", "");
    let journal = fs::read_to_string(sample("switch/cpus"))?.replace("/srv/weir/", &desk.path("").to_string_lossy());
    let read = |name| fs::read_to_string(desk.path(name)).unwrap();

    let newer = journal.replacen('{', r#"{"version":9,"#, 1);
    for (text, complaint, aside) in
        [(&*newer, "format 9", "s.cpus.unusable"), (&journal[..99], "damaged", "s.cpus.unusable.1")]
    {
        desk.write("s.cpus", text);
        let said = desk.weir("stop --name s").stderr;
        assert!(said.contains(complaint), "{said}");
        assert_eq!([read(aside), read(cpuset)], [text, "0\n"]);
    }

    desk.write("s.cpus", journal);
    desk.weir("stop --name s");
    assert_eq!([read(cpuset), read(schemata)], ["0-1\n", "L3:4=7ff\n"]);
    assert!(!desk.path("sys/fs/resctrl/weir.s.0").exists() && !desk.path("s.cpus").exists());
    Ok(())
}
