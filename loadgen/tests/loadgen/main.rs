//! The load generator, held to the simulator's own account of what it was sent.

mod failures;
mod latencies;
mod traces;
mod workloads;

use saltgate_loadgen::{Plan, Report, Server};
use saltgate_sim::{Config, Pace, Running};
use serde_json::Value;

fn sim(pace: Pace, faults: &[Value]) -> Running {
    let faults = faults.iter().map(|fault| fault.to_string().parse().unwrap()).collect();
    let config = Config { pace, faults, log_requests: true, tally: true, ..Config::default() };
    saltgate_sim::Server::bind(config).unwrap().spawn()
}

/// With the model, its context and its tokenizer as the server names them.
fn plan_for(mut server: Server) -> Plan {
    server.discover(None).unwrap();
    Plan { seed: 1, ..Plan::new(server) }
}

fn plan(sim: &Running) -> Plan {
    plan_for(Server::new(&sim.url(), ""))
}

fn run(plan: &Plan) -> Report {
    saltgate_loadgen::run(plan).unwrap()
}

fn ask(sim: &Running, path: &str) -> Value {
    let server = Server::new(&sim.url(), "");
    let url = server.locate(path).unwrap();
    server.client(&url).unwrap().get(url).send().unwrap().json().unwrap()
}

fn logged(sim: &Running) -> Vec<Value> {
    ask(sim, "sim/requests")["requests"].as_array().unwrap().clone()
}

/// The prompt, cached and completion tokens of each request, in the order of those numbers.
fn tally(sim: &Running) -> Vec<[u64; 3]> {
    let counts = |account: &Value| {
        ["prompt_tokens", "cached_tokens", "completion_tokens"].map(|name| account[name].as_u64().unwrap())
    };
    let mut all: Vec<_> =
        ask(sim, "sim/tally")["requests"].as_object().unwrap().values().map(counts).collect();
    all.sort_unstable();
    all
}

#[track_caller]
fn assert_noted(report: &Report, text: &str) {
    assert!(report.notes.iter().any(|note| note.contains(text)), "{text} in {:?}", report.notes);
}
