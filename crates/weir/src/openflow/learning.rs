//! How a fabric's policy has the switch learn facts. It must hold before the flows that ask for them are read.

use std::sync::Arc;

use weir_controller::judge::Setup;
use weir_controller::note::Note;
use weir_facts::Settings;

pub struct Learning {
    /// By the switch's own options.
    own: Arc<Settings>,
    latest: Option<(Setup, Arc<Settings>)>,
    /// What the agent has yet to take.
    pub news: Option<Arc<Settings>>,
}

impl Learning {
    pub fn new(own: &Arc<Settings>) -> Self {
        Self { own: Arc::clone(own), latest: None, news: None }
    }

    /// A new master repeats the setup, and that must not disturb any connection.
    pub fn follow(&mut self, note: &Note) -> Result<(), String> {
        if let Note::Setup(setup) = note
            && self.latest.as_ref().is_none_or(|(latest, _)| latest != setup)
        {
            self.latest = Some((setup.clone(), setup.learning(&self.own)?));
            self.news = self.of_fabric();
        }
        Ok(())
    }

    pub fn of_fabric(&self) -> Option<Arc<Settings>> {
        self.latest.as_ref().map(|(_, settings)| Arc::clone(settings))
    }
}
