//! `weir port`: adds and removes the ports of a running switch, and sets their queues.

use std::process::ExitCode;

use anyhow::Result;
use hyper::Method;

use crate::control::{Assignment, Instance, Link, NewPort, NewQueues, PortNumber, Queueing, Queues};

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
    /// Give a port a rate and queues, in place of any that it has
    Queues {
        /// As for `weir run --queues`: 2=10M,1:min=1M,2:min=9M. 2=none takes them away
        #[arg(value_name = "N=RATE,QUEUE…")]
        queues: Queueing,
    },
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.change {
        Change::Add { port: Assignment { port, interface } } => {
            let new = NewPort { interface: interface.to_string() };
            let link: Link = args.instance.send(Method::PUT, &format!("/v1/ports/{port}"), new)?;
            crate::output::report(args.json, &link, |out| writeln!(out, "added {link}"))
        }
        Change::Queues { queues: Queueing { port, plan } } => {
            let path = format!("/v1/ports/{port}/queues");
            let queues: Queues = match &plan {
                Some(plan) => args.instance.send(Method::PUT, &path, NewQueues::from(plan))?,
                None => args.instance.send(Method::DELETE, &path, ())?,
            };
            crate::output::report(args.json, &queues, |out| writeln!(out, "{}", Queueing { port, plan: plan.clone() }))
        }
        Change::Del { port } => {
            let link: Link = args.instance.send(Method::DELETE, &format!("/v1/ports/{port}"), ())?;
            crate::output::report(args.json, &link, |out| writeln!(out, "removed port {port} ({})", link.interface))
        }
    }
}
