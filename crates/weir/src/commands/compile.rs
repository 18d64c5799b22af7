//! `weir compile`: prints the flow tables that a policy becomes.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use utoipa::ToSchema;
use weir_engine::Rule;
use weir_openflow::printable;
use weir_policy::{NamedFile, Policy, PortId, Site, Tables};

use crate::load::{Loader, PolicyFile};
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

#[derive(Serialize, ToSchema)]
pub struct Compiled<'a> {
    flows: Vec<Flow<'a>>,
}

#[derive(Serialize, ToSchema)]
struct Flow<'a> {
    /// Of the policy.
    line: u32,
    text: &'a str,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let file = args.loader.policy(&args.policy)?;
    if file.policy.fabric.is_some() && !args.replay {
        return print_fabric(&file, args.json);
    }
    let site = if args.replay { Site::Capture(PortId::UNKNOWN) } else { Site::as_written(&file.policy) };
    let rules = file.load(&site)?.entries.rules;
    if args.json {
        return print_json(&rules);
    }
    let tables = file.tables(&site)?;
    let options = options(&file.policy, &tables);
    output::stream(|out| {
        match site {
            Site::Switch(_) => file
                .policy
                .numbered_ports()
                .try_for_each(|(id, port)| writeln!(out, "# Port {} stands for {}", id.0, printable(&port.name)))?,
            _ => writeln!(out, "# For a capture: ports are unknown, and what passes is flooded")?,
        }
        if !options.is_empty() {
            writeln!(out, "# As a flow file it needs {}", printable(&options.join(" ")))?;
        }
        Ok(write!(out, "\n{}", tables.text)?)
    })
}

fn print_json(rules: &[Rule]) -> Result<ExitCode> {
    let flows = rules.iter().map(|rule| Flow { line: rule.origin.line, text: &rule.text }).collect();
    output::report(true, &Compiled { flows }, |_| Ok(()))
}

fn print_fabric(file: &PolicyFile, as_json: bool) -> Result<ExitCode> {
    let (tables, rules) = file.fabric_tables()?;
    if as_json {
        return print_json(&rules);
    }
    output::stream(|out| {
        writeln!(
            out,
            "# What the fabric's weir switches share. The controller adds the flows of ports, hosts and routes"
        )?;
        for NamedFile { name, path, .. } in file.policy.sets() {
            writeln!(out, "# Each weir switch with hosts, and each engine, needs --set {name}={}", printable(path))?;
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
