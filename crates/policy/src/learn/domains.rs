//! Which names can be written, and when a pattern may stand for them.

use std::collections::{BTreeMap, BTreeSet};

/// So many names in one domain are taken for a sample of more.
const SIBLINGS: usize = 3;
/// Not public suffixes themselves, but anybody can rent a name below them.
const LANDLORDS: [&str; 5] = ["aliyuncs.com", "amazonaws.com", "azure.com", "googleusercontent.com", "windows.net"];

pub fn is_label(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte);
    (1..=63).contains(&name.len()) && name.bytes().all(is_plain)
}

/// An address is none.
pub fn is_domain(name: &str) -> bool {
    let ends_in_word = name.rsplit('.').next().is_some_and(|last| last.starts_with(|it: char| it.is_ascii_lowercase()));
    name.len() <= 253 && ends_in_word && name.split('.').all(is_label)
}

/// The part that its owner has registered.
pub fn site(name: &str) -> &str {
    psl::domain_str(name).unwrap_or(name)
}

/// The word by which people know a name's owner.
pub fn owner(name: &str) -> &str {
    site(name.trim_start_matches("*.")).split('.').next().unwrap_or(name)
}

/// For each name that has siblings, the narrowest pattern that holds them all. None reaches beyond one owner.
pub fn patterns<'a>(names: &BTreeSet<&'a str>) -> BTreeMap<&'a str, String> {
    let mut sites: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for name in names {
        let site = site(name);
        if site != *name && !LANDLORDS.contains(&site) {
            sites.entry(site).or_default().push(name);
        }
    }
    let mut patterns = BTreeMap::new();
    for (site, names) in sites.into_iter().filter(|(_, names)| names.len() >= SIBLINGS) {
        let mut suffixes = names[0].match_indices('.').map(|(at, _)| &names[0][at..]);
        let shared = suffixes.find(|suffix| names.iter().all(|name| name.ends_with(suffix)));
        // The list also has rules such as `*.ck`, by which all that is directly below a name is public.
        let is_owned = |suffix: &&str| psl::domain_str(&format!("any{suffix}")) == Some(site);
        if let Some(suffix) = shared.filter(is_owned) {
            patterns.extend(names.iter().map(|name| (*name, format!("*{suffix}"))));
        }
    }
    patterns
}

/// What a device's name has in common with others of its kind: `prn-` of `prn-lobby`, and `cam` of `cam07`.
pub fn stem(name: &str) -> Option<&str> {
    let at = name.find(|it: char| !it.is_ascii_lowercase()).filter(|&at| at >= 2)?;
    name.get(..at + usize::from(!name.as_bytes()[at].is_ascii_digit()))
}
