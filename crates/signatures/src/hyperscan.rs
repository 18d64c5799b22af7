//! The part of `libhs` (Vectorscan or Hyperscan) that finds literals.
//!
//! The invariants that make the calls sound:
//!
//! - A [`Database`] owns its compiled forms and never changes them, so threads may share it.
//! - A [`Scanner`] keeps its database alive, and its scratch space was allocated for each form. Scans take it by
//!   `&mut`, so the scratch space serves one scan at a time.
//! - A [`Scan`] points into a database that it does not keep alive, since an idle connection must not pin the patterns
//!   of an old reload. It is only ever scanned by a scanner whose database has its serial number, and serial numbers
//!   are not used twice. Closing a scan without a callback frees it and reads nothing of the database.
//! - Saved databases are trusted as the program is: checksums find damage, not forgery.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_ulonglong, c_void};
use std::ops::ControlFlow;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use weir_protocols::hex;

const SUCCESS: c_int = 0;
const SCAN_TERMINATED: c_int = -3;
const FLAG_CASELESS: c_uint = 1;
const FLAG_SINGLE_MATCH: c_uint = 8;
const MODE_BLOCK: c_uint = 1;
const MODE_STREAM: c_uint = 2;

#[repr(C)]
struct CompileError {
    message: *const c_char,
    expression: c_int,
}

type OnMatch = extern "C" fn(c_uint, c_ulonglong, c_ulonglong, c_uint, *mut c_void) -> c_int;

#[link(name = "hs")]
unsafe extern "C" {
    fn hs_compile_multi(
        expressions: *const *const c_char,
        flags: *const c_uint,
        ids: *const c_uint,
        count: c_uint,
        mode: c_uint,
        platform: *const c_void,
        database: *mut *mut c_void,
        error: *mut *mut CompileError,
    ) -> c_int;
    fn hs_free_compile_error(error: *mut CompileError) -> c_int;
    fn hs_free_database(database: *mut c_void) -> c_int;
    fn hs_serialize_database(database: *const c_void, bytes: *mut *mut u8, length: *mut usize) -> c_int;
    fn hs_deserialize_database(bytes: *const u8, length: usize, database: *mut *mut c_void) -> c_int;
    fn hs_alloc_scratch(database: *const c_void, scratch: *mut *mut c_void) -> c_int;
    fn hs_free_scratch(scratch: *mut c_void) -> c_int;
    fn hs_open_stream(database: *const c_void, flags: c_uint, stream: *mut *mut c_void) -> c_int;
    fn hs_close_stream(stream: *mut c_void, scratch: *mut c_void, on: Option<OnMatch>, context: *mut c_void) -> c_int;
    fn hs_scan(
        database: *const c_void,
        data: *const u8,
        length: c_uint,
        flags: c_uint,
        scratch: *mut c_void,
        on_match: OnMatch,
        context: *mut c_void,
    ) -> c_int;
    fn hs_scan_stream(
        stream: *mut c_void,
        data: *const u8,
        length: c_uint,
        flags: c_uint,
        scratch: *mut c_void,
        on_match: OnMatch,
        context: *mut c_void,
    ) -> c_int;
}

/// The library could not get memory, or was given what does not belong together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the pattern matcher failed")]
pub struct ScanError;

struct Compiled(NonNull<c_void>);

// SAFETY: the library only reads a compiled database, and any thread may free it.
unsafe impl Send for Compiled {}
// SAFETY: as above.
unsafe impl Sync for Compiled {}

