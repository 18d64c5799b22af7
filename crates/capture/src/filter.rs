//! Filters in tcpdump's syntax, compiled and run by libpcap.
//!
//! Invariant: a `Filter` owns a program that `pcap_compile` filled in. Nothing changes it, and it is freed once.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_uint, c_void};
use std::ptr;

use crate::foresight::{self, Instruction};
use crate::{Ethernet, LinkType, MAX_RECORD};

#[repr(C)]
struct Program {
    len: c_uint,
    instructions: *mut Instruction,
}

#[repr(C)]
struct PacketHeader {
    time: [c_long; 2],
    captured: u32,
    original_len: u32,
}

#[link(name = "pcap")]
unsafe extern "C" {
    fn pcap_open_dead(link: c_int, snapshot_len: c_int) -> *mut c_void;
    fn pcap_compile(pcap: *mut c_void, out: *mut Program, text: *const c_char, optimise: c_int, netmask: u32) -> c_int;
    fn pcap_geterr(pcap: *mut c_void) -> *const c_char;
    fn pcap_close(pcap: *mut c_void);
    fn pcap_offline_filter(program: *const Program, header: *const PacketHeader, packet: *const u8) -> c_int;
    fn pcap_freecode(program: *mut Program);
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FilterError(String);

/// A compiled expression over Ethernet frames.
pub struct Filter(Program);

// SAFETY: the program is plain memory with one owner, tied to no thread.
unsafe impl Send for Filter {}
// SAFETY: running it only reads that memory.
unsafe impl Sync for Filter {}

impl Filter {
    pub fn new(expression: &str) -> Result<Self, FilterError> {
        let text = CString::new(expression).map_err(|_| FilterError("it holds a NUL character".into()))?;
        // SAFETY: this only allocates a handle, and opens no device.
        let pcap = unsafe { pcap_open_dead(LinkType::ETHERNET.0.into(), MAX_RECORD as c_int) };
        if pcap.is_null() {
            return Err(FilterError("out of memory".into()));
        }
        let mut program = Program { len: 0, instructions: ptr::null_mut() };
        // SAFETY: the handle is open, and the error text, which lives in it, is copied before it is closed.
        unsafe {
            let outcome = match pcap_compile(pcap, &mut program, text.as_ptr(), 1, 0) {
                0 => Ok(Self(program)),
                _ => Err(FilterError(CStr::from_ptr(pcap_geterr(pcap)).to_string_lossy().into_owned())),
            };
            pcap_close(pcap);
            outcome
        }
    }

    /// False only if it refuses every frame that agrees with `sample` in the bits of `known`.
    pub fn may_accept(&self, sample: &[u8], known: &[u8]) -> bool {
        // SAFETY: a compiled program has this many instructions, and at least one.
        let program = unsafe { std::slice::from_raw_parts(self.0.instructions, self.0.len as usize) };
        foresight::may_accept(program, sample, known)
    }

    pub fn accepts(&self, frame: Ethernet<'_>) -> bool {
        let captured = u32::try_from(frame.bytes.len()).unwrap_or(u32::MAX);
        let header = PacketHeader { time: [0; 2], captured, original_len: captured.saturating_add(frame.cut) };
        // SAFETY: the program is valid, and the interpreter checks each load against `captured`.
        unsafe { pcap_offline_filter(&self.0, &header, frame.bytes.as_ptr()) != 0 }
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        // SAFETY: the program came from `pcap_compile`, and is not used again.
        unsafe { pcap_freecode(&mut self.0) }
    }
}
