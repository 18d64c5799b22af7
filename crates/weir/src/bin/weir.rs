//! The `weir` binary.

use weir_datapath::HugePages;

#[global_allocator]
static ALLOCATOR: HugePages = HugePages;

fn main() -> std::process::ExitCode {
    HugePages::limit_spare_memory();
    weir::main()
}
