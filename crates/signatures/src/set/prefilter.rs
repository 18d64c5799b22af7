//! Picks one literal of each rule, and compiles them so that one scan of a buffer names the rules worth trying.
//!
//! The literals are split into channels by what they are sought in, so a byte is scanned only for those that it could
//! be part of.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use weir_wire::numbers::ip;

use super::Index;
use crate::hyperscan::{Database, Literal};
use crate::rule::{Buffer, Content, Family, Part, Rule, Scope, Stage, Transport, View};
use crate::{Cache, Direction};

/// A longer content is sought by a piece. A scan of a stream goes back this far.
pub const MAX_LITERAL: usize = 32;
/// Shorter literals turn up by chance in every large packet.
const MIN_STRONG: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// Of streams and segments.
    Tcp(Direction),
    /// The payloads of all other protocols.
    Datagrams,
    Messages(Family, Direction),
}

#[derive(Clone, Copy)]
pub struct Seeker {
    pub rule: u32,
    /// The literal is of no use if it ends further than this from where the rule counts.
    pub reach: u32,
}

pub struct Channel {
    pub lane: Lane,
    pub view: usize,
    pub database: Arc<Database>,
    /// By literal.
    pub seekers: Vec<Vec<Seeker>>,
}

#[derive(Default)]
pub struct Prefilter {
    pub channels: Vec<Channel>,
    /// The channels of TCP, by direction, and of datagrams.
    pub payloads: [Option<usize>; 3],
    whole: OnceLock<Option<Arc<Database>>>,
}

struct Gathered<'a> {
    lane: Lane,
    view: usize,
    places: HashMap<Literal<'a>, usize>,
    literals: Vec<Literal<'a>>,
    seekers: Vec<Vec<Seeker>>,
}

impl Prefilter {
    /// Also gives the rules that have no literal.
    pub fn new(rules: &[Rule], views: &[View], cache: &mut dyn Cache) -> Result<(Self, Vec<u32>), String> {
        let (mut gathered, mut unsifted) = (Vec::<Gathered>::new(), Vec::new());
        for (id, rule) in (0..).zip(rules) {
            let Some((part, content)) = choose(rule) else {
                unsifted.push(id);
                continue;
            };
            let (view, literal) = (scanned_view(part, views), literal_of(content));
            let seeker =
                Seeker { rule: id, reach: content.reach().and_then(|reach| reach.try_into().ok()).unwrap_or(u32::MAX) };
            for lane in lanes(rule) {
                let at = gathered
                    .iter()
                    .position(|channel| (channel.lane, channel.view) == (lane, view))
                    .unwrap_or_else(|| {
                        let (places, literals, seekers) = Default::default();
                        gathered.push(Gathered { lane, view, places, literals, seekers });
                        gathered.len() - 1
                    });
                let channel = &mut gathered[at];
                let place = *channel.places.entry(literal).or_insert(channel.literals.len());
                if place == channel.literals.len() {
                    channel.literals.push(literal);
                    channel.seekers.push(Vec::new());
                }
                channel.seekers[place].push(seeker);
            }
        }
        // Rules without `flow` give both directions the same literals, and compiling is most of a load.
        let mut lists: Vec<&[Literal]> = Vec::new();
        let mut place_of = |literals| {
            lists.iter().position(|known| *known == literals).unwrap_or_else(|| {
                lists.push(literals);
                lists.len() - 1
            })
        };
        let places: Vec<_> = gathered.iter().map(|channel| place_of(channel.literals.as_slice())).collect();
        let compiled: Vec<_> = super::cache::compile(&lists, cache)?.into_iter().map(Arc::new).collect();
        let databases = places.into_iter().map(|place| compiled[place].clone());
        let channels: Vec<_> = gathered
            .into_iter()
            .zip(databases)
            .map(|(Gathered { lane, view, seekers, .. }, database)| Channel { lane, view, database, seekers })
            .collect();
        let payloads = [Lane::Tcp(Direction::ToServer), Lane::Tcp(Direction::ToClient), Lane::Datagrams]
            .map(|lane| channels.iter().position(|channel| channel.lane == lane));
        Ok((Self { channels, payloads, whole: OnceLock::new() }, unsifted))
    }

