//! The daemon's part of a gateway.
//!
//! # Design
//!
//! The tables choose each packet's link, among those that the monitor finds usable. Between the two stands one
//! [thread](threads) that takes none of the daemon's locks, so a link fails over as fast during a reload as at any time.
//!
//! A reload, or a change of the interfaces, goes the other way. The tunnels and the proxy are made before their ports are
//! opened, the monitor gets its links once the tables know them, and then the connections end that NAT has tied to an
//! address which is no more. A lease is a fact of the machine like an interface's MTU: it goes into the seating, and so
//! takes the same way. A switch that has never had a `wan` section has none of these threads.

mod handover;
mod seats;
mod threads;
mod ties;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use weir_datapath::bystander::Doorbell;
use weir_datapath::{Datapath, Tunnels};
use weir_engine::Upcall;
use weir_policy::{Policy, Role, SOLICITATIONS, Uplink, Wan};
use weir_wan::proxy::Proxy;
use weir_wan::{Failure, Farewell, Health, LinkReport, Watch};
use weir_wire::locks::lock;

use self::threads::Threads;
use self::ties::ties_of;
use super::Daemon;
use super::seating::Seating;
use crate::control::{WanLink, WanReport};
use crate::events::Hub;

/// How long a start or a reload waits to hear of new links. One that works is heard within a few round trips.
const PATIENCE: Duration = Duration::from_millis(300);
/// The same, when the kernel's connections on a link would not outlast its silence. A BFD peer may be a second late.
const HEIRS_PATIENCE: Duration = Duration::from_secs(2);
const GLANCE: Duration = Duration::from_millis(2);

/// A `wan` section, with the ports that its links have here.
#[derive(PartialEq)]
struct Layout {
    wan: Wan,
    /// Both are in the order of the links.
    watches: Vec<Watch>,
    mtus: Vec<u16>,
}

pub struct Gateway {
    switch: String,
    datapath: Arc<Datapath>,
    events: Hub,
    threads: OnceLock<Arc<Threads>>,
    /// It rings when a lease has changed.
    pub(super) leased: Arc<Doorbell>,
    /// With the section that it follows. It is locked only for moments.
    proxy: Mutex<Option<(Arc<Proxy>, Wan)>>,
}

impl Layout {
    fn of(policy: &Policy, seating: &Seating) -> Option<Self> {
        let wan = policy.wan.clone()?;
        let links = wan.links.iter().enumerate().filter_map(|(position, link)| {
            seating.seats.iter().find_map(|seat| match seat.attachment.role? {
                Role::Link { index, mac, mtu, lease } if index == position => {
                    let (port, interface) = (seat.attachment.number, seat.interface.name.clone());
                    let (link, hosts) = (link.with_lease(lease).into_owned(), wan.addresses.clone());
                    Some((Watch { link, port, interface, mac, hosts }, mtu))
                }
                _ => None,
            })
        });
        let (watches, mtus) = links.unzip();
        Some(Self { wan, watches, mtus })
    }

    fn ties(&self) -> Vec<u32> {
        ties_of(self.watches.iter().map(|one| &one.link))
    }

    fn positions_of(&self, ports: &[u32]) -> Vec<usize> {
        self.watches.iter().enumerate().filter(|(_, one)| ports.contains(&one.port)).map(|(at, _)| at).collect()
    }
}

impl Gateway {
    pub fn new(switch: &str, datapath: &Arc<Datapath>, events: &Hub) -> Result<Self> {
        let ((threads, proxy), leased) = (Default::default(), Arc::new(Doorbell::new().context("cannot start")?));
        Ok(Self {
            switch: switch.into(),
            datapath: Arc::clone(datapath),
            events: events.clone(),
            threads,
            leased,
            proxy,
        })
    }

    /// Takes the hosts' router solicitations out of the list. Workers call this.
    pub fn take_solicitations(&self, upcalls: &mut Vec<Upcall>) {
        let Some(threads) = self.threads.get() else { return };
        let is_one =
            |upcall: &mut Upcall| matches!(upcall, Upcall::PacketIn(one) if one.controller_id == SOLICITATIONS);
        for upcall in upcalls.extract_if(.., is_one) {
            if let Upcall::PacketIn(packet) = upcall {
                threads.cue(Some(packet.frame));
            }
        }
    }

    /// Starts what a policy needs, before its ports are opened.
    pub(super) fn prepare(&self, policy: &Policy) -> Result<()> {
        let Some(wan) = &policy.wan else { return Ok(()) };
        self.start_threads()?;
        if let Some(section) = wan.proxy.as_ref().filter(|_| lock(&self.proxy).is_none()) {
            let at = || format!("{}: cannot start the proxy", policy.origin(section.place));
            let proxy = Proxy::start(&self.switch, wan).with_context(at)?;
            *lock(&self.proxy) = Some((Arc::new(proxy), wan.clone()));
        }
        Ok(())
    }

    fn start_threads(&self) -> Result<&Threads> {
        if let Some(threads) = self.threads.get() {
            return Ok(threads);
        }
        let threads = Threads::start(Arc::clone(&self.datapath), self.events.clone(), Arc::clone(&self.leased));
        let threads = threads.context("cannot watch the links")?;
        Ok(self.threads.get_or_init(|| threads))
    }

    /// To be called before the tables change, while the proxy's resets still get out.
    pub(super) fn direct_proxy(&self, wan: Option<&Wan>) -> Result<()> {
        let Some((proxy, _)) = lock(&self.proxy).clone().filter(|(_, followed)| Some(followed) != wan) else {
            return Ok(());
        };
        let wan = wan.filter(|wan| wan.proxy.is_some());
        match wan {
            Some(wan) => proxy.reconfigure(wan).context("cannot change the proxy")?,
            None => proxy.close(),
        }
        *lock(&self.proxy) = wan.map(|wan| (proxy, wan.clone()));
        Ok(())
    }

