//! The pump's buffers while streams are cancelled under it. Every frame is unique, so a buffer that is reused
//! too early shows in what a client reads. The pump itself panics on a buffer with two owners, or with none.
//! `make sanitize` runs these under AddressSanitizer.

#[path = "../pump/rig.rs"]
mod rig;

use std::{
    io::Write,
    net::Shutdown,
    sync::atomic::Ordering::Relaxed,
    thread,
    time::{Duration, Instant},
};

use rand::{Rng, SeedableRng, rngs::StdRng};
use socket2::SockRef;

use self::rig::{Line, Rig};

fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "waited in vain until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Had the pump failed, new streams would go on in the Pingora loop.
fn assert_still_pumps(rig: &Rig) {
    let (mut line, before) = (rig.open(), rig.pumped_frames());
    line.emit(1, None);
    line.expect(1);
    assert!(rig.pumped_frames() > before);
}

/// Ends a stream in one of five ways, with frames on their way through the pump.
fn cancel(mut line: Line, random: &mut StdRng) {
    let (meter, way) = (line.meter.clone(), random.random_range(0..5));
    let expect_error = |line: &mut Line, code| assert!(line.read_to_end().contains(code), "{code}");
    match way {
        0 | 1 => {
            line.emit(random.random_range(1..400), None);
            SockRef::from(&line.client).set_linger((way == 0).then_some(Duration::ZERO)).unwrap();
            let Line { client, engine: _open, .. } = line;
            drop(client);
            return wait_until("the meter has finished", || meter.is_finished.load(Relaxed));
        }
        2 => {
            line.emit(random.random_range(1..400), Some(9));
            line.engine.write_all(b"40\r\ndata: {").unwrap();
            line.engine.shutdown(Shutdown::Both).unwrap();
            expect_error(&mut line, "engine_failed");
        }
        3 => {
            line.emit(random.random_range(1..400), None);
            meter.is_revoked.store(true, Relaxed);
            expect_error(&mut line, "key_revoked");
        }
        _ => {
            meter.panics.store(true, Relaxed);
            line.emit(1, None);
            expect_error(&mut line, "internal_error");
        }
    }
    assert!(meter.is_finished.load(Relaxed));
}

#[test]
fn a_stream_that_is_cancelled_or_panics_in_flight_disturbs_no_other() {
    let (rig, mut random) = (Rig::start(), StdRng::seed_from_u64(1));
    let mut bystanders: Vec<_> = (0..16).map(|_| rig.open()).collect();
    for _ in 0..150 {
        let (victim, frames) = (rig.open(), random.random_range(1..40));
        bystanders.iter_mut().for_each(|line| line.emit(frames, Some(random.random_range(0..100))));
        cancel(victim, &mut random);
        bystanders.iter_mut().for_each(|line| line.expect(frames));
    }
    let meters: Vec<_> = bystanders.drain(..).map(|line| line.meter).collect();
    wait_until("all have ended", || meters.iter().all(|meter| meter.is_finished.load(Relaxed)));
    assert_still_pumps(&rig);
}

#[test]
fn a_send_that_waits_for_a_slow_client_is_cancelled_when_it_leaves() {
    let rig = Rig::start();
    let (mut slow, mut bystander) = (rig.open(), rig.open());
    // Far more than the sockets and the backlog hold, so the engine's writes block in the end.
    slow.engine.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let filler = format!("data: {{\"choices\":[{{\"text\":\"{}\"}}]}}\n\n", "x".repeat(10_000));
    let chunk = format!("{:x}\r\n{filler}\r\n", filler.len());
    while slow.engine.write_all(chunk.as_bytes()).is_ok() {
        bystander.emit(1, None);
        bystander.expect(1);
    }
    let Line { client, meter, engine: _open, .. } = slow;
    drop(client);
    wait_until("the meter has finished", || meter.is_finished.load(Relaxed));
    assert_still_pumps(&rig);
}

#[test]
fn streams_that_find_every_buffer_in_use_wait_and_lose_nothing() {
    let rig = Rig::start();
    let mut lines: Vec<_> = (0..40).map(|_| rig.open()).collect();
    // The pump is held while every engine writes, as it would be by a core that something else has taken.
    let mut holder = rig.open();
    holder.meter.holds.store(true, Relaxed);
    holder.emit(1, None);
    lines.iter_mut().for_each(|line| line.emit(4000, None));
    holder.meter.holds.store(false, Relaxed);

    lines.iter_mut().for_each(|line| line.expect(4000));
    assert!(rig.relay.counters().buffer_shortages() > 0);
    assert!(lines.iter().all(|line| line.meter.tokens.load(Relaxed) == line.tokens));
    assert_still_pumps(&rig);
}
