//! What a gateway says of its links: the command, the API, metrics, events and the web page.

use anyhow::Result;
use serde_json::{Value, json};
use weir_lab::wan::{Kind, Side, Transfer, Transport, Version, Wan};
use weir_lab::{needs_root, output_of, read_events, wait_until};

use crate::browser::Browser;
use crate::rig::Rig;
use crate::schema;

const ORIGIN: &str = "http://127.0.0.1:8080";
const MEGABYTE: u64 = 1 << 20;

#[track_caller]
fn assert_says(text: &str, words: &str) {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    assert!(text.contains(words), "{words:?} is not in {text}");
}

#[test]
fn every_surface_shows_a_link_fail_and_return() -> Result<()> {
    needs_root!();
    let wan = Wan::new(&[Kind::Tunnel, Kind::Direct])?;
    wan.shape(20)?;
    // Pings and BFD come often, and only a cut misses so many. The link stays damped once it is back.
    let rig = Rig::start_in(wan, "--api 8080 --api-read-token token --events eve.json", |policy| {
        (policy.proxy().rule("{ service: tcp/445, wan: proxy, action: allow }"))
            .rule("{ name: outward, to: { port: wan }, service: udp/9, action: deny }")
            .link_key(1, "bfd", "{ interval: 100ms, misses: 50 }")
            .link_key(2, "probe", "{ interval: 50ms, misses: 20 }")
            .link_key(2, "damping", "{ least: 1h }")
    })?;
    let token = std::fs::read_to_string(rig.branch.directory().join("token"))?;
    let get = |path: &str| {
        let (mut curl, url) = (rig.branch.switch.curl(), format!("{ORIGIN}{path}"));
        output_of(curl.args(["-f", "--oauth2-bearer", token.trim(), &url]))
    };
    let proxied = Transfer::download(rig.connect_to(Transport::Tcp, Version::V4, 445)?);
    proxied.wait_for_more(MEGABYTE)?;
    wait_until("both links are measured", || {
        let is_measured = |link: Value| ["delay", "jitter", "loss"].iter().all(|field| link[field].is_number());
        rig.links.iter().all(|link| link.status(&rig.weir).is_ok_and(is_measured))
    })?;

    let (description, status): (Value, Value) = (get("/v1/openapi.json")?.parse()?, get("/v1/wan")?.parse()?);
    schema::fits(&description, &description["components"]["schemas"]["WanStatus"], &status)?;
    let fields = |link: &Value| json!(["kind", "interface", "check", "mtu"].map(|field| &link[field]));
    assert_eq!(fields(&status["links"][0]), json!(["tunnel", "wan-link1", "bfd", 1450]));
    assert_eq!(fields(&status["links"][1]), json!(["direct", "wan2", "probe", 1500]));
    let next_hop = &status["links"][1]["next_hops"][0];
    assert_eq!(next_hop["address"], rig.link(2).address(Side::Far, Version::V4).to_string());
    assert_says(
        &output_of(rig.far.switch.command("ip").args(["link", "show", "wan2"]))?,
        next_hop["mac"].as_str().unwrap(),
    );
    assert_eq!(status["links"][0]["bfd"]["state"], "up");
    assert!(status["proxy"]["open"] == 1 && status["proxy"]["called"] == 1, "{status}");
    wait_until("the links' counters have the download", || {
        let received = |link: Value| link["rx_bytes"].as_u64();
        rig.links.iter().filter_map(|link| received(link.status(&rig.weir).ok()?)).sum::<u64>() > MEGABYTE
    })?;

    // Nothing was sent there, so only the address tells the port.
    assert_eq!(rig.weir.ask("why 10.1.1.2 10.2.0.99 udp/9")?["forecast"]["rule"], "outward");
    assert_eq!(rig.weir.ask("why 10.1.1.2 10.1.1.99 udp/9")?["forecast"]["rule"], "rest");

    let browser = Browser::start(&rig.branch)?;
    rig.link(2).cut()?;
    rig.link(2).wait_for(&rig.weir, "down")?;
    browser.open(&format!("{ORIGIN}/#token={}", token.trim()))?;
    let text = rig.weir.text("wan status")?;
    for words in
        ["wan links 1 of 2 up, link2 down", "wan proxy 1 open, 1 called", "link2 down: silent", "bfd up, every 100ms"]
    {
        assert_says(&text, words);
    }
    assert_says(&rig.weir.text("status")?, "wan links 1 of 2 up, link2 down");
    // The proxy's subflows have the gateways' own addresses, and the map is of hosts.
    let map: Value = serde_json::from_str(&get("/v1/conversations")?)?;
    let services = Vec::from_iter(map["conversations"].as_array().into_iter().flatten().map(|one| &one["services"][0]));
    assert!(!services.is_empty() && services.iter().all(|&service| service != "tcp/4790"), "{map}");
    let metrics = get("/metrics")?;
    for words in [
        r#"weir_wan_link_up{link="link1"} 1"#,
        r#"weir_wan_link_up{link="link2"} 0"#,
        r#"weir_wan_link_state{link="link2",state="down"} 1"#,
        r#"weir_wan_link_failures_total{link="link2"} 1"#,
        r#"weir_wan_link_delay_seconds{link="link1"} "#,
        r#"weir_wan_proxy_connections_total{what="called"} 1"#,
    ] {
        assert_says(&metrics, words);
    }
    for words in ["1 of 2 up", "link1 tunnel · wan-link1 · bfd up", "down: no answer", "Proxy 1 open · 1 called"] {
        browser.wait_for("#wan", words)?;
    }
    assert!(browser.text("#wan tr:first-child td:nth-child(3)")?.contains(" ms"));

    rig.link(2).restore()?;
    browser.wait_for("#wan", "damped for another")?;
    let received = "#wan tr:first-child td:nth-child(6)";
    wait_until("the page has a rate", || {
        browser.text(received).is_ok_and(|it| it.starts_with(|first| matches!(first, '1'..='9')))
    })?;
    assert_eq!(browser.console()?, [""; 0]);

    let changes = || {
        let events = read_events(&rig.branch.directory().join("eve.json")).unwrap_or_default().into_iter();
        Vec::from_iter(
            events.filter(|it| it["event_type"] == "wan" && it["weir"]["link"] == "link2").map(|it| it["weir"].clone()),
        )
    };
    wait_until("the events are written", || changes().last().is_some_and(|last| last["state"] == "damped"))?;
    let port = &status["links"][1]["port"];
    let down = json!({"link": "link2", "port": port, "state": "down", "previous": "up", "cause": "silent"});
    assert!(changes().contains(&down), "{:?}", changes());
    assert_says(&rig.weir.process.output(), "link link2 is down: silent");
    Ok(())
}
