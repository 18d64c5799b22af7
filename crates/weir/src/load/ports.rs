//! The names by which flows may call ports: those of their interfaces.

use std::sync::{Arc, Mutex};

use weir_engine::security::Shelf;
use weir_openflow::printable;
use weir_wire::locks::lock;

use crate::control::Assignment;

/// Above every number that can be written, so that no name is taken for a port that has one.
const FIRST_STAND_IN: u32 = 0x1_0000;
/// More than a switch has.
const MAX_STAND_INS: usize = 4096;
/// How many names an error offers.
const OFFERED: usize = 16;

/// For the commands that read a flow file without a switch.
#[derive(clap::Args)]
pub struct PortArgs {
    /// A port as `weir run` is given it, so that the flow file can call it by name. It may be repeated
    #[arg(long = "port", value_name = "N=IFACE")]
    ports: Vec<Assignment>,
}

#[derive(Clone, Debug, Default)]
pub struct PortNames {
    known: Vec<(u32, String)>,
    /// If there is this list, every name is taken for a port, and put on it.
    assumed: Option<Arc<Mutex<Vec<String>>>>,
}

impl PortArgs {
    pub fn names(&self) -> PortNames {
        PortNames::given(&self.ports)
    }

    pub fn is_empty(&self) -> bool {
        self.ports.is_empty()
    }
}

impl PortNames {
    pub fn of(ports: impl IntoIterator<Item = (u32, String)>) -> Self {
        Self { known: ports.into_iter().collect(), assumed: None }
    }

    pub fn given(ports: &[Assignment]) -> Self {
        Self::of(ports.iter().map(|one| (one.port.0, one.interface.name.clone())))
    }

    /// For rules that are only looked at. Each name gets a number of its own.
    pub fn any() -> Self {
        Self { known: Vec::new(), assumed: Some(Arc::default()) }
    }

    /// The names that [`PortNames::any`] and its clones have been asked for.
    pub fn assumed(&self) -> Vec<String> {
        self.assumed.iter().flat_map(|names| lock(names).clone()).collect()
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.known.iter().find(|(_, known)| known == name).map(|&(number, _)| number)
    }
}

impl Shelf for PortNames {
    fn read(&mut self, _: &str) -> Result<Vec<u8>, String> {
        Err("there are no files here".into())
    }

    fn port(&self, name: &str) -> Result<u32, String> {
        let Some(assumed) = &self.assumed else {
            return self.number(name).ok_or_else(|| {
                let names: Vec<&str> = self.known.iter().take(OFFERED).map(|(_, name)| &**name).collect();
                match self.known.len() {
                    0 => format!("no port has a name; give this one with --port N={}", printable(name)),
                    1..=OFFERED => format!("the ports are {}", names.join(", ")),
                    _ => format!("the ports are {} and more", names.join(", ")),
                }
            });
        };
        let mut names = lock(assumed);
        let at = names.iter().position(|known| known == name).unwrap_or(names.len());
        if at == MAX_STAND_INS {
            return Err(format!("there are more than {MAX_STAND_INS} names of ports"));
        }
        if at == names.len() {
            names.push(name.into());
        }
        Ok(FIRST_STAND_IN + at as u32)
    }

    fn has_port(&self, name: &str) -> bool {
        self.number(name).is_some()
    }
}
