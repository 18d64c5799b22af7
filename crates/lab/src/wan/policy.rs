//! The text of a gateway's policy.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use super::{Kind, Link, Side, Subnet, Version};

/// All that the hosts of the branch, and of the far site, have.
const BRANCH_NETS: &str = "[10.1.0.0/16, \"fd00:1::/32\"]";
const FAR_NETS: &str = "[10.2.0.0/16, \"fd00:2::/32\"]";

/// The hosts are at the port `lan`. Each link has its `subnet`, and the last rule, `rest`, allows everything.
///
/// Values are YAML on one line. A key that is there already is replaced, and an empty value takes it out.
#[derive(Clone, Debug)]
pub struct Policy {
    pub side: Side,
    keys: Keys,
    links: Vec<(String, Keys)>,
    peer: String,
    rules: Vec<String>,
    sections: Keys,
}

type Keys = BTreeMap<String, String>;

impl Policy {
    pub(super) fn new(side: Side, links: &[Link]) -> Self {
        let own =
            side.subnets(links).into_iter().flat_map(|subnet| Version::BOTH.map(|version| subnet.prefix(version, 1)));
        let other = side.other().subnets(links);
        let other = other.iter().flat_map(|subnet| Version::BOTH.map(|version| subnet.address(version, 1)));
        let (name, nets) = if side == Side::Branch { ("far", FAR_NETS) } else { ("branch", BRANCH_NETS) };
        Self {
            side,
            keys: [("address".into(), list(own))].into(),
            links: links.iter().map(|link| (link.name(), link_keys(link, side))).collect(),
            peer: format!("{name}: {{ address: {}, net: {nets} }}", list(other)),
            rules: Vec::new(),
            sections: [("ports".into(), "{ lan: { interface: lan0 } }".into())].into(),
        }
    }

    /// A key of `wan`.
    pub fn key(mut self, key: &str, value: &str) -> Self {
        set(&mut self.keys, key, value);
        self
    }

    /// A key of one link, by its number.
    pub fn link_key(mut self, number: u8, key: &str, value: &str) -> Self {
        set(&mut self.links[usize::from(number) - 1].1, key, value);
        self
    }

    /// The later links then go by numbers that are one less.
    pub fn without_link(mut self, number: u8) -> Self {
        self.links.remove(usize::from(number) - 1);
        self
    }

    /// A key at the top of the file, such as `ports` or `inspect`.
    pub fn section(mut self, key: &str, value: &str) -> Self {
        set(&mut self.sections, key, value);
        self
    }

    /// Comes after those that were added before.
    pub fn rule(mut self, rule: &str) -> Self {
        self.rules.push(rule.into());
        self
    }

    /// Makes the other gateway a peer of the proxy. Only a `handoff` or a rule sends connections through it.
    pub fn proxy(self) -> Self {
        let proxy = format!("{{ peers: {{ {} }} }}", self.peer);
        self.key("proxy", &proxy)
    }
}

impl Display for Policy {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let write = |out: &mut Formatter, indent: usize, keys: &Keys| {
            keys.iter().try_for_each(|(key, value)| writeln!(out, "{:indent$}{key}: {value}", ""))
        };
        writeln!(out, "version: 1")?;
        write(out, 0, &self.sections)?;
        writeln!(out, "wan:")?;
        write(out, 2, &self.keys)?;
        writeln!(out, "  links:")?;
        for (name, keys) in &self.links {
            writeln!(out, "    {name}:")?;
            write(out, 6, keys)?;
        }
        writeln!(out, "rules:")?;
        self.rules.iter().try_for_each(|rule| writeln!(out, "  - {rule}"))?;
        writeln!(out, "  - {{ name: rest, action: allow }}")
    }
}

fn link_keys(link: &Link, side: Side) -> Keys {
    let mut keys = Keys::new();
    if let Some(outer) = link.kind.outer_version() {
        let [local, remote] = [side, side.other()].map(|side| link.address(side, outer));
        set(&mut keys, "tunnel", &format!("{{ local: \"{local}\", remote: \"{remote}\", key: {} }}", link.number));
    } else {
        set(&mut keys, "interface", &link.interface());
        set(&mut keys, "address", &list(Version::BOTH.map(|version| link.address(side, version))));
        set(&mut keys, "gateway", &list(Version::BOTH.map(|version| link.address(side.other(), version))));
    }
    if link.kind == Kind::Nat {
        set(&mut keys, "nat", "true");
    }
    set(&mut keys, "subnet", &list(Version::BOTH.map(|version| Subnet::Branch(link.number).prefix(version, 0))));
    keys
}

fn set(keys: &mut Keys, key: &str, value: &str) {
    keys.insert(key.into(), value.into());
    keys.retain(|_, value| !value.is_empty());
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", items.into_iter().map(|item| format!("\"{item}\"")).collect::<Vec<_>>().join(", "))
}
