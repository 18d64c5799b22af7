//! The findings as text or JSON, and the entry for a policy that follows from them.

use std::io::{self, Write};
use std::net::IpAddr;

use serde::Serialize;
use utoipa::ToSchema;
use weir_chain::{Fields, Profile};

use super::Subject;
use super::findings::{DIRECTIONS, Findings, Way};
use super::measure::Speed;
use crate::commands::chain::scalar;
use crate::output::counted;

/// More than so many source addresses are not taken for a NAT's own.
const MOST_ADDRESSES: usize = 8;

#[derive(Serialize, ToSchema)]
pub struct Report {
    function: Option<String>,
    ports: [String; 2],
    requests: Direction,
    replies: Direction,
    /// Both directions' changes, said of a client's packets.
    writes: Vec<&'static str>,
    added: u64,
    answers: u64,
    left_out: u64,
    shows_state: Option<bool>,
    #[schema(value_type = Vec<String>)]
    addresses: Vec<IpAddr>,
    notes: Vec<String>,
    pub violations: Vec<String>,
    /// YAML.
    entry: String,
}

#[derive(Serialize, ToSchema)]
struct Direction {
    #[serde(flatten)]
    way: Way,
    speed: Option<Speed>,
}

impl Report {
    pub(super) fn new(subject: &Subject, findings: Findings, speeds: [Option<Speed>; 2]) -> Self {
        let declared = subject.declared.as_ref();
        let violations = declared.map(|function| findings.violations(&function.profile)).unwrap_or_default();
        let (writes, notes, entry) = (findings.writes().names(), notes(&findings), entry(subject, &findings, &speeds));
        let Findings { ways: [requests, replies], added, answers, left_out, shows_state, addresses, .. } = findings;
        Self {
            function: declared.map(|function| function.name.to_string()),
            ports: subject.interfaces.each_ref().map(ToString::to_string),
            requests: Direction { way: requests, speed: speeds[0] },
            replies: Direction { way: replies, speed: speeds[1] },
            writes,
            added,
            answers,
            left_out,
            shows_state,
            addresses: addresses.into_iter().collect(),
            notes,
            violations,
            entry,
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for (side, direction) in [&self.requests, &self.replies].into_iter().enumerate() {
            let Way { sent, passed, dropped, .. } = direction.way;
            let (name, from, to) = (DIRECTIONS[side], &self.ports[side], &self.ports[1 - side]);
            writeln!(out, "{name}, from {from} to {to}: {sent} sent, {passed} passed, {dropped} dropped")?;
            direction.write(out)?;
        }
        writeln!(out)?;
        self.notes.iter().try_for_each(|note| writeln!(out, "{note}"))?;
        if self.function.is_some() {
            let verdict = if self.violations.is_empty() { "allows all of this." } else { "does not allow this:" };
            writeln!(out, "\nIts profile {verdict}")?;
            self.violations.iter().try_for_each(|violation| writeln!(out, "  {violation}"))?;
        }
        write!(out, "\nfunctions:\n{}", self.entry)
    }
}

impl Direction {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if let Some(first) = &self.way.first_dropped {
            writeln!(out, "  drops    first of {first}")?;
        }
        for change in &self.way.changes {
            let packets = counted(change.packets as usize, "packet");
            writeln!(out, "  changes  {} in {packets}, first of {}", change.field, change.first)?;
        }
        for (verb, bytes) in [("removes", -self.way.growth[0]), ("adds", self.way.growth[1])] {
            if bytes > 0 {
                writeln!(out, "  {verb:8} up to {}", counted(bytes as usize, "byte"))?;
            }
        }
        let Some(speed) = self.speed else {
            return writeln!(out, "  no packet would pass again, so nothing was timed");
        };
        writeln!(out, "  delay    {:.1} us, and {:.1} us at the 99th percentile", speed.delay_us, speed.delay_p99_us)?;
        let bound = if speed.rate_is_lower_bound { "at least " } else { "" };
        writeln!(out, "  rate     {bound}{} packets a second, of {} bytes", speed.rate_pps, speed.frame_bytes)
    }
}

