//! Large files, given to the commands that read them.

use std::ffi::OsString;
use std::net::Ipv4Addr;

use anyhow::Result;

use super::cost::{self, capped};
use crate::report::Figure;
use crate::rig::Rig;
use crate::workloads::acl::Acl;
use crate::workloads::campus::Campus;

struct Input {
    /// `{}` stands for the size.
    title: &'static str,
    /// The words that end in `extension` stand for the file.
    command: &'static str,
    extension: &'static str,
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
        extension: ".yaml",
        size: 1_000,
        text: |rules| Campus::generate(rules / 2, rules).policy(1),
        answer: "ok:",
    },
    Input {
        title: "A file of {} flows",
        command: "check .flows",
        extension: ".flows",
        size: 10_000,
        text: |flows| Acl::generate(flows).flows(),
        answer: "ok:",
    },
    Input {
        title: "A group of {} scattered hosts",
        command: "check .yaml",
        extension: ".yaml",
        size: 5_000,
        text: |hosts| {
            let members = each(hosts, |at| format!("{},", host(2 * at)));
            format!("version: 1\ngroups:\n  all: [{members}]\nrules: [{{ from: all, to: all, action: allow }}]")
        },
        answer: "ok:",
    },
];

const TOO_LARGE: &[Input] = &[Input {
    title: "Refusing {} flows",
    command: "check .flows",
    extension: ".flows",
    size: 1_000_001,
    text: |flows| "actions=2\n".repeat(flows),
    answer: "more than 1000000 rules",
}];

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
        let path = rig.write(&format!("{name}{}", self.extension), &(self.text)(size))?;
        let argument = |word: &str| if word == self.extension { path.clone().into() } else { word.into() };
        Ok(self.command.split(' ').map(argument).collect())
    }
}

fn each(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect()
}

fn host(number: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(10 << 24 | number as u32)
}
