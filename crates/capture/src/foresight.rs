//! Runs a classic BPF program on a frame of which only some bits are known.
//!
//! Wherever a jump depends on unknown bits, both ways are tried. So the answer errs only towards "it may accept".

/// As libpcap lays it out.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Instruction {
    code: u16,
    if_true: u8,
    if_false: u8,
    operand: u32,
}

/// Beyond this many instructions on all ways together, the answer is yes.
const MAX_STEPS: usize = 4096;

const CLASS: u16 = 0x07;
const LOAD: u16 = 0;
const LOAD_INDEX: u16 = 1;
const STORE: u16 = 2;
const STORE_INDEX: u16 = 3;
const ARITHMETIC: u16 = 4;
const JUMP: u16 = 5;
const RETURN: u16 = 6;

const MODE: u16 = 0xe0;
const IMMEDIATE: u16 = 0;
const ABSOLUTE: u16 = 0x20;
const INDIRECT: u16 = 0x40;
const MEMORY: u16 = 0x60;
const HEADER_LENGTH: u16 = 0xa0;

const OPERATION: u16 = 0xf0;
const ADD: u16 = 0;
const AND: u16 = 0x50;
const SHIFT_LEFT: u16 = 0x60;
const SHIFT_RIGHT: u16 = 0x70;
const ALWAYS: u16 = 0;
const EQUAL: u16 = 0x10;
const GREATER: u16 = 0x20;
const AT_LEAST: u16 = 0x30;
const ANY_BIT: u16 = 0x40;
/// The second operand is the index register.
const FROM_INDEX: u16 = 0x08;
/// The copy goes from the index register to the accumulator.
const TO_ACCUMULATOR: u16 = 0x80;

/// The least and the greatest that a value can be, which differ in just its unknown bits.
#[derive(Clone, Copy)]
struct Value(u32, u32);

const UNKNOWN: Value = Value(0, u32::MAX);

#[derive(Clone, Copy)]
struct Machine {
    next: usize,
    accumulator: Value,
    index: Value,
    memory: [Value; 16],
}

pub fn may_accept(program: &[Instruction], sample: &[u8], known: &[u8]) -> bool {
    let byte = |at| sample.get(at).zip(known.get(at)).map_or((0, 0xff), |(byte, known)| (byte & known, byte | !known));
    let load = |at: usize, size: usize| {
        let append = |Value(least, most), (low, high)| Value(least << 8 | u32::from(low), most << 8 | u32::from(high));
        (at..at + size).map(byte).fold(Value(0, 0), append)
    };
    let mut ways = vec![Machine { next: 0, accumulator: UNKNOWN, index: UNKNOWN, memory: [UNKNOWN; 16] }];
    for _ in 0..MAX_STEPS {
        let Some(mut way) = ways.pop() else { return false };
        let Some(&Instruction { code, if_true, if_false, operand }) = program.get(way.next) else { return true };
        let (constant, at, cell) = (Value(operand, operand), operand as usize, operand as usize % 16);
        let (own, other) = (way.accumulator, if code & FROM_INDEX == 0 { constant } else { way.index });
        way.next += 1;
        match code & CLASS {
            class @ (LOAD | LOAD_INDEX) => {
                let size = 4 >> (code >> 3 & 3);
                *if class == LOAD { &mut way.accumulator } else { &mut way.index } = match code & MODE {
                    IMMEDIATE => constant,
                    ABSOLUTE => load(at, size),
                    INDIRECT => way.index.exact().map_or(UNKNOWN, |index| load(at + index as usize, size)),
                    MEMORY => way.memory[cell],
                    HEADER_LENGTH => load(at, 1).map(|bits| (bits & 0xf) << 2),
                    _ => UNKNOWN,
                };
            }
            STORE => way.memory[cell] = own,
            STORE_INDEX => way.memory[cell] = way.index,
            ARITHMETIC => way.accumulator = own.compute(code & OPERATION, other).unwrap_or(UNKNOWN),
            JUMP if code & OPERATION == ALWAYS => way.next += at,
            JUMP => {
                let outcome = own.compare(code & OPERATION, other);
                for (holds, distance) in [(true, if_true), (false, if_false)] {
                    let next = way.next + usize::from(distance);
                    ways.extend((outcome != Some(!holds)).then_some(Machine { next, ..way }));
                }
                continue;
            }
            // libpcap returns only constants, and 0 refuses.
            RETURN if code == RETURN && operand == 0 => continue,
            RETURN => return true,
            _ if code & TO_ACCUMULATOR == 0 => way.index = own,
            _ => way.accumulator = way.index,
        }
        ways.push(way);
    }
    true
}

