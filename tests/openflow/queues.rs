//! A controller chooses queues, and reads them.

use anyhow::Result;
use weir_lab::traffic::{Conversation, Datagrams};
use weir_lab::{Lab, assert_says, needs_root};

use crate::rig::{LISTEN, Rig};

#[test]
fn a_flow_mod_moves_a_connection_and_the_queues_counters_show_it() -> Result<()> {
    needs_root!();
    let rig = Rig::<2>::start(Lab::new()?, &format!("{LISTEN} --queues 2=10M,1:min=1M:max=5M,2:min=9M"))?;
    rig.add_flows("priority=0,actions=normal\nin_port=1,udp,actions=set_queue:1,output:2")?;
    let [client, server] = &rig.hosts;
    let datagrams = Datagrams::open(client, server, 0, (server.ipv4, 0).into())?;
    (0..9).try_for_each(|_| datagrams.exchange(b"first"))?;
    rig.ofctl("mod-flows", "in_port=1,udp,actions=set_queue:2,output:2")?;
    (0..3).try_for_each(|_| datagrams.exchange(&[0; 58]))?;
    let stats = rig.ofctl("queue-stats", "2")?;
    assert_says(&stats, "pkts=10, errors=0");
    assert_says(&stats, "port 2 queue 2: bytes=300, pkts=3, errors=0");
    assert_says(&rig.ofctl("queue-get-config", "2")?, "queue 1: min_rate:10.0% max_rate:50.0%");
    Ok(())
}
