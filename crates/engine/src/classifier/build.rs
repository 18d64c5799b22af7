//! Turns a list of matches into a graph, from the end of a walk to its beginning.

use std::cmp::Reverse;

use super::graph::{Check, Graph, Link, Rank, TERMS_PER_CHECK};
use super::rules::Rules;
use super::split::Split;
use super::window::{self, Choice};
use crate::Match;

/// The lists of a table hold at most this many entries for each of its rules.
pub const MAX_COPIES: f32 = 4.0;

/// Leaves some copies for the cuts further down.
const MAX_GROWTH_PER_CUT: f32 = 2.0;

/// The most windows that are chosen for the sets to which one copy of a rule belongs. Bounds work and depth.
const MAX_ROUNDS: u32 = 48;

/// So few rules are checked one after the other.
const SHORT_LIST: usize = 2;

/// The most nodes that the search for a rule's first rival passes.
const MAX_SKIPS: usize = 16;

/// What a part of the graph may still spend on each of its rules.
#[derive(Clone, Copy)]
struct Allowance {
    /// Entries in lists, on average.
    copies: f32,
    /// Choices of a window.
    rounds: u32,
}

pub fn build(matches: &[&Match]) -> (Graph, Link) {
    let mut builder = Builder { matches, rules: Rules::new(matches), graph: Graph::default() };
    let ranks: Vec<Rank> = (0..matches.len() as Rank).collect();
    let root = builder.add_set(&ranks, Allowance { copies: MAX_COPIES, rounds: MAX_ROUNDS }, Link::END);
    let mut graph = builder.graph;
    graph.cuts.shrink_to_fit();
    graph.slots.shrink_to_fit();
    graph.checks.shrink_to_fit();
    (graph, root)
}

struct Builder<'a> {
    matches: &'a [&'a Match],
    rules: Rules,
    graph: Graph,
}

/// Rules that are searched together: below a cut or, without one, in a list.
struct Group {
    ranks: Vec<Rank>,
    cut: Option<(Choice, Allowance)>,
}

impl Builder<'_> {
    /// Adds nodes that search `ranks` and then go on to `after`.
    fn add_set(&mut self, ranks: &[Rank], allowance: Allowance, after: Link) -> Link {
        if ranks.len() <= SHORT_LIST {
            return self.add_list(ranks, after);
        }
        let mut groups = self.group(ranks, allowance);
        // The group with the strongest rule is added last, to be searched first.
        groups.sort_by_key(|group| Reverse(group.ranks[0]));
        groups.iter().fold(after, |after, group| match &group.cut {
            Some((choice, allowance)) => self.add_tree(&group.ranks, choice, *allowance, after),
            None => self.add_list(&group.ranks, after),
        })
    }

    /// Takes off the rules that suit the best window, then does the same with the rest.
    fn group(&self, ranks: &[Rank], mut allowance: Allowance) -> Vec<Group> {
        let mut groups = Vec::new();
        let mut rest = ranks.to_vec();
        while rest.len() > SHORT_LIST
            && allowance.rounds > 0
            && let Some(choice) = window::choose(&self.rules, &rest)
        {
            allowance.rounds -= 1;
            let fixes_core = |rank: &mut Rank| choice.core & !self.rules.bits(*rank, choice.window.word).mask == 0;
            let ranks = rest.extract_if(.., fixes_core).collect();
            groups.push(Group { ranks, cut: Some((choice, allowance)) });
        }
        if !rest.is_empty() {
            groups.push(Group { ranks: rest, cut: None });
        }
        groups
    }

    fn add_tree(&mut self, ranks: &[Rank], choice: &Choice, allowance: Allowance, after: Link) -> Link {
        let split = Split::new(&self.rules, ranks, choice, allowance.copies.min(MAX_GROWTH_PER_CUT));
        let allowance = Allowance { copies: allowance.copies / split.growth, ..allowance };
        let children: Vec<Link> = split.children().map(|child| self.add_set(child, allowance, after)).collect();
        let slots = split.slots.iter().map(|slot| slot.map_or(after, |child| children[child as usize]));
        self.graph.add_cut(split.window, slots, ranks[0], after)
    }

    fn add_list(&mut self, ranks: &[Rank], after: Link) -> Link {
        ranks.iter().rfold(after, |on_miss, &rank| self.add_rule(rank, self.first_rival(rank, after), on_miss))
    }

    fn add_rule(&mut self, rank: Rank, mut on_hit: Link, on_miss: Link) -> Link {
        let mut terms = self.matches[rank as usize].terms().to_vec();
        // Most keys should fail the first check of a long rule.
        terms.sort_by_key(|term| term.mask.count_zeros());
        let parts = terms.len().div_ceil(TERMS_PER_CHECK).max(1);
        for part in (0..parts).rev() {
            let mut check = Check {
                words: [0; _],
                masks: [0; _],
                values: [0; _],
                rank,
                completes_rule: part + 1 == parts,
                on_hit,
                on_miss,
            };
            for (at, term) in terms.iter().skip(part * TERMS_PER_CHECK).take(TERMS_PER_CHECK).enumerate() {
                (check.words[at], check.masks[at], check.values[at]) = (term.word, term.mask, term.value);
            }
            on_hit = self.graph.add_check(check);
        }
        on_hit
    }

    /// Walks on from `link` for as long as the way is the same for every key that the rule accepts, and meets no rule
    /// that could beat it.
    fn first_rival(&self, rank: Rank, mut link: Link) -> Link {
        for _ in 0..MAX_SKIPS {
            let next = if link.is_cut() {
                self.past_cut(rank, link)
            } else if link.is_check() {
                self.past_check(rank, link)
            } else {
                None
            };
            let Some(next) = next else { break };
            link = next;
        }
        link
    }

    fn past_cut(&self, rank: Rank, link: Link) -> Option<Link> {
        let cut = &self.graph.cuts[link.index()];
        if cut.strongest > rank {
            return Some(cut.after);
        }
        let bits = self.rules.bits(rank, cut.window.word);
        (cut.window.slot(!bits.mask) == 0).then(|| self.graph.branch(cut, bits.value))
    }

    fn past_check(&self, rank: Rank, link: Link) -> Option<Link> {
        let check = &self.graph.checks[link.index()];
        if check.rank > rank {
            return Some(check.on_miss);
        }
        let conflicts = |&word: &u8| self.rules.bits(rank, word).conflicts(self.rules.bits(check.rank, word)) != 0;
        self.rules.words().iter().any(conflicts).then_some(check.on_miss)
    }
}