impl Compiled {
    /// Each literal comes with its flags.
    fn new<'a>(literals: impl Iterator<Item = (&'a [u8], c_uint)>, mode: c_uint) -> Result<Self, String> {
        // The library's own call for literals takes one that starts with a zero byte for empty.
        let escape = |literal: &[u8]| format!("\\x{}", hex::encode(literal, "\\x"));
        let (escaped, flags): (Vec<_>, Vec<_>) = literals.map(|(literal, flags)| (escape(literal), flags)).unzip();
        let expressions: Result<Vec<_>, _> = escaped.into_iter().map(CString::new).collect();
        let expressions = expressions.map_err(|error| error.to_string())?;
        let count = c_uint::try_from(expressions.len()).map_err(|_| "there are too many patterns")?;
        let starts: Vec<*const c_char> = expressions.iter().map(|expression| expression.as_ptr()).collect();
        let ids: Vec<c_uint> = (0..count).collect();
        let (mut database, mut error) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the three arrays have `count` elements, and each expression is terminated. An error that the call
        // returns has a terminated message, and is freed once.
        unsafe {
            let (starts, flags, ids) = (starts.as_ptr(), flags.as_ptr(), ids.as_ptr());
            hs_compile_multi(starts, flags, ids, count, mode, ptr::null(), &mut database, &mut error);
            let message = error.as_ref().map(|error| CStr::from_ptr(error.message).to_string_lossy().into_owned());
            hs_free_compile_error(error);
            NonNull::new(database).map(Self).ok_or_else(|| message.unwrap_or_else(|| ScanError.to_string()))
        }
    }
}

impl Drop for Compiled {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { hs_free_database(self.0.as_ptr()) };
    }
}

/// A literal that a scan of a block reports once, where it first ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Literal<'a> {
    pub bytes: &'a [u8],
    pub is_caseless: bool,
}

/// Compiled literals. A match is reported by the literal's position in the list.
pub struct Database {
    block: Compiled,
    stream: Option<Compiled>,
    serial: u64,
}

impl Database {
    /// For blocks and for streams, with every match reported.
    pub fn new(literals: &[&[u8]]) -> Result<Self, String> {
        let compile = |mode| Compiled::new(literals.iter().map(|&literal| (literal, 0)), mode);
        Ok(Self::of(compile(MODE_BLOCK)?, Some(compile(MODE_STREAM)?)))
    }

    pub(crate) fn for_blocks(literals: &[Literal]) -> Result<Self, String> {
        let flags = |literal: &Literal| FLAG_SINGLE_MATCH | if literal.is_caseless { FLAG_CASELESS } else { 0 };
        Ok(Self::of(Compiled::new(literals.iter().map(|literal| (literal.bytes, flags(literal))), MODE_BLOCK)?, None))
    }

    fn of(block: Compiled, stream: Option<Compiled>) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        Self { block, stream, serial: SERIALS.fetch_add(1, Ordering::Relaxed) }
    }

    /// The form for blocks, as bytes.
    pub(crate) fn save(&self) -> Option<Vec<u8>> {
        let (mut bytes, mut length) = (ptr::null_mut(), 0);
        // SAFETY: the database is alive. On success the call leaves `length` bytes from `malloc`, which are freed once.
        unsafe {
            status(hs_serialize_database(self.block.0.as_ptr(), &mut bytes, &mut length)).ok()?;
            let saved = std::slice::from_raw_parts(bytes, length).to_vec();
            libc::free(bytes.cast());
            Some(saved)
        }
    }

    /// None if the bytes are damaged, or were saved by another version of the library or for another processor.
    pub(crate) fn restore(saved: &[u8]) -> Option<Self> {
        let mut database = ptr::null_mut();
        // SAFETY: the call reads only the bytes given, and checks their header and their checksum.
        status(unsafe { hs_deserialize_database(saved.as_ptr(), saved.len(), &mut database) }).ok()?;
        Some(Self::of(Compiled(NonNull::new(database)?), None))
    }
}

/// How far the scan of one stream has come.
pub struct Scan {
    state: NonNull<c_void>,
    serial: u64,
}

// SAFETY: the state is plain memory that only this value points to.
unsafe impl Send for Scan {}

impl Drop for Scan {
    fn drop(&mut self) {
        // SAFETY: this is its only owner, and without a callback neither the database nor scratch space is needed.
        unsafe { hs_close_stream(self.state.as_ptr(), ptr::null_mut(), None, ptr::null_mut()) };
    }
}

