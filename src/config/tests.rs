use secrecy::ExposeSecret;

use super::*;

fn from_file(text: &str) -> (tempfile::TempDir, anyhow::Result<Layers>) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(FILE_NAME);
    fs::write(&path, text).unwrap();
    let mut layers = Layers::default();
    let read = layers.file(&path);
    (dir, read.map(|()| layers))
}

fn variables(pairs: &[(&str, &str)]) -> Vec<(OsString, OsString)> {
    pairs.iter().map(|(name, value)| (name.into(), value.into())).collect()
}

#[test]
fn each_layer_changes_only_the_keys_that_it_names() {
    let mut layers =
        from_file("[proxy]\nworkers = 3\nspill_floor = 4\n[proxy.relay]\nmax_attempts = 5").1.unwrap();
    let environment = [("SALTGATE_PROXY__WORKERS", "6"), ("SALTGATE_PROXY__RELAY__STUCK_READER_MS", "7")];
    layers.environment(variables(&environment)).unwrap();
    layers.set("proxy.relay.stuck_reader_ms", "8").unwrap();
    let proxy = layers.config().unwrap().proxy;
    assert_eq!((proxy.workers, proxy.spill_floor), (6, 4));
    assert_eq!((proxy.relay.max_attempts, proxy.relay.stuck_reader_ms), (5, 8));
}

#[test]
fn text_is_read_as_the_type_of_its_key() {
    let mut layers = Layers::default();
    for (key, text) in [
        ("control.grace", "2.50"),
        ("control.retention_days", "90"),
        ("control.database_url", "postgres://a:b,c=d@db/x"),
        ("proxy.state_dir", "2026"),
    ] {
        layers.set(key, text).unwrap();
    }
    let Config { proxy, control, .. } = layers.config().unwrap();
    assert_eq!(control.grace, "2.5".parse().unwrap());
    assert_eq!(control.retention_days.unwrap().get(), 90);
    assert_eq!(control.database_url.unwrap().expose_secret(), "postgres://a:b,c=d@db/x");
    assert_eq!(proxy.state_dir, Path::new("2026"));

    for text in ["[::1]:1, b:2", r#"["[::1]:1", "b:2"]"#] {
        layers.set("proxy.control", text).unwrap();
        assert_eq!(layers.config().unwrap().proxy.control, ["[::1]:1", "b:2"]);
    }
}

#[test]
fn a_relative_path_in_the_file_starts_at_the_file() {
    let (dir, layers) = from_file("[proxy]\nstate_dir = 'state'\nmaster_secret_file = '/run/master'");
    let proxy = layers.unwrap().config().unwrap().proxy;
    assert_eq!(proxy.state_dir, dir.path().join("state"));
    assert_eq!(proxy.master_secret_file, Path::new("/run/master"));
}

#[test]
fn a_bad_key_or_value_is_named_with_its_source_and_no_password() {
    for (text, named) in [
        ("[proxy]\nwrokers = 2", "`wrokers`"),
        ("[proxy.relay]\ndrvier = 'pump'", "`drvier`"),
        ("[contrl]", "`contrl`"),
        ("listen = '127.0.0.1:1'", "`listen`"),
        ("[proxy]\nworkers = 'many'", "proxy.workers"),
        ("[control]\ngrace = 1.5", "control.grace"),
        ("[control]\ndatabse_url = 'postgres://a:hunter2@db'", "`databse_url`"),
        ("[control]\n\ndatabase_url = postgres://a:hunter2@db", "line 3"),
    ] {
        let error = format!("{:#}", from_file(text).1.err().unwrap());
        assert!(error.contains(named) && error.contains(FILE_NAME) && !error.contains("hunter2"), "{error}");
    }
    for (name, value, named) in [
        ("SALTGATE_PROXY__WROKERS", "2", "`wrokers`"),
        ("SALTGATE_PORXY__WORKERS", "2", "`porxy`"),
        ("SALTGATE_PROXY__WORKERS", "-1", "invalid value"),
        ("SALTGATE_PROXY__LISTEN", "8080", "socket address"),
    ] {
        let error = format!("{:#}", Layers::default().environment(variables(&[(name, value)])).unwrap_err());
        assert!(error.contains(name) && error.contains(named), "{error}");
    }
}

#[test]
fn the_variables_of_a_kubernetes_service_are_no_settings() {
    let mut layers = Layers::default();
    layers
        .environment(variables(&[("SALTGATE_PROXY_PORT", "tcp://10.0.0.1:80"), ("SALTGATE_LOG", "info")]))
        .unwrap();
    assert!(layers.0.is_empty());
}

#[test]
fn the_manual_lists_every_key() {
    let manual = include_str!("../../docs/configuration.md");
    for table in ["proxy", "control"] {
        // The refusal of an unknown key lists the known ones.
        let refusal = Layers::default().set(&format!("{table}.listen_on"), "").unwrap_err().to_string();
        let keys: Vec<_> = refusal.split('`').skip(3).step_by(2).filter(|&key| key != table).collect();
        assert!(keys.contains(&"metrics_listen"), "{refusal}");
        for key in keys {
            assert!(manual.contains(&format!("| `{key}` |")), "docs/configuration.md lacks {table}.{key}");
        }
    }
}