impl Value {
    fn exact(self) -> Option<u32> {
        (self.0 == self.1).then_some(self.0)
    }

    /// For a change that treats each bit by itself.
    fn map(self, change: impl Fn(u32) -> u32) -> Self {
        Self(change(self.0), change(self.1))
    }

    fn compute(self, operation: u16, other: Self) -> Option<Self> {
        let (own, other) = (self.exact(), other.exact()?);
        match operation {
            AND => Some(self.map(|bits| bits & other)),
            SHIFT_LEFT if other < 32 => Some(self.map(|bits| bits << other)),
            SHIFT_RIGHT if other < 32 => Some(self.map(|bits| bits >> other)),
            ADD => own.map(|own| Self(own.wrapping_add(other), own.wrapping_add(other))),
            _ => None,
        }
    }

    /// None if it depends on unknown bits.
    fn compare(self, operation: u16, other: Self) -> Option<bool> {
        let (Self(least, most), other) = (self, other.exact()?);
        let [low, high] = match operation {
            EQUAL if other & least != least || other & !most != 0 => return Some(false),
            EQUAL => return (least == most).then_some(true),
            GREATER => [least > other, most > other],
            AT_LEAST => [least >= other, most >= other],
            ANY_BIT => [least & other != 0, most & other != 0],
            _ => return None,
        };
        (low == high).then_some(low)
    }
}

#[cfg(test)]
mod tests {
    use crate::{Ethernet, Filter};

    /// TCP from 10.0.0.1:1000 to 10.0.0.2:443, with only ACK set.
    fn sample() -> Vec<u8> {
        let ip = [0x45, 0, 0, 40, 0, 0, 0, 0, 64, 6, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
        [&[2; 12][..], &[8, 0], &ip, &[3, 0xe8, 1, 0xbb], &[0; 8], &[0x50, 0x10], &[0; 6]].concat()
    }

    fn known() -> Vec<u8> {
        let ip = [0xff, 0, 0, 0, 0, 0, 0x3f, 0xff, 0, 0xff, 0, 0];
        [&[0xff; 14][..], &ip, &[0xff; 12], &[0; 9], &[7]].concat()
    }

    const CASES: [(&str, bool); 18] = [
        ("", true),
        ("tcp port 443", true),
        ("not tcp port 443", false),
        ("port 22", false),
        ("portrange 400-500", true),
        ("dst portrange 1-442", false),
        ("src net 10.0.0.0/24 and not host 10.0.0.9", true),
        ("udp or arp or ip6", false),
        ("vlan", false),
        ("greater 1000", true),
        ("greater 1000 and port 22", false),
        ("tcp[tcpflags] & tcp-push != 0", true),
        ("tcp[tcpflags] & (tcp-syn|tcp-rst) != 0", false),
        ("tcp[tcpflags] == tcp-syn", false),
        ("ip[8] < 5", true),
        ("ip[8] * 3 - ip[1] == 9", true),
        ("tcp[((tcp[12] & 0xf0) >> 2)] == 0x16", true),
        ("tcp[0:2] + 1 == 7", false),
    ];

    #[test]
    fn a_filter_is_ruled_out_only_by_what_is_known() -> Result<(), crate::FilterError> {
        for (text, expected) in CASES {
            assert_eq!(Filter::new(text)?.may_accept(&sample(), &known()), expected, "{text}");
        }
        Ok(())
    }

    #[test]
    fn libpcap_accepts_no_frame_that_was_ruled_out() -> Result<(), crate::FilterError> {
        let (mut noise, known) = (1u32, known());
        for (text, _) in CASES {
            let filter = Filter::new(text)?;
            for _ in 0..500 {
                let mut frame = sample();
                frame.resize(1200, 0);
                for (at, byte) in frame.iter_mut().enumerate().take(128) {
                    noise = noise.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                    *byte ^= (noise >> 24) as u8 & !known.get(at).unwrap_or(&0);
                }
                assert!(filter.may_accept(&sample(), &known) || !filter.accepts(Ethernet { bytes: &frame, cut: 0 }));
            }
        }
        Ok(())
    }
}
