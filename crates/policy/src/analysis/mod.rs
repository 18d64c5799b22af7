//! Exact reasoning about policies: what is [amiss](findings) in one, and which traffic two [judge differently](diff).
//!
//! A set of traffic is a [decision diagram](diagram) whose edges carry sets of numbers. A rule is then a handful of
//! nodes, however large its groups are, and `none` costs no more than `all`. A [`Space`](space::Space) turns conditions
//! into such sets, with the same variables for both of two policies.
//!
//! No diagram is made of a whole policy: with overlapping groups it would grow with the square of the hosts. Every
//! question is instead "does any of this set get past those rules?", which a [`Ladder`](ladder::Ladder) answers by
//! example. It picks one connection, and takes away only a rule that catches it, until one gets past or none is left.
//! So a yes comes with a witness, and a no with the rules that are to blame.
//!
//! The question is NP-hard, so [work is bounded](work), and each result says whether it is complete.
//!
//! Traffic here has a decided application and known ports. Both of its ends have one version of IP.

mod catalog;
mod chains;
mod diagram;
mod diff;
mod example;
mod fabric;
mod findings;
mod ladder;
mod names;
mod overlaps;
mod settings;
mod space;
mod spelling;
mod trust;
pub(crate) mod wan;
mod witness;
mod wording;
mod work;

pub use diff::{Diff, Difference, Exception, Handling, Version, diff};
pub use findings::{Finding, Flaw, findings};
pub use settings::Setting;
pub use spelling::moment_text;
pub use wording::Phrase;
