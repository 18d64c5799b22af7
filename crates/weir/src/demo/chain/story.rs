//! The steps of the chain demo, and what the hosts and the functions must have seen for each to pass.

use std::net::UdpSocket;

use anyhow::Result;
use serde_json::Value;
use weir_lab::output_of;

use super::campus::{Campus, FIREWALL_RULE, NAT_ADDRESS, Switch};
use crate::demo::hosts::Poll;
use crate::demo::network::{Call, LAPTOP, WEB, Wait};
use crate::demo::rules::{self, Rules};
use crate::demo::step::{self, Check, check, text};
use crate::demo::story::PAGE;

const CHAIN: &str = "outbound";
const DOWNLOAD_LINES: usize = 20_000;
const DATAGRAMS: usize = 20;
const DATAGRAM_PORT: u16 = 9;
/// DSCP CS1, as the second byte of an IPv4 header has it.
const MARK: u8 = 0x20;

/// The signatures of alerts about functions.
const CAUGHT: u64 = 900_000_010;
const DIED: u64 = 900_000_011;
const REVIVED: u64 = 900_000_012;

pub const SCENES: [Scene; 8] = [
    Scene { name: "plan", title: "weir finds the functions that need not wait for each other", act: plan },
    Scene { name: "download", title: "The laptop downloads a file through the chain", act: download },
    Scene { name: "firewall", title: "The laptop tries telnet, which only the firewall forbids", act: firewall },
    Scene { name: "findings", title: "The laptop puts a password into a URL", act: findings },
    Scene { name: "one-way", title: "No packet doubles back between the switches", act: one_way },
    Scene { name: "caught", title: "tcpdump's machine starts to mark packets, against its profile", act: caught },
    Scene { name: "fail-open", title: "The IDS is killed, and the policy says to go on without it", act: fail_open },
    Scene { name: "fail-closed", title: "The firewall hangs, and later recovers", act: fail_closed },
];

type Scene = step::Scene<fn(&Campus, &Rules) -> Result<Vec<Check>>>;

fn plan(campus: &Campus, rules: &Rules) -> Result<Vec<Check>> {
    let plan = output_of(rules::weir("chain")?.arg("plan").arg(rules.path()))?;
    // What follows is advice on how many instances to run, and where.
    let plan = plan.split("\nInstances").next().unwrap_or_default().trim_end();
    Ok(vec![
        form(&campus.east, "parallel")?.after(format!("weir chain plan {}", rules.name), plan),
        form(&campus.west, "parallel")?,
    ])
}

fn download(campus: &Campus, _: &Rules) -> Result<Vec<Check>> {
    let file: String = (0..DOWNLOAD_LINES).map(|line| format!("line {line:04x}\n")).collect();
    let answer = format!("HTTP/1.0 200 OK\r\n\r\n{file}");
    let call = Call { request: &["GET /file HTTP/1.0\r\n\r\n"], answer: &answer, ..PAGE };
    let seen = campus.hosts.call(&call, Wait::Patiently)?;
    let is_whole = seen.client_read == answer.as_bytes();
    let verdict = if is_whole { "exactly" } else { "which are not" };
    let is_translated = seen.source == Some(NAT_ADDRESS.into());
    let source = match seen.source {
        Some(source) => {
            format!("was called from {source}, {}the NAT's address", if is_translated { "" } else { "not " })
        }
        None => "saw no connection".into(),
    };
    let mut merged = 0;
    for switch in [&campus.east, &campus.west] {
        merged += switch.status("chains", CHAIN)?["packets"]["merged"].as_u64().unwrap_or(0);
    }
    Ok(vec![
        check("laptop", is_whole, format!("read {} bytes, {verdict} those that were sent", seen.client_read.len())),
        check("web", is_translated, source),
        check("weir", merged > 0, format!("merged the results of parallel branches {merged} times")),
    ])
}

