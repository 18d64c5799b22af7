//! `weir controller`, with weir switches, Open vSwitch and etcd.

mod topology;
