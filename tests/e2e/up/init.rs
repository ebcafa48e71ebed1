//! `saltgate init`, and the configuration that it starts.

use std::os::unix::fs::PermissionsExt;

use super::*;

const SECRETS: [&str; 3] = ["master-secret", "sync-credential", "admin-token"];

fn in_dir(dir: &Path, args: &[&str]) -> Command {
    let mut command = saltgate(args);
    command.current_dir(dir);
    command
}

#[test]
fn init_writes_private_secrets_and_never_replaces_one() {
    let dir = TempDir::new().unwrap();
    let read = || SECRETS.map(|name| fs::read_to_string(dir.path().join(name)).unwrap());
    let printed = run(in_dir(dir.path(), &["init"])).ok();
    let first = read();
    for (name, secret) in SECRETS.iter().zip(&first) {
        assert_eq!(fs::metadata(dir.path().join(name)).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(printed.contains(name) && !printed.contains(secret.trim()), "{printed}");
    }

    fs::remove_file(dir.path().join("admin-token")).unwrap();
    run(in_dir(dir.path(), &["init"])).ok();
    assert_eq!(read()[..2], first[..2]);
    assert_ne!(read()[2], first[2]);
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let dir = TempDir::new().unwrap();
    run(in_dir(dir.path(), &["init"])).ok();
    let file = dir.path().join("saltgate.toml");
    let control = saltgate_control::cluster::Port::reserve("127.0.0.1:0".parse().unwrap()).unwrap();
    let more = format!(
        "[proxy]\nlisten = '127.0.0.2:0'\nmetrics_listen = '127.0.0.1:0'\ncontrol = ['{}']",
        control.address()
    );
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("[proxy]", &more)).unwrap();
    let listens_on = |variable: Option<&str>, args: &[&str]| {
        let mut command = in_dir(dir.path(), &[&["proxy"], args].concat());
        command.envs(variable.map(|address| ("SALTGATE_PROXY__LISTEN", address)));
        let address = Process::spawn(command, &dir.path().join("log")).wait_for_line("listening on http://");
        address.split_once(':').unwrap().0.to_owned()
    };
    assert_eq!(listens_on(None, &[]), "127.0.0.2");
    assert_eq!(listens_on(Some("127.0.0.3:0"), &[]), "127.0.0.3");
    assert_eq!(listens_on(Some("127.0.0.3:0"), &["--listen", "127.0.0.4:0"]), "127.0.0.4");

    fs::write(&file, "[control]\ngrase = '1'").unwrap();
    for command in ["proxy", "control"] {
        let error = run(saltgate(&[command, "--config", file.to_str().unwrap()])).error();
        assert!(error.contains("`grase`") && error.contains("saltgate.toml"), "{error}");
    }
}
