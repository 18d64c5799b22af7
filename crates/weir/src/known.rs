//! A connection's facts, as events, `weir connections` and `weir trace` show them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_facts::{App, End, Facts, Source, Subject};
use weir_openflow::printable;

/// All but the application, which EVE has elsewhere.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Known {
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ja4: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    classes: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    client_dhcp: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    client_lldp: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    client_dns: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    server_dhcp: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    server_lldp: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    server_dns: Vec<String>,
}

impl Known {
    pub fn of(facts: Option<&Facts>) -> Self {
        let mut known =
            Self { ja4: facts.and_then(|facts| facts.ja4.as_deref()).map(str::to_owned), ..Self::default() };
        for (subject, value) in facts.into_iter().flat_map(Facts::values) {
            match subject {
                Subject::App => {}
                Subject::Host => known.host = Some(value.into()),
                Subject::Class => known.classes.push(value.into()),
                Subject::Name(End::Client, Source::Dhcp) => known.client_dhcp.push(value.into()),
                Subject::Name(End::Client, Source::Lldp) => known.client_lldp.push(value.into()),
                Subject::Name(End::Client, Source::Dns) => known.client_dns.push(value.into()),
                Subject::Name(End::Server, Source::Dhcp) => known.server_dhcp.push(value.into()),
                Subject::Name(End::Server, Source::Lldp) => known.server_lldp.push(value.into()),
                Subject::Name(End::Server, Source::Dns) => known.server_dns.push(value.into()),
            }
        }
        known
    }

    pub fn facts(&self, app: Option<&str>) -> Facts {
        let mut facts =
            Facts { app: app.and_then(App::from_name), ja4: self.ja4.as_deref().map(Into::into), ..Facts::default() };
        Subject::ALL
            .into_iter()
            .for_each(|subject| self.values(subject).iter().for_each(|value| facts.insert(subject, value)));
        facts
    }

    /// The best name for one end, and where it is from. The name that a client asked a server for comes last.
    pub fn name(&self, end: End) -> Option<(&str, &'static str)> {
        let sources = [(Source::Dhcp, "dhcp"), (Source::Lldp, "lldp"), (Source::Dns, "dns")];
        let subjects = sources.map(|(source, word)| (Subject::Name(end, source), word));
        let mut all = subjects.into_iter().chain((end == End::Server).then_some((Subject::Host, "host")));
        all.find_map(|(subject, word)| Some((self.values(subject).first()?.as_str(), word)))
    }

    fn values(&self, subject: Subject) -> &[String] {
        match subject {
            Subject::App => &[][..],
            Subject::Host => self.host.as_slice(),
            Subject::Class => &self.classes,
            Subject::Name(End::Client, Source::Dhcp) => &self.client_dhcp,
            Subject::Name(End::Client, Source::Lldp) => &self.client_lldp,
            Subject::Name(End::Client, Source::Dns) => &self.client_dns,
            Subject::Name(End::Server, Source::Dhcp) => &self.server_dhcp,
            Subject::Name(End::Server, Source::Lldp) => &self.server_lldp,
            Subject::Name(End::Server, Source::Dns) => &self.server_dns,
        }
    }

    /// In flow syntax, and safe to print.
    pub fn describe(&self, app: &str) -> String {
        let conditions = |subject| self.values(subject).iter().map(move |value| format!(",{}={value}", subject.name()));
        printable(&format!("app={app}{}", Subject::ALL.into_iter().flat_map(conditions).collect::<String>()))
    }
}
