//! What cannot work stops `up` with its cause.

use std::net::TcpListener;

use super::*;

#[test]
fn bad_input_is_refused_by_name() {
    let dir = prepared_dir();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let closed = saltgate_control::cluster::Port::reserve("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = closed.address().to_string();
    for (args, cause) in [
        (&["--price", "1,2"][..], "three prices"),
        (&["--price", "1,2,3"], "cached"),
        (&["--proxies", "0"], "--proxies"),
        (&["--workers", "0"], "workers"),
        (&["--engine", "gpu-1:8000"], "http[s]://host:port"),
        (&["--engine", &format!("http://{closed}")], "refused"),
        (&["--listen", &taken], &taken),
        (&["--listen", &closed, "--admin-listen", &closed], "share"),
        (&["--set", "proxy.wrokers=2"], "`wrokers`"),
        (&["--database-url", "mysql://a:hunter2@127.0.0.1/b"], "postgres://"),
        (&["--tokenizer", "/no/such/folder"], "/no/such/folder"),
    ] {
        let error = run(up_command(dir.path(), args)).error();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{args:?}: {error}");
        assert!(!dir.path().join("stack.json").exists());
    }
    Up::start(dir.path(), &[]).chat(0, saltgate_sim::MODEL);
}
