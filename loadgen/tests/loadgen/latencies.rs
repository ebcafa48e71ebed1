//! A busy machine can only lengthen a time, so what runs on a real clock is held to lower bounds.

use std::time::Duration;

use saltgate_loadgen::{
    Arrivals, Counters, Ending, Flight, Generator, Plan, Recorder, Server, Source, Usage,
};
use saltgate_sim::Pace;
use serde_json::json;

use crate::*;

#[test]
fn known_delays_give_their_percentiles_rates_and_goodput() {
    let arrivals = Arrivals::Constant { rate: 10.0 };
    let slo = Some("ttft=300,tpot=20".parse().unwrap());
    let plan = Plan { arrivals, slo, ..Plan::new(Server::new("", "")) };
    let (mut source, mut recorder, counters) =
        (Source::new(&plan).unwrap(), Recorder::new(&plan), Counters::default());
    // Request n waits 10n ms for its first chunk. Two more follow at 30 ms, and the three carry five tokens.
    for n in 1..=100 {
        let conversation = source.next(Duration::ZERO).unwrap();
        let due = conversation.due.unwrap();
        let mut flight = Flight::begin(&counters, due, 128);
        let times = [0, 30, 60].map(|ms| due + Duration::from_millis(10 * n + ms));
        times.iter().for_each(|&time| flight.chunk(time, Some(&mut recorder.gaps)));
        let usage = Usage { prompt: 128, cached: Some(32), completion: 5 };
        recorder.record(&conversation, 0, flight, times[2], Ending::Succeeded(Some(usage)));
        source.ended(&conversation);
    }
    let report = recorder.finish(&plan, source, Generator::default()).unwrap();
    let (ttft, goodput) = (report.ttft_ms, report.goodput.unwrap());
    for (measured, known) in [
        (ttft.mean, 505.0),
        (ttft.p50, 500.0),
        (ttft.p90, 900.0),
        (ttft.p99, 990.0),
        (ttft.max, 1000.0),
        (report.tpot_ms.p99, 15.0),
        (report.chunk_gap_ms.p50, 30.0),
        (report.latency_ms.p95, 1010.0),
        (Some(report.duration_s), 10.96),
        (Some(report.output_tokens_per_s), 500.0 / 10.96),
        (Some(report.drain_s), 1.06),
        (report.cache_hit_rate, 0.25),
        (Some(goodput.share), 0.3),
        (Some(goodput.requests_per_s), 30.0 / 10.96),
    ] {
        assert!((measured.unwrap() / known - 1.0).abs() < 0.001, "{measured:?} is not {known}");
    }
}

#[test]
fn latencies_are_no_shorter_than_the_engine_made_them() {
    let sim = sim(Pace::FramesPerSecond(100), &[json!({"kind": "slow_prefill", "ms": 200})]);
    let mut plan = Plan { arrivals: Arrivals::Poisson { rate: 50.0 }, requests: Some(4), ..plan(&sim) };
    plan.workload.output_tokens = 11.into();
    let report = run(&plan);
    assert!(report.ttft_ms.p50 >= Some(200.0) && report.latency_ms.p50 >= Some(300.0), "{report:?}");
    assert!(report.tpot_ms.p50.is_some() && report.generator.lag_ms.p50.is_some());
    assert_noted(&report, "after the last arrival");
}

#[test]
fn a_stall_of_two_seconds_shows_in_every_request_that_it_held_up() {
    let sim = sim(Pace::Instant, &[]);
    let plan = Plan {
        arrivals: Arrivals::Constant { rate: 50.0 },
        requests: Some(200),
        concurrency: 200,
        ..plan(&sim)
    };
    let post = |path| {
        let url = plan.server.locate(path).unwrap();
        assert!(plan.server.client(&url).unwrap().post(url).send().unwrap().status().is_success());
    };
    post("sim/pause");
    let mut is_paused = true;
    let report = saltgate_loadgen::run_watched(&plan, |now, _| {
        if is_paused && now >= Duration::from_millis(2020) {
            is_paused = false;
            post("sim/release");
        }
        std::ops::ControlFlow::Continue(())
    });
    // Half the requests were due during the stall. A client that waited for each reply would have seen it once.
    let ttft = report.unwrap().ttft_ms;
    assert!(ttft.p99 >= Some(1950.0) && ttft.p90 >= Some(1600.0), "{ttft:?}");
}
