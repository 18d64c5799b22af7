//! Values, as a policy would write them.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;

use indexmap::IndexMap;
use weir_facts::{App, Facts, Subject};

use super::diagram::Label;
use super::space::{APP, AXES, List, SCALARS, Space, is_many};
use crate::parse::{DAYS, MINUTES_IN_DAY, NAME_KEYS, WITH_PORTS, WITHOUT_PORTS};
use crate::{Axis, PortId, Ranges, mac_name};

type Step = (usize, Label);

impl Space<'_> {
    /// A box that is about one key of a rule. Any of the words may hold.
    pub fn spell(&self, path: &[Step]) -> Vec<String> {
        match *path {
            [] => vec!["any".into()],
            [(variable, label)] if variable < SCALARS && group_key(variable).is_none_or(|key| key == "net") => {
                self.values(variable, self.sets.values(label))
            }
            _ => vec![self.group(path)],
        }
    }

    /// Of a path about one subject: lists that must each match, and patterns that must not.
    pub fn patterns(&self, path: &[Step]) -> (Vec<Vec<String>>, Vec<String>) {
        let lists = |matches| {
            let steps = path.iter().filter(move |step| self.sets.values(step.1).contains(1) == matches);
            steps.map(|step| &self.lists[step.0 - SCALARS]).collect::<Vec<_>>()
        };
        let (mut needed, mut barred) = (lists(true), lists(false));
        let subject = self.lists[path[0].0 - SCALARS].subject;
        let text = |one: &weir_facts::Condition| one.pattern.as_str().to_owned();
        let all_barred: foldhash::HashSet<_> = barred.iter().flat_map(|list| list.patterns).map(text).collect();
        let left = |list: &&List| -> Vec<String> {
            list.patterns.iter().map(text).filter(|pattern| !all_barred.contains(pattern)).collect()
        };
        let is_literal = |pattern: &String| !is_many(subject) && !pattern.contains(['*', '?']);
        let matches = |list: &List, name: &str| {
            let mut facts = Facts::default();
            facts.insert(subject, name);
            list.patterns.iter().any(|one| one.holds(&facts))
        };
        if let Some(mut names) = needed.iter().map(left).find(|list| list.iter().all(is_literal)) {
            names.retain(|name| {
                needed.iter().all(|list| matches(list, name)) && !barred.iter().any(|list| matches(list, name))
            });
            return (vec![names], Vec::new());
        }
        if !self.kinds[&subject].is_partial {
            for at in (0..needed.len()).rev() {
                if (0..needed.len()).any(|other| other != at && needed[other].kinds.is_within(&needed[at].kinds)) {
                    needed.remove(at);
                }
            }
            barred.retain(|list| is_many(subject) || needed.iter().all(|other| other.kinds.meets(&list.kinds)));
        }
        let mut barred: BTreeSet<_> = barred.iter().flat_map(|list| list.patterns).map(text).collect();
        barred.retain(|pattern| !is_literal(pattern) || needed.iter().all(|list| matches(list, pattern)));
        (needed.iter().map(left).collect(), barred.into_iter().collect())
    }

    /// A map with the keys of a group.
    fn group(&self, path: &[Step]) -> String {
        let (mut needed, mut barred) = (Vec::new(), Vec::new());
        let (numbers, names) = path.split_at(path.partition_point(|step| step.0 < SCALARS));
        for &(variable, label) in numbers {
            let (key, values) = (group_key(variable).unwrap_or_default(), self.sets.values(label));
            let others = self.sets.values(self.sets.domain(variable)).without(values);
            let [own, others] = [values, &others].map(|values| self.values(variable, values));
            let is_open =
                if key == "port" { values.contains(PortId::OTHER.0.into()) } else { others.len() < own.len() };
            if is_open { barred.push((key, others)) } else { needed.push((key, own)) }
        }
        let subject = |step: &Step| self.lists[step.0 - SCALARS].subject;
        for steps in names.chunk_by(|one, other| subject(one) == subject(other)) {
            let is_source = |key: &&(_, _)| matches!(subject(&steps[0]), Subject::Name(_, source) if source == key.1);
            let (key, (lists, patterns)) =
                (NAME_KEYS.iter().find(is_source).map_or("", |key| key.0), self.patterns(steps));
            needed.extend(lists.into_iter().map(|list| (key, list)));
            barred.extend((!patterns.is_empty()).then_some((key, patterns)));
        }
        let entry =
            |(key, values): &(&str, Vec<String>)| format!("{key}: {}", list(values.iter().map(|one| scalar(one))));
        let (mut entries, mut repeated) = (Vec::new(), Vec::new());
        for same in needed.chunk_by(|one, other| one.0 == other.0) {
            entries.push(entry(&same[0]));
            repeated.extend(&same[1..]);
        }
        for (key, maps) in [("all", repeated), ("none", barred.iter().collect())] {
            if !maps.is_empty() {
                entries.push(format!("{key}: {}", list(maps.into_iter().map(|map| format!("{{ {} }}", entry(map))))));
            }
        }
        format!("{{ {} }}", entries.join(", "))
    }

    fn values(&self, variable: usize, values: &Ranges) -> Vec<String> {
        let each = || values.iter().flatten();
        match AXES.get(variable) {
            Some(Axis::Address(_)) => addresses(values),
            Some(Axis::Mac(_)) => macs(values),
            Some(Axis::Port(_)) => each().filter_map(|value| self.port_name(value)).map(str::to_owned).collect(),
            Some(Axis::Service) => services(values),
            Some(Axis::Vlan) => numbers(values),
            Some(Axis::Minute) => times(values),
            None => each().map(|value| App::ALL[value as usize].name().into()).collect(),
        }
    }
}

