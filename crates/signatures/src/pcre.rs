//! The part of PCRE2 that rules need, with its work bounded. The `pcre2` crate cannot set a match limit.
//!
//! The invariants that make the calls sound:
//!
//! - A [`Code`] is never changed once it can be shared, so machine code is made for a fresh one only.
//! - A [`Workspace`] owns its match data, context and stack, and searches take it by `&mut`.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use pcre2_sys::*;

/// The backtracking that one search may do, in PCRE2's own units.
const MATCH_LIMIT: u32 = 200_000;
const STACK_BYTES: usize = 1 << 20;

/// A search ran out of steps or of stack.
pub struct Exhausted;

#[derive(Debug)]
struct Code(NonNull<pcre2_code_8>);

// SAFETY: the library only reads a compiled pattern, and any thread may free it.
unsafe impl Send for Code {}
// SAFETY: as above.
unsafe impl Sync for Code {}

impl Code {
    fn new(pattern: &[u8], options: u32) -> Result<Self, String> {
        let (mut error, mut offset, mut message) = (0, 0, [0; 128]);
        // SAFETY: the pattern and the message have the lengths given.
        unsafe {
            let code =
                pcre2_compile_8(pattern.as_ptr(), pattern.len(), options, &mut error, &mut offset, ptr::null_mut());
            NonNull::new(code).map(Self).ok_or_else(|| {
                let length = pcre2_get_error_message_8(error, message.as_mut_ptr(), message.len());
                let text = message.get(..length as usize).unwrap_or_default();
                format!("{} at offset {offset}", String::from_utf8_lossy(text))
            })
        }
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { pcre2_code_free_8(self.0.as_ptr()) };
    }
}

/// Most expressions of a set are never run, so each is compiled for good on its first use.
#[derive(Debug)]
pub struct Regex {
    pattern: Box<[u8]>,
    options: u32,
    code: OnceLock<Option<Code>>,
}

impl Regex {
    pub fn new(pattern: &[u8], options: u32) -> Result<Self, String> {
        if pattern.is_empty() {
            return Err("the expression is empty".into());
        }
        let options = options | PCRE2_NEVER_UTF;
        Code::new(pattern, options)?;
        Ok(Self { pattern: pattern.into(), options, code: OnceLock::new() })
    }

    /// The option that a letter behind the pattern stands for.
    pub fn option(letter: char) -> Option<u32> {
        Some(match letter {
            'i' => PCRE2_CASELESS,
            'm' => PCRE2_MULTILINE,
            's' => PCRE2_DOTALL,
            'x' => PCRE2_EXTENDED,
            'A' => PCRE2_ANCHORED,
            'E' => PCRE2_DOLLAR_ENDONLY,
            'G' => PCRE2_UNGREEDY,
            _ => return None,
        })
    }

    /// Whether it may ask for the start of the subject in a way that cannot be told that a subject lacks its start.
    pub fn needs_start(&self) -> bool {
        self.options & PCRE2_ANCHORED != 0 || self.pattern.starts_with(br"\A")
    }

    fn code(&self) -> Option<&Code> {
        let compile = || {
            let code = Code::new(&self.pattern, self.options).ok()?;
            // SAFETY: nothing else has the code yet. If this fails, the library interprets the pattern.
            unsafe { pcre2_jit_compile_8(code.0.as_ptr(), PCRE2_JIT_COMPLETE) };
            Some(code)
        };
        self.code.get_or_init(compile).as_ref()
    }
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        (&self.pattern, self.options) == (&other.pattern, other.options)
    }
}

/// One thread's means of searching.
pub struct Workspace {
    data: *mut pcre2_match_data_8,
    context: *mut pcre2_match_context_8,
    stack: *mut pcre2_jit_stack_8,
}

// SAFETY: all three are plain memory that only this value points to.
unsafe impl Send for Workspace {}

/// Where an expression matched.
pub struct Found {
    pub whole: Range<usize>,
    pub first_group: Option<Range<usize>>,
}

impl Workspace {
    pub fn new() -> Result<Self, String> {
        // SAFETY: null asks for the default allocator. The context is checked before it is used, and a null stack
        // stands for the library's own.
        unsafe {
            let workspace = Self {
                data: pcre2_match_data_create_8(2, ptr::null_mut()),
                context: pcre2_match_context_create_8(ptr::null_mut()),
                stack: pcre2_jit_stack_create_8(32 << 10, STACK_BYTES, ptr::null_mut()),
            };
            if workspace.data.is_null() || workspace.context.is_null() {
                return Err("there is no memory for regular expressions".into());
            }
            pcre2_set_match_limit_8(workspace.context, MATCH_LIMIT);
            pcre2_set_heap_limit_8(workspace.context, 8 * (STACK_BYTES >> 10) as u32);
            pcre2_jit_stack_assign_8(workspace.context, None, workspace.stack.cast());
            Ok(workspace)
        }
    }

    /// Searches from `from` on. Unless the subject `has_start`, `^` does not match before its first byte.
    pub fn find(
        &mut self,
        regex: &Regex,
        subject: &[u8],
        from: usize,
        has_start: bool,
    ) -> Result<Option<Found>, Exhausted> {
        if from > subject.len() {
            return Ok(None);
        }
        let (code, options) = (regex.code().ok_or(Exhausted)?.0.as_ptr(), if has_start { 0 } else { PCRE2_NOTBOL });
        // The library may read at the address of an empty subject, which need not be a real one.
        let start = if subject.is_empty() { c"".as_ptr().cast() } else { subject.as_ptr() };
        // SAFETY: the subject has the length given, and the match data has room for two pairs of offsets.
        let (groups, offsets) = unsafe {
            let groups = pcre2_match_8(code, start, subject.len(), from, options, self.data, self.context);
            (groups, (groups >= 0).then(|| pcre2_get_ovector_pointer_8(self.data).cast::<[usize; 4]>().read()))
        };
        match offsets {
            Some([start, end, group_start, group_end]) => {
                let has_group = groups != 1 && group_start <= group_end && group_end <= subject.len();
                Ok(Some(Found { whole: start..end, first_group: has_group.then_some(group_start..group_end) }))
            }
            None if groups == PCRE2_ERROR_NOMATCH => Ok(None),
            None => Err(Exhausted),
        }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // SAFETY: this is their only owner, and null is allowed.
        unsafe {
            pcre2_match_data_free_8(self.data);
            pcre2_match_context_free_8(self.context);
            pcre2_jit_stack_free_8(self.stack);
        }
    }
}
