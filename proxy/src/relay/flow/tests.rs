//! A stream's deadlines and bounds, on virtual time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use saltgate_core::{
    ids::RequestId,
    time::UnixMs,
    usage::{Finish, Outcome, Progress},
};

use super::*;
use crate::admission::Cutoff;
use crate::relay::frames::tests::PLAIN;
use crate::relay::{
    frames::{Framing, Shape},
    pulse::TICK,
    wire::Body,
};

#[derive(Default)]
struct Books {
    revoked: AtomicBool,
    completion: Mutex<u32>,
    outcome: Mutex<Option<Outcome>>,
}

impl Metering for Arc<Books> {
    fn request_id(&self) -> RequestId {
        RequestId::at(UnixMs(0))
    }

    fn observe(&mut self, progress: Progress) {
        *self.completion.lock() = progress.completion;
    }

    fn cutoff(&self) -> Option<Cutoff> {
        self.revoked.load(Relaxed).then_some(Cutoff::KeyRevoked)
    }

    fn finish(self: Box<Self>, outcome: Outcome, _: Option<Finish>) {
        *self.outcome.lock() = Some(outcome);
    }
}

struct Bench {
    flow: Flow,
    books: Arc<Books>,
    now: Instant,
    tokens: u32,
}

impl Bench {
    /// With the default settings, and one frame sent.
    fn new() -> Self {
        Self::with(false)
    }

    fn with(padding: bool) -> Self {
        let (books, now, settings) = (Arc::<Books>::default(), Instant::now(), Settings::default());
        let shape = Shape { padding, ..PLAIN };
        let frames = Frames::new(Body::UntilClose, shape, None, Framing::Bare, settings.event_limit_bytes);
        let flow = Flow::new(frames, Vec::new(), Box::new(books.clone()), settings.into(), now);
        let mut bench = Self { flow, books, now, tokens: 0 };
        bench.frame("null");
        bench.take();
        bench
    }

    fn frame(&mut self, finish: &str) {
        self.tokens += 1;
        let usage = format!(r#""usage":{{"completion_tokens":{}}}"#, self.tokens);
        self.feed(&format!("data: {{\"choices\":[{{\"finish_reason\":{finish}}}],{usage}}}\n\n"));
    }

    fn feed(&mut self, text: &str) {
        self.flow.feed(&mut text.as_bytes().to_vec(), false);
    }

    fn fill_backlog(&mut self) {
        while self.flow.upstream() == Upstream::Read {
            self.frame("null");
        }
    }

    fn take(&mut self) -> String {
        let mut sent = Vec::new();
        self.flow.swap_queue(&mut sent);
        String::from_utf8(sent).unwrap()
    }

    fn wait(&mut self, seconds: u64) {
        let until = self.now + Duration::from_secs(seconds);
        while self.now < until {
            self.now += TICK;
            self.flow.tick(Pulse { now: self.now, stopping: false });
        }
    }

    fn bill(&self) -> (Option<Outcome>, u32) {
        (*self.books.outcome.lock(), *self.books.completion.lock())
    }
}

#[test]
fn silence_gets_comments_and_then_a_deadline_that_only_a_frame_puts_off() {
    let mut bench = Bench::new();
    bench.wait(9);
    assert_eq!(bench.take(), "");
    bench.wait(2);
    assert_eq!(bench.take(), ": keep-alive\n\n");
    bench.frame("null");
    bench.wait(119);
    bench.feed(": the engine's own comment\n\n");
    assert_eq!(bench.bill(), (None, 2));
    bench.wait(2);
    assert_eq!((bench.bill(), bench.flow.upstream()), ((Some(Outcome::TimedOut), 2), Upstream::Close));
    assert!(bench.take().ends_with("\"code\":\"engine_timeout\"}}\n\n"));
}

#[test]
fn a_reader_that_catches_up_in_time_stays_and_a_stuck_one_is_gone() {
    let mut bench = Bench::new();
    for _ in 0..3 {
        bench.fill_backlog();
        bench.wait(4);
        assert_eq!(bench.flow.upstream(), Upstream::Pause);
        assert!(bench.take().len() < Settings::default().backlog_limit_bytes + 100);
    }
    bench.fill_backlog();
    bench.wait(6);
    assert_eq!(bench.bill(), (Some(Outcome::ClientLeft), bench.tokens));
    assert!(bench.flow.client_gone() && bench.flow.upstream() == Upstream::Close && bench.take().is_empty());
}

#[test]
fn revocation_is_seen_with_the_next_frame_or_the_next_tick() {
    for next in [|bench: &mut Bench| bench.frame("null"), |bench: &mut Bench| bench.wait(1)] {
        let mut bench = Bench::new();
        bench.books.revoked.store(true, Relaxed);
        next(&mut bench);
        assert_eq!((bench.bill(), bench.flow.upstream()), ((Some(Outcome::Revoked), 1), Upstream::Close));
        let sent = bench.take();
        assert!(sent.starts_with("data: {\"error\"") && sent.contains("key_revoked"), "{sent}");
    }
}

#[test]
fn a_finished_stream_stays_completed_while_its_client_is_slow_and_then_given_up() {
    let mut bench = Bench::new();
    bench.frame("\"stop\"");
    bench.feed("data: [DONE]\n\n");
    assert_eq!((bench.bill(), bench.flow.upstream()), ((Some(Outcome::Completed), 2), Upstream::Read));
    bench.wait(59);
    assert!(!bench.flow.client_gone() && bench.flow.upstream() == Upstream::Close);
    assert!(bench.flow.queue.ends_with(b"data: [DONE]\n\n"));
    bench.wait(2);
    assert!(bench.flow.client_gone() && bench.flow.fault().is_none());
}

#[test]
fn a_padded_stream_sends_the_same_at_each_tick_and_ends_on_one() {
    let mut bench = Bench::with(true);
    let mut sizes = Vec::new();
    for frames in [1, 0, 20, 0] {
        (0..frames).for_each(|_| bench.frame("null"));
        assert_eq!(bench.take(), "");
        bench.now += TICK;
        bench.flow.tick(Pulse { now: bench.now, stopping: false });
        let sent = bench.take();
        assert_eq!(sent.starts_with("data: "), frames > 0);
        sizes.push(sent.len());
    }
    assert_eq!(sizes, [1032; 4]);

    bench.frame("\"stop\"");
    bench.feed("data: [DONE]\n\n");
    assert_eq!((bench.take(), bench.bill()), (String::new(), (Some(Outcome::Completed), 23)));
    let (tail, due) = bench.flow.take_tail().unwrap();
    assert_eq!((&tail[1032..], due), (&b"data: [DONE]\n\n"[..], bench.now + TICK));
}