fn group_key(variable: usize) -> Option<&'static str> {
    match AXES[..APP].get(variable)? {
        Axis::Address(_) => Some("net"),
        Axis::Mac(_) => Some("mac"),
        Axis::Port(_) => Some("port"),
        _ => None,
    }
}

fn scalar(text: &str) -> String {
    let is_plain = text.chars().all(|one| one.is_ascii_alphanumeric() || "._-/".contains(one));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', "''")) }
}

fn list(items: impl Iterator<Item = String>) -> String {
    <[_; 1]>::try_from(items.collect::<Vec<_>>()).map_or_else(|items| format!("[{}]", items.join(", ")), |[only]| only)
}

fn span<T: std::fmt::Display + PartialEq>(first: T, last: T) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}

pub fn numbers(values: &Ranges) -> Vec<String> {
    values.iter().map(|range| span(range.start(), range.end())).collect()
}

pub fn addresses(values: &Ranges) -> Vec<String> {
    let (ipv4, mut ipv6) = (values.intersection(&Axis::ipv4()), values.without(&Axis::ipv4()));
    // An IPv6 prefix skips the place of the IPv4 addresses.
    if Axis::ipv4().first().is_some_and(|first| ipv6.contains(first - 1) && ipv6.contains(first + (1 << 32))) {
        ipv6 = ipv6.union(&Axis::ipv4());
    }
    let spell = |range: RangeInclusive<u128>, address: fn(u128) -> IpAddr| {
        let (first, last) = (address(*range.start()), address(*range.end()));
        match Ranges::from(range).blocks().take(2).collect::<Vec<_>>()[..] {
            [(_, open @ 1..)] => format!("{first}/{}", if first.is_ipv4() { 32 } else { 128 } - open),
            _ => span(first, last),
        }
    };
    let ipv6 = ipv6.iter().map(|range| spell(range, |bits| Ipv6Addr::from_bits(bits).into()));
    ipv4.iter().map(|range| spell(range, Axis::to_address)).chain(ipv6).collect()
}

pub fn macs(values: &Ranges) -> Vec<String> {
    let block =
        |(first, open)| mac_name(first as u64) + &if open == 0 { String::new() } else { format!("/{}", 48 - open) };
    values.blocks().map(block).collect()
}

pub fn services(values: &Ranges) -> Vec<String> {
    let (mut words, mut whole) = (Vec::new(), Ranges::default());
    for protocol in 0..=u8::MAX {
        let all = Ranges::from(Axis::protocol(protocol));
        let own = values.intersection(&all);
        if own == all {
            whole = whole.union(&Ranges::one(protocol.into()));
        } else if let Some((name, _)) = WITH_PORTS.iter().find(|known| known.1 == protocol) {
            words
                .extend(own.iter().map(|range| format!("{name}/{}", span(*range.start() as u16, *range.end() as u16))));
        }
    }
    let with_ports = WITH_PORTS.iter().map(|(name, protocol)| (*name, std::slice::from_ref(protocol)));
    let is_few = whole.iter().flatten().count() < 16;
    for (name, protocols) in with_ports.chain(WITHOUT_PORTS).filter(|_| is_few) {
        let named: Ranges = protocols.iter().map(|&protocol| protocol.into()..=protocol.into()).collect();
        if named.is_within(&whole) {
            words.push(name.into());
            whole = whole.without(&named);
        }
    }
    words.into_iter().chain(numbers(&whole).iter().map(|protocols| format!("ip/{protocols}"))).collect()
}

fn clock(minute: u128) -> String {
    format!("{:02}:{:02}", minute / 60, minute % 60)
}

/// Such as `mon 12:00`.
pub fn moment_text(minute: u16) -> String {
    format!("{} {}", &DAYS[usize::from(minute / MINUTES_IN_DAY) % 7][..3], clock((minute % MINUTES_IN_DAY).into()))
}

fn times(values: &Ranges) -> Vec<String> {
    let (length, mut days) = (u128::from(MINUTES_IN_DAY), IndexMap::<_, Vec<_>>::new());
    for day in 0..7 {
        for range in values.intersection(&(day * length..=(day + 1) * length - 1).into()).iter() {
            days.entry((range.start() % length, range.end() % length + 1)).or_default().push(day..=day);
        }
    }
    let name = |day: &u128| &DAYS[*day as usize][..3];
    let spell = |((from, until), days): ((u128, u128), Vec<_>)| {
        let days: Vec<_> =
            Ranges::from_iter(days).iter().map(|days| span(name(days.start()), name(days.end()))).collect();
        if until - from == length {
            days.join(",")
        } else {
            format!("{} {}-{}", days.join(","), clock(from), clock(until))
        }
    };
    days.into_iter().map(spell).collect()
}
