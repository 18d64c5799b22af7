//! An explanation for people.

use std::fmt::{self, Display, Formatter};

use weir_engine::{Reason, port};
use weir_openflow::{port_name, printable, quoted};

use super::{Change, Entry, Explanation, Outcome, Step};

/// Only floods and rules that loop take more steps than this.
const SHOWN_STEPS: usize = 100;
const DAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

impl Display for Explanation {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "packet: {}", self.packet)?;
        self.steps.iter().take(SHOWN_STEPS).try_for_each(|step| writeln!(out, "{step}"))?;
        if self.steps.len() > SHOWN_STEPS {
            writeln!(out, "\n… and {} more steps; --json lists them all", self.steps.len() - SHOWN_STEPS)?;
        }
        let meaning = self.meaning.as_deref().unwrap_or_default();
        match self.verdict {
            Outcome::Forwarded => write!(out, "\nverdict: forwarded to {}", self.destinations().join(", ")),
            Outcome::Dropped => {
                write!(out, "\nverdict: dropped: {meaning} ({})", self.reason.as_deref().unwrap_or_default())
            }
            Outcome::Held => write!(out, "\nverdict: held: {meaning}"),
        }
    }
}

impl Explanation {
    fn destinations(&self) -> Vec<String> {
        let (mut destinations, mut way) = (Vec::new(), String::new());
        for step in &self.steps {
            match step {
                // Each copy of a flood has its own.
                Step::Normal { .. } => way.clear(),
                Step::Chain { chain: Some(chain), .. } => way = format!(" if the chain {chain} passes it"),
                Step::Chain { id, .. } => way = format!(" if there is a chain {id}"),
                Step::Output { port, .. } if !destinations.contains(&(destination(*port) + &way)) => {
                    destinations.push(destination(*port) + &way);
                }
                _ => {}
            }
        }
        destinations
    }
}

