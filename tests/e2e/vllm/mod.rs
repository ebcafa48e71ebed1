//! Against a real vLLM. `make test-vllm` starts one and runs these tests, one at a time.

mod billing;
mod counting;
mod dialects;
mod isolation;
mod kinds;
mod loadgen;
mod saturation;

use crate::{
    harness::*,
    sdk::{Sdk, Trial},
};

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run `make test-vllm`"))
}

fn engine() -> Client {
    Client::new(&setting("ENGINE_URL"))
}

fn builder() -> Builder {
    // The canary's requests would show in the engine's own counts, which these tests compare with.
    Stack::builder().control_setting("canary_interval_ms", 86_400_000).engine(&engine().url())
}

/// The sum of one of the engine's metrics over its labels.
fn engine_metric(name: &str) -> f64 {
    let text = engine().get("/metrics").expect(200).text();
    let samples =
        text.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once(' '));
    samples.map(|(_, value)| value.parse::<f64>().unwrap()).reduce(|a, b| a + b).expect(name)
}

fn wait_engine_idle() {
    wait_until("the engine is idle", || engine_metric("vllm:num_requests_running") == 0.0);
}

#[test]
#[ignore = "needs vLLM"]
fn the_python_sdk() {
    Trial::on(builder()).serve(Sdk::Python);
}

#[test]
#[ignore = "needs vLLM"]
fn the_node_sdk() {
    Trial::on(builder()).serve(Sdk::Node);
}