fn firewall(campus: &Campus, _: &Rules) -> Result<Vec<Check>> {
    let accepted = campus.hosts.call(&Call { port: 23, ..PAGE }, Wait::Briefly)?.accepted;
    let (drops, still_works) = (campus.firewall_drops()?, page(campus)?);
    let leaked = campus.tcpdump.process.output().matches(&format!("> {}.23: ", WEB.address())).count();
    Ok(vec![
        check("web", !accepted, if accepted { "accepted the connection" } else { "saw no connection on port 23" }),
        check("fw", drops > 0, format!("counted {drops} for its rule `{FIREWALL_RULE}`")),
        check("tcpdump", leaked == 0, format!("comes after the firewall, and printed {leaked} of those packets")),
        still_works,
    ])
}

fn findings(campus: &Campus, _: &Rules) -> Result<Vec<Check>> {
    const REQUEST: &str = "GET /login?password=sesame HTTP/1.0\r\n\r\n";
    let seen = campus.hosts.call(&Call { request: &[REQUEST], ..PAGE }, Wait::Patiently)?;
    let arrived = seen.server_read == REQUEST.as_bytes();
    let line = campus.hosts.eventually(Wait::Patiently, || {
        Ok(campus.tcpdump.process.output().lines().find(|line| line.contains("password=")).map(str::to_owned))
    })?;
    let printed = match line.as_ref().and_then(|line| Some((line.split_once(": ")?.0, line.rsplit_once(": ")?.1))) {
        Some((ends, request)) => format!("printed \"{ends}: … {request}\""),
        None => "printed no such request".into(),
    };
    let alert = campus.hosts.eventually(Wait::Patiently, || {
        Ok(campus.ids.events()?.into_iter().find(|one| one["event_type"] == "alert"))
    })?;
    let found = alert.map_or(check("ids", false, "raised no alert"), |alert| {
        let (signature, source) = (text(&alert["alert"]["signature"]), text(&alert["src_ip"]));
        let is_laptop = source == LAPTOP.address().to_string();
        let whose = if is_laptop { "the laptop's own address, as before the NAT" } else { "which is not the laptop" };
        check("ids", is_laptop, format!("raised \"{signature}\" about {source}, {whose}"))
    });
    Ok(vec![
        check("web", arrived, if arrived { "read the request" } else { "did not get the request" }),
        check("tcpdump", line.is_some(), printed),
        found,
    ])
}

fn one_way(campus: &Campus, _: &Rules) -> Result<Vec<Check>> {
    const WORDS: [&str; 2] = ["from the laptop to the web server", "from the web server to the laptop"];
    let taps = [campus.west.tap()?, campus.east.tap()?];
    let answered = exchange(campus, WORDS)?;
    let [westward, eastward] = taps.map(|tap| tap.arrived().collect::<Vec<_>>());
    let mut checks = vec![answers(answered)];
    for (what, words, [onward, back]) in
        [("requests", WORDS[0], [&westward, &eastward]), ("replies", WORDS[1], [&eastward, &westward])]
    {
        let [onward, back] = [onward, back].map(|all| all.iter().filter(|frame| holds(frame, words)).count());
        let saw = format!("carried {onward} copies of the {what} onward, and {back} back");
        checks.push(check("link", onward >= DATAGRAMS && back == 0, saw));
    }
    Ok(checks)
}

fn caught(campus: &Campus, _: &Rules) -> Result<Vec<Check>> {
    const WORDS: [&str; 2] = ["to be marked", "an answer"];
    campus.tcpdump.rewrite("ip dscp set cs1")?;
    // The packet that gives it away may be dropped, and TCP sends that again.
    campus.hosts.call(&PAGE, Wait::Patiently)?;
    let alert = alert(campus, &campus.east, "tcpdump", CAUGHT)?;
    let at_server = campus.hosts.tap(WEB)?;
    let answered = exchange(campus, WORDS)?;
    let marked = at_server.arrived().filter(|frame| holds(frame, WORDS[0]) && frame.get(15) == Some(&MARK)).count();
    Ok(vec![
        check("web", marked == DATAGRAMS, format!("got {marked} of {DATAGRAMS} datagrams with the mark on them")),
        answers(answered),
        alert,
        form(&campus.east, "sequential")?,
    ])
}

