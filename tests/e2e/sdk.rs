//! The official SDKs and agent frameworks, unmodified. The suites are in `tests/sdk`, and `tests/sdk/install` installs them.

use std::{fs, path::Path, process::Command};

use saltgate_core::usage::Outcome;
use serde_json::{Value, json};

use crate::harness::*;

const BODY_LIMIT_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Sdk {
    Python,
    Node,
}

impl Sdk {
    pub fn run(self, suite: &str, setup: &Value) {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sdk");
        let (program, args, installed) = match self {
            Self::Python => (folder.join(".venv/bin/python"), vec!["-B", "-m", "unittest", suite], ".venv"),
            Self::Node => ("node".into(), vec![suite], "node_modules"),
        };
        assert!(folder.join(installed).exists(), "the SDKs are missing: run tests/sdk/install");
        let mut command = Command::new(program);
        command.args(args).current_dir(folder).env("SALTGATE_SDK_SETUP", setup.to_string());
        let output = command.env("no_proxy", "127.0.0.1").output().unwrap();
        let printed = [output.stdout, output.stderr].concat();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&printed));
    }
}

/// A stack, and a tenant in each condition that the suites meet.
pub struct Trial {
    pub stack: Stack,
    leaving: Tenant,
    setup: Value,
}

impl Trial {
    pub fn on(builder: Builder) -> Self {
        let stack = builder.proxy_setting("body_limit_bytes", BODY_LIMIT_BYTES).start();
        let [leaving, suspended, padded] = [(); 3].map(|()| stack.tenant(json!({}), "1"));
        let suspension = serde_json::from_value(json!({"status": "suspended"})).unwrap();
        stack.admin().change_tenant(&suspended.id, &suspension).unwrap();
        stack.cli(&["tenant", "set", &padded.id, "--padding"]).ok();
        let setup = json!({
            "base_url": format!("{}/v1", stack.client().url()),
            "engine_url": stack.sims.first().map(Sim::url),
            "model": stack.model,
            "body_limit_bytes": BODY_LIMIT_BYTES,
            "receipts": stack.dir().join("receipts.jsonl"),
            "keys": {
                "funded": stack.first.key,
                "padded": padded.key,
                "leaving": leaving.key,
                "suspended": suspended.key,
                "broke": stack.tenant(json!({}), "0").key,
                "throttled": stack.tenant(json!({"rpm": 1}), "1").key,
                "unknown": "not-a-key",
            },
        });
        Self { stack, leaving, setup }
    }

    /// The suite that any engine passes.
    pub fn serve(&self, sdk: Sdk) {
        sdk.run("serving", &self.setup);
        self.assert_receipts_match_bills(4);
        for bill in self.stack.bills(&self.leaving, 2) {
            let billed =
                !bill.estimated && bill.prompt_tokens > 0 && (2..2000).contains(&bill.completion_tokens);
            assert!(bill.outcome == Outcome::ClientLeft && billed, "{bill:?}");
        }
    }

    /// Responses and messages, in a suite that any engine passes.
    pub fn speak_dialects(&self) {
        Sdk::Python.run("dialects", &self.setup);
    }

    fn assert_receipts_match_bills(&self, expected: usize) {
        let receipts = fs::read_to_string(self.setup["receipts"].as_str().unwrap()).unwrap();
        assert_eq!(receipts.lines().count(), expected);
        for receipt in receipts.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let (bill, usage) = (self.stack.bill(receipt["request_id"].as_str().unwrap()), &receipt["usage"]);
            assert_eq!(usage["prompt_tokens"], bill.prompt_tokens);
            assert_eq!(usage["completion_tokens"], bill.completion_tokens);
        }
    }
}

fn against_the_simulator(sdk: Sdk) {
    let trial = Trial::on(Stack::builder());
    for fault in [
        json!({"marker": "Count forever.", "kind": "silence", "after_frames": 3}),
        json!({"marker": "Always fail.", "kind": "status", "status": 500}),
        json!({"marker": "Fail once.", "kind": "status", "status": 500, "count": 1}),
        json!({"marker": "Crash midway.", "kind": "error_event", "code": 500, "after_frames": 3}),
        json!({"marker": "Vanish midway.", "kind": "eof", "after_frames": 3}),
        json!({"marker": "Never answer.", "kind": "silence_before_head"}),
    ] {
        trial.stack.sim().fault(fault);
    }
    trial.serve(sdk);

    sdk.run("failing", &trial.setup);
    trial.assert_receipts_match_bills(5);
    let cancelled = trial.stack.bills(&trial.leaving, 3).into_iter().find(|bill| bill.estimated).unwrap();
    assert_eq!((cancelled.outcome, cancelled.completion_tokens), (Outcome::ClientLeft, 0));
    wait_until("the engine has no request left", || trial.stack.sim().open() == 0);
}

#[test]
fn python() {
    against_the_simulator(Sdk::Python);
}

#[test]
fn node() {
    against_the_simulator(Sdk::Node);
}

fn agents(sdk: Sdk) -> Trial {
    let (mut trial, embedder) = (Trial::on(Stack::builder()), Sim::embedder());
    let stack = &trial.stack;
    stack.sim().fault(json!({"marker": "Think first.", "kind": "think", "text": "Let me see."}));
    stack
        .sim()
        .fault(json!({"marker": "Crash midway.", "kind": "error_event", "code": 500, "after_frames": 3}));
    trial.setup["embedding_model"] = stack.add_embedder(&embedder.url()).into();
    trial.setup["keys"]["manager"] = stack.key(&stack.first, json!({"scopes": ["management"]})).key.into();
    sdk.run("agents_suite", &trial.setup);
    stack.audit().ok();
    trial
}

#[test]
fn python_agents() {
    agents(Sdk::Python).speak_dialects();
}

#[test]
fn node_agents() {
    agents(Sdk::Node);
}
