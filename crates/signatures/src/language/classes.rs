//! The classes that `classtype` names. Their descriptions are those that log pipelines know from Suricata and Snort.

use foldhash::HashMap;

use super::values::{Parsed, number, word};

const DEFAULT_PRIORITY: u8 = 3;

const BUILT_IN: &[(&str, &str, u8)] = &[
    ("attempted-admin", "Attempted Administrator Privilege Gain", 1),
    ("attempted-dos", "Attempted Denial of Service", 2),
    ("attempted-recon", "Attempted Information Leak", 2),
    ("attempted-user", "Attempted User Privilege Gain", 1),
    ("bad-unknown", "Potentially Bad Traffic", 2),
    ("coin-mining", "Crypto Currency Mining Activity Detected", 2),
    ("command-and-control", "Malware Command and Control Activity Detected", 1),
    ("credential-theft", "Successful Credential Theft Detected", 1),
    ("default-login-attempt", "Attempt to login by a default username and password", 2),
    ("denial-of-service", "Detection of a Denial of Service Attack", 2),
    ("domain-c2", "Domain Observed Used for C2 Detected", 1),
    ("exploit-kit", "Exploit Kit Activity Detected", 1),
    ("external-ip-check", "Device Retrieving External IP Address Detected", 2),
    ("icmp-event", "Generic ICMP event", 3),
    ("inappropriate-content", "Inappropriate Content was Detected", 1),
    ("misc-activity", "Misc activity", 3),
    ("misc-attack", "Misc Attack", 2),
    ("network-scan", "Detection of a Network Scan", 3),
    ("non-standard-protocol", "Detection of a non-standard protocol or event", 2),
    ("not-suspicious", "Not Suspicious Traffic", 3),
    ("policy-violation", "Potential Corporate Privacy Violation", 1),
    ("protocol-command-decode", "Generic Protocol Command Decode", 3),
    ("pup-activity", "Possibly Unwanted Program Detected", 2),
    ("rpc-portmap-decode", "Decode of an RPC Query", 2),
    ("shellcode-detect", "Executable code was detected", 1),
    ("social-engineering", "Possible Social Engineering Attempted", 2),
    ("string-detect", "A suspicious string was detected", 3),
    ("successful-admin", "Successful Administrator Privilege Gain", 1),
    ("successful-dos", "Denial of Service", 2),
    ("successful-recon-largescale", "Large Scale Information Leak", 2),
    ("successful-recon-limited", "Information Leak", 2),
    ("successful-user", "Successful User Privilege Gain", 1),
    ("suspicious-filename-detect", "A suspicious filename was detected", 2),
    ("suspicious-login", "An attempted login using a suspicious username was detected", 2),
    ("system-call-detect", "A system call was detected", 2),
    ("targeted-activity", "Targeted Malicious Activity was Detected", 1),
    ("tcp-connection", "A TCP connection was detected", 4),
    ("trojan-activity", "A Network Trojan was detected", 1),
    ("unknown", "Unknown Traffic", 3),
    ("unsuccessful-user", "Unsuccessful User Privilege Gain", 1),
    ("unusual-client-port-connection", "A client was using an unusual port", 2),
    ("web-application-activity", "access to a potentially vulnerable web application", 2),
    ("web-application-attack", "Web Application Attack", 1),
    ("client-side-exploit", "Known client side exploit attempt", 1),
    ("file-format", "Known malicious file or file based exploit", 1),
    ("malware-cnc", "Known malware command and control traffic", 1),
    ("sdf", "Sensitive Data was Transmitted Across the Network", 2),
];

#[derive(Clone, Debug)]
pub struct Classes(HashMap<String, (String, u8)>);

impl Default for Classes {
    fn default() -> Self {
        Self(BUILT_IN.iter().map(|&(name, text, priority)| (name.into(), (text.into(), priority))).collect())
    }
}

impl Classes {
    /// Takes what follows `config`.
    pub fn define(&mut self, text: &str) -> Parsed<()> {
        let fields = || {
            let (name, rest) =
                text.split_once(':').filter(|(key, _)| word(key) == ("classification", ""))?.1.split_once(',')?;
            Some((name, rest.rsplit_once(',')?))
        };
        let (name, (description, priority)) =
            fields().ok_or("only `config classification: NAME,DESCRIPTION,PRIORITY` is read")?;
        self.0.insert(name.trim().to_ascii_lowercase(), (description.trim().into(), number(priority)?));
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The description and the priority. A class that is not defined is described by its name.
    pub fn get<'a>(&'a self, name: &'a str) -> (&'a str, u8) {
        self.0.get(name).map_or((name, DEFAULT_PRIORITY), |(description, priority)| (description, *priority))
    }
}
