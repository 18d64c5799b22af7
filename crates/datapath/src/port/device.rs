//! A port's hold on its interface, kept true as the interface goes down, vanishes and returns.
//!
//! Nothing here reacts to a particular event. [`Device::refresh`] looks at how things are, and mends the difference.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use weir_engine::{PortConfig, port};
use weir_wire::build::Mac;

use super::tap::Tap;
use super::vxlan::{self, Endpoints, Tunnel, Vxlan};
use super::xdp::Redirect;
use super::{Interface, MAX_FRAME, PortKind, Queue, Steering, packet, xdp};
use crate::assist::Ethtool;
use crate::chains::is_chain_port;
use crate::kernel::During;
use crate::kernel::isolation::{self, Claim, Isolation, Label};
use crate::kernel::link::Link;
use crate::kernel::tun::Whereabouts;
use crate::offload::{Exit, KernelPath};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkState {
    Up,
    NoCarrier,
    Down,
    /// The switch has set it down, because the other end of its wire has no link or a controller has asked.
    HeldDown,
    /// No interface has the port's name.
    Missing,
    /// A TAP interface that is now in another network namespace, where it works but cannot be watched.
    Moved,
    /// The interface is there, but could not be opened again.
    Failed(String),
}

impl LinkState {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::NoCarrier => "no-carrier",
            Self::Down => "down",
            Self::HeldDown => "held-down",
            Self::Missing => "missing",
            Self::Moved => "moved",
            Self::Failed(_) => "failed",
        }
    }
}

/// What is attached to one interface for as long as it exists. It undoes itself on drop.
enum Hold {
    /// For the one port that leads to the host's own stack.
    Local(#[expect(dead_code, reason = "it is only held")] Claim),
    Isolated(Isolation),
}

/// What all of a switch's ports are opened with.
#[derive(Clone)]
pub struct Setting {
    pub steering: Steering,
    /// The hash of the switch's name.
    pub switch: u32,
    pub kernel: Option<Arc<KernelPath>>,
    pub endpoints: Endpoints,
}

pub struct Device {
    pub interface: Interface,
    pub state: LinkState,
    /// Known while the interface is in this network namespace.
    pub mtu: Option<u32>,
    /// Set while the kernel can forward from and to it.
    pub exit: Option<Exit>,
    /// If set, another interface that takes the name is not this port's.
    pub only: Option<u32>,
    pub mac: Option<Mac>,
    /// In kbit/s, as it was when the link came up.
    pub speed: Option<u32>,
    pub config: PortConfig,
    label: Label,
    setting: Setting,
    /// The interface as it was when the queues were opened.
    opened: Option<Link>,
    sockets: packet::Sockets,
    /// It takes the gatekeeper's place where frames pass the switch by, to or from the [machine](crate::host).
    doorkeeper: Option<Arc<OwnedFd>>,
    redirect: Option<Redirect>,
    tap: Option<Tap>,
    tunnel: Option<Tunnel>,
    /// Last, so that the host's stack gets the interface back only after all else has let go.
    hold: Option<(u32, Hold)>,
}

impl Device {
    /// `is_late` says that it is added to a running switch.
    pub fn new(number: u32, interface: Interface, is_late: bool, mut setting: Setting) -> Self {
        setting.kernel.take_if(|_| is_chain_port(number));
        let (is_xdp, is_tap) = (interface.kind == PortKind::Xdp, interface.kind == PortKind::Tap);
        let label = Label { switch: setting.switch, port: number, is_xdp, is_tap, is_late, ..Label::default() };
        let (mtu, exit, only, opened, sockets, doorkeeper, redirect, tap, hold) = Default::default();
        Self {
            interface,
            state: LinkState::Missing,
            mtu,
            exit,
            only,
            mac: None,
            speed: None,
            config: PortConfig::default(),
            label,
            setting,
            opened,
            sockets,
            doorkeeper,
            redirect,
            tap,
            tunnel: None,
            hold,
        }
    }

    /// The index of its interface, if that has the kernel path's program.
    pub fn attached_index(&self) -> Option<u32> {
        self.hold.as_ref().filter(|_| !self.label.is_tap && self.setting.kernel.is_some()).map(|&(index, _)| index)
    }

    pub fn set_doorkeeper(&mut self, doorkeeper: Option<Arc<OwnedFd>>) -> io::Result<()> {
        let earlier = std::mem::replace(&mut self.doorkeeper, doorkeeper);
        if earlier.is_some() == self.doorkeeper.is_some() { Ok(()) } else { self.sockets.filter(self.socket_filter()) }
    }

    fn socket_filter(&self) -> Option<BorrowedFd<'_>> {
        let gatekeeper = self.setting.kernel.as_ref().map(|kernel| &kernel.programs.gatekeeper);
        self.doorkeeper.as_deref().or(gatekeeper).map(AsFd::as_fd)
    }

    /// Closes the queues, and makes what is attached outlast this device.
    pub fn leave(&mut self, install: &mut dyn FnMut(Vec<Queue>)) {
        self.close(install);
        if let Some((_, Hold::Isolated(isolation))) = &mut self.hold {
            isolation.stays = true;
        }
    }