fn fail_open(campus: &Campus, _: &Rules) -> Result<Vec<Check>> {
    campus.ids.weir.process.signal(libc::SIGKILL)?;
    let alert = alert(campus, &campus.west, "ids", DIED)?;
    Ok(vec![page(campus)?, alert])
}

fn fail_closed(campus: &Campus, _: &Rules) -> Result<Vec<Check>> {
    campus.firewall.set_alive(false)?;
    let died = alert(campus, &campus.east, "fw", DIED)?;
    let accepted = campus.hosts.call(&PAGE, Wait::Briefly)?.accepted;
    let saw = if accepted { "was reached without the firewall" } else { "saw no connection while the firewall hung" };
    campus.firewall.set_alive(true)?;
    let revived = alert(campus, &campus.east, "fw", REVIVED)?;
    Ok(vec![check("web", !accepted, saw), died, revived, page(campus)?])
}

/// Waits for the alert with this signature about a function.
fn alert(campus: &Campus, switch: &Switch, function: &str, signature: u64) -> Result<Check> {
    let is_it = |alert: &Value| alert["signature_id"] == signature && alert["metadata"]["function"][0] == function;
    let alert = campus.hosts.eventually(Wait::Patiently, || {
        Ok(switch.events()?.iter().map(|event| &event["alert"]).find(|alert| is_it(alert)).cloned())
    })?;
    Ok(match alert {
        Some(alert) => check(switch.name, true, format!("alerts: {}", text(&alert["signature"]))),
        None => check(switch.name, false, format!("raised no alert about {function}")),
    })
}

fn form(switch: &Switch, wanted: &str) -> Result<Check> {
    let status = switch.status("chains", CHAIN)?;
    let saw = match status["form"].as_str() {
        Some(form) => format!("runs the chain in its {form} form"),
        None => format!("has no chain named {CHAIN}"),
    };
    Ok(check(switch.name, status["form"] == wanted, saw))
}

fn page(campus: &Campus) -> Result<Check> {
    let works = campus.hosts.call(&PAGE, Wait::Patiently)?.client_read == PAGE.answer.as_bytes();
    Ok(check("laptop", works, format!("gets {} page from the web server", if works { "a" } else { "no" })))
}

/// The laptop sends the first text and the server answers with the second, over and over. Counts the answers.
fn exchange(campus: &Campus, [question, answer]: [&str; 2]) -> Result<usize> {
    let server = campus.hosts.inside(WEB, || UdpSocket::bind(WEB.port(DATAGRAM_PORT)))?;
    let client = campus.hosts.inside(LAPTOP, || UdpSocket::bind(LAPTOP.port(0)))?;
    [&server, &client].iter().try_for_each(|socket| socket.set_nonblocking(true))?;
    let ask = || client.send_to(question.as_bytes(), WEB.port(DATAGRAM_PORT));
    let mut answered = 0;
    ask()?;
    campus.hosts.watch(Wait::Patiently, || {
        if let Ok((_, sender)) = server.recv_from(&mut [0]) {
            server.send_to(answer.as_bytes(), sender)?;
        }
        if client.recv(&mut [0]).is_err() {
            return Ok(Poll::Nothing);
        }
        answered += 1;
        Ok(if answered == DATAGRAMS { Poll::Done } else { ask().map(|_| Poll::Progress)? })
    })?;
    Ok(answered)
}

fn answers(answered: usize) -> Check {
    check("laptop", answered == DATAGRAMS, format!("got answers to {answered} of {DATAGRAMS} datagrams"))
}

fn holds(frame: &[u8], words: &str) -> bool {
    frame.windows(words.len()).any(|window| window == words.as_bytes())
}
