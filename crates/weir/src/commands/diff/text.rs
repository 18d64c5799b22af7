//! The report, for people.

use std::io::{self, Write};

use weir_engine::Reason;
use weir_openflow::printable;

use super::impact::{Affected, Impact, Source};
use super::report::{Change, Example, Exception, Kind, Party, Phrase, Report, Ruling, Setting, Treatment};
use crate::output::counted;

/// Of settings, of changes and of connections. JSON has them all.
const SHOWN: usize = 40;
/// Of the values in a list.
const LISTED: usize = 8;
const WORD_CHARACTERS: usize = 200;

/// Every line is made printable, since names come from files and packets.
pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut paragraphs = vec![some(report.settings.iter().map(setting).collect(), SHOWN)];
    paragraphs.extend(report.changes.iter().take(SHOWN).map(change));
    paragraphs.push(Vec::from_iter(more(report.changes.len(), SHOWN)));
    paragraphs.push(vec![summary(report)]);
    paragraphs.extend(report.connections.iter().map(impact));
    for (at, lines) in paragraphs.iter().filter(|lines| !lines.is_empty()).enumerate() {
        if at > 0 {
            writeln!(out)?;
        }
        lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    }
    Ok(())
}

fn more(count: usize, shown: usize) -> Option<String> {
    (count > shown).then(|| format!("… and {} more; --json lists them", count - shown))
}

fn some(mut lines: Vec<String>, shown: usize) -> Vec<String> {
    let more = more(lines.len(), shown);
    lines.truncate(shown);
    lines.into_iter().chain(more).collect()
}

fn shortened(word: &str) -> String {
    word.char_indices().nth(WORD_CHARACTERS).map_or_else(|| word.into(), |(end, _)| format!("{}…", &word[..end]))
}

fn summary(report: &Report) -> String {
    let count = |kinds: &[Kind]| report.changes.iter().filter(|change| kinds.contains(&change.kind)).count();
    let counts = [
        (count(&[Kind::Denied]), "newly denied"),
        (count(&[Kind::Allowed]), "newly allowed"),
        (count(&[Kind::Verdict, Kind::Treatment]), "treated differently"),
        (report.settings.len(), "in settings"),
    ];
    let total: usize = counts.iter().map(|count| count.0).sum();
    let counts: Vec<_> =
        counts.iter().filter(|count| count.0 > 0).map(|(count, what)| format!("{count} {what}")).collect();
    let found = format!("{}: {}", counted(total, "difference"), counts.join(", "));
    match (total, report.complete) {
        (0, true) => "no difference".into(),
        (0, false) => "incomplete: the comparison reached its bound and found no difference. There may be some".into(),
        (_, true) => found,
        (_, false) => format!("incomplete: the comparison reached its bound. There may be more than these {found}"),
    }
}

fn setting(Setting { key, old, new }: &Setting) -> String {
    let [old, new] = [old, new].map(|value| shortened(value.as_deref().unwrap_or("(not set)")));
    format!("{key}: {old} -> {new}")
}

fn change(Change { kind, old, new, traffic, except, abridged, example }: &Change) -> Vec<String> {
    let title = match kind {
        Kind::Denied => "newly denied",
        Kind::Allowed => "newly allowed",
        Kind::Verdict => "another verdict",
        Kind::Treatment if old.inspect != new.inspect => "inspected differently",
        Kind::Treatment if old.chain != new.chain => "chained differently",
        Kind::Treatment if old.wan.as_ref().zip(new.wan.as_ref()).is_some_and(|(old, new)| old != new) => {
            "routed differently"
        }
        Kind::Treatment => "picked up differently",
    };
    let mut lines = some(traffic.iter().map(|phrases| part(phrases)).collect(), LISTED).into_iter();
    let first = format!("{title}: {}", lines.next().as_deref().unwrap_or("traffic that is too intricate to describe"));
    let mut lines: Vec<_> = [first].into_iter().chain(lines.map(|line| format!("  and      {line}"))).collect();
    if !except.is_empty() {
        lines.push(format!("  except   {}", list(&except.iter().map(exception).collect::<Vec<_>>())));
    }
    lines.extend(abridged.then(|| "  (this description is abridged)".into()));
    lines.push(format!("  was      {}", treatment(old)));
    lines.push(format!("  now      {}", treatment(new)));
    lines.push(format!("  example  {}", connection(example)));
    lines
}

fn list(words: &[String]) -> String {
    let shown: Vec<_> = words.iter().take(LISTED).map(|word| shortened(word)).collect();
    shown.join(", ") + &if words.len() > LISTED { format!(" and {} more", words.len() - LISTED) } else { String::new() }
}

