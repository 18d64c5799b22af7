//! The file, from its first comment to its last test.

use std::fmt::{self, Display, Formatter};

use weir_engine::SECOND;
use weir_wire::numbers::ether;

use super::draft::Draft;
use super::examples::Example;
use super::kept::Kept;
use super::sift::Sifted;
use super::tally::{Course, Learner};
use super::yaml::{Yaml, key_of, write_comment};
use super::{Amount, LeftOut, Watched};
use crate::Ranges;

/// Of scans, of what each has found, and of failures.
const SHOWN: usize = 5;
/// More types than this are damaged frames, and the rarest are left out.
const MAX_FRAME_TYPES: usize = 16;
const FRAME_TYPES: [(u16, &str); 10] = [
    (ether::NO_TYPE, "spanning tree and other LLC"),
    (ether::RARP, "RARP"),
    (ether::MPLS, "MPLS"),
    (0x8809, "LACP"),
    (0x8863, "PPPoE discovery"),
    (0x8864, "PPPoE"),
    (0x888e, "802.1X"),
    (0x8892, "PROFINET"),
    (0x88cc, "LLDP"),
    (0x88f7, "PTP"),
];

pub struct Document<'a> {
    pub learner: &'a Learner,
    pub watched: Watched<'a>,
    pub sifted: &'a Sifted,
    pub left_out: LeftOut,
    pub kept: &'a Kept,
    pub draft: &'a Draft<'a>,
    pub examples: &'a [Example],
}

impl Display for Document<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Self { kept, draft, .. } = self;
        self.write_preface(out)?;
        self.write_left_out(out)?;
        writeln!(out, "version: 1")?;
        if matches!(self.watched, Watched::Switch(_)) {
            Yaml::text("audit").write(out, 0, "mode:", "drops nothing yet. Take this line out to enforce the rules")?;
        }
        if !self.sifted.resolvers.is_empty() {
            let resolvers = Yaml::List(self.sifted.resolvers.iter().map(Yaml::text).collect());
            resolvers.write(out, 0, "resolvers:", "only their answers give names to addresses")?;
        }
        self.write_non_ip(out)?;
        for (key, value) in &kept.sections {
            match value {
                Yaml::Map(entries) if !entries.is_empty() => {
                    section(out, key, entries.iter().map(|(name, value)| (key_of(name), value, "")))?;
                }
                Yaml::List(items) if items.iter().any(|item| matches!(item, Yaml::Map(_))) => {
                    section(out, key, items.iter().map(|item| ("-".into(), item, "")))?;
                }
                _ => value.write(out, 0, &key_of(key), "")?,
            }
        }
        let groups = draft.groups.iter().map(|group| (key_of(&group.name), &group.value, &*group.comment));
        section(out, "groups", kept.groups.iter().map(|(name, value)| (key_of(name), value, "")).chain(groups))?;
        let services = kept.services.iter().map(|(name, value)| (name, value)).chain(&draft.services);
        section(out, "services", services.map(|(name, value)| (key_of(name), value, "")))?;
        writeln!(out, "\nrules:{}", if draft.rules.is_empty() { " []  # nothing was seen to work" } else { "" })?;
        for rule in &draft.rules {
            rule.value.write(out, 2, "-", &rule.comment)?;
        }
        section(out, "expect", self.examples.iter().map(|example| ("-".into(), &example.value, example.comment)))
    }
}

