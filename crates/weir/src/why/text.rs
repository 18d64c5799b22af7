//! An answer for people. Every line goes through `printable`, since names in it come from packets and files.

use std::io::{self, Write};
use std::time::Duration;

use weir_engine::{Outcome, Reason, SECOND};
use weir_facts::Facts;
use weir_openflow::printable;
use weir_wire::numbers::ip;

use super::{Answer, Extent, Forecast, Query, Suggestion, Why};
use crate::history::{self, Covers, Entry, Keeping, Peer, Time};
use crate::output::counted;

impl Why {
    pub fn write(&self, query: &Query, out: &mut dyn Write) -> io::Result<()> {
        let mut paragraphs: Vec<_> = self.answers.iter().map(Answer::lines).collect();
        if self.answers.is_empty() {
            paragraphs.push(self.silence(query));
        }
        paragraphs.splice(..0, self.fabric.as_ref().map(|course| course.lines(query)));
        paragraphs.push(self.notes());
        for (at, lines) in paragraphs.iter().filter(|lines| !lines.0.is_empty()).enumerate() {
            write!(out, "{}", if at == 0 { "" } else { "\n" })?;
            lines.0.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
        }
        Ok(())
    }

    fn silence(&self, Query { client, server, service }: &Query) -> Lines {
        let service = service.as_ref().map(|service| format!(" for {}", service.0)).unwrap_or_default();
        let mut lines = Lines(vec![format!(
            "Nothing was seen between {client} and {server}{service} since {}.",
            when(self.history.since)
        )]);
        for flood in &self.floods {
            let from = match (flood.covers, flood.client.switch_port) {
                (Covers::Port, Some(port)) => format!("port {port}"),
                _ => flood.client.ip.to_string(),
            };
            let (packets, reason) =
                (counted(flood.packets as usize, "packet"), flood.reason.as_deref().unwrap_or("allowed"));
            lines.add(
                "flood",
                format!("it may be among {packets} from {from} ({reason}), the last {}", when(flood.last)),
            );
        }
        match &self.forecast {
            Some(forecast) => {
                lines.add("now", forecast.sentence());
                forecast.assumes.iter().for_each(|assumption| lines.add("", format!("if {assumption}")));
                lines.edits(forecast.verdict, &forecast.edits);
            }
            None => lines.add("now", "under a policy, name one service, such as tcp/443, to hear what it would do; `weir trace` tries any packet"),
        }
        lines
    }

    fn notes(&self) -> Lines {
        let Extent { kept_in, is_live, is_crowded, lost, error, .. } = &self.history;
        let is_silent = self.answers.is_empty();
        let is_own = is_silent && self.fabric.is_none();
        let notes = [
            (self.more > 0).then(|| format!("{} more, and older: name a service to see those.", self.more)),
            self.is_reload_pending.then(|| {
                "The file has been edited and not reloaded. Edits and their lines are for the rules in force.".into()
            }),
            (!is_live).then(|| "This is from the history's file, so it shows no open connections.".into()),
            (is_silent && *is_crowded).then(|| "The history is full, and older entries have made room.".into()),
            (is_silent && *lost > 0)
                .then(|| format!("{} came too fast to be kept.", counted(*lost as usize, "decision"))),
            (is_own && *kept_in == Keeping::RunDir)
                .then(|| "Without --state-dir, a reboot or `weir stop` ends the history.".into()),
            (is_own && *kept_in == Keeping::Memory)
                .then(|| "Without --state-dir, the history ends with an --ephemeral switch.".into()),
            error.as_ref().map(|error| format!("The history is only in memory just now: {error}")),
        ];
        Lines(notes.into_iter().flatten().collect())
    }
}