fn notes(findings: &Findings) -> Vec<String> {
    let packets = |count: u64| Some(counted(count as usize, "packet")).filter(|_| count > 0);
    let state = match findings.shows_state {
        Some(true) => "It keeps state: it treats a reply otherwise if no request went before.",
        Some(false) => {
            "It treats a reply alike with or without a request. Other state, such as counters, cannot be seen."
        }
        None => "No reply came through, so nothing is known of its state.",
    };
    let late = findings.ways.iter().map(|way| way.late).sum();
    let notes = [
        packets(findings.added)
            .map(|count| format!("It sent {count} of its own making, so changes and drops above may be wrong.")),
        packets(findings.answers).map(|count| format!("It sent a reset or an ICMP error back for {count}.")),
        packets(late).map(|count| format!("{count} came after the timeout, and so may others that count as dropped.")),
        packets(findings.left_out).map(|count| {
            format!("It was not given {count}: odd, cut off, badly summed, too long, or without a request.")
        }),
        findings.unsupported.map(|version| {
            format!("It passed no {version}. If it will never get any, choose addresses with --between.")
        }),
        Some(state.into()),
        Some("What it reads cannot be seen, and other traffic may make it change or drop more.".into()),
    ];
    notes.into_iter().flatten().collect()
}

/// What was not seen proves nothing, so it never claims less than the declared profile does.
fn entry(subject: &Subject, findings: &Findings, speeds: &[Option<Speed>; 2]) -> String {
    let unknown = Profile { reads: Fields::ALL, stateful: true, ..Profile::default() };
    let declared = subject.declared.as_ref().map(|function| &function.profile);
    let known = declared.unwrap_or(&unknown);
    let mut lines = Vec::new();
    let mut add = |key: &str, value: String, remark: Option<&str>| {
        lines.push(format!("    {key}: {value}{}\n", remark.map_or(String::new(), |remark| format!("  # {remark}"))));
    };
    let is_new = declared.is_none();
    if is_new {
        add("ports", list(subject.interfaces.iter().map(|interface| scalar(&interface.to_string()))), None);
        if let Some(macs) = subject.macs {
            add("macs", list(macs.map(|mac| scalar(&weir_wire::mac::text(mac)))), None);
        }
        if (1..=MOST_ADDRESSES).contains(&findings.addresses.len()) && !findings.is_opaque() {
            add("addresses", list(findings.addresses.iter().map(|address| scalar(&address.to_string()))), None);
        }
    }
    let writes = if findings.is_opaque() { Fields::ALL } else { known.writes | findings.writes() };
    let drops = known.drops || findings.drops();
    let shows_state = findings.shows_state == Some(true) || findings.answers > 0;
    add("reads", list(known.reads.names()), is_new.then_some("not seen; name fewer if you know them"));
    add("writes", list(writes.names()), None);
    add("drops", drops.to_string(), (is_new && !drops).then_some("none seen; true if it ever may"));
    let remark = (is_new && !shows_state).then_some("not seen; false if it remembers, counts and rejects nothing");
    add("stateful", (known.stateful || shows_state).to_string(), remark);
    if known.opaque || findings.is_opaque() {
        add("opaque", "true".into(), None);
    }
    let speeds = || speeds.iter().flatten();
    if let Some(delay) = speeds().map(|speed| speed.delay_us.ceil() as u64).max() {
        add("delay", format!("{delay}us"), None);
    }
    if let Some(slower) = speeds().filter(|speed| speed.rate_pps > 0).min_by_key(|speed| speed.rate_pps) {
        let rate = match slower.rate_pps {
            rate @ ..10_000 => format!("{rate}pps"),
            rate => format!("{}kpps", rate / 1000),
        };
        add("rate", rate, slower.rate_is_lower_bound.then_some("or more: it passed all that could be sent"));
    }
    match &subject.declared {
        Some(function) => format!("  {}:  # keep its other keys\n{}", scalar(&function.name), lines.concat()),
        None => format!("  function:\n{}", lines.concat()),
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}
