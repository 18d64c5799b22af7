//! The fuzz target for what the portal reads of a request.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::Result;
use clap::{Args, Command, FromArgMatches};
use weir_controller::portal::{Throttle, user_name};

use super::passwords::Doorman;
use super::visit::{self, Visit};
use super::{Form, Portal};
use crate::controller::steward::Steward;
use crate::controller::store::StoreArgs;
use crate::load::Loader;

const PEER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const POLICY: &str = "version: 1\nfabric: { switches: { one: { dpid: 1 } } }\nportal: { groups: [staff] }";

/// One that asks for passwords, and one behind a proxy. Neither listens.
static PORTALS: LazyLock<Result<[Portal; 2]>> = LazyLock::new(|| {
    let (directory, loader) = (tempfile::tempdir()?, Loader::default());
    let words = [Path::new("weir"), Path::new("--state-dir"), directory.path()];
    let args =
        StoreArgs::from_arg_matches(&StoreArgs::augment_args(Command::new("weir")).try_get_matches_from(words)?)?;
    let steward = Steward::open(&args, "fuzz", &loader, loader.policy_in(Path::new("fuzz.yaml"), POLICY)?)?;
    let portal = |proxies| {
        let (steward, requests) = (Arc::clone(&steward), Mutex::new(Throttle::new(1, 1)));
        anyhow::Ok(Portal { steward, proxies, has_tls: false, doorman: Doorman::new()?, requests })
    };
    Ok([portal(Vec::new())?, portal(vec![PEER.into()])?])
});

/// The lines are headers, and the last is also a form.
pub fn request(bytes: &[u8]) {
    let headers = crate::api::fuzz::headers(bytes);
    assert!(PORTALS.is_ok(), "{:?}", PORTALS.as_ref().err());
    for (portal, visit) in PORTALS.iter().flatten().flat_map(|it| Visit::new(it, PEER, &headers).map(|one| (it, one))) {
        assert_eq!(visit.vouched.is_some(), !portal.proxies.is_empty());
        assert!(!visit.cookie.contains(';') && !visit.has_token("secret", visit.vouched.as_ref(), ""));
        assert!(visit.vouched.is_none_or(|person| person.groups.iter().all(|group| group == "staff")));
    }
    let _ = visit::ensure_own_page(&headers);
    let form = bytes.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    if let Ok(Ok(name)) = serde_urlencoded::from_bytes(form).map(|form: Form| user_name(&form.name)) {
        assert!(name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/'));
    }
}
