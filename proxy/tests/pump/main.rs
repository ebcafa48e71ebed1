//! The pump between bare sockets, under an allocator that counts. The count covers every thread of the
//! process, so this binary has one test.

mod counting;
#[expect(dead_code, reason = "the tests of ownership use the rest")]
mod rig;

use std::sync::atomic::Ordering::Relaxed;

use self::rig::{Line, Rig};

const STREAMS: usize = 8;
const WARM_ROUNDS: usize = 20;
const ROUNDS: usize = 2_000;

/// Each stream gets a frame alone, two in one write, and one in two writes.
fn round(lines: &mut [Line]) {
    for line in lines.iter_mut() {
        line.emit(1, None);
    }
    for line in lines.iter_mut() {
        line.expect(1);
        line.emit(2, None);
        line.emit(1, Some(40));
    }
    for line in lines.iter_mut() {
        line.expect(3);
    }
}

#[test]
fn the_pump_allocates_nothing_per_frame() {
    let rig = Rig::start();
    let mut lines: Vec<_> = (0..STREAMS).map(|_| rig.open()).collect();
    (0..WARM_ROUNDS).for_each(|_| round(&mut lines));

    let (allocations, pumped) = (counting::allocations(), rig.pumped_frames());
    (0..ROUNDS).for_each(|_| round(&mut lines));
    let (allocations, pumped) = (counting::allocations() - allocations, rig.pumped_frames() - pumped);

    let frames = (STREAMS * ROUNDS * 4) as u64;
    // The pump counts a batch before it sends it, so nothing that a client has read is uncounted.
    assert_eq!(pumped, frames);
    // A stream's three buffers each grow to fit at most three frames, whenever timing first makes them needed.
    assert!(allocations <= (STREAMS * 3 * 3) as u64, "{allocations} allocations for {frames} frames");
    for line in &lines {
        assert_eq!(line.meter.tokens.load(Relaxed), line.tokens);
    }

    let before = counting::allocations();
    drop(std::hint::black_box(Box::new(0)));
    assert!(counting::allocations() > before, "the allocator does not count");
}
