//! One flow table: its classifier, and what it needs a packet to have.

use foldhash::{HashMap, HashSet};
use weir_wire::{Field, FlowKey, LABEL_WORD, Layer};

use crate::classifier::Classifier;
use crate::{Action, Match, Rule};

pub struct Table {
    first_rule: u32,
    classifier: Classifier,
    guards: Vec<Guard>,
    /// The rules with labels, as if they had none, and the number of each.
    unlabelled: (Classifier, Vec<u32>),
}

/// The strongest rule that reads `layer` in packets of one kind: an Ethernet type, a protocol and a fragment state.
struct Guard {
    layer: Layer,
    /// A value and a mask on the first word of the key.
    kind: (u64, u64),
    rule: u32,
}

/// `rules` are sorted by table and precedence.
pub fn build(rules: &[Rule]) -> Vec<Table> {
    let named = rules.iter().flat_map(|rule| &rule.actions).filter_map(|action| match action {
        Action::Resubmit(table) => Some(*table),
        Action::Ct(ct) => ct.table,
        Action::Normal(normal) => Some(normal.table),
        _ => None,
    });
    let last = named.chain(rules.last().map(|rule| rule.table)).max().unwrap_or(0);
    let table = |id: u8| {
        let (start, end) =
            (rules.partition_point(|rule| rule.table < id), rules.partition_point(|rule| rule.table <= id));
        Table::new(&rules[start..end], start as u32)
    };
    (0..=last).map(table).collect()
}

impl Table {
    fn new(rules: &[Rule], first_rule: u32) -> Self {
        let matches: Vec<&Match> = rules.iter().map(|rule| &rule.matches).collect();
        let mut strongest = HashMap::default();
        for (one, rule) in matches.iter().zip(first_rule..) {
            let Some(layer) = one.terms().iter().filter_map(|term| Layer::behind(term.word, term.mask)).max() else {
                continue;
            };
            let known = kind_bits(Layer::Transport);
            let kind = one.terms().first().filter(|term| term.word == 0);
            let kind = kind.map_or((0, 0), |term| (term.value & known, term.mask & known));
            strongest.entry((layer, kind)).or_insert(rule);
        }
        let guards = strongest.into_iter().map(|((layer, kind), rule)| Guard { layer, kind, rule }).collect();
        let mut seen = HashSet::default();
        let labelled = rules.iter().zip(first_rule..).filter(|(rule, _)| rule.label.is_some());
        let bare = labelled.map(|(rule, number)| (rule.matches.without(LABEL_WORD), number));
        let (bare, numbers): (Vec<Match>, _) = bare.filter(|(one, _)| seen.insert(one.clone())).unzip();
        let unlabelled = (Classifier::build(&bare.iter().collect::<Vec<_>>()), numbers);
        Self { first_rule, classifier: Classifier::build(&matches), guards, unlabelled }
    }

    /// The number of the strongest rule that matches.
    #[inline(always)]
    pub fn search(&self, key: &FlowKey) -> Option<u32> {
        self.classifier.lookup(key.words()).map(|position| self.first_rule + position)
    }

    /// The same for many keys at once, which is faster in a large table.
    #[inline(always)]
    pub fn search_many(&self, keys: &[impl AsRef<[u64]>], found: &mut [Option<u32>]) {
        self.classifier.lookup_many(keys, found);
        found.iter_mut().flatten().for_each(|position| *position += self.first_rule);
    }

    /// The strongest rule that matches with any of the labels.
    pub fn search_with(&self, key: &FlowKey, labels: &[u64]) -> Option<u32> {
        if self.unlabelled.1.is_empty() {
            return self.search(key);
        }
        let mut key = key.clone();
        let with = |&label: &u64| {
            key.set_label(label);
            self.search(&key)
        };
        labels.iter().filter_map(with).min()
    }

    /// Whether a packet without labels might have met another rule than `found` if it had some.
    pub fn needs_labels(&self, key: &FlowKey, found: Option<u32>) -> bool {
        let (classifier, numbers) = &self.unlabelled;
        classifier.lookup(key.words()).is_some_and(|at| found.is_none_or(|found| numbers[at as usize] < found))
    }

    /// Whether a packet that lacks a layer might have met another rule than `found` if it had that layer.
    pub fn needs(&self, lacking: Layer, key: &FlowKey, found: Option<u32>) -> bool {
        let known = kind_bits(lacking);
        self.guards.iter().any(|&Guard { layer, kind: (value, mask), rule }| {
            layer >= lacking && found.is_none_or(|found| rule <= found) && (key.words()[0] ^ value) & mask & known == 0
        })
    }
}

/// The bits of a packet's kind that are known although it lacks a layer.
fn kind_bits(lacking: Layer) -> u64 {
    let fields: &[Field] = match lacking {
        Layer::Link => &[],
        Layer::Network | Layer::Protocol => &[Field::EthType],
        Layer::Transport | Layer::Payload => &[Field::EthType, Field::IpProto, Field::IpFrag],
    };
    fields.iter().flat_map(|field| field.spread(u128::MAX)).fold(0, |all, (_, bits)| all | bits)
}
