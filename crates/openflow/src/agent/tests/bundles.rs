use super::*;

fn done(command: u16) -> [Body; 1] {
    [control(command + 1).into()]
}

#[test]
fn a_bundle_takes_effect_at_its_commit_in_one_step() {
    let mut rig = Rig::new();
    assert_eq!(rig.ask(control(bundle::OPEN)), done(bundle::OPEN));
    rig.accepts(bundled(Body::PacketOut(packet_out())));
    rig.accepts(bundled(group_mod(command::ADD, 1, output(1))));
    rig.accepts(bundled(add(1, WireAction::Group(1))));
    assert_eq!(rig.ask(control(bundle::CLOSE)), done(bundle::CLOSE));
    assert_eq!(rig.device.asked, []);
    assert_eq!(rig.ask(control(bundle::COMMIT)), done(bundle::COMMIT));
    assert_eq!(rig.device.asked, [Asked::Install, Asked::Send, Asked::Settle]);
    assert_eq!(rig.cookies(), [1]);
    rig.refuses(control(bundle::COMMIT), BundleFailed::BadId);
}

#[test]
fn a_failed_commit_leaves_no_trace() {
    let mut rig = Rig::new();
    rig.accepts(group_mod(command::ADD, 1, output(1)));
    rig.accepts(FlowMod { flags: flow::SEND_REMOVED, ..add(1, WireAction::Group(1)) });
    let state = |rig: &mut Rig| (rig.flows(), rig.read(Request::Groups), rig.read(Request::Ports));
    let before = state(&mut rig);
    rig.accepts(bundled(group_mod(command::DELETE, 1, output(1))));
    rig.accepts(bundled(add(2, output(1))));
    rig.accepts(bundled(Body::PortMod(port_down(1))));
    rig.accepts(bundled(Body::PacketOut(packet_out())));
    rig.accepts(bundled(add(3, WireAction::Group(1))));
    assert_eq!(codes(&rig.ask(control(bundle::COMMIT))), [code(BadAction::BadOutGroup), code(BundleFailed::MsgFailed)]);
    assert_eq!(state(&mut rig), before);
    assert!(!rig.device.asked.contains(&Asked::Send));
}

#[test]
fn a_bundle_that_lost_a_message_or_timed_out_is_never_applied_in_part() {
    let mut rig = Rig::new();
    rig.accepts(bundled(add(1, output(1))));
    rig.refuses(bundled(Body::BarrierRequest), BundleFailed::MsgUnsup);
    rig.refuses(control(bundle::COMMIT), BundleFailed::MsgFailed);

    rig.accepts(bundled(add(1, output(1))));
    rig.wait(10);
    assert_eq!(codes(&rig.heard(rig.peer)[1..]), [code(BundleFailed::Timeout)]);
    rig.refuses(bundled(add(2, output(1))), BundleFailed::MsgFailed);
    rig.refuses(control(bundle::COMMIT), BundleFailed::MsgFailed);
    assert_eq!(rig.flows(), []);
}

#[test]
fn bundles_are_checked_and_bounded() {
    let mut rig = Rig::new();
    let open = |id, flags| Extension::BundleControl(BundleControl { id, flags, ..BundleControl::default() });
    let raw = |id, message: &[u8]| Extension::BundleAdd(BundleAdd { id, flags: 0, message: message.into() });
    rig.refuses(open(1, 4), BundleFailed::BadFlags);
    rig.refuses(control(bundle::OPEN + 1), BundleFailed::BadType);
    (0..16).for_each(|id| assert_eq!(rig.ask(open(id, 0)).len(), 1));
    rig.refuses(open(16, 0), BundleFailed::OutOfBundles);
    rig.refuses(open(0, 0), BundleFailed::BadId);
    rig.refuses(raw(2, &[4, 20, 0, 9, 0, 0, 0, 0]), BundleFailed::MsgBadLen);
    rig.refuses(raw(3, &[4, 20, 0, 8, 0, 0, 0, 1]), BundleFailed::MsgBadXid);
    assert_eq!(rig.ask(control(bundle::CLOSE)), done(bundle::CLOSE));
    rig.refuses(bundled(add(1, output(1))), BundleFailed::BundleClosed);
    assert_eq!(rig.ask(control(bundle::DISCARD)), done(bundle::DISCARD));
}