    /// The next refresh opens it as this kind, and replaces the filters without a gap.
    pub fn change_kind(&mut self, kind: PortKind, install: &mut dyn FnMut(Vec<Queue>)) {
        self.leave(install);
        (self.interface.kind, self.exit, self.tap, self.hold) = (kind, None, None, None);
        (self.label.is_xdp, self.label.is_tap) = (kind == PortKind::Xdp, kind == PortKind::Tap);
    }

    /// Sets the interface down, or brings up one that was so held. The state follows with the next refresh.
    pub fn hold_down(&mut self, is_held: bool) -> io::Result<()> {
        match &mut self.hold {
            Some((_, Hold::Isolated(isolation))) if is_held || isolation.is_held_down() => isolation.hold_down(is_held),
            _ => Ok(()),
        }
    }

    /// What is asked of it, and that it is down if its owner has set it so.
    pub fn shown_config(&self) -> PortConfig {
        PortConfig { is_down: self.config.is_down || self.state == LinkState::Down, ..self.config }
    }

    /// The state follows with the next refresh.
    pub fn set_config(&mut self, config: PortConfig) -> io::Result<()> {
        let is_change = config.is_down != self.shown_config().is_down;
        if let Some(&(index, _)) = self.hold.as_ref().filter(|_| is_change) {
            self.hold_down(config.is_down)?;
            if !config.is_down {
                Link::set_flag(index, libc::IFF_UP, true)?;
            }
        }
        self.config = PortConfig { is_down: if is_change { config.is_down } else { self.config.is_down }, ..config };
        self.exit = self.exit.filter(|_| self.is_open());
        Ok(())
    }

    /// The kernel knows nothing of a port's configuration, so it may use only those that are open both ways.
    fn is_open(&self) -> bool {
        !(self.config.is_down || self.config.receives_nothing || self.config.sends_nothing)
    }

    pub fn is_held_down(&self) -> bool {
        matches!(&self.hold, Some((_, Hold::Isolated(isolation))) if isolation.is_held_down())
    }

    /// The MTU that frames must keep to, or None while none can be sent.
    pub fn usable_mtu(&self) -> Option<u32> {
        match self.state {
            LinkState::Up => self.mtu,
            LinkState::Moved => Some(MAX_FRAME as u32),
            _ => None,
        }
    }

    /// Catches up with the interface. `is_broken` says that a worker has found its queue in error. `install` takes the
    /// old queues from the workers, closes them, and gives the workers the new ones, if there are any.
    pub fn refresh(&mut self, is_broken: bool, install: &mut dyn FnMut(Vec<Queue>)) -> io::Result<()> {
        self.exit = None;
        if is_broken {
            self.close(install);
        }
        let outcome = match self.interface.kind {
            PortKind::Tap => self.refresh_tap(install),
            PortKind::Vxlan(options) => self.refresh_tunnel(options, install),
            PortKind::Packet | PortKind::Xdp => self.refresh_link(install),
        };
        let was_up = self.state == LinkState::Up;
        self.exit = self.exit.filter(|_| self.is_open());
        self.state = match &outcome {
            Ok(LinkState::Up | LinkState::NoCarrier | LinkState::Moved)
                if self.config.is_down && !self.is_isolated() =>
            {
                LinkState::HeldDown
            }
            Ok(LinkState::Down) if self.is_held_down() => LinkState::HeldDown,
            Ok(state) => state.clone(),
            Err(error) => LinkState::Failed(error.to_string()),
        };
        if was_up != (self.state == LinkState::Up) {
            let ethtool = Ethtool::new(&self.interface.name).ok().filter(|_| !was_up);
            self.speed = ethtool.and_then(|ethtool| ethtool.speed());
        }
        outcome.map(drop).inspect_err(|_| self.close(install))
    }

    fn refresh_link(&mut self, install: &mut dyn FnMut(Vec<Queue>)) -> io::Result<LinkState> {
        let link = Link::find(&self.interface.name)?.filter(|link| self.only.is_none_or(|only| link.index == only));
        let is_xdp = self.label.is_xdp;
        let is_reshaped = |link: &Link| is_xdp && self.opened.is_some_and(|opened| opened.is_shaped != link.is_shaped);
        if link.is_none_or(|link| !link.is_up || !self.holds(&link) || is_reshaped(&link)) {
            self.close(install);
        }
        // A guest that was renamed keeps its filters until the port is removed, since its bridge still relies on them.
        if link.is_some() || self.only.and_then(Label::on).is_none() {
            self.follow(link.as_ref())?;
        }
        let Some(mut link) = link else { return Ok(LinkState::Missing) };
        let (Setting { steering, kernel, .. }, name) = (&self.setting, &self.interface.name);
        if link.is_up && self.opened.is_none() {
            install(if is_xdp {
                let (redirect, queues) =
                    xdp::open(&link, steering.workers, kernel.as_ref().map(|kernel| &kernel.table.maps))?;
                self.redirect = Some(redirect);
                link.has_native_xdp = Link::find(name)?.is_some_and(|link| link.has_native_xdp);
                queues
            } else {
                let queues;
                (self.sockets, queues) = match is_chain_port(self.label.port) {
                    true => packet::open_in_order(link.index, *steering)?,
                    false => packet::open(link.index, *steering, self.socket_filter())?,
                };
                queues
            });
            self.opened = Some(link);
        }
        self.exit = (link.is_up && link.has_carrier && kernel.is_some()).then(|| exit_of(&link, is_xdp));
        Ok(state_of(&link))
    }

