//! A default deny must not take away what hosts need to find each other.

use anyhow::Result;
use weir_lab::traffic::{Conversation, Session, pings};
use weir_lab::wait_until;

use crate::family::Family;
use crate::rig::{Rig, SERVER};
use crate::switch::wait_for_status;

const POLICY: &str = "rules:\n  - { service: tcp/443, action: allow }";

for_both_families!(the_one_allowed_service_works_from_empty_caches);

fn the_one_allowed_service_works_from_empty_caches(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    let weir = rig.enforce(POLICY, "")?;
    for _ in 0..2 {
        [&rig.client, &rig.server].iter().try_for_each(|host| host.run("ip neighbour flush all").map(drop))?;
        let session = Session::open(&rig.client, &rig.server, family.socket(SERVER, 443))?;
        session.talk().and(session.close())?;
    }
    assert!(!pings(&rig.client, family.address(SERVER)));
    wait_for_status(&weir, "/drops/no_rule", 1)
}

#[test]
fn a_duplicate_address_is_detected() -> Result<()> {
    weir_lab::needs_root!();
    let rig = Rig::new()?;
    let _weir = rig.enforce(POLICY, "")?;
    rig.client.sysctl("net.ipv6.conf.all.accept_dad", "1")?;
    rig.client.sysctl("net.ipv6.conf.eth0.accept_dad", "1")?;
    rig.client.run(&format!("ip address add {}/64 dev eth0", rig.server.ipv6))?;
    let has_failed = || rig.client.run("ip -6 address show dadfailed").is_ok_and(|shown| shown.contains("fd00::2/64"));
    wait_until("the client has seen that the address is taken", has_failed)
}