    /// What the monitor says, for its leases.
    pub(super) fn reports(&self) -> Vec<LinkReport> {
        self.threads.get().map(|threads| threads.monitor.report()).unwrap_or_default()
    }

    /// Asks for the leases of an earlier daemon, without which its connections cannot go on. Says whether it has any.
    pub(super) fn await_leases(&self, policy: &Policy, seating: &Seating) -> Result<bool> {
        let is_needed =
            |layout: &Layout| layout.wan.links.iter().any(|link| link.dhcp) && !self.datapath.leftovers().is_empty();
        let Some(Layout { watches, .. }) = Layout::of(policy, seating).filter(is_needed) else { return Ok(false) };
        let threads = self.start_threads()?;
        threads.is_inheriting.store(true, SeqCst);
        threads.monitor.configure(watches.clone());
        await_all(threads, &watches, HEIRS_PATIENCE, |report, link| {
            !link.dhcp || report.lease.is_some() || report.health == Health::Down(Failure::NoCarrier)
        });
        Ok(self.reports().iter().any(|report| report.lease.is_some()))
    }

    /// Finds the links of an earlier daemon before its ports are opened, so that hosts are not refused meanwhile.
    pub(super) fn look_ahead(&self, policy: &Policy, seating: &Seating) -> Result<()> {
        if let Some(layout) = Layout::of(policy, seating).filter(|_| !self.datapath.leftovers().is_empty()) {
            let threads = self.start_threads()?;
            threads.is_inheriting.store(true, SeqCst);
            threads.monitor.configure(layout.watches.clone());
            await_links(threads, &layout.watches, PATIENCE);
        }
        Ok(())
    }

    /// Follows the tables that are now in force.
    pub(super) fn follow(&self, policy: &Policy, seating: &Seating) {
        let Some(threads) = self.threads.get() else { return };
        let (layout, earlier) = (Layout::of(policy, seating).map(Arc::new), lock(&threads.scene).layout.clone());
        if layout == earlier {
            return;
        }
        let watches = layout.as_ref().map(|layout| layout.watches.clone()).unwrap_or_default();
        threads.monitor.configure(watches.clone());
        let [ties, earlier_ties] = [&layout, &earlier].map(|one| one.as_deref().map(Layout::ties).unwrap_or_default());
        threads.set_layout(layout);
        await_links(threads, &watches, PATIENCE);
        if earlier_ties.iter().any(|tie| !ties.contains(tie)) {
            threads.sweep(Some(ties));
        }
    }

    /// To be called before the rules review the kernel's connections, which they take back from a link not yet heard.
    pub(super) fn await_inherited_links(&self) {
        if let Some((threads, layout)) = self.in_force() {
            await_links(threads, &layout.watches, HEIRS_PATIENCE);
        }
    }

    /// Ends the inherited connections whose link has failed, has another address, or is gone.
    pub(super) fn sweep_inheritance(&self) {
        if let Some((threads, layout)) = self.in_force() {
            threads.is_inheriting.store(false, SeqCst);
            threads.sweep(Some(layout.ties()));
        }
    }

    fn in_force(&self) -> Option<(&Threads, Arc<Layout>)> {
        let threads = self.threads.get()?;
        Some((threads, lock(&threads.scene).layout.clone()?))
    }

    /// To be called while the ports still forward.
    pub(super) fn close(&self, farewell: Farewell) {
        let proxy = lock(&self.proxy).take();
        proxy.inspect(|(proxy, _)| proxy.close());
        self.threads.get().inspect(|threads| threads.close(farewell));
    }
}

/// Until each link is known not to work, or works with all its next hops.
fn await_links(threads: &Threads, watches: &[Watch], patience: Duration) {
    await_all(threads, watches, patience, |report, link| match report.health {
        // It waits for the tables, and so for the caller.
        _ if link.dhcp && link.ends[0].is_none() => true,
        Health::Starting => false,
        Health::Up => link.ends.iter().zip(report.next_hops).all(|(ends, mac)| ends.is_none() || mac.is_some()),
        Health::Damped | Health::Down(_) => true,
    });
}

fn await_all(threads: &Threads, watches: &[Watch], patience: Duration, holds: impl Fn(&LinkReport, &Uplink) -> bool) {
    let is_known = |(report, watch): (&LinkReport, &Watch)| holds(report, &watch.link);
    let deadline = Instant::now() + patience;
    while !threads.monitor.report().iter().zip(watches).all(is_known) && Instant::now() < deadline {
        std::thread::sleep(GLANCE);
    }
    threads.catch_up();
}

impl Daemon {
    /// None if the policy has no `wan` section. It does not wait for a reload.
    pub fn wan_report(&self) -> Option<WanReport> {
        let (threads, layout) = self.gateway.in_force()?;
        let (reports, forged) = (threads.monitor.report(), Tunnels::of(&self.name).forged());
        // A link that is said to be up is in use.
        threads.catch_up();
        let describe = |(Watch { link, port, interface, .. }, &mtu): (&Watch, &u16)| {
            let unknown = || LinkReport { name: Arc::clone(&link.name), port: *port, ..LinkReport::default() };
            let report = reports.iter().find(|report| report.name == link.name).cloned().unwrap_or_else(unknown);
            let forged = forged.get(interface).copied().unwrap_or(0);
            WanLink { link: link.clone(), interface: interface.clone(), mtu, forged, report }
        };
        let proxy = lock(&self.gateway.proxy).as_ref().map(|(proxy, _)| proxy.report());
        Some(WanReport { links: layout.watches.iter().zip(&layout.mtus).map(describe).collect(), proxy })
    }
}
