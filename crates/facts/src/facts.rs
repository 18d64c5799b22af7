//! What is known of one connection.

use std::sync::Arc;

use weir_protocols::apps::App;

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