impl Answer {
    fn lines(&self) -> Lines {
        let entry = &self.entry;
        let mut lines =
            Lines(vec![format!("{} -> {} {}: {}", entry.client.ip, entry.server.ip, self.service, self.headline())]);
        if let Some((file, line)) = entry.file.as_ref().zip(entry.line) {
            let changed = if self.file_changed { ", as it was then: the file has changed since" } else { "" };
            lines.add(
                if entry.rule.is_some() || entry.text.is_some() { "rule" } else { "see" },
                format!("{file}:{line}{changed}"),
            );
            entry.text.iter().for_each(|text| lines.add("", text));
        }
        if let Some((reason, meaning)) =
            entry.reason.as_ref().zip(self.meaning.as_ref()).filter(|_| !is_by_rules(entry))
        {
            lines.add("reason", format!("{reason}: {meaning}"));
        }
        if let Some(chain) = &self.chain {
            let changed = if self.file_changed { ", as the rule is now" } else { "" };
            lines.add("chain", format!("{chain}{changed}; `weir status` counts what its functions drop"));
        }
        for answer in &entry.expired {
            let late = span(entry.last.0.saturating_sub(answer.at.0));
            lines.add(
                "dns",
                format!("{} was resolved to this address, but that answer had expired {late} before", answer.name),
            );
        }
        entry.switch.iter().for_each(|switch| lines.add("switch", switch));
        lines.add("seen", self.count());
        lines.add("client", end(&entry.client, entry.vlan));
        lines.add("server", end(&entry.server, None));
        // A first packet that is dropped has had no chance to show an application.
        let app = entry.app_proto.as_deref().filter(|&app| app != Facts::UNDECIDED || entry.state.is_some());
        if app.is_some() || entry.known != Default::default() {
            let all = entry.known.describe(app.unwrap_or_default());
            lines.add("known", all.strip_prefix("app=,").unwrap_or(&all));
        }
        lines.add("state", self.state());
        lines.add("tier", self.tier());
        self.now.iter().for_each(|now| lines.add("now", now.sentence()));
        lines.edits(entry.verdict, &self.edits);
        lines
    }

    fn headline(&self) -> String {
        let entry = &self.entry;
        let verdict = match entry.verdict {
            Outcome::Allow => "allowed",
            Outcome::Deny if is_by_rules(entry) => "denied",
            Outcome::Deny => "dropped",
            Outcome::Reject => "rejected",
            Outcome::WouldDrop => "would drop (it passed, under audit)",
        };
        // It neither goes on nor has ended under this rule, so its data may have earned it another verdict.
        let was_doubted = entry.verdict == Outcome::Allow
            && entry.app_proto.as_deref() == Some(Facts::UNDECIDED)
            && self.open == 0
            && entry.ended.is_none();
        match (&entry.rule, entry.reason()) {
            (Some(rule), None) if was_doubted => {
                format!("{verdict} by the rule `{rule}`, while its application was undecided")
            }
            (Some(rule), None | Some(Reason::Rule)) => format!("{verdict} by the rule `{rule}`"),
            (None, None) if entry.line.is_none() => format!("{verdict} by flows that have no verdict()"),
            (None, None | Some(Reason::Rule)) => format!("{verdict} by a flow"),
            (_, Some(Reason::NoRule)) => format!("{verdict}: no rule matched"),
            (Some(rule), _) => {
                format!("{verdict} for {}, under the rule `{rule}`", entry.reason.as_deref().unwrap_or_default())
            }
            (None, _) => format!("{verdict} for {}", entry.reason.as_deref().unwrap_or_default()),
        }
    }

    fn count(&self) -> String {
        let entry = &self.entry;
        let tracked = self.open + entry.ended.as_ref().map_or(0, |ended| ended.connections);
        let connections = if entry.verdict.passes() { entry.connections.max(tracked) } else { 0 };
        let counts =
            [(connections, "connection"), (entry.packets, "packet")].into_iter().filter(|(count, _)| *count > 0);
        let mut parts: Vec<_> = counts.map(|(count, noun)| counted(count as usize, noun)).collect();
        parts.push(format!("last {}", when(entry.last)));
        parts.extend(
            (entry.last.0.saturating_sub(entry.first.0) >= SECOND).then(|| format!("first {}", when(entry.first))),
        );
        parts.join(", ")
    }

