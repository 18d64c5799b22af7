//! Recognises an application by what its first packets hold.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum App {
    Unknown,
}

impl App {
    pub const ALL: &[App] = &[App::Unknown];

    pub fn name(self) -> &'static str {
        "unknown"
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|app| app.name() == name)
    }
}
