//! Large files, given to the commands that read them.

use std::ffi::OsString;
use std::net::Ipv4Addr;

use anyhow::Result;
use fastrand::Rng;

use super::cost::{self, capped};
use crate::report::Figure;
use crate::rig::Rig;
use crate::workloads::acl::Acl;
use crate::workloads::campus::Campus;

struct Input {
    /// `{}` stands for the size.
    title: &'static str,
    /// It ends in the file's extension, which stands for the file.
    command: &'static str,
    /// The usual size, or for a refusal the first that is too large.
    size: usize,
    text: fn(usize) -> String,
    /// What weir must say.
    answer: &'static str,
}

const USUAL: &[Input] = &[
    Input {
        title: "`weir check` on a policy of {} rules, over half as many hosts",
        command: "check .yaml",
        size: 1_000,
        text: campus,
        answer: "ok:",
    },
    Input {
        title: "`weir compile` on the same {} rules",
        command: "compile .yaml",
        size: 1_000,
        text: campus,
        answer: "table=",
    },
    Input {
        title: "`weir diff` of the same {} rules with themselves",
        command: "diff .yaml .yaml",
        size: 1_000,
        text: campus,
        answer: "no difference",
    },
    Input {
        title: "A group of {} scattered hosts",
        command: "check .yaml",
        size: 5_000,
        text: |hosts| format!("{}rules: [{{ from: all, to: all, action: allow }}]", group(hosts)),
        answer: "ok:",
    },
    Input {
        title: "{} groups, each within 15 others",
        command: "check .yaml",
        size: 200,
        text: nested_groups,
        answer: "ok:",
    },
    Input {
        title: "{} tests, each of its own rule",
        command: "check .yaml",
        size: 1_000,
        text: tested_rules,
        answer: "ok:",
    },
    Input {
        title: "A file of {} flows",
        command: "check .flows",
        size: 10_000,
        text: |flows| Acl::generate(flows).flows(),
        answer: "ok:",
    },
    Input {
        title: "{} flows with actions nested 7 deep",
        command: "check .flows",
        size: 5_000,
        text: |flows| {
            each(flows, |at| format!("in_port={},actions={}2{}\n", at + 1, "clone(".repeat(7), ")".repeat(7)))
        },
        answer: "ok:",
    },
    Input {
        title: "{} flow groups, each leading to the one before",
        command: "check .flows",
        size: 5_000,
        text: |groups| {
            "group group_id=0,type=all\n".to_owned()
                + &each(groups, |at| format!("group group_id={},type=all,bucket=actions=group:{at}\n", at + 1))
        },
        answer: "ok:",
    },
    Input {
        title: "{} signatures, each with a literal and a regular expression",
        command: "check .rules",
        size: 2_000,
        text: signatures,
        answer: "0 refused",
    },
];

const TOO_LARGE: &[Input] = &[
    Input {
        title: "Refusing {} flows",
        command: "check .flows",
        size: 1_000_001,
        text: |flows| "actions=2\n".repeat(flows),
        answer: "more than 1000000 rules",
    },
    Input {
        title: "Refusing {} rules",
        command: "check .yaml",
        size: 60_001,
        text: |rules| format!("version: 1\nrules:\n{}", "- action: deny\n".repeat(rules)),
        answer: "more than 60000 rules",
    },
    Input {
        title: "Refusing {} values in JSON",
        command: "check .yaml",
        size: 2_000_001,
        text: |values| format!(r#"{{"version":1,"groups":{{"g":[{}]}}}}"#, "a,".repeat(values)),
        // The smaller one has too many values, and the larger one too many bytes.
        answer: ": the policy ",
    },
    Input {
        title: "Refusing aliases that multiply tenfold {} times",
        command: "check .yaml",
        size: 7,
        text: |times| {
            "a0: &a0 x\n".to_owned()
                + &each(times, |at| format!("a{0}: &a{0} [{1}]\n", at + 1, format!("*a{at},").repeat(10)))
        },
        answer: "more than 2000000 values",
    },
    Input {
        title: "Refusing YAML that nests {} deep",
        command: "check .yaml",
        size: 26,
        text: |depth| "- ".repeat(depth),
        answer: "more than 24 deep",
    },
    Input {
        title: "Refusing {} signatures",
        command: "check .rules",
        size: 500_001,
        text: |count| "alert ip any any -> any any ()\n".repeat(count),
        answer: "may have 500000 rules",
    },
];

pub fn growth(rig: &Rig) -> Result<Vec<Figure>> {
    rows(rig, USUAL, 0, cost::growth)
}

pub fn refusals(rig: &Rig) -> Result<Vec<Figure>> {
    rows(rig, TOO_LARGE, 2, cost::refusal)
}

type Comparison = fn(&Rig, &str, cost::Trial, cost::Trial) -> Result<[Figure; 2]>;

fn rows(rig: &Rig, inputs: &[Input], code: i32, compare: Comparison) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for input in inputs {
        let (large, small) = (input.write(rig, "large", 10 * input.size)?, input.write(rig, "small", input.size)?);
        let title = input.title.replace("{}", &(10 * input.size).to_string());
        let run = |arguments| capped(rig, arguments)?.with(code, input.answer);
        figures.extend(compare(rig, &title, &mut || run(&large), &mut || run(&small))?);
    }
    Ok(figures)
}

impl Input {
    /// Returns the command's arguments.
    fn write(&self, rig: &Rig, name: &str, size: usize) -> Result<Vec<OsString>> {
        let extension = self.command.rsplit(' ').next().unwrap_or_default();
        let path = rig.write(&format!("{name}{extension}"), &(self.text)(size))?;
        let argument = |word: &str| if word == extension { path.clone().into() } else { word.into() };
        Ok(self.command.split(' ').map(argument).collect())
    }
}

fn campus(rules: usize) -> String {
    Campus::generate(rules / 2, rules).policy(1)
}

/// The start of a policy, with the group `all`.
fn group(hosts: usize) -> String {
    format!("version: 1\ngroups:\n  all: [{}]\n", each(hosts, |at| format!("{},", host(2 * at))))
}

fn nested_groups(count: usize) -> String {
    let outer =
        |at| each(15, |depth| format!("  g{at}-{}: [g{at}-{depth}, {}]\n", depth + 1, host(64 * at + 2 * depth + 2)));
    let groups = each(count, |at| format!("  g{at}-0: {}\n{}", host(64 * at), outer(at)));
    let rules = each(count, |at| format!("- {{ from: g{at}-15, action: allow }}\n"));
    format!("version: 1\ngroups:\n{groups}rules:\n{rules}")
}

fn tested_rules(count: usize) -> String {
    let list = |key| each(count, |at| format!("- {{ from: {}, service: tcp/80, {key}: allow }}\n", host(at)));
    format!("version: 1\nrules:\n{}expect:\n{}", list("action"), list("is"))
}

fn signatures(count: usize) -> String {
    each(count, |at| {
        let word = format!("{:012x}", Rng::with_seed(at as u64).u64(..1 << 48));
        format!("alert tcp any any -> any any (content:\"{word}\"; pcre:\"/{word}[a-z]+\\d/\"; sid:{};)\n", at + 1)
    })
}

fn each(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect()
}

fn host(number: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(10 << 24 | number as u32)
}