/// One thread's means of scanning with a database.
pub struct Scanner {
    database: Arc<Database>,
    scratch: *mut c_void,
}

// SAFETY: the scratch space is plain memory that only this value points to.
unsafe impl Send for Scanner {}

impl Scanner {
    pub fn new(database: Arc<Database>) -> Result<Self, ScanError> {
        let mut scanner = Self { database, scratch: ptr::null_mut() };
        for compiled in std::iter::once(&scanner.database.block).chain(&scanner.database.stream) {
            // SAFETY: the scratch space is null or what the last call left. The call replaces it if it is too small.
            status(unsafe { hs_alloc_scratch(compiled.0.as_ptr(), &mut scanner.scratch) })?;
        }
        Ok(scanner)
    }

    /// Scans bytes by themselves. `found` gets each match's pattern, and the offset behind its last byte.
    #[inline]
    pub fn block<F>(&mut self, bytes: &[u8], mut found: F) -> Result<(), ScanError>
    where
        F: FnMut(u32, usize) -> ControlFlow<()>,
    {
        let length = bytes.len().try_into().map_err(|_| ScanError)?;
        let (database, context) = (self.database.block.0.as_ptr(), (&raw mut found).cast());
        // SAFETY: the scratch space fits the database, and the context is the `F` that the callback takes it for.
        status(unsafe { hs_scan(database, bytes.as_ptr(), length, 0, self.scratch, on_match::<F>, context) })
    }

    pub fn open(&self) -> Result<Scan, ScanError> {
        let (compiled, mut state) = (self.database.stream.as_ref().ok_or(ScanError)?, ptr::null_mut());
        // SAFETY: the database is alive.
        status(unsafe { hs_open_stream(compiled.0.as_ptr(), 0, &mut state) })?;
        Ok(Scan { state: NonNull::new(state).ok_or(ScanError)?, serial: self.database.serial })
    }

    /// Scans the next bytes of a stream that a scanner of the same patterns opened. `found` gets each match's pattern.
    #[inline]
    pub fn stream(&mut self, scan: &mut Scan, bytes: &[u8], mut found: impl FnMut(u32)) -> Result<(), ScanError> {
        // A stream that is told to stop never scans again.
        self.stream_to(scan, bytes, |pattern, _| {
            found(pattern);
            ControlFlow::Continue(())
        })
    }

    #[inline]
    fn stream_to<F>(&mut self, scan: &mut Scan, bytes: &[u8], mut found: F) -> Result<(), ScanError>
    where
        F: FnMut(u32, usize) -> ControlFlow<()>,
    {
        let length = bytes.len().try_into().ok().filter(|_| scan.serial == self.database.serial).ok_or(ScanError)?;
        let (state, context) = (scan.state.as_ptr(), (&raw mut found).cast());
        // SAFETY: as in `block`; and the serial number shows that the state points into this scanner's database.
        status(unsafe { hs_scan_stream(state, bytes.as_ptr(), length, 0, self.scratch, on_match::<F>, context) })
    }
}

impl Drop for Scanner {
    fn drop(&mut self) {
        // SAFETY: this is its only owner, and null is allowed.
        unsafe { hs_free_scratch(self.scratch) };
    }
}

extern "C" fn on_match<F>(id: c_uint, _from: c_ulonglong, to: c_ulonglong, _flags: c_uint, found: *mut c_void) -> c_int
where
    F: FnMut(u32, usize) -> ControlFlow<()>,
{
    // SAFETY: the scan that calls back was given a pointer to an `F`, which nothing else uses until it returns.
    let found = unsafe { &mut *found.cast::<F>() };
    found(id, to as usize).is_break().into()
}

fn status(code: c_int) -> Result<(), ScanError> {
    if code == SUCCESS || code == SCAN_TERMINATED { Ok(()) } else { Err(ScanError) }
}
