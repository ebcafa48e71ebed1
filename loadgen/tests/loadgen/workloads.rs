use std::collections::BTreeSet;
use std::time::Duration;

use saltgate_loadgen::{Arrivals, Endpoint, Lengths, Plan, Requests, Server, Source, Workload};
use saltgate_sim::Pace;
use serde_json::{Value, json};

use crate::*;

fn sized(prompt_tokens: u32, output_tokens: u32) -> Workload {
    Workload {
        prompt_tokens: prompt_tokens.into(),
        output_tokens: output_tokens.into(),
        ..Workload::default()
    }
}

#[test]
fn every_request_has_the_planned_size_on_either_endpoint_and_url() {
    for (suffix, endpoint, stream) in [
        ("", Endpoint::Chat, true),
        ("/v1", Endpoint::Chat, false),
        ("/v1/", Endpoint::Completions, true),
        ("/", Endpoint::Completions, false),
    ] {
        let sim = sim(Pace::Instant, &[]);
        let plan = plan_for(Server { endpoint, stream, ..Server::new(&(sim.url() + suffix), "") });
        let report = run(&Plan { requests: Some(20), threads: 3, workload: sized(50, 30), ..plan });
        assert_eq!(tally(&sim), [[50, 0, 30]; 20]);
        assert_eq!(report.requests, Requests { sent: 20, succeeded: 20, ..Requests::default() });
        assert_eq!((report.tokens.prompt, report.tokens.completion), (1000, 600));
        assert_eq!(report.ttft_ms.p50.is_some(), stream);
        assert!(report.simulated && report.lengths.exact);
    }
}

#[test]
fn drawn_lengths_are_exact_too_and_those_past_the_context_are_counted() {
    let sim = sim(Pace::Instant, &[]);
    let prompt_tokens: Lengths = "4000..12000".parse().unwrap();
    let report = run(&Plan { workload: Workload { prompt_tokens, ..sized(1, 2) }, ..plan(&sim) });
    let sent = tally(&sim);
    assert!((30..70).contains(&sent.len()) && sent.iter().all(|[prompt, ..]| (4000..=8190).contains(prompt)));
    assert_eq!((report.requests.succeeded, report.lengths.other_prompts), (sent.len() as u64, 0));
    assert_eq!(report.skipped.too_long, 100 - sent.len() as u64);
    assert_noted(&report, "too long for the context of 8192");
}

#[test]
fn each_prefix_is_computed_once() {
    let sim = sim(Pace::Instant, &[]);
    let workload = Workload { prefix_tokens: 320, prefixes: 3, ..sized(80, 1) };
    let report = run(&Plan { workload, concurrency: 1, requests: Some(30), ..plan(&sim) });
    let sent = tally(&sim);
    assert_eq!(sent.iter().filter(|&&[prompt, cached, _]| prompt == 400 && cached == 0).count(), 3);
    // The template's closing tokens count toward the prefix, so its last block is not shared.
    assert_eq!(sent[3..], [[400, 288, 1]; 27]);
    assert_eq!(report.cache_hit_rate, Some(27.0 * 288.0 / 12_000.0));
}

#[test]
fn each_turn_repeats_the_conversation_so_far() {
    let sim = sim(Pace::Instant, &[]);
    let workload = Workload { turns: 3.into(), ..sized(100, 20) };
    let report = run(&Plan { workload, requests: Some(3), ..plan(&sim) });
    assert_eq!(tally(&sim), [[100, 0, 20], [220, 96, 20], [340, 192, 20]]);
    let last: Value = serde_json::from_str(logged(&sim)[2]["body"].as_str().unwrap()).unwrap();
    let roles: Vec<_> = last["messages"].as_array().unwrap().iter().map(|message| &message["role"]).collect();
    assert_eq!(roles, ["user", "assistant", "user", "assistant", "user"]);
    assert_eq!(report.lengths.other_prompts, 0);
}

#[test]
fn keys_take_turns_or_their_weights_and_connections_are_kept() {
    for (tenant_weights, shares) in [(vec![], [10, 10, 10]), (vec![0.0, 1.0, 0.0], [0, 30, 0])] {
        let sim = sim(Pace::Instant, &[]);
        let mut plan = Plan { requests: Some(30), concurrency: 2, ..plan(&sim) };
        plan.server.api_keys = ["key-a", "key-b", "key-c"].map(String::from).into();
        plan.workload.tenant_weights = tenant_weights;
        let (report, requests) = (run(&plan), logged(&sim));
        let count =
            |key| requests.iter().filter(|request| request["headers"]["authorization"] == key).count();
        assert_eq!(["Bearer key-a", "Bearer key-b", "Bearer key-c"].map(count), shares);
        assert!(report.tenants.iter().map(|tenant| tenant.requests.sent as usize).eq(shares));
        let connections: BTreeSet<_> =
            requests.iter().map(|request| request["connection"].as_u64()).collect();
        assert_eq!(connections.len(), 2);
        assert!(!format!("{}{}", json!(report), report.page().html().unwrap()).contains("key-b"));
    }
}

#[test]
fn aborting_clients_hang_up_and_are_no_failure() {
    // The engine falls silent before the last frames, so only a hang-up can end a request.
    let sim = sim(Pace::Instant, &[json!({"kind": "silence", "after_frames": 10})]);
    let workload = Workload { abort_share: 1.0, ..sized(50, 10) };
    let report = run(&Plan { workload, requests: Some(20), ..plan(&sim) });
    assert_eq!(report.requests, Requests { sent: 20, aborted: 20, ..Requests::default() });
    let is_idle = |_| {
        std::thread::sleep(Duration::from_millis(10));
        ask(&sim, "sim/state")["open"] == 0
    };
    assert!((0..3000).any(is_idle), "a connection stayed open");
}

#[test]
fn a_seed_repeats_its_prompts_and_a_warm_up_is_not_measured() {
    let sim = sim(Pace::Instant, &[]);
    let plan = Plan { requests: Some(5), warm_up: 2, workload: sized(65, 4), ..plan(&sim) };
    assert_eq!([1, 2, 1].map(|seed| run(&Plan { seed, ..plan.clone() }).tokens.cached), [0, 0, 5 * 64]);
    assert_eq!(tally(&sim).len(), 21);
}

#[test]
fn a_cache_that_the_server_does_not_tell_of_has_no_hit_rate() {
    let sim = sim(Pace::Instant, &[json!({"kind": "no_token_details"})]);
    assert_eq!(run(&plan(&sim)).cache_hit_rate, None);
}

#[test]
fn a_ramp_of_conversations_reaches_its_final_rate() {
    let plan = Plan {
        arrivals: Arrivals::Ramp { from: 1.0, to: 99.0 },
        requests: Some(4000),
        workload: Workload { turns: 4.into(), ..Workload::default() },
        ..Plan::new(Server::new("", ""))
    };
    let mut source = Source::new(&plan).unwrap();
    // 1,000 conversations at a mean of 50 a second.
    let last = std::iter::from_fn(|| source.next(Duration::ZERO)?.due).last().unwrap();
    assert_eq!(last.as_millis(), 19_989);
}
