use std::fs;

use serde_json::json;

use crate::harness::*;

fn start(shelf: &Shelf, engine: &str, flags: &[&str]) -> (Process, Client) {
    let command = saltgate(&[&["sidecar", "--engine", engine, "--listen=127.0.0.1:0"], flags].concat());
    let mut process = Process::spawn(command, &shelf.path("log"));
    let client = Client::new(&process.wait_for_line("listening on "));
    (process, client)
}

#[test]
fn it_serves_the_engines_metrics_and_nothing_else() {
    let (shelf, sim) = (Shelf::new(), Sim::start(Sim::config()));
    let (mut process, sidecar) = start(&shelf, &sim.url(), &["--engine-version=0.35.0"]);
    assert_has(&sidecar.get("/metrics?path=/v1/models").expect(200).text(), "vllm:num_requests_waiting");
    for path in ["/", "/health", "/v1/models", "/metrics/../v1/models", "/metrics/"] {
        sidecar.get(path).expect(404);
    }
    sidecar.post(COMPLETIONS, &json!({"prompt": "Hello"})).expect(404);
    sidecar.post("/metrics", &json!({})).expect(405);
    process.signal(Signal::SIGTERM);
    assert!(process.wait().success());

    let (mut other, sidecar) = start(&shelf, &sim.url(), &["--engine-version=0.36.0"]);
    assert!(!sidecar.try_request("GET", "/metrics", "").is_ok_and(|reply| reply.status == 200));
    assert!(!other.wait().success());
    assert_has(&other.log(), "engineVersion is 0.36.0");
}

#[test]
fn a_drain_waits_for_the_routing_table_and_then_for_the_engines_requests() {
    let (shelf, sim) = (Shelf::new(), Sim::start(Sim::config()));
    let serving = shelf.text("serving");
    let (mut process, sidecar) =
        start(&shelf, &sim.url(), &["--serving-file", &serving, "--routing-wait-seconds=3600"]);
    let controller = sidecar.with_header("x-saltgate-unrouted", "1");
    controller.get("/metrics").expect(200);
    process.signal(Signal::SIGTERM);
    process.wait_for_line("to leave the routing table");

    // A proxy that has yet to hear of the drain sends one more.
    sim.fault(json!({"kind": "silence", "after_frames": 2}));
    let mut held = Client::new(&sim.url()).open(COMPLETIONS, &json!({"prompt": "Hello", "stream": true}));
    sim.wait_held(1);
    assert!(!process.log().contains("requests to end"));
    controller.get("/metrics").expect(200);
    assert_has(&process.wait_for_line("requests to end"), "confirmed=true");
    sidecar.get("/metrics").expect(200);
    assert!(fs::exists(&serving).unwrap());
    sim.release();
    assert!(held.reply().is_done() && process.wait().success() && !fs::exists(&serving).unwrap());

    let (mut alone, sidecar) =
        start(&shelf, &sim.url(), &["--serving-file", &serving, "--routing-wait-seconds=0"]);
    sidecar.get("/metrics").expect(200);
    alone.signal(Signal::SIGTERM);
    assert!(alone.wait().success() && !fs::exists(&serving).unwrap());
}
