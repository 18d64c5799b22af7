//! Downloads of text over TCP in full-size segments, and patterns to look for in them.

use fastrand::Rng;
use weir_wire::numbers::tcp::ACK;

use super::traffic::{self, Conversation, End};

pub const PATTERNS: usize = 1000;
pub const CONNECTIONS: usize = 100;
const SEGMENTS_EACH: usize = 200;
const SEGMENT: usize = 1460;
const WORDS: usize = 5000;
const SEPARATORS: &[u8] = b"      ,./=:-<>\"\n";

/// Each download holds one pattern, split between its last two segments: only a search that has come all the way,
/// and that joins segments, finds it.
pub struct Downloads {
    patterns: Vec<Vec<u8>>,
    /// In the order of the wire: the first segment of every connection, then the second, and so on.
    payloads: Vec<u8>,
}

impl Downloads {
    pub fn generate() -> Self {
        let rng = &mut Rng::with_seed(4);
        let words: Vec<_> = (0..WORDS).map(|_| letters(rng, 2..10)).collect();
        // A pattern is like the text and starts with one of its words, but its ending is too long to occur.
        let mut pattern = || [&words[rng.usize(..WORDS)][..], b"/", &letters(rng, 10..20)].concat();
        let patterns: Vec<_> = (0..PATTERNS).map(|_| pattern()).collect();

        let (mut payloads, size) = (Vec::new(), CONNECTIONS * SEGMENTS_EACH * SEGMENT);
        while payloads.len() < size {
            payloads.extend(&words[rng.usize(..WORDS)]);
            payloads.push(SEPARATORS[rng.usize(..SEPARATORS.len())]);
        }
        payloads.truncate(size);
        for (connection, pattern) in patterns.iter().take(CONNECTIONS).enumerate() {
            let start = |segment| (segment * CONNECTIONS + connection) * SEGMENT;
            let (head, tail) = pattern.split_at(pattern.len() / 2);
            payloads[start(SEGMENTS_EACH - 2) + SEGMENT - head.len()..][..head.len()].copy_from_slice(head);
            payloads[start(SEGMENTS_EACH - 1)..][..tail.len()].copy_from_slice(tail);
        }
        Self { patterns, payloads }
    }

    pub fn pattern_file(&self) -> String {
        String::from_utf8_lossy(&self.patterns.join(&b'\n')).into_owned()
    }

    pub fn bytes(&self) -> usize {
        self.payloads.len()
    }

    /// Each payload, with the number of its connection.
    pub fn segments(&self) -> impl Iterator<Item = (usize, &[u8])> {
        (0..CONNECTIONS).cycle().zip(self.payloads.chunks(SEGMENT))
    }

    /// Whole connections. The client acknowledges every second segment.
    pub fn frames(&self) -> Vec<Vec<u8>> {
        let mut conversations: Vec<_> = traffic::pairs(CONNECTIONS, false).into_iter().map(Conversation::new).collect();
        let mut frames = Conversation::all_take(&mut conversations, &traffic::OPEN);
        for (number, (connection, payload)) in self.segments().enumerate() {
            frames.push(conversations[connection].send((End::Server, ACK), payload));
            if (number + 1) % (2 * CONNECTIONS) == 0 {
                frames.extend(Conversation::all_take(&mut conversations, &[(End::Client, ACK)]));
            }
        }
        frames.extend(Conversation::all_take(&mut conversations, &traffic::CLOSE));
        frames
    }
}

/// Each has fetched one page, with every byte acknowledged, and stays open.
pub fn idle_web_connections(count: usize) -> impl Iterator<Item = Vec<u8>> {
    let request = "GET /index.html HTTP/1.1\r\nHost: example.org\r\nUser-Agent: Mozilla/5.0\r\nAccept: */*\r\n\r\n";
    let response = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 1200\r\n\r\n{}",
        "<p>text</p>\n".repeat(100)
    );
    traffic::pairs(count, false).into_iter().flat_map(move |pair| {
        let mut conversation = [Conversation::new(pair)];
        let mut frames = Conversation::all_take(&mut conversation, &traffic::OPEN);
        let steps = [(End::Client, request), (End::Server, &response), (End::Client, "")];
        frames.extend(steps.map(|(end, data)| conversation[0].send((end, ACK), data.as_bytes())));
        frames
    })
}

fn letters(rng: &mut Rng, lengths: std::ops::Range<usize>) -> Vec<u8> {
    (0..rng.usize(lengths)).map(|_| rng.u8(b'a'..=b'z')).collect()
}
