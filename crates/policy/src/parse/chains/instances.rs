//! A function's `instances`, or the keys that stand for a single one.

use weir_chain::Instance;
use weir_openflow::{Parsed, quoted};

use crate::parse::addresses::own_mac;
use crate::parse::node::Fields;
use crate::parse::{Node, Reader};
use crate::{Link, MAX_INSTANCES};

const KEYS: &[&str] = &["ports", "macs", "server", "cgroup", "switch", "standby"];
/// Those that a function may have itself.
const SHORTHAND: &[&str] = KEYS.split_at(5).0;

impl<'a> Reader<'a> {
    /// `pinned` are the function's `servers`.
    pub(super) fn instances(
        &mut self,
        name: &'a str,
        fields: Fields<'a>,
        pinned: &[usize],
    ) -> Parsed<'a, Vec<Instance>> {
        let list = match (fields.get("instances"), SHORTHAND.iter().find_map(|key| fields.entry(key))) {
            (None, None) => return Ok(Vec::new()),
            (None, Some(entry)) if entry.name() != "ports" => {
                let fault = entry.key.fault(format!("`{}` describes an instance, which needs `ports`", entry.name()));
                return Err(if entry.name() == "server" {
                    fault.help("`servers` pins a function for planning")
                } else {
                    fault
                });
            }
            (None, Some(_)) => return Ok(vec![self.instance(name, fields, pinned)?]),
            (Some(_), Some(entry)) => {
                let fault = entry.key.fault(format!("a function has `{}` or `instances`, not both", entry.name()));
                return Err(fault.help("put it into each instance"));
            }
            (Some(list), None) => list,
        };
        let nodes = list.list("instances")?;
        if let Some(extra) = nodes.get(MAX_INSTANCES) {
            return Err(extra.fault(format!("a function has at most {MAX_INSTANCES} instances")));
        }
        let read = |node: &'a Node<'a>| self.instance(name, node.fields("an instance", KEYS)?, pinned);
        let instances = nodes.iter().map(read).collect::<Parsed<Vec<_>>>()?;
        if !instances.is_empty() && instances.iter().all(|instance| instance.standby) {
            return Err(list
                .fault("all instances are on `standby`")
                .help("at least one must take packets from the start"));
        }
        Ok(instances)
    }

    fn instance(&mut self, function: &'a str, fields: Fields<'a>, pinned: &[usize]) -> Parsed<'a, Instance> {
        let server = fields.read("server", |node| match self.server_named(node)? {
            at if pinned.is_empty() || pinned.contains(&at) => Ok(at),
            _ => Err(node.fault(format!("{} is not among the function's `servers`", quoted(node.text()?)))),
        })?;
        let switch = fields.read("switch", |node| self.switch_of_function(node))?;
        let [first, second] = two(fields.require("ports")?, "interfaces")?;
        let macs = fields.read("macs", |node| {
            let [first, second] = two(node, "MAC addresses")?;
            Ok([own_mac(first.text()?, "one interface")?, own_mac(second.text()?, "one interface")?])
        })?;
        Ok(Instance {
            interfaces: [
                self.interface(first, function, server, switch)?,
                self.interface(second, function, server, switch)?,
            ],
            macs,
            server,
            switch,
            standby: fields.is_on("standby")?,
            cgroup: fields.read("cgroup", cgroup)?,
        })
    }

    /// Two servers, or two switches, may each have an interface of one name.
    fn interface(
        &mut self,
        node: &'a Node<'a>,
        function: &'a str,
        server: Option<usize>,
        switch: Option<u64>,
    ) -> Parsed<'a, String> {
        let machine = switch.or(server.map(|at| at as u64));
        let written = node.interface()?;
        let name = without_kind(written);
        if name.contains(['*', '?']) {
            return Err(node.fault("a function's interface has a name, not a pattern"));
        }
        let is_it = |link: &Link| matches!(link, Link::Interface(own) | Link::Bridge(own) if without_kind(own) == name);
        if let Some(port) = self
            .policy
            .ports
            .iter()
            .find(|port| is_it(&port.link) && switch.is_none_or(|it| port.switches.contains(&it)))
        {
            let fault = node.fault(format!("{} is already the port {}", quoted(name), quoted(&port.name)));
            return Err(fault.help("a function's interfaces are its own, and do not stand under `ports`"));
        }
        let owners = self.draft.interfaces.entry(name).or_default();
        if let Some((owner, _)) =
            owners.iter().find(|(_, other)| other.zip(machine).is_none_or(|(one, other)| one == other))
        {
            return Err(node.fault(format!(
                "{} is already an interface of the function {}",
                quoted(name),
                quoted(owner)
            )));
        }
        owners.push((function, machine));
        Ok(written.to_owned())
    }
}

/// `eth1` for `xdp:eth1`.
fn without_kind(interface: &str) -> &str {
    interface.split_once(':').map_or(interface, |(_, name)| name)
}

fn two<'a>(node: &'a Node<'a>, what: &str) -> Parsed<'a, &'a [Node<'a>; 2]> {
    node.items()?.try_into().map_err(|_| {
        let fault = node.fault(format!("expected a list of two {what}"));
        fault.help("clients' packets go in by the first, and replies by the second")
    })
}

fn cgroup<'a>(node: &'a Node<'a>) -> Parsed<'a, String> {
    let path = node.text()?.trim_matches('/');
    if path.contains(char::is_control) || path.split('/').any(|part| matches!(part, "" | "." | "..")) {
        return Err(node.expected("a path below the root of the cgroups, such as system.slice/ids.service"));
    }
    Ok(path.to_owned())
}