    fn refresh_tap(&mut self, install: &mut dyn FnMut(Vec<Queue>)) -> io::Result<LinkState> {
        let link = match self.tap.as_ref().map_or(Ok(Whereabouts::Deleted), Tap::locate)? {
            Whereabouts::Here(name) => Link::find(&name)?,
            Whereabouts::Elsewhere => None,
            Whereabouts::Deleted => {
                self.close(install);
                Some(self.make_tap()?)
            }
        };
        self.follow(link.as_ref())?;
        if let Some(tap) = self.tap.as_ref().filter(|_| self.opened.is_none()) {
            install(tap.queues(self.setting.steering.workers));
            self.opened = Some(link.unwrap_or_default());
        }
        Ok(link.as_ref().map_or(LinkState::Moved, state_of))
    }

    fn refresh_tunnel(&mut self, options: Vxlan, install: &mut dyn FnMut(Vec<Queue>)) -> io::Result<LinkState> {
        if self.opened.is_none() {
            if Link::find(&self.interface.name)?.is_some() {
                return Err(io::Error::new(io::ErrorKind::AlreadyExists, "an interface has the tunnel's name"));
            }
            let tunnel = self.tunnel.insert(self.setting.endpoints.join(self.label.port, options)?);
            install(tunnel.queues(self.setting.steering.workers));
            (self.opened, self.mtu) = (Some(Link::default()), Some(vxlan::MTU));
        }
        Ok(LinkState::Up)
    }

    fn make_tap(&mut self) -> io::Result<Link> {
        (self.tap, self.hold) = (None, None);
        let name = self.interface.name.clone();
        let tap = match Link::find(&name)? {
            Some(_) => Tap::join(&name)?,
            None => Tap::create(&name, self.setting.steering.workers).during("create a TAP interface")?,
        };
        let link = Link::find(&name)?.ok_or(io::ErrorKind::NotFound)?;
        // Isolated before it is up, so that the host never speaks on it.
        self.follow(Some(&link))?;
        Link::set_flag(link.index, libc::IFF_UP, true).during("bring it up")?;
        self.tap = Some(tap);
        Ok(Link { is_up: true, has_carrier: true, ..link })
    }

    fn is_isolated(&self) -> bool {
        matches!(self.hold, Some((_, Hold::Isolated(_))))
    }

    fn holds(&self, link: &Link) -> bool {
        self.hold.as_ref().is_some_and(|&(index, _)| index == link.index)
    }

    /// Takes hold of the interface that now has the port's name, and lets go of any other.
    fn follow(&mut self, link: Option<&Link>) -> io::Result<()> {
        self.mtu = link.map(|link| link.mtu);
        self.mac = link.and_then(|link| link.mac).or(self.mac);
        if link.is_some_and(|link| self.holds(link)) {
            return Ok(());
        }
        self.hold = None;
        let Some(link) = link else { return Ok(()) };
        if !link.is_ethernet {
            return Err(io::Error::other("it is not an Ethernet interface"));
        }
        let kernel = self.setting.kernel.as_ref().filter(|_| !self.label.is_tap);
        let hold = match self.label.port {
            port::LOCAL => Hold::Local(Claim::new(link.index)?),
            _ => Hold::Isolated(Isolation::new(
                link,
                self.label,
                kernel.map(|kernel| kernel.programs.forwarder.as_fd()),
            )?),
        };
        self.hold = Some((link.index, hold));
        Ok(())
    }

    fn close(&mut self, install: &mut dyn FnMut(Vec<Queue>)) {
        if self.opened.take().is_some() {
            (self.redirect, self.tunnel) = (None, None);
            install(Vec::new());
        }
    }
}

fn state_of(link: &Link) -> LinkState {
    match (link.is_up, link.has_carrier) {
        (false, _) => LinkState::Down,
        (true, false) => LinkState::NoCarrier,
        (true, true) => LinkState::Up,
    }
}

fn exit_of(link: &Link, is_xdp: bool) -> Exit {
    // The way straight into the peer passes by the qdisc and the filters.
    let is_bare = !link.has_qdisc && !isolation::has_foreign_egress_filter(link.index);
    Exit {
        ifindex: link.index,
        mtu: link.mtu,
        peer: link
            .peer()
            .filter(|peer| is_bare && peer.mtu >= link.mtu && !peer.has_native_xdp)
            .and_then(|peer| peer.mac),
        is_xdp,
        // A veth takes frames from XDP only if its peer is set up for that, and gives it unfinished checksums.
        is_native_xdp: is_xdp && link.has_native_xdp && !link.is_veth,
        is_shaped: link.is_shaped,
    }
}