    /// The literals of all channels together, compiled when they are first asked for.
    pub fn whole(&self, rules: &[Rule]) -> Option<Arc<Database>> {
        let compile = || {
            let mut literals: Vec<_> =
                rules.iter().filter_map(choose).map(|(_, content)| literal_of(content)).collect();
            literals.sort_by_key(|literal| (literal.bytes, literal.is_caseless));
            literals.dedup();
            Database::for_blocks(&literals).ok().map(Arc::new)
        };
        self.whole.get_or_init(compile).clone()
    }
}

/// A message has one body, under whatever name, and it is scanned once.
fn scanned_view(part: &Part, views: &[View]) -> usize {
    let is_body = |view: &View| view.buffer.stage() == Stage::Body;
    let own = &views[part.view];
    views
        .iter()
        .position(|view| is_body(own) && is_body(view) && view.transforms == own.transforms)
        .unwrap_or(part.view)
}

fn lanes(rule: &Rule) -> Vec<Lane> {
    let directions = Direction::BOTH.into_iter().filter(|&direction| rule.directions[direction as usize]);
    if rule.scope == Scope::Message {
        let families = Family::ALL.into_iter().filter(|family| rule.admits_app(family.apps()));
        return families
            .flat_map(|family| directions.clone().map(move |direction| Lane::Messages(family, direction)))
            .collect();
    }
    let (transport, tcp) = (rule.header.transport, Transport::Number(ip::TCP));
    let streams = directions.map(Lane::Tcp).filter(|_| transport == tcp || transport == Transport::Any);
    streams.chain((transport != tcp).then_some(Lane::Datagrams)).collect()
}

/// The content that the rule's author has marked, or else the one least likely to be met by chance.
fn choose(rule: &Rule) -> Option<(&Part, &Content)> {
    let is_scanned = |part: &&Part| {
        if rule.scope == Scope::Message { part.buffer.apps().is_some() } else { part.buffer == Buffer::Payload }
    };
    let contents =
        rule.parts.iter().filter(is_scanned).flat_map(|part| part.contents().map(move |content| (part, content)));
    let (part, content) = contents.max_by_key(|(part, content)| {
        let has_few_values =
            matches!(part.buffer, Buffer::Method | Buffer::Protocol | Buffer::StatusCode | Buffer::StatusMessage);
        (
            content.bytes.len() >= MIN_STRONG && content.is_preferred,
            !has_few_values,
            strength(literal_of(content).bytes),
        )
    })?;
    // Such a literal would slow the scan of all traffic, and is quickly checked in its place on the ports it is for.
    let is_better_indexed =
        content.bytes.len() < MIN_STRONG && part.buffer == Buffer::Payload && Index::has_few_ports(&rule.header);
    (!is_better_indexed).then_some((part, content))
}

fn literal_of(content: &Content) -> Literal<'_> {
    let bytes =
        content.bytes.windows(MAX_LITERAL).step_by(8).max_by_key(|piece| strength(piece)).unwrap_or(&content.bytes);
    Literal { bytes, is_caseless: content.is_caseless }
}

/// Repeats and padding count for little.
fn strength(bytes: &[u8]) -> u32 {
    let mut seen = [false; 256];
    let worth = |&byte: &u8| match byte {
        _ if std::mem::replace(&mut seen[usize::from(byte)], true) => 1,
        0 | 0xff | b' ' | b'\r' | b'\n' => 2,
        _ if byte.is_ascii_alphabetic() => 3,
        _ => 4,
    };
    bytes.iter().map(worth).sum()
}
