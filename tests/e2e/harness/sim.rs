//! A simulated engine on a thread of the test, with its faults and its own tally.

use std::collections::HashMap;
use std::sync::Mutex;

use saltgate_control::cluster::Port;
use saltgate_sim::{Config, Pace, Running, Server};
use serde::Deserialize;
use serde_json::Value;

use super::{Client, wait_until};

pub struct Sim {
    config: Config,
    running: Mutex<Option<Running>>,
    _port: Port,
}

/// What the engine did for one request.
#[derive(Clone, Debug, Deserialize)]
pub struct Account {
    /// `open`, `finished`, `aborted` or `failed`.
    pub state: String,
    /// How often the request's id arrived.
    pub seen: u64,
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub completion_tokens: u64,
    pub started_unix_ms: i64,
    pub ended_unix_ms: Option<i64>,
}

impl Sim {
    /// Instant replies, with the request log and the tally on.
    pub fn config() -> Config {
        Config { pace: Pace::Instant, log_requests: true, tally: true, ..Config::default() }
    }

    pub fn start(config: Config) -> Self {
        let port = Port::reserve(config.listen).unwrap();
        let sim =
            Self { config: Config { listen: port.address(), ..config }, running: None.into(), _port: port };
        sim.restart();
        sim
    }

    /// Closes the port and every connection.
    pub fn stop(&self) {
        self.running.lock().unwrap().take();
    }

    /// At the same address, with an empty cache and tally.
    pub fn restart(&self) {
        self.stop();
        *self.running.lock().unwrap() = Some(Server::bind(self.config.clone()).unwrap().spawn());
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.config.listen)
    }

    pub fn client(&self) -> Client {
        Client::new(&self.url())
    }

    /// See docs/simulator.md. A `marker` spares the gateway's own probes.
    #[track_caller]
    pub fn fault(&self, fault: Value) {
        self.client().post("/sim/faults", &fault).expect(204);
    }

    pub fn clear_faults(&self) {
        self.order("DELETE", "/sim/faults");
    }

    /// Holds every request, open or new, before its next frame.
    pub fn pause(&self) {
        self.order("POST", "/sim/pause");
    }

    /// Ends a pause, and lets go of every request that a fault holds now.
    pub fn release(&self) {
        self.order("POST", "/sim/release");
    }

    pub fn open(&self) -> u64 {
        self.client().get("/sim/state").json()["open"].as_u64().unwrap()
    }

    pub fn held(&self) -> u64 {
        self.client().get("/sim/state").json()["held"].as_u64().unwrap()
    }

    #[track_caller]
    pub fn wait_held(&self, requests: u64) {
        wait_until(&format!("the engine holds {requests} requests"), || self.held() == requests);
    }

    /// `{"connection", "path", "headers", "body"}` of each request whose body contains `marker`.
    pub fn requests(&self, marker: &str) -> Vec<Value> {
        let log = self.client().get("/sim/requests").expect(200).json();
        let requests = log["requests"].as_array().unwrap().iter();
        requests.filter(|request| request["body"].as_str().unwrap().contains(marker)).cloned().collect()
    }

    /// By request id, the gateway's probes included.
    pub fn tally(&self) -> HashMap<String, Account> {
        self.accounts("/sim/tally")
    }

    #[track_caller]
    pub fn account(&self, request_id: &str) -> Account {
        let account = self.accounts(&format!("/sim/tally?id={request_id}")).remove(request_id);
        account.expect("the engine never saw this request")
    }

    fn accounts(&self, path: &str) -> HashMap<String, Account> {
        serde_json::from_value(self.client().get(path).expect(200).json()["requests"].take()).unwrap()
    }

    fn order(&self, method: &str, path: &str) {
        let reply = self.client().request(method, path, "");
        assert!(reply.status < 300, "{reply:?}");
    }
}
