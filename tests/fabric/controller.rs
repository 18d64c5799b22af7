//! The controller itself: whom it lets in, reloads and restarts, its API, and its page.

use std::process::Output;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weir_lab::traffic::{Conversation, Session, udp_socket, wait_for_ping};
use weir_lab::{
    Authority, Host, Network, Ovs, Process, READY, assert_says, needs_root, output_of, read_events, wait_until,
};

use crate::browser::{Browser, ENTER};
use crate::schema::fits;

const WEIR: &str = env!("CARGO_BIN_EXE_weir");
const OPTIONS: &str = "weir.yaml --state-dir state --events events.json --api 8080 --api-read-token token";
const ORIGIN: &str = "http://127.0.0.1:8080/";
/// An interface may have this name, and its switch tells it to the controller.
const MARKUP: &str = "p<svg>";

const POLICY: &str = "version: 1
fabric:
  switches: { left: { dpid: 1 }, middle: { dpid: 2 }, right: { dpid: 3 } }
ports:
  desks: { switch: left, interface: 'p*' }
  servers: { switch: right, interface: 'p*' }
inspect:
  scans: { vscan: { ports: 3, time: 10m, by: src } }
rules:
  - { name: web, service: [tcp/80, icmp], action: allow }
  - { name: mail, service: tcp/25, action: allow }
  - { name: probes, service: udp/1000-2000, inspect: scans, action: allow }
expect:
  - { in_port: desks, from: 198.18.0.1, to: 198.18.0.2, service: tcp/80, is: allow }
";

/// A client at a weir switch, a weir switch with no hosts, and a server at Open vSwitch.
fn start() -> Result<(Network, Process, Host, Host)> {
    let mut network = Network::new(WEIR)?;
    network.weir("left", 1, "").weir("middle", 2, "").stock("right", 3);
    network.link("left", "middle")?.link("middle", "right")?;
    let (client, server) = (network.host(1, "left")?, network.host(2, "right")?);
    network.lab.write("weir.yaml", POLICY)?;
    let controller = network.controller(1, OPTIONS)?;
    network.start(1)?;
    wait_for_status(&network, "the links are found", |status| status["in_step"] == true && status["links"] == 2)?;
    wait_for_ping(&client, server.ipv4)?;
    Ok((network, controller, client, server))
}

fn wait_for_status(network: &Network, what: &str, condition: impl Fn(&Value) -> bool) -> Result<()> {
    let status = || network.ask("c1", "status");
    wait_until(what, || status().is_ok_and(|status| condition(&status))).with_context(|| format!("{:#?}", status()))
}

/// One field of each element of a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().into_iter().flatten().map(|element| element[field].clone()).collect()
}

fn run(network: &Network, arguments: &str) -> Result<(Option<i32>, String)> {
    let Output { status, stdout, stderr } = network.command(arguments).output()?;
    Ok((status.code(), String::from_utf8([stdout, stderr].concat())?))
}

/// The status and the body.
fn curl(network: &Network, arguments: &[&str], path: &str) -> Result<(u16, String)> {
    let mut curl = network.lab.switch.curl();
    curl.args(["-w", "%{http_code}"]).args(arguments);
    let mut body = output_of(curl.arg(format!("{ORIGIN}{path}")))?;
    Ok((body.split_off(body.len() - 3).parse()?, body))
}

#[test]
fn a_switch_needs_a_certificate_with_its_own_name() -> Result<()> {
    needs_root!();
    let network = Network::new(WEIR)?;
    let (lab, ours) = (&network.lab, Authority::new(&network.lab, "ours")?);
    Authority::new(lab, "theirs")?.issue("stranger", "DNS:middle")?;
    for (subject, alias) in [("c1", "IP:127.0.0.1"), ("left", "DNS:left"), ("right", "DNS:right")] {
        ours.issue(subject, alias)?;
    }
    lab.write("weir.yaml", POLICY)?;
    let credentials = |of: &str| format!("--openflow-cert {of}.pem --openflow-key {of}.key --openflow-ca ours.pem");
    let (code, words) = run(&network, "controller weir.yaml --listen pssl:6653")?;
    assert!(code == Some(2) && words.contains("needs --openflow-cert"), "{words}");
    let line = format!("controller weir.yaml --name c1 --listen pssl:6653 {}", credentials("c1"));
    let _controller = Process::start(network.command(&line), READY)?;

    let switch = |name: &str, dpid: u64, subject: &str| {
        let line = format!("run --name {name} --dpid {dpid} --controller ssl:127.0.0.1 {}", credentials(subject));
        Process::spawn(network.command(&line))
    };
    let _weirs =
        [switch("a", 1, "left")?, switch("b", 2, "stranger")?, switch("c", 2, "left")?, switch("d", 9, "left")?];
    let (ovs, directory) = (Ovs::start(lab, "ovs-vswitchd --disable-system", &[])?, lab.directory().display());
    ovs.vsctl(&format!("set-ssl {directory}/right.key {directory}/right.pem {directory}/ours.pem"))?;
    ovs.add_bridge("right", "datapath_type=netdev other_config:datapath-id=0000000000000003")?;
    ovs.vsctl("set-controller right ssl:127.0.0.1:6653")?;

    let causes = json!([
        "its certificate does not have the name middle",
        "the policy has no switch with this datapath id",
        "its certificate is refused: no authority in --openflow-ca has signed it",
    ]);
    wait_for_status(&network, "two are in, and three are refused", |status| {
        column(&status["switches"], "in_step") == json!([true, false, true])
            && column(&status["refused"], "cause") == causes
    })?;
    assert_eq!(column(&network.ask("c1", "status")?["switches"], "kind"), json!(["weir", null, "stock"]));
    assert_says(&run(&network, "status --name c1")?.1, "dpid 0000000000000002 at 127.0.0.1:");
    assert_eq!(network.ask("c", "status")?["tables"], json!([]));
    Ok(())
}

