//! `inspect`: profiles of security actions, put into the words of a flow file. The actions judge their own values.

use weir_engine::security::Registration;
use weir_openflow::{Fault, Parsed};

use super::node::{Fields, portable};
use super::{Node, Reader, time};
use crate::{Inspector, Profile};

const SEARCH: &str = "sec_dpi";

pub struct Kind {
    pub key: &'static str,
    pub action: &'static str,
    /// The parameter that names a file. It is required, and may stand for the whole map.
    file: Option<&'static str>,
    pub parameters: Vec<&'static str>,
}

/// The search has a key for each sort of file. Any other action's key is its name without `sec_`.
pub fn kinds(registered: &[Registration]) -> Vec<Kind> {
    let search = |key, files: &[&'static str]| Kind {
        key,
        action: SEARCH,
        file: Some(files[0]),
        parameters: [files, &["depth", "on_limit", "save_packets", "midstream", "checksums", "policy", "for"]].concat(),
    };
    let others = registered.iter().filter(|kind| kind.name != SEARCH).map(|kind| Kind {
        key: kind.name.strip_prefix("sec_").unwrap_or(kind.name),
        action: kind.name,
        file: None,
        parameters: kind.parameters().filter(|&name| name != "id").collect(),
    });
    [search("signatures", &["rules", "tuning"]), search("patterns", &["patterns"])].into_iter().chain(others).collect()
}

impl<'a> Reader<'a> {
    pub(super) fn profile_entries(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        let (kinds, mut sets) = (kinds(self.registered), Default::default());
        for entry in section.entries("profiles")? {
            let inspectors =
                self.attempt(|_| entry.key.name().and_then(|_| profile(&entry.value, &kinds))).unwrap_or_default();
            self.profiles.insert(entry.name(), self.policy.profiles.len());
            self.policy.profiles.push(Profile { name: entry.name().into(), place: entry.key.place, inspectors });
            self.attempt(|reader| reader.check_sets(&entry.key, &mut sets));
        }
        Ok(())
    }
}

fn profile<'a>(node: &'a Node<'a>, kinds: &[Kind]) -> Parsed<'a, Vec<Inspector>> {
    let keys: Vec<_> = kinds.iter().map(|kind| kind.key).collect();
    let mut inspectors = Vec::new();
    for entry in node.fields("a profile", &keys)?.entries {
        for kind in kinds.iter().filter(|kind| kind.key == entry.name()) {
            for item in entry.value.items()? {
                inspectors.push(Inspector {
                    place: item.place,
                    action: kind.action,
                    parameters: parameters(kind, item)?,
                });
            }
        }
    }
    if inspectors.is_empty() {
        return Err(node.fault("the profile inspects nothing").help(format!("the keys are {}", keys.join(", "))));
    }
    Ok(inspectors)
}

fn parameters<'a>(kind: &Kind, node: &'a Node<'a>) -> Parsed<'a, Vec<(String, String)>> {
    if let Some(file) = kind.file.filter(|_| !node.is_map()) {
        return Ok(vec![(file.to_owned(), value(file, node)?)]);
    }
    let fields = node.fields("an inspection", &kind.parameters)?;
    kind.file.map(|file| fields.require(file)).transpose()?;
    let parameters = fields.entries.iter().map(|entry| Ok((entry.name().into(), value(entry.name(), &entry.value)?)));
    let parameters = parameters.collect::<Parsed<_>>()?;
    check_quarantine(fields)?;
    Ok(parameters)
}

fn check_quarantine(fields: Fields<'_>) -> Parsed<'_, ()> {
    let policy = fields.read("policy", Node::text)?.filter(|policy| policy.eq_ignore_ascii_case("quarantine"));
    match (policy, fields.entry("for")) {
        (Some(policy), None) => Err(Fault::new(policy, "a quarantine needs `for`").help("such as `for: 10m`")),
        (None, Some(entry)) => Err(entry.key.fault("`for` is only for `policy: quarantine`")),
        _ => Ok(()),
    }
}

fn value<'a>(key: &str, node: &'a Node<'a>) -> Parsed<'a, String> {
    let text = node.text()?;
    let word = |words: &[&'static str]| {
        let choices: Vec<_> = words.iter().map(|&word| (word, word)).collect();
        node.choice(&format!("`{key}`:"), &choices).map(str::to_owned)
    };
    match key {
        "rules" | "patterns" | "tuning" => portable(text, "a path here").map(str::to_owned),
        "time" | "baseline" | "for" => Ok(time::duration(text)?.as_secs_f64().to_string()),
        "save_packets" | "midstream" | "checksums" => Ok(u8::from(node.switch()?).to_string()),
        "policy" if text.to_ascii_lowercase().starts_with("redirect") => {
            Err(node.fault("`redirect` is not supported in a policy").help("a flow file has it"))
        }
        "policy" => word(&["alert", "discard", "quarantine"]),
        "by" => word(&["src", "dst"]),
        "on_limit" => word(&["drop", "pass"]),
        "delta" => amount(text.trim_end_matches(['%', ' '])),
        "mbps" | "pps" | "ports" | "hosts" | "port" | "invalid" | "depth" => amount(text),
        _ => amount(text).or_else(|_| portable(text, "a value here").map(str::to_owned)),
    }
}

/// A number, perhaps with k, M or G for thousands, millions or billions.
fn amount(text: &str) -> Parsed<'_, String> {
    let scaled = [(['k', 'K'], "e3"), (['M'; 2], "e6"), (['G'; 2], "e9")]
        .into_iter()
        .find_map(|(suffix, exponent)| Some(format!("{}{exponent}", text.strip_suffix(suffix)?.trim_end())));
    match scaled.as_deref().unwrap_or(text).parse::<f64>() {
        Ok(number) if number.is_finite() && number.is_sign_positive() => Ok(number.to_string()),
        _ => Err(Fault::expected(text, "a number such as 100, 2.5 or 50k")),
    }
}
