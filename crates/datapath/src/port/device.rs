//! A port's hold on its interface, kept true as the interface goes down, vanishes and returns.
//!
//! Nothing here reacts to a particular event. [`Device::refresh`] looks at how things are, and mends the difference.

use std::io;

use super::packet::{self, Promiscuity};
use super::tap::Tap;
use super::{Interface, MAX_FRAME, PortKind, Queue, Steering, xdp};
use crate::kernel::During;
use crate::kernel::isolation::{Claim, Isolation};
use crate::kernel::link::Link;
use crate::kernel::redirect::Redirect;
use crate::kernel::tun::Whereabouts;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkState {
    Up,
    NoCarrier,
    Down,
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
            Self::Missing => "missing",
            Self::Moved => "moved",
            Self::Failed(_) => "failed",
        }
    }
}

/// What is attached to one interface for as long as it exists. The fields undo themselves on drop.
struct Hold {
    index: u32,
    _promiscuity: Option<Promiscuity>,
    _isolation: Option<Isolation>,
    /// Outlasts the filters, so that they are never taken away from under a successor.
    _claim: Claim,
}

pub struct Device {
    pub interface: Interface,
    pub state: LinkState,
    /// Known while the interface is in this network namespace.
    pub mtu: Option<u32>,
    /// Whether this is the one port that leads to the host's own stack.
    is_local: bool,
    steering: Steering,
    is_open: bool,
    redirect: Option<Redirect>,
    tap: Option<Tap>,
    /// Last, so that the host's stack gets the interface back only after all else has let go.
    hold: Option<Hold>,
}

impl Device {
    pub fn new(interface: Interface, is_local: bool, steering: Steering) -> Self {
        let (state, mtu) = (LinkState::Missing, None);
        Self { interface, state, mtu, is_local, steering, is_open: false, redirect: None, tap: None, hold: None }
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
        if is_broken {
            self.close(install);
        }
        let outcome = match self.interface.kind {
            PortKind::Tap => self.refresh_tap(install),
            PortKind::Packet | PortKind::Xdp => self.refresh_link(install),
        };
        self.state = outcome.as_ref().map_or_else(|error| LinkState::Failed(error.to_string()), LinkState::clone);
        outcome.map(drop).inspect_err(|_| self.close(install))
    }

    fn refresh_link(&mut self, install: &mut dyn FnMut(Vec<Queue>)) -> io::Result<LinkState> {
        let link = Link::find(&self.interface.name)?;
        if link.is_none_or(|link| !link.is_up || !self.holds(&link)) {
            self.close(install);
        }
        self.follow(link.as_ref())?;
        let Some(link) = link else { return Ok(LinkState::Missing) };
        if link.is_up && !self.is_open {
            install(if self.interface.kind == PortKind::Xdp {
                let (redirect, queues) = xdp::open(&link, self.steering.workers)?;
                self.redirect = Some(redirect);
                queues
            } else {
                packet::open(link.index, self.steering)?
            });
            self.is_open = true;
        }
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
        if let Some(tap) = self.tap.as_ref().filter(|_| !self.is_open) {
            install(tap.queues(self.steering.workers));
            self.is_open = true;
        }
        Ok(link.as_ref().map_or(LinkState::Moved, state_of))
    }

    fn make_tap(&mut self) -> io::Result<Link> {
        (self.tap, self.hold) = (None, None);
        let name = self.interface.name.clone();
        let tap = match Link::find(&name)? {
            Some(_) => Tap::join(&name)?,
            None => Tap::create(&name, self.steering.workers).during("create a TAP interface")?,
        };
        let link = Link::find(&name)?.ok_or(io::ErrorKind::NotFound)?;
        // Isolated before it is up, so that the host never speaks on it.
        self.follow(Some(&link))?;
        link.set_up().during("bring it up")?;
        self.tap = Some(tap);
        Ok(Link { is_up: true, has_carrier: true, ..link })
    }

    fn holds(&self, link: &Link) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.index == link.index)
    }

    /// Takes hold of the interface that now has the port's name, and lets go of any other.
    fn follow(&mut self, link: Option<&Link>) -> io::Result<()> {
        self.mtu = link.map(|link| link.mtu);
        if link.is_some_and(|link| self.holds(link)) {
            return Ok(());
        }
        self.hold = None;
        let Some(link) = link else { return Ok(()) };
        if !link.is_ethernet {
            return Err(io::Error::other("it is not an Ethernet interface"));
        }
        let _claim = Claim::new(link.index)?;
        let _promiscuity = (self.interface.kind != PortKind::Tap).then(|| Promiscuity::new(link.index)).transpose()?;
        let _isolation = (!self.is_local).then(|| Isolation::new(link.index)).transpose()?;
        self.hold = Some(Hold { index: link.index, _promiscuity, _isolation, _claim });
        Ok(())
    }

    fn close(&mut self, install: &mut dyn FnMut(Vec<Queue>)) {
        if std::mem::take(&mut self.is_open) {
            self.redirect = None;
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