    fn state(&self) -> String {
        let entry = &self.entry;
        let mut parts = vec![entry.state.clone().unwrap_or("no connection".into())];
        if entry.packets > 0 && entry.protocol == ip::TCP && entry.tcp_flags != 0 {
            let names = ["fin", "syn", "rst", "psh", "ack"].into_iter().enumerate();
            let set: Vec<_> = names.filter(|(bit, _)| entry.tcp_flags >> bit & 1 == 1).map(|(_, name)| name).collect();
            parts[0] += &format!(", {} from the {}", set.join("|"), if entry.is_reply { "server" } else { "client" });
        }
        if let Some(ended) = &entry.ended {
            let handshakes = if entry.protocol == ip::TCP {
                format!(", {} with a handshake", ended.handshakes)
            } else {
                String::new()
            };
            let (all, answered, out, back) =
                (ended.connections, ended.answered, ended.pkts_toserver, ended.pkts_toclient);
            parts.push(format!("{all} ended, {answered} answered{handshakes}, {out} packets out and {back} back"));
        }
        parts.join("; ")
    }

    fn tier(&self) -> String {
        match (self.open, self.entry.verdict.passes()) {
            (0, _) | (_, false) => self.tier.clone(),
            (open, true) => format!("{}: {open} open, {} in the kernel", self.tier, self.open_in_kernel),
        }
    }
}

impl Forecast {
    fn sentence(&self) -> String {
        let verb = match self.verdict {
            Outcome::Allow => "allow it",
            Outcome::Deny => "deny it",
            Outcome::Reject => "reject it",
            Outcome::WouldDrop => "pass it as \"would drop\"",
        };
        match (&self.rule, self.line, self.reason.as_deref()) {
            (Some(rule), Some(line), _) => {
                let chain = self.chain.as_ref().map(|chain| format!(", through the chain {chain}")).unwrap_or_default();
                format!("the policy would {verb}, by the rule `{rule}` at {}:{line}{chain}", self.file)
            }
            (.., Some("spoofed")) => format!("the policy would {verb}: {}", Reason::Spoofed.meaning()),
            _ => format!("the policy would {verb}: no rule matches"),
        }
    }
}

pub(super) struct Lines(pub Vec<String>);

impl Lines {
    pub fn add(&mut self, label: &str, text: impl AsRef<str>) {
        self.0.push(format!("  {label:9}{}", text.as_ref()));
    }

    fn edits(&mut self, verdict: Outcome, edits: &[Suggestion]) {
        for (at, edit) in edits.iter().enumerate() {
            let label = if at > 0 {
                "or"
            } else if verdict == Outcome::Allow {
                "to deny"
            } else {
                "to allow"
            };
            let line = edit.line.map(|line| format!(" (line {line})")).unwrap_or_default();
            self.add(label, format!("{}{line}:", edit.summary));
            self.add("", format!("  {}", edit.yaml));
        }
    }
}

fn is_by_rules(entry: &Entry) -> bool {
    matches!(entry.reason(), Some(Reason::Rule | Reason::NoRule))
}

fn end(peer: &Peer, vlan: Option<u16>) -> String {
    let port = match (&peer.port_name, peer.switch_port) {
        (Some(name), Some(number)) => format!("port {name} ({number})"),
        (_, Some(number)) => format!("port {number}"),
        (_, None) => "port unknown".into(),
    };
    let link = peer.link.as_ref().map(|link| format!("link {link}"));
    [Some(port), link, vlan.map(|vlan| format!("VLAN {vlan}")), peer.mac.clone()]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(", ")
}

fn when(time: Time) -> String {
    let moment = humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + Duration::from_nanos(time.0));
    format!("{moment} ({} ago)", span(history::now().saturating_sub(time.0)))
}

fn span(nanos: u64) -> String {
    match nanos / SECOND {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}
