//! The buffers of SSH: what each side's banner says.

use weir_protocols::footprint;

use crate::matcher::Scene;
use crate::matcher::message::Message;
use crate::matcher::values::{Source, Values};
use crate::rule::{Buffer, Family, Stage};

/// The standard's limit for a banner. The rest of a longer line is not kept.
const MAX_LINE: usize = 255;

#[derive(Default)]
struct Banner {
    line: Vec<u8>,
    is_read: bool,
}

footprint!(Banner: line);

#[derive(Default)]
pub struct Banners([Banner; 2]);

footprint!(Banners: 0);

impl Banners {
    pub fn feed(&mut self, scene: &mut Scene, bytes: &[u8]) {
        let banner = &mut self.0[scene.direction as usize];
        let mut pieces = bytes.split_inclusive(|&byte| byte == b'\n');
        while !banner.is_read
            && let Some(piece) = pieces.next()
        {
            banner.line.extend(piece.iter().take(MAX_LINE - banner.line.len()));
            if piece.ends_with(b"\n") {
                // A server may send other lines first.
                banner.is_read = banner.line.starts_with(b"SSH-");
                if banner.is_read {
                    Message::new(Family::Ssh, scene.direction).advance(scene, banner, Stage::Opening);
                }
                banner.line = Vec::new();
            }
        }
    }
}

impl Source for Banner {
    fn fill(&self, buffer: Buffer, values: &mut Values) {
        let field = if buffer == Buffer::SshProtocol { 1 } else { 2 };
        values.add_all(self.line.trim_ascii_end().splitn(3, |&byte| byte == b'-').nth(field));
    }
}
