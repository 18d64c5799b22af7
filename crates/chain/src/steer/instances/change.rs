//! What the user, and the user's hook, are told.

use std::fmt;
use std::sync::Arc;

use super::Cause;

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub function: Arc<str>,
    pub what: What,
    /// The interfaces of the instance that it is about.
    pub instance: Option<[String; 2]>,
    pub server: Option<Arc<str>>,
    /// How many instances take new connections now, and how many the load asks for.
    pub active: usize,
    pub wanted: usize,
    /// The function's packets a second.
    pub load: f64,
    /// The program to run for it and its arguments, or nothing.
    pub hook: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum What {
    Died(Cause),
    Revived,
    BroughtIn,
    Draining,
    /// Its last connection has ended, so it can be stopped.
    Drained,
    /// Another instance is needed, and no standby is left.
    Exhausted,
}

impl What {
    pub fn name(self) -> &'static str {
        match self {
            Self::Died(_) => "died",
            Self::Revived => "revived",
            Self::BroughtIn => "brought_in",
            Self::Draining => "draining",
            Self::Drained => "drained",
            Self::Exhausted => "exhausted",
        }
    }
}

impl Change {
    /// The variables that the hook gets.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let mut variables = vec![
            ("WEIR_EVENT", self.what.name().to_owned()),
            ("WEIR_FUNCTION", self.function.to_string()),
            ("WEIR_ACTIVE", self.active.to_string()),
            ("WEIR_WANTED", self.wanted.to_string()),
            ("WEIR_LOAD_PPS", format!("{:.0}", self.load)),
        ];
        variables.extend(self.instance.as_ref().map(|interfaces| ("WEIR_PORTS", interfaces.join(" "))));
        variables.extend(self.server.as_ref().map(|server| ("WEIR_SERVER", server.to_string())));
        variables
    }
}

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "function {}", self.function)?;
        if let Some([first, second]) = &self.instance {
            write!(out, " on {first} and {second}")?;
        }
        if let Some(server) = &self.server {
            write!(out, " at {server}")?;
        }
        let what = match self.what {
            What::Died(Cause::Link) => "is dead: a link is down",
            What::Died(Cause::Silence) => "is dead: nothing comes out of it",
            What::Died(Cause::Server) => "is dead: its server is not heard from",
            What::Revived => "is alive again",
            What::BroughtIn => "is brought in",
            What::Draining => "is draining",
            What::Drained => "has drained",
            What::Exhausted => "has no standby left",
        };
        write!(out, " {what} ({} active, {} wanted, {:.0} pps)", self.active, self.wanted, self.load)
    }
}
