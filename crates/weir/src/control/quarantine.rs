//! The hosts in quarantine, as users are told of them.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_engine::{SECOND, Sentence};

use super::PortNumber;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Quarantine {
    pub hosts: Vec<Quarantined>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Quarantined {
    #[schema(value_type = String)]
    pub address: IpAddr,
    /// Where the offence came from.
    pub port: PortNumber,
    pub mac: String,
    /// The seconds since the offence, and those that are left.
    pub age: u64,
    pub expires: u64,
    /// The security action that fired, what its alert says, and where it is written.
    pub detector: String,
    pub signature: String,
    pub file: String,
    pub line: u32,
}

impl Quarantined {
    pub fn new(
        Sentence { address, in_port, mac, start, end, detector, origin, signature }: Sentence,
        now: u64,
    ) -> Self {
        Self {
            address,
            port: PortNumber(in_port),
            mac: weir_wire::mac::text(mac),
            age: now.saturating_sub(start) / SECOND,
            expires: end.saturating_sub(now).div_ceil(SECOND),
            detector,
            signature,
            file: origin.file.to_string(),
            line: origin.line,
        }
    }
}
