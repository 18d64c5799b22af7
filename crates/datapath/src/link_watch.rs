//! The thread that keeps the ports in step with their interfaces.

use std::os::fd::AsFd;
use std::sync::Mutex;
use std::time::Duration;

use crate::kernel::doorbell::Doorbell;
use crate::kernel::link::LinkMonitor;
use crate::kernel::poll::Poller;
use crate::ports::PortTable;
use crate::{LinkState, PortLink, lock};

/// How often a port that failed to open is tried again.
const RETRY: Duration = Duration::from_secs(1);

pub fn run(monitor: &LinkMonitor, alarm: &Doorbell, ports: &Mutex<PortTable>, on_link: impl Fn(&PortLink)) {
    let (mut poller, mut retry) = (Poller::default(), None);
    loop {
        poller.wait([monitor.as_fd(), alarm.as_fd()], retry);
        monitor.drain();
        alarm.silence();
        let mut table = lock(ports);
        let changed = table.refresh_all();
        let has_failed = table.links().any(|link| matches!(link.state, LinkState::Failed(_)));
        if has_failed {
            // A try that fails halfway makes notices of its own.
            monitor.drain();
        }
        retry = table.mirror().into_iter().chain(has_failed.then_some(RETRY)).min();
        drop(table);
        changed.iter().for_each(&on_link);
    }
}
