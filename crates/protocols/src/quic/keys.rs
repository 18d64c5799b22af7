//! The keys of a client's Initial packets, for each version.

use hkdf::Hkdf;
use sha2::Sha256;

/// What differs between versions.
#[derive(Clone, Copy)]
pub struct Dialect {
    salt: &'static [u8; 20],
    label_prefix: &'static [u8],
    /// The type of an Initial packet. Those of 0-RTT, Handshake and Retry follow it, modulo 4.
    pub initial_type: u8,
}

#[derive(Default)]
pub struct Keys {
    pub key: [u8; 16],
    pub iv: [u8; 12],
    pub header: [u8; 16],
}

impl Dialect {
    pub fn of(version: u32) -> Option<Self> {
        let salt = match version {
            1 | 0xff00_0021..=0xff00_0022 => {
                b"\x38\x76\x2c\xf7\xf5\x59\x34\xb3\x4d\x17\x9a\xe6\xa4\xc8\x0c\xad\xcc\xbb\x7f\x0a"
            }
            0x6b33_43cf => {
                let salt = b"\x0d\xed\xe3\xde\xf7\x00\xa6\xdb\x81\x93\x81\xbe\x6e\x26\x9d\xcb\xf9\xbd\x2e\xd9";
                return Some(Self { salt, label_prefix: b"quicv2 ", initial_type: 1 });
            }
            0xff00_001d..=0xff00_0020 => {
                b"\xaf\xbf\xec\x28\x99\x93\xd2\x4c\x9e\x97\x86\xf1\x9c\x61\x11\xe0\x43\x90\xa8\x99"
            }
            // The numbers that begin with `face` are mvfst's, for the same drafts.
            0xff00_0017..=0xff00_001c | 0xface_b002 | 0xface_b00e => {
                b"\xc3\xee\xf7\x12\xc7\x2e\xbb\x5a\x11\xa7\xd2\x43\x2b\xb4\x63\x65\xbe\xf9\xf5\x02"
            }
            0xff00_0016 | 0xface_b001 => {
                b"\x7f\xbc\xdb\x0e\x7c\x66\xbb\xe9\x19\x3a\x96\xcd\x21\x51\x9e\xbd\x7a\x02\x64\x4a"
            }
            _ => return None,
        };
        Some(Self { salt, label_prefix: b"quic ", initial_type: 0 })
    }

    pub fn client_keys(self, connection_id: &[u8]) -> Option<Keys> {
        let mut secret = [0; 32];
        expand(&Hkdf::new(Some(self.salt), connection_id), b"", b"client in", &mut secret)?;
        let secret = Hkdf::from_prk(&secret).ok()?;
        let mut keys = Keys::default();
        expand(&secret, self.label_prefix, b"key", &mut keys.key)?;
        expand(&secret, self.label_prefix, b"iv", &mut keys.iv)?;
        expand(&secret, self.label_prefix, b"hp", &mut keys.header)?;
        Some(keys)
    }
}

/// HKDF-Expand-Label (RFC 8446, 7.1).
fn expand(secret: &Hkdf<Sha256>, prefix: &[u8], label: &[u8], out: &mut [u8]) -> Option<()> {
    let lengths = [0, out.len() as u8, (b"tls13 ".len() + prefix.len() + label.len()) as u8];
    secret.expand_multi_info(&[&lengths, b"tls13 ", prefix, label, &[0]], out).ok()
}