#[test]
fn a_reload_changes_only_what_differs_and_a_restart_nothing() -> Result<()> {
    needs_root!();
    let (network, mut controller, client, server) = start()?;
    let web = Session::open(&client, &server, (server.ipv4, 80).into())?;
    web.talk()?;
    let flows = |switch: &str| -> Result<Vec<String>> {
        let listed = match switch {
            "right" => network.ovs()?.ofctl("-O OpenFlow13 dump-flows right")?,
            _ => output_of(&mut network.command(&format!("flows dump --name {switch}")))?,
        };
        let cookies = listed.split([' ', ',']).filter(|word| word.starts_with("cookie=0xe0"));
        Ok(Vec::from_iter(cookies.map(String::from).collect::<std::collections::BTreeSet<_>>()))
    };
    let before = [flows("left")?, flows("middle")?];

    for (text, code, words) in [
        (POLICY.replace("tcp/80, icmp", "icmp"), 1, "the policy fails 1 test"),
        (POLICY.replace("switch: left", "switch: lfet"), 2, "unknown switch"),
    ] {
        network.lab.write("weir.yaml", text)?;
        let (actual, said) = run(&network, "reload --name c1")?;
        assert!(actual == Some(code) && said.contains(words), "{said}");
    }
    assert_says(&run(&network, "status --name c1")?.1, "the last reload was refused");
    assert_eq!(flows("left")?, before[0]);

    network.lab.write("weir.yaml", POLICY.replace("tcp/25", "tcp/587"))?;
    let reloaded = network.ask("c1", "reload")?;
    assert_eq!((&reloaded["switches"], &reloaded["behind"]), (&json!(3), &json!([])));
    let new = flows("left")?.into_iter().filter(|cookie| !before[0].contains(cookie)).count();
    assert!(new > 0 && new < before[0].len() / 10, "{new} of {} are new", before[0].len());
    assert_eq!(flows("middle")?, before[1]);
    Session::open(&client, &server, (server.ipv4, 587).into())?.talk()?;

    assert_says(&run(&network, "stop --name c1")?.1, "stopped c1");
    assert!(controller.wait()?.success());
    web.talk()?;
    network.ovs()?.ofctl("-O OpenFlow13 add-flow right table=200,actions=drop")?;
    let _again = network.controller(1, OPTIONS)?;
    wait_for_status(&network, "all are back", |status| status["in_step"] == true)?;
    web.talk()?;
    // Only the flow that was not the controller's has gone.
    assert_eq!(column(&network.ask("c1", "status")?["switches"], "changes"), json!([0, 0, 1]));
    assert!(!network.ovs()?.ofctl("-O OpenFlow13 dump-flows right")?.contains("table=200"));
    Ok(())
}

