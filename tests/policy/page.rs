//! The web page, in a real browser, on a switch with real traffic.

use std::net::SocketAddr;

use anyhow::Result;
use weir_lab::traffic::{Conversation, Session, udp_socket};
use weir_lab::{Host, Lab, RawSocket, assert_says, needs_root, wait_until};
use weir_wire::build::Draft;

use crate::browser::{ARROW_UP, Browser, ENTER};
use crate::frames::Dhcp;
use crate::live::start;
use crate::messages::client_hello;

const ORIGIN: &str = "http://127.0.0.1:8080/";
/// Without dots, spaces or capitals, which a name would lose.
const DEVICE: &str = "<img/src=x/onerror=ran=1>";
const SITE: &str = "<svg/onload=ran=2>";
const MESSAGE: &str = "<img src=//198.18.0.2/x onerror=ran=3>";

const POLICY: &str = "
ports: { desks: { interface: p1 }, servers: { interface: p2, dhcp_server: true }, guests: { interface: p3 } }
groups: { printers: { dhcp_hostname: 'prn-*' } }
inspect:
  ips: { signatures: { rules: page.rules } }
  scans: { vscan: { ports: 5, time: 10m, by: src, policy: quarantine, for: 10m } }
rules:
  - { name: printers, from: printers, action: deny }
  - { name: web, service: tcp/443, app: tls, inspect: ips, action: allow }
  - { name: trial, service: tcp/23, action: deny, audit: true }
  - { name: old, service: tcp/23, action: allow }
  - { name: rest, service: udp/1000-2000, inspect: scans, action: deny }";

fn lease(client: &Host, server: &Host, name: &str) -> Result<()> {
    let dhcp = Dhcp { mac: client.mac(), address: client.ipv4.into(), transaction: 1 };
    let [near, far] = [RawSocket::open(client, "eth0")?, RawSocket::open(server, "eth0")?];
    // A policy wants the grant to have a real source.
    let grant = Draft::udp(SocketAddr::from((server.ipv4, 67)), SocketAddr::from((client.ipv4, 68)));
    let grant = grant.macs(server.mac(), client.mac()).payload(&dhcp.grant(3600)[42..]).finish();
    near.pass_to(&far, &dhcp.request(name))?;
    far.pass_to(&near, &grant)
}

#[test]
fn the_page_shows_the_switch_and_keeps_names_as_text() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (desk, server, guest) = (lab.host(1)?, lab.host(2)?, lab.host(3)?);
    lab.write("page.rules", format!("alert tcp any any -> any any (msg:\"{MESSAGE}\"; content:\"attack\"; sid:1;)\n"))?;
    let mut weir = start(&lab, POLICY, "--api 8080 --api-read-token token --confirm 1h")?;
    lease(&desk, &server, DEVICE)?;
    let web = Session::open(&desk, &server, (server.ipv4, 443).into())?;
    web.exchange(&client_hello(SITE, 300))?;
    web.exchange(b"attack")?;
    let telnet = Session::open(&desk, &server, (server.ipv4, 23).into())?;
    telnet.talk()?;
    for (host, last) in [(&desk, 1003), (&guest, 1006)] {
        let socket = udp_socket(host, host.ipv4, 0)?;
        (1001..=last).try_for_each(|port| socket.send_to(b"?", (server.ipv4, port)).map(drop))?;
    }

    let browser = Browser::start(&lab)?;
    browser.open(ORIGIN)?;
    browser.wait_for("#entrance", "Read token")?;
    browser.press(&format!("wrong{ENTER}"))?;
    browser.wait_for("#trouble", "the token is wrong")?;
    assert_eq!(browser.text("main")?, "");
    let token = std::fs::read_to_string(lab.directory().join("token"))?;
    browser.open(&format!("{ORIGIN}#token={}", token.trim()))?;
    for (panel, words) in [
        ("#state", "Live"),
        ("#notices", "198.18.0.3 is in quarantine"),
        ("#notices", "unless you run weir confirm"),
        ("#tiers", "passed under audit"),
        ("#ports", "desks p1"),
        ("#map", &DEVICE[..16]),
        ("#detectors", "scans vscan p.yaml:7"),
        ("#detectors", "198.18.0.3 6 / 5 198.18.0.1 3 / 5"),
        ("#rules", "9 printers denied 0 0 B"),
        ("#connections", &format!("198.18.0.1 {DEVICE} 198.18.0.2 {SITE} tcp/443 web established")),
        ("#alerts", MESSAGE),
    ] {
        browser.wait_for(panel, words)?;
    }
    assert_eq!(browser.text("#wan")?, "", "only a gateway has this panel");
    assert_eq!(browser.evaluate("location.href")?, ORIGIN);
    let edges = browser.evaluate("[...document.querySelectorAll('.edge')].map(it => it.ariaLabel).join()")?.to_string();
    ["allowed tcp/443", "would drop tcp/23", "denied udp/100"].into_iter().for_each(|edge| assert_says(&edges, edge));
    assert!(!edges.contains("allowed udp"), "what a detector tracks has not passed: {edges}");
    let received = "document.querySelector('#ports td:nth-child(2)').textContent";
    wait_until("a port's rate is above zero", || {
        let is_positive = |rate: &str| rate.starts_with(|digit| matches!(digit, '1'..='9'));
        telnet.talk().is_ok() && browser.evaluate(received).is_ok_and(|it| it.as_str().is_some_and(is_positive))
    })?;

    browser.focus("#map svg")?;
    browser.press(&format!("{ARROW_UP}{ENTER}"))?;
    browser.wait_for("#why", "198.18.0.3 → 198.18.0.2 udp/1001 denied by the rule rest rule p.yaml:13")?;
    assert!(!browser.text("#why")?.contains("allowed"));
    browser.press(&format!("/198.18.0.1 198.18.0.2 tcp/443{ENTER}"))?;
    for words in ["allowed by the rule web", DEVICE, SITE, "to deny"] {
        browser.wait_for("#why", words)?;
    }
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, [onerror], [onload]').length")?, 0);
    assert_eq!(browser.evaluate("typeof ran")?, "undefined");

    browser.focus("#connection-filter")?;
    browser.press("tcp/23")?;
    wait_until("one is left", || browser.text("#connections button").is_ok_and(|services| services == "tcp/23"))?;
    weir.text("confirm")?;
    wait_until("it is confirmed", || browser.text("#notices").is_ok_and(|text| !text.contains("confirm")))?;

    let (requests, console) = (browser.requests(ORIGIN)?, browser.console()?);
    assert!(requests.len() > 20 && requests.iter().all(|url| url.starts_with(ORIGIN)), "{requests:?}");
    assert!(console.iter().all(|line| line.contains("401")), "{console:?}");
    let markup = browser.evaluate("document.body.innerHTML = '<b></b>'").unwrap_err();
    assert_says(&markup.to_string(), "TrustedHTML");

    weir.stop()?;
    browser.wait_for("#trouble", "The switch does not answer. What you see is from")
}
