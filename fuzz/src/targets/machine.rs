//! The text in sysfs and resctrl.

use std::fs;

use weir_datapath::cpu::{Resctrl, Sysfs};

const FILES: [&str; 10] = [
    "devices/system/cpu/online",
    "devices/system/cpu/cpu0/topology/thread_siblings_list",
    "devices/system/node/online",
    "devices/system/node/node0/cpulist",
    "devices/system/node/node0/distance",
    "info/L3/cbm_mask",
    "info/L3/shareable_bits",
    "info/L3/num_closids",
    "schemata",
    "size",
];

/// The contents of those files, with zero bytes between them.
pub fn sysfs(bytes: &[u8]) {
    let root = tempfile::tempdir().expect("there is no temporary directory");
    for (name, text) in FILES.iter().zip(bytes.split(|&byte| byte == 0)) {
        let path = root.path().join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, text)).expect("it is full");
    }
    drop(Sysfs(root.path().into()).topology());
    if let Ok(resctrl) = Resctrl::open(root.path().into()) {
        let _ = (resctrl.device_ways(), resctrl.classes(), resctrl.sizes());
        if let Ok(masks) = resctrl.masks("") {
            assert!(resctrl.set_masks("", &masks).is_ok() && resctrl.masks("").is_ok_and(|again| again == masks));
        }
    }
}
