//! Memory is bounded, and is not asked for again and again.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use weir_wire::{Detour, Meta};

use super::model::{Model, udp};
use super::rig::*;
use crate::Field::*;
use crate::steer::{Destination, Outbox};

#[test]
fn one_source_cannot_fill_the_chains() {
    let mut rig = Rig::new([filter("bad"), wire()]);
    rig.switches[0].limits.packets = (10, 4);
    (0..20).for_each(|_| rig.send(&udp(1, "bad")));
    assert_eq!((rig.switches[0].report().packets, rig.chain().overflowed), (4, 16));
    (2..20).for_each(|client| rig.send(&udp(client, "good")));
    assert_eq!((rig.texts().len(), rig.chain().overflowed), (6, 28));

    rig.switches[0].limits.bytes = 1000;
    (2..5).for_each(|client| rig.send(&udp(client, &"large".repeat(120))));
    assert_eq!((rig.texts().len(), rig.chain().overflowed), (2, 29));
}

#[test]
fn one_source_cannot_push_out_the_connections_of_others() {
    let mut rig = Rig::new([wire()]);
    rig.chains[0].follows_nat = true;
    rig.reload();
    rig.switches[0].limits.connections = (8, 4);
    rig.send(&udp(2, ""));
    for port in 0..20 {
        rig.send(&Model { src: ([10, 0, 0, 1], port).into(), ..udp(1, "") });
        rig.settle();
    }
    let report = rig.switches[0].report();
    assert_eq!((report.connections, report.counters.evicted), (5, 16));
    assert!(rig.claim(0, &udp(2, "").reversed().bytes()));
    (3..30).for_each(|client| rig.send(&udp(client, "")));
    rig.settle();
    assert_eq!(rig.switches[0].report().connections, 8);
}

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does all the work.
#[expect(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn nothing_is_allocated_in_the_steady_state() {
    let translator =
        part(writing(&[IpSrc]), |_, packet| Some(Model { src: (PUBLIC, packet.src.port()).into(), ..packet }));
    let mut rig = Rig::with(vec![wire(), translator, marker(9).on(&[1])], 2, 0);
    let (mut out, mut allocations, mut left) = (Outbox::default(), 0, 0);
    for round in 0..200u16 {
        let packet = Model { id: round, ..udp(round as u8 % 4, "steady") };
        let mut frames = vec![(0, CLIENTS, packet.bytes())];
        while let Some((server, in_port, bytes)) = frames.pop() {
            let (meta, before) = (Meta { time: rig.now, in_port, ..Meta::default() }, ALLOCATIONS.get());
            out.clear_frames();
            match in_port {
                CLIENTS => {
                    rig.switches[0].enter(&bytes, &Meta { detour: Detour::new(1, false), ..meta }, SERVERS, &mut out)
                }
                _ => rig.switches[server].receive(&bytes, &meta, &mut out),
            }
            allocations += if round < 100 { 0 } else { ALLOCATIONS.get() - before };
            for (to, bytes, _) in out.frames() {
                match (0..3).find(|&at| to == Destination::Port(Rig::port(at, 1))) {
                    Some(at) => {
                        frames.push((server, Rig::port(at, 0), (rig.parts[at].behaviour)(0, bytes).remove(0).1))
                    }
                    None if to == Destination::Port(SERVERS) => left += 1,
                    None => frames.push((1 - server, HOP + server as u32, bytes.to_vec())),
                }
            }
        }
    }
    assert_eq!((left, rig.chain().merged, allocations), (200, 200, 0));
}
