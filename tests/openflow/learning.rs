//! Rules that a running switch learns by itself.

use anyhow::Result;
use weir_lab::traffic::{pings, wait_for_ping};
use weir_lab::{assert_says, needs_root, wait_until};

use crate::rig::Rig;

#[test]
fn stations_are_learned_up_to_a_limit_shown_and_deleted_with_their_teacher() -> Result<()> {
    needs_root!();
    let rig = Rig::<2>::new()?;
    rig.add_flows(
        "cookie=1,actions=learn(table=1,cookie=7,limit=2,delete_learned,dl_dst=dl_src,output:NXM_OF_IN_PORT[]),resubmit(,1)
        table=1,priority=0,dl_dst=ff:ff:ff:ff:ff:ff,actions=flood",
    )?;
    // Only learned rules carry what is not a broadcast.
    wait_for_ping(&rig.hosts[0], rig.hosts[1].ipv4)?;
    let learned = "dl_dst=02:00:00:00:00:02";
    assert_says(&rig.ofctl("dump-flows", "cookie=7/-1")?, &format!("{learned} actions=output:2"));
    for question in ["status --rules".to_owned(), format!("trace udp,{learned}")] {
        assert_says(&rig.weir.ask(&question)?.to_string(), &format!("{learned} actions=output:2"));
    }
    rig.hosts[0].run("ip link set eth0 address 02:00:00:00:00:09")?;
    let is_refused = || rig.weir.ask("status").is_ok_and(|status| status["openflow"]["unlearned"].as_u64() > Some(0));
    wait_until("a third station is refused", || !pings(&rig.hosts[0], rig.hosts[1].ipv4) && is_refused())?;
    rig.ofctl("del-flows", "cookie=1/-1")?;
    wait_until("the learned rules go", || rig.ofctl("dump-flows", "").is_ok_and(|flows| !flows.contains("cookie=0x7")))
}
