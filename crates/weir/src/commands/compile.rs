//! `weir compile`: prints the flow tables that a policy becomes.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use weir_policy::{Policy, PortId, Site, Tables};

use crate::load::Loader;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The policy
    policy: PathBuf,
    /// Print the tables that `weir replay` uses, which know no ports [default: only if the policy has no ports]
    #[arg(long)]
    replay: bool,
    /// Print the flows as JSON, each with the line of the policy that it comes from
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    loader: Loader,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let file = args.loader.policy(&args.policy)?;
    let site = if args.replay { Site::Capture(PortId::UNKNOWN) } else { Site::as_written(&file.policy) };
    let rules = file.load(&site)?.entries.rules;
    if args.json {
        let flows: Vec<_> = rules.iter().map(|rule| json!({"line": rule.origin.line, "text": rule.text})).collect();
        return output::report(true, &json!({"flows": flows}), |_| Ok(()));
    }
    let tables = file.tables(&site)?;
    let options = options(&file.policy, &tables);
    output::stream(|out| {
        match site {
            Site::Switch(_) => file.policy.numbered_ports().try_for_each(|(id, port)| {
                writeln!(out, "# Port {} stands for {}", id.0, weir_openflow::printable(&port.name))
            })?,
            _ => writeln!(out, "# For a capture: ports are unknown, and what passes is flooded")?,
        }
        if !options.is_empty() {
            writeln!(out, "# As a flow file it needs {}", weir_openflow::printable(&options.join(" ")))?;
        }
        Ok(write!(out, "\n{}", tables.text)?)
    })
}

/// What a policy says that flows cannot.
fn options(policy: &Policy, tables: &Tables) -> Vec<String> {
    let mut learning = weir_facts::Settings::default();
    tables.trust(&mut learning);
    let resolvers = learning.resolvers.iter().map(|resolver| match resolver.port {
        Some(port) => format!("--resolver {}@{port}", resolver.address),
        None => format!("--resolver {}", resolver.address),
    });
    let dhcp_ports = learning.dhcp_ports.iter().filter(|_| tables.text.contains("_dhcp="));
    let classes = policy.classes.iter().map(|(name, _)| format!("--classes {name}"));
    resolvers.chain(dhcp_ports.map(|port| format!("--dhcp-port {port}"))).chain(classes).collect()
}
