//! The portal, in a real browser and behind a proxy, with real connections.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use weir_lab::traffic::{Conversation, Session, wait_for_ping};
use weir_lab::{Authority, Host, Namespace, Network, needs_root, output_of, wait_until};

use crate::browser::{Browser, ENTER};

const WEIR: &str = env!("CARGO_BIN_EXE_weir");
const PASSWORD: &str = "correct&horse";
const POLICY: &str = r#"version: 1
fabric: { switches: { left: { dpid: 1 }, right: { dpid: 2 } } }
ports: { hosts: { interface: 'p*' } }
portal: { title: "<b>Acme</b>", groups: [finance, bosses] }
rules:
  - { service: icmp, action: allow }
  - name: 'wiki"><i>'
    description: <img src=x onerror=ran=1>
    service: tcp/80
    action: allow
    offer: { users: any, for: 8h }
  - { name: erp, service: tcp/443, action: allow, offer: { users: finance, for: 1h, approval: bosses } }
expect:
  - { service: tcp/443, is: deny }
  - { service: tcp/443, granted: erp, is: allow, rule: erp }
  - { service: tcp/80, granted: erp, is: deny }
"#;

fn add_user(network: &Network, words: &str) -> Result<String> {
    let file = std::fs::File::open(network.lab.write("password", PASSWORD)?)?;
    output_of(network.command(&format!("controller user add {words} --name c1")).stdin(file))
}

fn acts(network: &Network) -> Result<String> {
    let log = network.ask("c1", "controller audit")?;
    let acts = log["entries"].as_array().into_iter().flatten().filter_map(|entry| entry["act"].as_str());
    Ok(Vec::from_iter(acts).join(" "))
}

/// The whole answer, with its head.
fn curl(from: &Namespace, arguments: &[&str]) -> Result<String> {
    output_of(from.curl().arg("-i").args(arguments))
}

fn between<'a>(text: &'a str, start: &str, end: char) -> Result<&'a str> {
    text.split_once(start).and_then(|(_, rest)| rest.split(end).next()).with_context(|| format!("no {start} in {text}"))
}

fn assert_says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "not all of {parts:?} are in {text}");
}

