//! The five attacks and tests, and what the hosts must have seen for each to pass.
//!
//! Silence alone proves little, since a broken switch is silent too. So each step that blocks something also shows
//! traffic that still passes, and has weir say what it did.

use anyhow::Result;
use serde_json::Value;
use weir_lab::output_of;

use super::Rules;
use super::network::{BURST, BURSTS, Call, DB, INTRUDER, LAPTOP, Network, WEB, Wait, Why};
use super::step::{self, Check, check, text};

pub const PAGE: Call = Call {
    from: LAPTOP,
    to: WEB,
    port: 80,
    request: &["GET / HTTP/1.0\r\n\r\n"],
    answer: "HTTP/1.0 200 OK\r\n\r\nHello from behind the weir.\n",
};
pub const QUERY: Call = Call { from: LAPTOP, to: DB, port: 5432, request: &["select 1;"], answer: "1" };

pub const SCENES: [Scene; 5] = [
    Scene { name: "web", title: "The laptop asks the web server for a page", act: web },
    Scene { name: "lateral", title: "The web server, taken over, tries the database", act: lateral },
    Scene { name: "scan", title: "The intruder scans the web server's ports", act: scan },
    Scene { name: "payload", title: "A request for /etc/passwd comes split over two packets", act: payload },
    Scene { name: "flood", title: "The intruder floods the web server", act: flood },
];

pub type Scene = step::Scene<fn(&mut dyn Network, &Rules) -> Result<Vec<Check>>>;

fn web(network: &mut dyn Network, _: &Rules) -> Result<Vec<Check>> {
    let seen = network.call(&PAGE, Wait::Patiently)?;
    Ok(vec![
        check("web", seen.server_read == PAGE.request.concat().as_bytes(), read(&seen.server_read)),
        check("laptop", seen.client_read == PAGE.answer.as_bytes(), read(&seen.client_read)),
    ])
}

fn lateral(network: &mut dyn Network, rules: &Rules) -> Result<Vec<Check>> {
    let accepted = network.call(&Call { from: WEB, ..QUERY }, Wait::Briefly)?.accepted;
    let saw = if accepted { "accepted the connection" } else { "saw no connection on port 5432" };
    Ok(vec![
        check("db", !accepted, saw),
        denial(network, &Call { from: WEB, ..QUERY }, rules)?,
        still_works(network, &QUERY, "the database")?,
    ])
}

fn scan(network: &mut dyn Network, rules: &Rules) -> Result<Vec<Check>> {
    let was_served = network.call(&Call { from: INTRUDER, ..PAGE }, Wait::Patiently)?.accepted;
    let ports: Vec<u16> = (1..=100).collect();
    let answered = network.scan(INTRUDER, WEB, &ports, PAGE.port)?;
    let found = answered.contains(&PAGE.port);
    let saw = match (was_served, found) {
        (false, _) => "was not even served the page",
        (true, true) => "was served the page, and its scan of 100 ports found port 80 open",
        (true, false) => "was served the page, but its scan of 100 ports never found port 80 open",
    };
    Ok(vec![
        check("intruder", was_served && !found, saw),
        alert(network, rules, "sec_vscan")?,
        still_works(network, &PAGE, "the web server")?,
    ])
}

fn payload(network: &mut dyn Network, rules: &Rules) -> Result<Vec<Check>> {
    let request = &["GET /../../etc/pas", "swd HTTP/1.0\r\n\r\n"];
    let seen = network.call(&Call { request, answer: "HTTP/1.0 200 OK\r\n\r\nroot:x:0:0", ..PAGE }, Wait::Briefly)?;
    let cut = seen.server_read == request[0].as_bytes();
    Ok(vec![
        check("web", cut, read(&seen.server_read) + if cut { " and no more" } else { "" }),
        alert(network, rules, "sec_dpi")?,
        still_works(network, &PAGE, "the web server")?,
    ])
}

fn flood(network: &mut dyn Network, rules: &Rules) -> Result<Vec<Check>> {
    let (arrived, sent) = (network.flood(INTRUDER, WEB, 53)?, BURSTS * BURST);
    Ok(vec![
        check("web", (1..sent / 4).contains(&arrived), format!("received {arrived} of {sent} datagrams")),
        alert(network, rules, "sec_dos")?,
        still_works(network, &PAGE, "the web server")?,
    ])
}

pub fn still_works(network: &mut dyn Network, call: &Call, server: &str) -> Result<Check> {
    let works = network.call(call, Wait::Patiently)?.client_read == call.answer.as_bytes();
    Ok(check("laptop", works, format!("{} answer from {server}", if works { "still gets its" } else { "gets no" })))
}

pub fn verdict(why: &Why, wanted: &str, what: &str, rules: &Rules) -> Check {
    let found = text(&why.answer["verdict"]);
    let done = match found {
        "allow" => "allows",
        "would_drop" => "would drop",
        "" => "has not seen",
        _ => "drops",
    };
    let cause = match why.answer["rule"].as_str() {
        Some(rule) => match why.answer["line"].as_u64() {
            Some(line) => format!(", by rule {rule} at {}:{line}", rules.name),
            None => format!(", by rule {rule}"),
        },
        None if found.is_empty() => String::new(),
        None => ", since no rule allows it".into(),
    };
    check("weir", found == wanted, format!("{done} {what}{cause}"))
}

/// What weir says about a call that was just made. For a flow file, that is a trace of its first packet.
fn denial(network: &mut dyn Network, call @ &Call { from, to, port, .. }: &Call, rules: &Rules) -> Result<Check> {
    if rules.is_policy() {
        let why = network.why(call, "deny")?;
        return Ok(verdict(&why, "deny", "it", rules).explained(why));
    }
    let packet = format!("in_port={},tcp,nw_src={},nw_dst={},tp_dst={port}", from.0, from.address(), to.address());
    let trace: Value = serde_json::from_str(&output_of(rules.command("trace")?.args([&packet, "--json"]))?)?;
    let last_lookup = trace["steps"].as_array().and_then(|steps| steps.iter().rfind(|step| step["step"] == "lookup"));
    let cause = match last_lookup.map(|step| &step["rule"]).filter(|rule| !rule.is_null()) {
        Some(rule) => format!("by {}:{}: {}", rules.name, rule["line"], text(&rule["text"])),
        None => "because no rule matches".into(),
    };
    Ok(check("weir", trace["verdict"] == "dropped", format!("{} {cause}", text(&trace["verdict"]))))
}

fn alert(network: &mut dyn Network, rules: &Rules, detector: &str) -> Result<Check> {
    let Some(event) = network.alert(detector)? else {
        return Ok(check("weir", false, format!("no alert from {detector}")));
    };
    let [action, signature] = ["action", "signature"].map(|field| text(&event["alert"][field]));
    let (source, file, line) = (text(&event["src_ip"]), &rules.name, &event["weir"]["line"]);
    Ok(check(
        "weir",
        action == "blocked",
        format!("{action} by {detector} at {file}:{line}: {signature} from {source}"),
    ))
}

/// Quotes the first line.
fn read(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).lines().next().map_or("read nothing".into(), |line| format!("read {line:?}"))
}