impl Document<'_> {
    fn write_preface(&self, out: &mut Formatter) -> fmt::Result {
        let total = self.learner.total;
        let seconds = total.last.saturating_sub(total.first).div_ceil(SECOND).max(1);
        let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
        let (unit, noun) = units.into_iter().find(|(unit, _)| seconds >= 2 * unit).unwrap_or((1, "second"));
        let span = counted(seconds / unit, noun);
        let source = if let Watched::Captures(name) = self.watched { name } else { "the running switch" };
        let seen = counted(total.amount.connections, "connection");
        write_comment(out, "", &format!("Learned by weir from {source}: {seen} in {span}."))?;
        write_comment(
            out,
            "",
            "It allows what was seen to work, wanted or not, and knows nothing of what is rarer. Read every rule.",
        )?;
        let uses = &self.sifted.uses;
        let notes = [
            (
                uses.iter().any(|used| used.midstream),
                "`midstream: true` marks rules with connections that were running before the watching began. It lets TCP \
                 pass without a handshake, so take it out once those have ended.",
            ),
            (
                uses.iter().any(|used| used.one_way),
                "`one_way: true` marks rules whose answers took another path. Take it out if both directions cross weir.",
            ),
            (
                self.draft.has_server_names,
                "`server_name` stands where no DNS lookup was seen. It is only the client's word, so it is held to the \
                 networks in which the servers were.",
            ),
            (
                self.kept.doubts_dhcp,
                "DHCP names are not used, since no port has `dhcp_server: true`. Add that, and learn again.",
            ),
            (
                matches!(self.watched, Watched::Switch(None)),
                "The switch runs a flow file, so add `ports` before you run this.",
            ),
        ];
        for (_, note) in notes.iter().filter(|(applies, _)| *applies) {
            writeln!(out, "#")?;
            write_comment(out, "", note)?;
        }
        if !self.kept.lost.is_empty() {
            writeln!(out, "#")?;
            let lost = listed(self.kept.lost.iter(), 2 * SHOWN);
            write_comment(
                out,
                "",
                &format!("Rules in force that deny, inspect or choose a queue or a link are not carried over: {lost}."),
            )?;
        }
        Ok(())
    }

    fn write_left_out(&self, out: &mut Formatter) -> fmt::Result {
        let (Sifted { scans, failures, .. }, left_out) = (self.sifted, self.left_out);
        if left_out == LeftOut::default() {
            return Ok(());
        }
        writeln!(out, "#\n# No rule was written for:")?;
        let heading = |out: &mut Formatter, what: &str, Amount { connections, packets }| match (connections, packets) {
            (0, 0) => Ok(()),
            (0, _) => writeln!(out, "#   {what}: {}", counted(packets, "packet")),
            _ => writeln!(out, "#   {what}: {}, {}", counted(connections, "connection"), counted(packets, "packet")),
        };
        let more = |out: &mut Formatter, all: usize| match all.saturating_sub(SHOWN) {
            0 => Ok(()),
            more => writeln!(out, "#     and {more} more"),
        };
        heading(out, "Scans", left_out.scans)?;
        for scan in scans.iter().take(SHOWN) {
            let (services, hosts) = (counted(scan.services as u64, "service"), counted(scan.hosts as u64, "host"));
            let found = listed(scan.found.iter().map(|(server, service)| format!("{server} {service}")), 3);
            // A scan that resets each handshake may have found ports all the same.
            let outcome = if found.is_empty() { "connected to none".into() } else { format!("found {found}") };
            writeln!(out, "#     {} tried {services} on {hosts}, and {outcome}", scan.source)?;
        }
        more(out, scans.len())?;
        heading(out, "Failed attempts and stray answers", left_out.failed)?;
        for failure in failures.iter().take(SHOWN) {
            let fate = match failure.course {
                Course::Refused => "refused",
                Course::Stray => "no start was seen",
                _ => "no answer",
            };
            let times = match failure.amount.connections {
                0 | 1 => String::new(),
                many => format!(", {}", counted(many, "time")),
            };
            writeln!(out, "#     {} to {} {}{times}: {fate}", failure.client, failure.server, failure.service)?;
        }
        more(out, failures.len())?;
        heading(out, "What the policy in force refuses", left_out.denied)?;
        heading(out, "What is past the limits of learning", left_out.over_limit)?;
        if left_out.invalid > 0 {
            let mut reasons: Vec<_> = self.learner.invalid.iter().collect();
            reasons.sort_by_key(|(_, packets)| std::cmp::Reverse(**packets));
            let reasons = listed(reasons.iter().map(|(reason, packets)| format!("{reason} {packets}")), 4);
            writeln!(out, "#   What no policy passes: {} ({reasons})", counted(left_out.invalid, "packet"))?;
        }
        Ok(())
    }

    fn write_non_ip(&self, out: &mut Formatter) -> fmt::Result {
        let is_type = |kind: u16| {
            kind >= ether::NO_TYPE
                && ![ether::IPV4, ether::ARP, ether::IPV6, ether::VLAN, ether::SERVICE_VLAN].contains(&kind)
        };
        let mut seen: Vec<_> = self.learner.frames.iter().filter(|(kind, _)| is_type(**kind)).collect();
        seen.sort_by_key(|(_, frames)| std::cmp::Reverse(**frames));
        seen.truncate(MAX_FRAME_TYPES);
        let kinds = seen.iter().map(|(kind, _)| u128::from(**kind)..=u128::from(**kind));
        let all = kinds.collect::<Ranges>().union(&self.kept.non_ip);
        let written = |kind: u128| if kind == ether::NO_TYPE.into() { "llc".into() } else { format!("{kind:#06x}") };
        let comment = seen.iter().map(|&(&kind, &frames)| {
            let name = FRAME_TYPES.iter().find(|known| known.0 == kind).map(|known| known.1.into());
            format!("{} of {}", counted(frames, "frame"), name.unwrap_or(written(kind.into())))
        });
        let value = match all.contains(ether::IPV4.into()) {
            _ if all.is_empty() => return Ok(()),
            true => Yaml::text("any"),
            false => Yaml::List(all.iter().flatten().map(written).map(Yaml::Text).collect()),
        };
        value.write(out, 0, "non_ip:", &listed(comment, SHOWN))
    }
}

/// Each entry has its key or dash, its value and its comment. Without any, nothing is written.
fn section<'a>(
    out: &mut Formatter,
    key: &str,
    entries: impl Iterator<Item = (String, &'a Yaml, &'a str)>,
) -> fmt::Result {
    for (at, (head, value, comment)) in entries.enumerate() {
        if at == 0 {
            writeln!(out, "\n{key}:")?;
        }
        value.write(out, 2, &head, comment)?;
    }
    Ok(())
}

pub fn counted(count: u64, noun: &str) -> String {
    let digits = count.to_string().into_bytes();
    let groups: Vec<_> = digits.rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{} {noun}{}", groups.join(","), if count == 1 { "" } else { "s" })
}

/// The first few, and how many more there are.
pub fn listed(items: impl ExactSizeIterator<Item = impl Display>, most: usize) -> String {
    let more = items.len().saturating_sub(most);
    let shown = items.take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}