fn part(phrases: &[Phrase]) -> String {
    let values = |words: &[String]| match words {
        [] => "any".into(),
        [_] => list(words),
        _ => format!("[{}]", list(words)),
    };
    let phrase = |Phrase { key, any_of, except }: &Phrase| match except[..] {
        [] => format!("{key} {}", values(any_of)),
        _ => format!("{key} {} except {}", values(any_of), values(except)),
    };
    if phrases.is_empty() { "all traffic".into() } else { phrases.iter().map(phrase).collect::<Vec<_>>().join(", ") }
}

fn exception(Exception { file, rule, line }: &Exception) -> String {
    match rule.as_ref().zip(*line) {
        Some((rule, line)) => format!("what `{rule}` matches ({file}:{line})"),
        None => format!("what only {file} takes for spoofed"),
    }
}

fn ruling(Ruling { verdict, rule, file, line, reason }: &Ruling) -> String {
    let by = rule.as_ref().zip(*line).map(|(rule, line)| format!("`{rule}` ({file}:{line})"));
    match (reason.filter(|&reason| reason != Reason::Rule.name()), by) {
        (Some(reason), _) if reason == Reason::NoRule.name() => format!("{verdict} by default"),
        (Some(reason), Some(by)) => format!("{verdict} as {reason}, under {by}"),
        (Some(reason), None) => format!("{verdict} as {reason}"),
        (None, Some(by)) => format!("{verdict} by {by}"),
        (None, None) => format!("{verdict} without a rule"),
    }
}

fn treatment(Treatment { ruling: own, inspect, chain, wan, midstream, one_way, granted }: &Treatment) -> String {
    let profiles =
        inspect.iter().map(|one| format!("inspect {}{}", one.profile, if one.audit { " (audit)" } else { "" }));
    let leniency = if *one_way { Some("one_way") } else { midstream.then_some("midstream") };
    let way = labelled([("chain", chain.as_ref().map(ToString::to_string)), ("wan", wan.clone())]);
    let rest = way.into_iter().chain(leniency.map(String::from));
    let grant = granted.then(|| "with a grant".into());
    [ruling(own)].into_iter().chain(grant).chain(profiles).chain(rest).collect::<Vec<_>>().join(", ")
}

fn labelled<'a>(entries: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Vec<String> {
    entries.into_iter().filter_map(|(key, value)| Some(format!("{key} {}", value?))).collect()
}

fn connection(example: &Example) -> String {
    let Example { in_port, out_port, from, to, service, app, server_name, class, vlan, at } = example;
    let end = |party: &Party, port: Option<&str>| {
        let Party { address, mac, dhcp_hostname, lldp_name, dns } = party;
        let known = [("port", port.map(String::from)), ("mac", mac.clone())];
        let own = [("dhcp_hostname", dhcp_hostname.clone()), ("lldp_name", lldp_name.clone())];
        let traits = labelled(known.into_iter().chain(own).chain(dns.iter().map(|name| ("dns", Some(name.clone())))));
        if traits.is_empty() { address.to_string() } else { format!("{address} ({})", traits.join(", ")) }
    };
    let ends = format!("{} -> {} {service}", end(from, in_port.as_deref()), end(to, out_port.as_deref()));
    let facts = [("app", app.map(String::from)), ("server_name", server_name.as_deref().map(String::from))];
    let classes = class.iter().map(|class| ("class", Some(class.to_string())));
    let setting = [("vlan", vlan.map(|vlan| vlan.to_string())), ("at", at.clone())];
    [vec![ends], labelled(facts.into_iter().chain(classes).chain(setting))].concat().join(", ")
}

fn impact(Impact { source, compared, denied, allowed, verdict, affected, notes }: &Impact) -> Vec<String> {
    let place = if *source == Source::Capture { "in the capture" } else { "that the switch has open or remembers" };
    let others = if *verdict == 0 { String::new() } else { format!(", {verdict} would get another verdict") };
    let total = counted(*compared as usize, "connection");
    let mut lines = vec![format!("of {total} {place}, {denied} would break and {allowed} would newly pass{others}")];
    let each = some(affected.iter().map(one_affected).collect(), SHOWN);
    lines.extend(each.into_iter().map(|line| format!("  {line}")));
    lines.extend(notes.iter().map(|note| format!("note: {note}")));
    lines
}

fn one_affected(Affected { case, tally }: &Affected) -> String {
    let what = match case.kind {
        Kind::Denied => "breaks",
        Kind::Allowed => "passes",
        Kind::Verdict | Kind::Treatment => "differs",
    };
    let ends = case.from.zip(case.to).map_or("frames of type".into(), |(from, to)| format!("{from} -> {to}"));
    let details = [
        tally.server_name.as_deref().map(shortened),
        (tally.connections > 1).then(|| counted(tally.connections as usize, "connection")),
        tally.open.filter(|&open| open > 0).map(|open| format!("{open} open")),
        tally.packet.map(|number| format!("packet {number}")),
    ];
    let details: String = details.into_iter().flatten().map(|detail| format!(", {detail}")).collect();
    format!("{what:7}  {ends} {}{details}: was {}, now {}", case.service, ruling(&case.old), ruling(&case.new))
}