impl Display for Step {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Step::Lookup { table, rule: Some(Entry { file, line, text, .. }) } => {
                write!(out, "\ntable {table}: {}:{line}\n    {}", printable(file), printable(text))
            }
            Step::Lookup { table, rule: None } => write!(out, "\ntable {table}: no rule matches"),
            Step::Resume { table, rule } => {
                write!(out, "\nback in table {table}: {}:{}", printable(&rule.file), rule.line)
            }
            Step::Conjunction { id, clauses } => {
                write!(out, "    -> conjunction {id} is satisfied by")?;
                let show = |Entry { file, line, text, .. }: &Entry| {
                    write!(out, "\n       {}:{line}: {}", printable(file), printable(text))
                };
                clauses.iter().try_for_each(show)
            }
            Step::Undecidable { table } => {
                write!(out, "\ntable {table}: a rule needs a header or a fact that the packet lacks")
            }
            Step::Ct { zone, state, committed, invalid } => {
                write!(out, "    -> ct in zone {zone}: {state}{}", if *committed { ", committed" } else { "" })?;
                invalid.iter().try_for_each(|reason| write!(out, ": {}", because(reason)))
            }
            Step::Exec { mark, label } => write!(out, "    -> exec: ct_mark is {mark:#x}, ct_label is {label}"),
            Step::Load { field, value } => write!(out, "    -> {field} is now {value}"),
            Step::Push { field, value } => write!(out, "    -> pushed {value} from {field}"),
            Step::Clone => write!(out, "    -> clone: a copy goes on"),
            Step::Exit => write!(out, "    -> exit: the remaining actions are skipped"),
            Step::Resubmit { in_port, ct } => {
                write!(out, "    -> resubmit")?;
                in_port.iter().try_for_each(|&port| write!(out, ", as if from {}", destination(port)))?;
                write!(out, "{}", if *ct { ", with the tuple that began its connection" } else { "" })
            }
            Step::Learn { rule, known: true } => write!(out, "    -> already learned: {}", printable(rule)),
            Step::Learn { rule, .. } => write!(out, "    -> would learn: {}", printable(rule)),
            Step::FinTimeout { idle_timeout, hard_timeout } => {
                write!(out, "    -> would shorten the rule to idle_timeout={idle_timeout}, hard_timeout={hard_timeout}")
            }
            Step::Facts { app_proto, known } => write!(out, "    -> its connection: {}", known.describe(app_proto)),
            Step::Balance { backend, available, backends } => {
                write!(out, "    -> balance: chose {backend}, with {available} of {backends} backends available")
            }
            Step::Nat { tuple } => write!(out, "    -> nat: now {tuple}"),
            Step::Inspect { action, policy, fired: true, .. } => write!(out, "    -> {action} fires: {policy}"),
            Step::Inspect { action, uninspected: Some(reason), .. } => {
                write!(out, "    -> {action} cannot inspect it: {}", because(reason))
            }
            Step::Inspect { action, .. } => write!(out, "    -> {action} lets it pass"),
            Step::NextHop { address, mac: Some(mac) } => write!(out, "    -> next hop: {address} is at {mac}"),
            Step::NextHop { address, mac: None } => {
                write!(out, "    -> next hop: it would wait for {address} to answer")
            }
            Step::Link { chosen, next_hop, hashed, candidates } => {
                let list = |usable: bool| {
                    let links = candidates.iter().filter(|link| link.usable == usable);
                    links.map(ToString::to_string).collect::<Vec<_>>().join(", ")
                };
                match chosen {
                    Some(link) if *hashed => write!(out, "    -> link: chose {link}, by a hash over {}", list(true))?,
                    Some(link) => write!(out, "    -> link: chose {link}, the first that is usable")?,
                    None => write!(out, "    -> link: there is none for it")?,
                }
                next_hop.iter().try_for_each(|mac| write!(out, "; its next hop is at {mac}"))?;
                let unusable = list(false);
                if unusable.is_empty() { Ok(()) } else { write!(out, "; not usable: {unusable}") }
            }
            Step::CtEnd => write!(out, "    -> ct_end: its connection ends"),
            Step::Normal { port: port::ROUTER, .. } => write!(out, "    -> normal: it is for the router"),
            Step::Quarantined { address } => write!(out, "    -> {address} is in quarantine"),
            Step::Normal { port, flooded: false } => {
                write!(out, "    -> normal: the receiver is at {}", destination(*port))
            }
            Step::Normal { port, .. } => write!(out, "\nnormal floods it: a copy for {}", destination(*port)),
            Step::Queue { queue } => write!(out, "    -> queue: now {queue}"),
            Step::Chain { id, chain: None, .. } => write!(out, "    -> chain: there is no chain {id}"),
            Step::Chain { reverse, chain: Some(chain), .. } => {
                write!(out, "    -> chain{}: {chain}", if *reverse { ", in reverse" } else { "" })
            }
            Step::Clock { minute_of_week: minute } => {
                let day = DAYS[usize::from(minute / (24 * 60)) % DAYS.len()];
                write!(
                    out,
                    "    -> clock: {day} {:02}:{:02}, minute {minute} of the week",
                    minute / 60 % 24,
                    minute % 60
                )
            }
            Step::Route { ttl, mss, fragmented_to } => {
                write!(out, "    -> route: the TTL is now {ttl}")?;
                mss.iter().try_for_each(|mss| write!(out, ", and the MSS {mss}"))?;
                fragmented_to
                    .iter()
                    .try_for_each(|mtu| write!(out, "; it will leave in fragments of up to {mtu} bytes"))
            }
            Step::Reject { port, packet, .. } => write!(out, "    -> answered on {}: {packet}", destination(*port)),
            Step::Output { port, changes, .. } => {
                write!(
                    out,
                    "    -> sent to {}{}",
                    destination(*port),
                    if changes.is_empty() { ", unchanged" } else { "" }
                )?;
                changes.iter().try_for_each(|change| write!(out, "\n         {change}"))
            }
            Step::Verdict { verdict, rule, reason } => {
                write!(out, "    -> {}", verdict.replace('_', " "))?;
                rule.iter().try_for_each(|rule| write!(out, ", by the rule {}", printable(&quoted(rule))))?;
                let mut unusual = reason.iter().filter(|&reason| reason != Reason::Rule.name());
                unusual.try_for_each(|reason| write!(out, ": {}", because(reason)))
            }
            Step::Group { group, kind, bucket: Some(bucket) } => {
                write!(out, "\ngroup {group} ({kind}): bucket {bucket}")
            }
            Step::Group { group, kind, bucket: None } => write!(out, "\ngroup {group} ({kind}): no live bucket"),
            Step::Meter { meter, rate: None, .. } => write!(out, "    -> meter {meter} lets it pass"),
            Step::Meter { meter, rate: Some(rate), remark } => {
                let verb = if remark.is_some() { "remarks" } else { "drops" };
                write!(out, "    -> meter {meter}: its band of rate {rate} {verb} it")
            }
            Step::ActionSet { actions } => write!(out, "\naction set: {}", printable(&actions.join(","))),
            Step::NoOutput { reason } if reason == Reason::IngressPort.name() => {
                write!(out, "    -> not sent back to the port that it came in on")
            }
            Step::NoOutput { reason } => write!(out, "    -> not sent: {}", because(reason)),
        }
    }
}

impl Display for Change {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let [from, to] = [&self.from, &self.to].map(|value| value.as_deref().unwrap_or("none"));
        write!(out, "{}: {from} -> {to}", self.field)
    }
}

fn destination(number: u32) -> String {
    if number == port::FLOOD { "every other port".to_owned() } else { format!("port {}", port_name(number)) }
}

fn because(name: &str) -> String {
    let reason = Reason::ALL.iter().find(|reason| reason.name() == name);
    reason.map_or_else(|| name.to_owned(), |reason| format!("{} ({name})", reason.meaning()))
}
