//! A stack's first start, its restarts and its end.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use nix::sys::signal::kill;
use nix::unistd::Pid;
use saltgate_control::cluster::Cluster;
use saltgate_sim::{MODEL, REPLY};

use super::*;

#[test]
fn a_first_up_serves_its_curl_line_and_a_second_keeps_all_data() {
    // Under root, Postgres's own user cannot enter the parent of this directory.
    let parent = TempDir::new().unwrap();
    fs::set_permissions(parent.path(), fs::Permissions::from_mode(0o700)).unwrap();
    let dir = parent.path().join("it's new/stack");
    let mut up = Up::start(&dir, &["--price", "0,1000,0"]);
    assert_eq!(up.paste()["choices"][0]["message"]["content"], REPLY);
    let (key, log) = (up.text("/api_key"), up.process.log());
    assert!(log.to_lowercase().contains("simulator") && log.contains(&key), "{log}");
    assert!(!log.contains(&up.text("/control/token")) && !log.contains(&up.text("/database/url")), "{log}");
    assert_eq!(fs::metadata(&up.stack_file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(Metrics::scrape(&up.text("/proxies/0/metrics_url")).get("saltgate_proxy_requests_total") >= 1.0);

    let before = up.file();
    assert!(run(up_command(&dir, &[])).error().contains("already running"));
    assert_eq!(up.file(), before);
    let audit = || run(saltgate(&["audit", "--dir", dir.to_str().unwrap()])).ok();
    audit();
    let mut shell = Command::new("sh");
    shell.args(["-c", &up.process.wait_for_line("See what it cost:\n\n")]);
    assert!(run(shell).ok().to_lowercase().contains("cost"));

    let began = Instant::now();
    up.stop(Signal::SIGINT);
    assert!(began.elapsed() < Duration::from_secs(2), "an idle stack took {:?} to stop", began.elapsed());
    audit();
    assert!(run(saltgate(&["tenant", "list", "--dir", dir.to_str().unwrap()])).error().contains("running"));

    let up = Up::start(&dir, &[]);
    assert_eq!(up.text("/api_key"), key);
    assert_eq!(up.admin().tenant("demo").unwrap().balance, money("999.986"), "14 tokens, and one credit");
    assert_eq!(up.admin().pools().unwrap()[0].engines.len(), 1, "the last run's simulator is gone");
    up.chat(0, MODEL);
    wait_until("the price is kept", || up.admin().tenant("demo").unwrap().balance == money("999.984"));

    let revoked = up.admin().keys("demo").unwrap().remove(0).id;
    up.admin().revoke_key(&revoked).unwrap();
    up.stop(Signal::SIGTERM);
    let up = Up::start(&dir, &["--price", "0,2000,0"]);
    assert_ne!(up.text("/api_key"), key);
    up.chat(0, MODEL);
    wait_until("the new price holds", || up.admin().tenant("demo").unwrap().balance == money("999.98"));
}

#[test]
fn each_part_that_dies_comes_back_at_its_address() {
    let dir = prepared_dir();
    let up = Up::start(dir.path(), &["--proxies", "2", "--set", "proxy.relay.driver=pingora"]);
    let first = up.file();
    for part in ["/proxies/1", "/control", "/database", "/simulator", "/proxies/0"] {
        let pid = |file: &Value| file.pointer(part).unwrap()["pid"].as_u64().unwrap() as u32;
        let old = pid(&up.file());
        assert!(children_of(up.process.pid()).contains(&old));
        kill(Pid::from_raw(old.cast_signed()), Signal::SIGKILL).unwrap();
        let file =
            wait_for("a new process in stack.json", || Some(up.file()).filter(|file| pid(file) != old));
        assert!(is_alive(pid(&file)));
        assert_eq!(file.pointer(part).unwrap()["url"], first.pointer(part).unwrap()["url"]);
        for proxy in 0..2 {
            let id = up.chat(proxy, MODEL).request_id().parse().ok();
            let query = saltgate_admin::UsageQuery { request_id: id, ..Default::default() };
            // A proxy serves on its own before control leads again.
            wait_until("its bill", || up.admin().usage(&query).is_ok_and(|page| !page.data.is_empty()));
        }
    }
    let metrics = Metrics::scrape(&up.text("/proxies/0/metrics_url"));
    assert_eq!(metrics.sum("saltgate_proxy_driver", &[("driver", "pingora")]), 1.0);
    up.stop(Signal::SIGTERM);
}

#[test]
fn a_killed_up_leaves_nothing_running_and_the_next_one_takes_its_place() {
    let dir = prepared_dir();
    let mut killed = Up::start(dir.path(), &[]);
    let (children, key) = (children_of(killed.process.pid()), killed.text("/api_key"));
    let address = killed.client(0).address.to_string();
    assert_eq!(children.len(), 5);
    killed.process.signal(Signal::SIGKILL);
    killed.process.wait();

    let up = Up::start(dir.path(), &["--listen", &address]);
    assert!(!children.into_iter().any(is_alive));
    assert_eq!(up.text("/api_key"), key);
    up.chat(0, MODEL);
}

#[test]
fn an_open_stream_finishes_and_is_billed_in_your_own_database_before_up_stops() {
    let (home, dir, sim) = (prepared_dir(), TempDir::new().unwrap(), Sim::start(Sim::config()));
    let cluster = Cluster::open(&home.path().join("postgres")).unwrap();
    let database = cluster.start().unwrap();
    let args = ["--database-url", database.url(), "--engine", &sim.url(), "--price", "0,1000,0"];
    let mut up = Up::start(dir.path(), &args);
    assert_eq!(up.file()["database"], json!({"url": database.url(), "pid": null}));
    assert!(!dir.path().join("postgres").exists());
    for child in children_of(up.process.pid()) {
        let line = fs::read_to_string(format!("/proc/{child}/cmdline")).unwrap();
        assert!(!line.contains("postgres://"), "any user can read {line}");
    }

    sim.fault(json!({"kind": "silence", "after_frames": 2, "marker": "Hold."}));
    let mut stream =
        up.client(0).open(COMPLETIONS, &json!({"model": MODEL, "prompt": "Hold.", "stream": true}));
    stream.next_event().unwrap();
    sim.wait_held(1);
    up.process.signal(Signal::SIGTERM);
    up.process.wait_for_line("waiting for open requests");
    sim.release();
    assert!(stream.reply().is_done());
    assert!(up.process.wait().success());

    run(saltgate(&["audit", "--dir", dir.path().to_str().unwrap()])).ok();
    assert_eq!(Up::start(dir.path(), &args).admin().tenant("demo").unwrap().balance, money("999.986"));
}
