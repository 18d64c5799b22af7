//! The events that the controller's steward and portal add to those of its parts.

use std::net::IpAddr;

use serde::Serialize;
use utoipa::ToSchema;
use weir_controller::events::Details;

use super::portal::AuditEntry;

#[derive(Serialize, ToSchema)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Mastership<'a> {
    Master { generation: u64, after: Option<&'a str> },
    Standby { generation: u64, reason: &'a str },
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "act", rename_all = "snake_case")]
pub enum SignIn<'a> {
    SignedIn {
        user: &'a str,
        #[schema(value_type = String)]
        address: IpAddr,
    },
    SignInFailed {
        user: Option<&'a str>,
        #[schema(value_type = String)]
        address: IpAddr,
        limited: bool,
    },
}

impl Details for Mastership<'_> {
    const TYPE: &'static str = "mastership";
}

impl Details for SignIn<'_> {
    const TYPE: &'static str = "portal";
}

impl Details for AuditEntry {
    const TYPE: &str = "portal";
}
