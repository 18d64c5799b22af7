//! What is known of one connection.

use std::sync::Arc;

use weir_protocols::apps::App;

/// The expired DNS names that a connection keeps. They are its oldest, by which it was let in.
const MAX_LAPSED_NAMES: usize = 16;

/// Names are in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// None while it is undecided.
    pub app: Option<App>,
    /// The name that the client asked for.
    pub host: Option<Arc<str>>,
    pub ja4: Option<Arc<str>>,
    pub classes: Vec<Arc<str>>,
    pub names: Vec<Name>,
}

impl Facts {
    /// In place of the name of an application.
    pub const UNDECIDED: &str = "undecided";

    pub fn app_name(&self) -> &'static str {
        self.app.map_or(Self::UNDECIDED, App::name)
    }

    /// Takes in what the ends are called now. A name stays when its identity expires, but a device has only its latest.
    pub fn rename(&mut self, current: Vec<Name>) {
        let mut room = MAX_LAPSED_NAMES;
        self.names.retain(|old| match old.source {
            _ if current.contains(old) => true,
            Source::Dns => room.checked_sub(1).map(|left| room = left).is_some(),
            _ => !current.iter().any(|new| (new.end, new.source) == (old.end, old.source)),
        });
        for name in current {
            if !self.names.contains(&name) {
                self.names.push(name);
            }
        }
    }
}

/// What one end of a connection is called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub end: End,
    pub source: Source,
    pub text: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum End {
    Client,
    Server,
}

/// Where a name comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Source {
    Dhcp,
    Lldp,
    /// The other end has resolved the name to this end's address.
    Dns,
}
