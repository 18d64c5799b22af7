//! The eBPF maps and programs that a site's daemons have ever held, and which of them the kernel still has.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::fs;

/// The field of `/proc/PID/fdinfo` for each kind of object, and the command of `bpf(2)` that gives the next id.
const KINDS: [(&str, libc::c_int); 2] = [("prog_id", 11), ("map_id", 12)];

#[derive(Default)]
pub struct Objects(BTreeSet<(libc::c_int, u32)>);

impl Objects {
    pub fn note_those_of(&mut self, process: u32) {
        for descriptor in fs::read_dir(format!("/proc/{process}/fdinfo")).into_iter().flatten().flatten() {
            let about = fs::read_to_string(descriptor.path()).unwrap_or_default();
            let id = |name| crate::machine::field(&about, name)?.parse().ok();
            self.0.extend(KINDS.iter().filter_map(|&(name, command)| Some((command, id(name)?))));
        }
    }

    pub fn count_alive(&mut self) -> u64 {
        self.0.retain(|&(command, id)| exists(command, id));
        self.0.len() as u64
    }
}

fn exists(command: libc::c_int, id: u32) -> bool {
    let mut start_and_next = [id.saturating_sub(1), 0];
    // SAFETY: the kernel reads the first word and writes the second, and the array outlives the call.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, start_and_next.as_mut_ptr(), size_of_val(&start_and_next)) };
    result == 0 && start_and_next[1] == id
}
