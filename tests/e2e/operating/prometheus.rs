//! The rules and the dashboard in `deploy/monitoring`, on Prometheus itself.

use std::{collections::BTreeSet, fs, process::Command};

use saltgate_control::cluster::Port;
use serde_json::{Value, json};

use super::{blocks, in_checkout};
use crate::harness::*;

fn read(name: &str) -> String {
    fs::read_to_string(in_checkout("deploy/monitoring").join(name)).unwrap()
}

fn files(folder: &str, ending: &str) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(in_checkout(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_str().unwrap().ends_with(ending)).collect()
}

/// Every value of this name, at any depth.
fn all(value: &Value, name: &str) -> Vec<Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(|item| all(item, name)).collect(),
        Value::Object(members) => {
            members.values().flat_map(|member| all(member, name)).chain(members.get(name).cloned()).collect()
        }
        _ => Vec::new(),
    }
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

#[test]
fn promtool_fires_and_clears_every_alert_and_each_has_a_runbook() {
    let (tests, mut promtool) = (files("deploy/monitoring", ".test.yml"), Command::new("promtool"));
    promtool.args(["test", "rules"]).args(&tests);
    run(promtool).ok();

    let checks = Vec::from_iter(
        tests.iter().flat_map(|path| all(&yaml(&fs::read_to_string(path).unwrap()), "alert_rule_test")),
    );
    let checks = Vec::from_iter(checks.iter().flat_map(|list| list.as_array().unwrap()));
    for rule in all(&yaml(&read("alerts.yml")), "rules").iter().flat_map(|rules| rules.as_array().unwrap()) {
        let fires = |check: &&Value| check["exp_alerts"].as_array().is_some_and(|alerts| !alerts.is_empty());
        let mut own = checks.iter().copied().filter(|check| check["alertname"] == rule["alert"]);
        assert!(
            own.any(|check| fires(&check)) && own.any(|check| !fires(&check)),
            "{} is not fired, then cleared",
            rule["alert"]
        );
        let link = rule["annotations"]["runbook_url"].as_str().unwrap().rsplit("}}").next().unwrap();
        assert!(in_checkout(link.split('#').next().unwrap()).is_file(), "{link}");
    }
}

#[test]
fn every_series_that_a_rule_a_panel_or_a_runbook_names_is_scraped_from_a_running_stack() {
    let stack = Stack::start();
    let limited = stack.client().with_key(&stack.tenant(json!({"rpm": 0}), "1").key);
    stack.admin().report_fleet(&stack.pool, &Default::default()).unwrap();

    let address = |part| stack.metrics_url(part).replace("http://", "");
    let config = read("prometheus.yml")
        .replace("127.0.0.1:9402", &address(Part::Proxy(0)))
        .replace("127.0.0.1:9403", &address(Part::Control(0)));
    let config = config.replace("15s", "1s").replace("30s", "1s");
    // There is no GPU here, and so no exporter of its series.
    fs::write(stack.dir().join("prometheus.yml"), &config[..config.find("  # Leave this job out").unwrap()])
        .unwrap();
    for name in ["recording.yml", "alerts.yml"] {
        let every_second = read(name)
            .lines()
            .filter(|line| !line.trim().starts_with("interval:"))
            .map(|line| format!("{line}\n"))
            .collect::<String>();
        fs::write(stack.dir().join(name), every_second).unwrap();
    }
    let (port, mut command) =
        (Port::reserve("127.0.0.1:0".parse().unwrap()).unwrap(), Command::new("prometheus"));
    command.current_dir(stack.dir()).args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
    command.arg(format!("--web.listen-address={}", port.address()));
    let mut server = Process::spawn(command, &stack.dir().join("prometheus.log"));
    server.wait_for_line("Server is ready");
    let api = Client::new(&format!("http://{}", port.address()))
        .with_header("content-type", "application/x-www-form-urlencoded");
    let query = |expression: &str| {
        let form =
            url::form_urlencoded::Serializer::new(String::new()).append_pair("query", expression).finish();
        api.request("POST", "/api/v1/query", form).expect(200).json()["data"]["result"].take()
    };

    let sources = [
        yaml(&read("recording.yml")),
        yaml(&read("alerts.yml")),
        serde_json::from_str(&read("dashboard.json")).unwrap(),
    ];
    let expressions = sources
        .iter()
        .flat_map(|source| all(source, "expr"))
        .map(|expr| expr.as_str().map_or(expr.to_string(), str::to_owned));
    let expressions =
        expressions.chain(files("docs/runbooks", ".md").into_iter().flat_map(|page| blocks(&page, "promql")));
    let expressions = Vec::from_iter(
        expressions.map(|expression| expression.replace("$pool", ".*").replace("$tier", ".*")),
    );
    let words = expressions
        .iter()
        .flat_map(|expression| expression.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)));
    let mut absent = BTreeSet::from_iter(
        words.filter(|word| ["saltgate_", "saltgate:", "vllm:"].iter().any(|start| word.starts_with(start))),
    );
    assert!(absent.len() > 50, "{absent:?}");

    let real = include_str!("../../../sim/recordings/metrics.txt");
    assert_eq!(
        Vec::from_iter(
            absent.iter().filter(|name| name.starts_with("vllm:") && !real.contains(&format!("\n{name}{{")))
        ),
        [&""; 0]
    );
    let began = std::time::Instant::now();
    while !absent.is_empty() {
        assert!(began.elapsed() < PATIENCE, "Prometheus has no {absent:#?}");
        stack.client().post(CHAT, &stack.chat(json!({"stream": true}))).expect(200);
        limited.post(CHAT, &stack.chat(json!({}))).expect(429);
        stack.admin().report_fleet(&stack.pool, &Default::default()).unwrap();
        absent.retain(|name| query(name) == json!([]));
    }
    expressions.iter().for_each(|expression| drop(query(expression)));
    assert_eq!(query("vllm:num_requests_running")[0]["metric"]["pool"], stack.pool);
}