#[test]
fn people_sign_in_ask_and_approve_in_a_browser() -> Result<()> {
    needs_root!();
    let network = Network::new(WEIR)?;
    network.lab.write("weir.yaml", POLICY)?;
    let exposed = output_of(&mut network.command("controller weir.yaml --portal 192.0.2.1:8080")).unwrap_err();
    assert_says(&exposed.to_string(), &["beyond loopback"]);
    let controller = network.controller(1, "weir.yaml --portal 8080")?;
    add_user(&network, "Ann --group finance,bosses")?;
    add_user(&network, "bob --group bosses")?;
    assert_says(&add_user(&network, "cy --group sales").unwrap_err().to_string(), &["has no group"]);

    let browser = Browser::start(&network.lab)?;
    let click = |selector: &str| browser.focus(selector).and_then(|()| browser.press(ENTER));
    let sign_in = |name: &str, password: &str| {
        browser.wait_for("#entrance", "Sign in")?;
        browser.focus("[name=name]")?;
        browser.press(&format!("{name}\u{e004}{password}{ENTER}"))
    };
    browser.open("http://127.0.0.1:8080/")?;
    sign_in("ann", "wrong")?;
    browser.wait_for("#notice", "name or the password is wrong")?;
    sign_in("ann", PASSWORD)?;
    browser.wait_for("#services", r#"wiki"><i> <img src=x onerror=ran=1> Off"#)?;
    assert_eq!(browser.text("h1")?, "<b>Acme</b>");
    assert_eq!(browser.evaluate("document.cookie + document.querySelectorAll('img, i').length")?, "0");
    click("#services li:first-child button")?;
    browser.wait_for("#services .on", "On for another")?;
    click("#services li:last-child button")?;
    browser.wait_for("#services .waiting", "Waiting for approval")?;
    assert_eq!(browser.text("#waiting")?, "", "her own request is not hers to decide");

    // The next master knows the session, the grant and the request.
    controller.crash()?;
    let _controller = network.controller(1, "weir.yaml --portal 8080")?;
    click("header button")?;
    sign_in("bob", PASSWORD)?;
    browser.wait_for("#waiting", "erp Asked for 1 hour, for ann at 127.0.0.1")?;
    assert!(!browser.text("#services")?.contains("erp"));
    click("#waiting button")?;
    browser.wait_for("#approved", "On for another")?;
    assert_eq!(network.ask("c1", "controller grants")?["grants"][1]["approver"], "bob");
    output_of(&mut network.command("controller user del bob --name c1"))?;
    click("#approved button")?;
    browser.wait_for("#entrance", "Sign in")?;
    assert_eq!(acts(&network)?, "user_added user_added granted requested approved user_removed");
    assert!(browser.console()?.iter().all(|line| line.contains("403")), "the page has broken its own policy");
    Ok(())
}

#[test]
fn forms_are_protected_and_guesses_limited() -> Result<()> {
    needs_root!();
    let network = Network::new(WEIR)?;
    network.lab.write("weir.yaml", POLICY)?;
    Authority::new(&network.lab, "ca")?.issue("portal", "IP:127.0.0.1")?;
    let _controller =
        network.controller(1, "weir.yaml --portal 8443 --portal-cert portal.pem --portal-key portal.key")?;
    add_user(&network, "ann")?;
    let ca = network.lab.directory().join("ca.pem").display().to_string();
    let fetch = |path: &str, more: &[&str]| {
        curl(&network.lab.switch, &[&["--cacert", &ca, &format!("https://127.0.0.1:8443/{path}")], more].concat())
    };
    let page = fetch("", &[])?;
    assert_says(
        &page,
        &["__Host-weir=", "HttpOnly; SameSite=Lax; Secure", "default-src 'none'", "frame-ancestors 'none'"],
    );
    let (cookie, token) = (between(&page, "set-cookie: ", ';')?, between(&page, r#"name="token" value=""#, '"')?);
    let sign_in = |name: &str, password: &str, more: &[&str]| {
        let (form, password) = (format!("token={token}&name={name}"), format!("password={password}"));
        fetch("sign-in", &[&["-d", &form, "--data-urlencode", &password], more].concat())
    };
    assert_says(&sign_in("ann", PASSWORD, &[])?, &[" 403 ", "out of date"]);
    assert_says(
        &sign_in("ann", PASSWORD, &["-b", cookie, "-H", "Origin: https://other.example"])?,
        &[" 403 ", "another site"],
    );
    assert_says(&fetch("", &["-H", "X-Forwarded-User: ann", "-H", "X-Forwarded-For: 10.0.0.1"])?, &["Sign in"]);

    let body = |answer: String| answer.split_once("\r\n\r\n").map(|(_, body)| body.to_owned());
    for attempt in 1..=6 {
        let [known, unknown] = ["ann", "nobody"].map(|name| sign_in(name, "guess", &["-b", cookie]).unwrap());
        assert_says(&known, &[if attempt <= 5 { " 403 " } else { " 429 " }]);
        assert_eq!(body(known), body(unknown));
    }
    assert_says(&sign_in("ann", PASSWORD, &["-b", cookie])?, &[" 429 "]);
    let welcome = sign_in("ann", PASSWORD, &["-b", cookie, "--interface", "127.0.0.2"])?;
    let session = between(&welcome, "set-cookie: ", ';')?;
    assert_says(&fetch("", &["-b", cookie])?, &["Sign in"]);
    let page = fetch("", &["-b", session])?;
    let form = |token| format!("token={token}&rule=erp&seconds=60");
    let (stale, own) = (form(token), form(between(&page, r#"name="token" value=""#, '"')?));
    assert_says(&fetch("request", &["-b", session, "-d", &stale])?, &[" 403 ", "out of date"]);
    assert_says(&fetch("request", &["-b", session, "-d", &own])?, &[" 403 ", "not offered to you"]);

    // A grant that a policy has withdrawn stays away, however soon the offer returns.
    assert_says(&fetch("request", &["-b", session, "-d", &own.replace("=erp&", "=wiki%22%3E%3Ci%3E&")])?, &[" 303 "]);
    for policy in [&POLICY.replace("users: any", "users: finance"), POLICY] {
        network.lab.write("weir.yaml", policy)?;
        // It fails, since no switch is there.
        network.command("reload --name c1").output()?;
    }
    assert_says(&fetch("sign-out", &["-b", session, "-d", &own])?, &[" 303 "]);
    assert_says(&fetch("", &["-b", session])?, &["Sign in"]);
    assert_eq!(acts(&network)?, "user_added granted withdrawn");
    let misplaced = output_of(&mut network.command("connections --name c1")).unwrap_err();
    assert_says(&misplaced.to_string(), &["this is a controller"]);
    Ok(())
}

/// Whether neither end hears the other any more.
fn is_cut(session: &Session) -> bool {
    let [near, far] = session.ends();
    [(near, far), (far, near)].into_iter().all(|(mut from, mut to): (&TcpStream, &TcpStream)| {
        to.set_read_timeout(Some(Duration::from_millis(150))).unwrap();
        from.write_all(b"?").is_ok() && to.read(&mut [0; 64]).is_err()
    })
}

#[test]
fn the_end_of_a_grant_cuts_its_connections() -> Result<()> {
    needs_root!();
    let mut network = Network::new(WEIR)?;
    network.weir("left", 1, "").stock("right", 2).link("left", "right")?;
    let [a, b, c, d] =
        [(1, "left"), (2, "left"), (3, "right"), (4, "right")].map(|(number, at)| network.host(number, at).unwrap());
    network.lab.write("weir.yaml", POLICY.replace(r#"'wiki"><i>'"#, "wiki"))?;
    let _controller = network.controller(1, "weir.yaml --portal 8080 --portal-proxy 127.0.0.1")?;
    network.start(1)?;
    [&b, &c, &d].iter().try_for_each(|host| wait_for_ping(&a, host.ipv4))?;

    // As a proxy passes it on, behind what the visitor has claimed.
    let post = |host: &Host, path: &str, fields: &str| {
        let forwarded = format!("X-Forwarded-For: {}, {}", b.ipv4, host.ipv4);
        let head =
            ["-H", "X-Forwarded-User: ann@example.org", "-H", "X-Forwarded-Groups: staff, finance", "-H", &forwarded];
        let page = curl(&network.lab.switch, &[&head[..], &["http://127.0.0.1:8080/"]].concat())?;
        let form = format!("token={}&{fields}", between(&page, r#"name="token" value=""#, '"')?);
        let (cookie, url) = (between(&page, "set-cookie: ", ';')?, format!("http://127.0.0.1:8080/{path}"));
        let rest = [&head[..], &["-b", cookie, "-d", &form, &url]].concat();
        let stranger = curl(&network.lab.switch, &[&rest[..], &["--interface", "127.0.0.2"]].concat());
        assert!(stranger.is_err() || stranger?.contains("only through its proxy"));
        assert_says(&curl(&network.lab.switch, &rest)?, &[" 303 "]);
        anyhow::Ok(())
    };
    let is_closed = |client: &Host, server: &Host| {
        let attempt =
            client.enter(|| TcpStream::connect_timeout(&(server.ipv4, 80).into(), Duration::from_millis(150)));
        attempt.is_ok_and(|attempt| attempt.is_err_and(|error| error.kind() == std::io::ErrorKind::TimedOut))
    };
    let open = |client: &Host, server: &Host, seconds: u32| {
        post(client, "request", &format!("rule=wiki&seconds={seconds}"))?;
        wait_until("the grant holds", || !is_closed(client, server))?;
        let session = Session::open(client, server, (server.ipv4, 80).into())?;
        session.copy(300_000).map(|()| session)
    };
    let first_grant = || -> Result<Value> { Ok(network.ask("c1", "controller grants")?["grants"][0]["id"].take()) };
    assert!(is_closed(&a, &b));

    // On weir alone, on Open vSwitch alone, and across both.
    let (on_weir, on_stock) = (open(&a, &b, 600)?, open(&c, &d, 600)?);
    assert!(is_closed(&b, &a) && is_closed(&d, &c));
    post(&a, "end", &format!("grant={}", first_grant()?))?;
    wait_until("it is cut by hand", || is_cut(&on_weir))?;
    on_stock.talk()?;
    output_of(&mut network.command("controller user del ann@example.org --name c1"))?;
    wait_until("it is cut with its user", || is_cut(&on_stock))?;
    let across = open(&a, &d, 600)?;
    output_of(&mut network.command(&format!("controller grants revoke {} --name c1", first_grant()?)))?;
    wait_until("it is cut by the administrator", || is_cut(&across))?;

    // The grant is made short once its connection is open, so a slow machine cannot miss it.
    let last = open(&d, &a, 600)?;
    network.lab.write("weir.yaml", POLICY.replace(r#"'wiki"><i>'"#, "wiki").replace("8h", "2s"))?;
    output_of(&mut network.command("reload --name c1"))?;
    wait_until("it has expired", || acts(&network).is_ok_and(|acts| acts.ends_with("expired")))?;
    wait_until("it is cut by the clock", || is_cut(&last))?;
    assert_eq!(acts(&network)?, "granted granted ended revoked user_removed granted revoked granted expired");
    Ok(())
}
