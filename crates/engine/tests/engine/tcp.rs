//! TCP state and windows.

use weir_engine::*;
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::*;

use crate::rig::*;

fn client(flags: u8, seq: u32, ack: u32) -> Draft {
    Draft::tcp(V4.at(1, 999), V4.at(2, 80)).flags(flags).seq(seq).ack(ack)
}

fn server(flags: u8, seq: u32, ack: u32) -> Draft {
    Draft::tcp(V4.at(2, 80), V4.at(1, 999)).flags(flags).seq(seq).ack(ack)
}

fn established() -> Rig {
    let mut rig = Rig::new(firewall(None));
    rig.handshake(V4.at(1, 999), V4.at(2, 80));
    rig
}

fn phase(rig: &Rig) -> Phase {
    rig.connections()[0].phase
}

#[test]
fn a_connection_opens_closes_and_can_be_opened_again() {
    let mut rig = established();
    rig.wait(23 * 3600);
    assert_eq!(rig.fate(1, &client(FIN | ACK, 1001, 5001).payload(b"bye")), "passed");
    assert_eq!(rig.fate(2, &server(FIN | ACK, 5001, 1005)), "passed");
    assert_eq!(phase(&rig), Phase::Closing);
    assert_eq!(rig.fate(1, &client(ACK, 1005, 5002)), "passed");
    assert_eq!(phase(&rig), Phase::Closed);
    rig.handshake(V4.at(1, 999), V4.at(2, 80));
    assert_eq!((phase(&rig), rig.stats().connections), (Phase::Established, 2));
}

#[test]
fn segments_outside_the_window_are_invalid_and_change_nothing() {
    let mut rig = established();
    for forged in [
        server(ACK, 5001 + 70_000, 1001),
        server(ACK, 0xf000_0000, 1001),
        server(ACK, 5001, 1002),
        server(RST, 900_000, 0),
    ] {
        assert_eq!(rig.fate(2, &forged), "tcp_window");
    }
    for flags in [0, FIN, SYN | FIN, SYN | RST, FIN | PSH | URG] {
        assert_eq!(rig.fate(2, &server(flags, 5001, 1001)), "tcp_flags");
    }
    assert_eq!((rig.fate(2, &server(SYN, 1, 0)), rig.fate(2, &server(SYN | ACK, 1, 1001))), ("tcp_state", "tcp_state"));
    assert_eq!((rig.fate(2, &server(ACK, 5001 + 60_000, 1001)), phase(&rig)), ("passed", Phase::Established));
}

#[test]
fn windows_scale_only_if_both_ends_offer_it() {
    for (answer, fate) in [(&[3, 3, 0][..], "passed"), (&[], "tcp_window")] {
        let mut rig = Rig::new(firewall(None));
        rig.fate(1, &client(SYN, 1000, 0).tcp_options(&[3, 3, 7]));
        rig.fate(2, &server(SYN | ACK, 5000, 1001).tcp_options(answer));
        rig.fate(1, &client(ACK, 1001, 5001).window(10_000));
        assert_eq!(rig.fate(2, &server(ACK, 1_000_000, 1001)), fate);
    }
}

#[test]
fn a_long_transfer_wraps_with_retransmissions_and_probes() {
    let (mut rig, start) = (Rig::new(firewall(None)), u32::MAX - 500_000);
    rig.fate(1, &client(SYN, start - 1, 0));
    rig.fate(2, &server(SYN | ACK, 5000, start));
    for step in 0..1000u32 {
        let seq = start.wrapping_add(step * 1000);
        let (data, next) = (client(ACK, seq, 5001).payload(&[0; 1000]), seq.wrapping_add(1000));
        let keepalive = client(ACK, next.wrapping_sub(1), 5001);
        for (port, segment) in [(1, &data), (2, &server(ACK, 5001, next)), (1, &data), (1, &keepalive)] {
            assert_eq!(rig.fate(port, segment), "passed", "step {step}");
        }
    }
}

#[test]
fn only_an_exact_reset_ends_a_connection() {
    let mut rig = established();
    assert_eq!(rig.fate(2, &server(RST, 6000, 0)), "passed");
    assert_eq!(rig.fate(1, &client(ACK, 1001, 5001)), "passed");
    rig.wait(3600);
    assert_eq!((rig.fate(2, &server(RST, 5001, 0)), phase(&rig)), ("passed", Phase::Reset));
    rig.wait(12);
    assert_eq!(rig.stats().open_connections, 0);
}

#[test]
fn a_syn_is_answered_only_by_who_has_seen_it() {
    let mut rig = Rig::new(firewall(None));
    assert_eq!(rig.fate(1, &client(SYN | ACK, 1, 1)), "tcp_state");
    rig.fate(1, &client(SYN, 1000, 0));
    for blind in [server(SYN | ACK, 5000, 77), server(RST | ACK, 0, 77), server(ACK, 1, 77).payload(b"data")] {
        assert_eq!(rig.fate(2, &blind), "tcp_state");
    }
    assert_eq!(rig.fate(1, &client(ACK, 1001, 5001)), "one_way");
    assert_eq!((rig.fate(2, &server(RST | ACK, 0, 1001)), phase(&rig)), ("passed", Phase::Reset));
}

#[test]
fn a_running_connection_is_picked_up() {
    let mut rig = Rig::new(firewall(None));
    assert_eq!(rig.fate(1, &client(ACK, 1000, 5000).window(500).payload(b"again")), "passed");
    assert_eq!(rig.fate(2, &server(ACK, 5000, 90_000).window(500)), "passed");
    assert_eq!(rig.fate(1, &client(ACK, 400_000, 5000).window(500).payload(b"scaled")), "passed");
    assert_eq!((phase(&rig), rig.fate(2, &server(ACK, 0x7000_0000, 1))), (Phase::Established, "tcp_window"));
}

#[test]
fn a_rebooted_client_can_use_its_port_again() {
    let mut rig = established();
    assert_eq!(rig.fate(1, &client(SYN, 0x5000_0000, 0)), "passed");
    assert_eq!(rig.fate(2, &server(SYN | ACK, 0x9000_0000, 0x5000_0001)), "passed");
    assert_eq!(rig.fate(1, &client(ACK, 0x5000_0001, 0x9000_0001).payload(b"hello")), "passed");
    assert_eq!(rig.fate(1, &client(ACK, 1001, 5001)), "tcp_window");
}

#[test]
fn both_ends_may_open_at_once_and_a_syn_may_carry_data() {
    let mut rig = Rig::new(firewall(None));
    let opening = [
        (1, client(SYN, 1000, 0)),
        (2, server(SYN, 5000, 0)),
        (1, client(SYN | ACK, 1000, 5001)),
        (2, server(SYN | ACK, 5000, 1001)),
    ];
    opening.iter().for_each(|(port, segment)| assert_eq!(rig.fate(*port, segment), "passed"));
    assert_eq!((rig.fate(2, &server(ACK, 5001, 1001).payload(b"hi")), phase(&rig)), ("passed", Phase::Established));

    let mut rig = Rig::new(firewall(None));
    let fast_open = [
        (1, client(SYN, 1000, 0).payload(b"GET")),
        (2, server(SYN | ACK, 5000, 1004)),
        (2, server(ACK, 5001, 1004).payload(b"200")),
    ];
    fast_open.iter().for_each(|(port, segment)| assert_eq!(rig.fate(*port, segment), "passed"));
}
