//! Policy files through the real binary.
