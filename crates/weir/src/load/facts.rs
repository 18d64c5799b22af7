//! The options that say how facts are learned. They go with the rules, so a reload reads the file of classes again.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::value_parser;
use weir_facts::{Classes, Depth, Records, Resolver, Settings};

use super::text::{read_text, shown};
use crate::control::PortNumber;

#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Applications and identities")]
pub struct FactArgs {
    /// Believe this DNS server's answers; with @N, only those that come in at port N. It may be repeated
    #[arg(long = "resolver", value_name = "ADDRESS[@N]")]
    resolvers: Vec<Resolver>,
    /// Believe the DHCP servers behind this port. It may be repeated
    #[arg(long = "dhcp-port", value_name = "N")]
    dhcp_ports: Vec<PortNumber>,
    /// The statistical classes that class= can name
    #[arg(long, value_name = "FILE")]
    pub classes: Option<PathBuf>,
    /// An application is unknown if this many packets of data have not shown it [default: 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    study_packets: Option<u32>,
    /// An application is unknown if this many bytes of data have not shown it [default: 8192]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=65_536))]
    study_bytes: Option<u32>,
    #[arg(skip)]
    pub records: Records,
}

pub fn classes(path: &Path) -> Result<Classes> {
    Ok(Classes::parse(&shown(path), &read_text(path)?)?)
}

impl FactArgs {
    pub fn settings(&self) -> Result<Settings> {
        let Depth { packets, bytes } = Depth::default();
        Ok(Settings {
            dns_grace: None,
            depth: Depth { packets: self.study_packets.unwrap_or(packets), bytes: self.study_bytes.unwrap_or(bytes) },
            records: self.records,
            resolvers: self.resolvers.clone(),
            dhcp_ports: self.dhcp_ports.iter().map(|port| port.0).collect(),
            classes: self.classes.as_deref().map(classes).transpose()?.unwrap_or_default(),
        })
    }
}
