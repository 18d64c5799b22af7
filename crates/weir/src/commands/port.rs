//! `weir port`: adds and removes the ports of a running switch.

use std::process::ExitCode;

use anyhow::Result;
use hyper::Method;

use crate::control::{Assignment, Instance, Link, NewPort, PortNumber};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    change: Change,
    #[command(flatten)]
    instance: Instance,
    /// Print the port as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Make an interface a port
    Add {
        /// As for `weir run --port`: 3=eth3, 3=xdp:eth3, 3=tap:vm3 or LOCAL=weir0
        #[arg(value_name = "N=IFACE")]
        port: Assignment,
    },
    /// Remove a port, and give its interface back to the host
    Del {
        /// The port's number, or LOCAL
        #[arg(value_name = "N")]
        port: PortNumber,
    },
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.change {
        Change::Add { port: Assignment { port, interface } } => {
            let new = NewPort { interface: interface.to_string() };
            let link: Link = args.instance.send(Method::PUT, &format!("/v1/ports/{port}"), new)?;
            crate::output::report(args.json, &link, |out| writeln!(out, "added {link}"))
        }
        Change::Del { port } => {
            let link: Link = args.instance.send(Method::DELETE, &format!("/v1/ports/{port}"), ())?;
            crate::output::report(args.json, &link, |out| writeln!(out, "removed port {port} ({})", link.interface))
        }
    }
}