#[test]
fn the_api_and_the_page_show_the_whole_fabric() -> Result<()> {
    needs_root!();
    let (network, mut controller, client, server) = start()?;
    let stream = Process::start(network.command("events --name c1 --type alert"), "following c1")?;
    let web = Session::open(&client, &server, (server.ipv4, 80).into())?;
    web.talk()?;
    let (socket, answer) = (udp_socket(&client, client.ipv4, 0)?, udp_socket(&server, server.ipv4, 0)?);
    [1001, 1002, 1003, 1004, 53]
        .into_iter()
        .try_for_each(|port| socket.send_to(b"?", (server.ipv4, port)).map(drop))?;
    answer.send_to(b"?", (client.ipv4, 69))?;
    stream.wait_for_output("vertical scan")?;

    let why = |question: &str, count: usize| -> Result<Value> {
        let ask = || network.ask("c1", &format!("why {question}"));
        wait_until(question, || ask().is_ok_and(|why| why["answers"].as_array().map(Vec::len) == Some(count)))
            .with_context(|| format!("{:#?}", ask()))?;
        ask()
    };
    let allowed = why("198.18.0.1 198.18.0.2 tcp/80", 2)?;
    let course = &allowed["fabric"];
    assert_eq!((&course["path"], &course["server"]["interface"]), (&json!(["left", "middle", "right"]), &json!("p2")));
    assert_eq!(column(&course["edges"], "judged_by"), json!(["switch", "controller"]));
    assert_eq!(column(&course["edges"], "inspects"), json!([true, false]));
    assert_eq!(column(&allowed["answers"], "line"), json!([10, 10]));
    for (question, switch) in [("198.18.0.1 198.18.0.2 udp/53", "left"), ("198.18.0.2 198.18.0.1 udp/69", "right")] {
        let denied = &why(question, 1)?["answers"][0];
        assert_eq!([&denied["switch"], &denied["verdict"], &denied["reason"]], [switch, "deny", "no_rule"]);
        assert_says(denied["edits"][0]["yaml"].as_str().unwrap_or_default(), &question[22..]);
    }
    let text = run(&network, "why 198.18.0.1 198.18.0.2 tcp/25 --name c1")?.1;
    ["left > middle > right", "at right by the controller", "would allow it, by the rule `mail`"]
        .into_iter()
        .for_each(|it| assert_says(&text, it));

    let token = std::fs::read_to_string(network.lab.directory().join("token"))?;
    let bearer = format!("Authorization: Bearer {}", token.trim());
    let get =
        |path: &str| Ok::<Value, anyhow::Error>(serde_json::from_str(&curl(&network, &["-H", &bearer], path)?.1)?);
    let description = get("v1/openapi.json")?;
    for (path, query) in
        [("status", ""), ("topology", ""), ("alerts", ""), ("why", "?client=198.18.0.1&server=198.18.0.2")]
    {
        let schema =
            &description["paths"][format!("/v1/{path}")]["get"]["responses"]["200"]["content"]["application/json"];
        fits(&description, &schema["schema"], &get(&format!("v1/{path}{query}"))?).context(path)?;
    }
    assert_eq!(get("v1/alerts")?["alerts"][0]["weir"]["switch"], "left");
    assert_says(&curl(&network, &["-H", &bearer], "metrics")?.1, "weir_fabric_switch_connected{switch=\"right\"} 1");
    let refusals =
        [(&[][..], "v1/topology"), (&["-X", "POST", "-H", &bearer], "v1/stop"), (&["-H", &bearer], "v1/connections")];
    assert_eq!(refusals.map(|(arguments, path)| curl(&network, arguments, path).unwrap().0), [401, 403, 404]);

    network.lab.switch.run(&format!("ip link add {MARKUP} type veth peer name q"))?;
    ["q", MARKUP].into_iter().try_for_each(|end| network.lab.switch.run(&format!("ip link set {end} up")).map(drop))?;
    output_of(&mut network.command(&format!("port add 9={MARKUP} --name left")))?;
    let (stranger, address) = (weir_lab::RawSocket::open(&network.lab.switch, "q")?, "198.18.0.9".parse()?);
    let browser = Browser::start(&network.lab)?;
    wait_for_status(&network, "a third host is found", |status| {
        stranger.send(&weir_wire::build::arp(1, ([2; 6], address), ([0; 6], address))).is_ok() && status["hosts"] == 3
    })?;
    browser.open(&format!("{ORIGIN}#token={}", token.trim()))?;
    for (panel, words) in [
        ("#summary", "master, generation"),
        ("#extent", "3 of 3 switches connected, 2 links, 3 hosts"),
        ("#switches", "right stock in step Open vSwitch"),
        ("#hosts", &format!("198.18.0.9 02:02:02:02:02:02 left {MARKUP} desks")),
        ("#alerts", "at left"),
    ] {
        browser.wait_for(panel, words)?;
    }
    let height = |name: &str| browser.evaluate(&format!("document.querySelector('[data-key={name}]').getBBox().y"));
    assert!(height("left")? == height("right")? && height("middle")?.as_f64() < height("left")?.as_f64());
    browser.focus("[data-key=right]")?;
    browser.press(&format!("{ENTER}/198.18.0.1 198.18.0.2 udp/53{ENTER}"))?;
    for words in ["path left → middle → right", "denied: no rule matches switch left"] {
        browser.wait_for("#why", words)?;
    }
    assert!(!browser.text("#hosts")?.contains("left"));
    assert_eq!(
        browser.evaluate("['.link.taken', '#hosts svg'].map(it => document.querySelectorAll(it).length)")?,
        json!([2, 0])
    );
    assert_eq!(browser.console()?, [""; 0]);

    controller.stop()?;
    let events = read_events(&network.lab.directory().join("events.json"))?;
    let has = |kind: &str, field: &str, value: &str| {
        events.iter().any(|it| it["event_type"] == kind && it["weir"][field] == value)
    };
    assert!(has("switch", "state", "joined") && has("alert", "detector", "sec_vscan"), "{events:?}");
    Ok(())
}
