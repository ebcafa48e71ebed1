//! These tests stop or reconfigure their server, so each has its own.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::Path,
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use saltgate_admin::NewCredit;
use saltgate_control::{
    cluster::Cluster,
    db::{self, Error, Target},
    store::{funds, money},
};
use tokio::{task::spawn_blocking, time::timeout};

use crate::database::*;

const IS_ENCRYPTED: &str = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// Postgres takes only a key that its own user alone can read.
fn install(data: &Path, name: &str, text: &str) {
    let (path, owner) = (data.join(name), fs::metadata(data).unwrap());
    fs::write(&path, text).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
    chown(&path, Some(owner.uid()), Some(owner.gid())).unwrap();
}

#[tokio::test]
async fn each_sslmode_checks_what_it_promises() {
    let dir = tempfile::tempdir().unwrap();
    let cluster = Cluster::open(&dir.path().join("postgres")).unwrap();
    let plain = cluster.start().unwrap();
    let refusal = db::connect(&format!("{}?sslmode=require", plain.url())).await.unwrap_err();
    assert!(refusal.to_string().contains("does not support TLS"), "{refusal}");
    drop(plain);

    let (ours, key) = (authority("ours"), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(["db.test".to_owned()]).unwrap().signed_by(&key, &ours).unwrap();
    let data = dir.path().join("postgres/data");
    install(&data, "server.crt", &certificate.pem());
    install(&data, "server.key", &key.serialize_pem());
    install(&data, "postgresql.auto.conf", "ssl = on\n");
    fs::write(dir.path().join("ours+ 1.pem"), ours.pem()).unwrap();
    fs::write(dir.path().join("theirs.pem"), authority("theirs").pem()).unwrap();
    let server = cluster.start().unwrap();

    // `hostaddr` says where to connect, so the name is only checked and never looked up.
    let url = |name: &str, query: &str| {
        let query = query.replace("DIR", dir.path().to_str().unwrap());
        format!("{}?hostaddr=127.0.0.1&{query}", server.url().replace("127.0.0.1", name))
    };
    let verified = "sslmode=verify-full&sslrootcert=DIR/ours+%201.pem";
    for (name, query, expected) in [
        ("db.test", "sslmode=disable", Ok("f")),
        ("other.test", "", Ok("t")),
        ("other.test", "sslmode=require", Ok("t")),
        ("other.test", "sslmode=verify-ca&sslrootcert=DIR/ours+%201.pem", Ok("t")),
        ("db.test", verified, Ok("t")),
        ("other.test", verified, Err("not valid for name")),
        ("db.test", "sslmode=verify-full&sslrootcert=DIR/theirs.pem", Err("UnknownIssuer")),
        ("db.test", "sslmode=verify-ca&sslrootcert=DIR/theirs.pem", Err("UnknownIssuer")),
        ("db.test", "sslmode=require&sslrootcert=DIR/theirs.pem", Err("UnknownIssuer")),
    ] {
        match (db::connect(&url(name, query)).await, expected) {
            (Ok(client), Ok(encrypted)) => {
                assert_eq!(rows(&client, IS_ENCRYPTED).await, [encrypted], "{query}")
            }
            (Err(error), Err(cause)) => assert!(error.to_string().contains(cause), "{query}: {error}"),
            (found, _) => panic!("{name} with {query}: {found:?}"),
        }
    }
    let term = candidate(&url("db.test", verified)).lead().await.unwrap();
    assert_eq!(rows(&term.write().await.unwrap(), IS_ENCRYPTED).await, ["t"]);
}

#[test]
fn a_bad_url_is_explained_without_its_password() {
    for (url, cause) in [
        ("mysql://u:hunter2@127.0.0.1/db", "must start with postgres://"),
        ("postgres://u:hunter2@127.0.0.1/db?sslmode=on", "not \"on\""),
        ("postgres://u:hunter2@127.0.0.1/db?sslmode=verify-ca", "needs sslrootcert"),
        ("postgres://u:hunter2@127.0.0.1/db?sslrootcert=missing.pem", "sslrootcert: cannot read missing.pem"),
        ("postgres://u:hunter2@127.0.0.1/db?colour=red", "colour"),
        ("postgres://u:hunter2@127.0.0.1:port/db", "port"),
    ] {
        let Err(Error::Url(why)) = Target::parse(url) else { panic!("{url} was taken") };
        assert!(why.contains(cause) && !why.contains("hunter2"), "{why}");
    }
}

#[tokio::test]
async fn an_outage_ends_the_term_and_the_next_one_has_all_that_was_committed() {
    let dir = tempfile::tempdir().unwrap();
    let cluster = Cluster::open(&dir.path().join("postgres")).unwrap();
    let server = cluster.start().unwrap();
    let mut daemon = candidate(server.url());
    let term = daemon.lead().await.unwrap();
    rows(&db::connect(server.url()).await.unwrap(), "INSERT INTO tenants (id) VALUES ('acme')").await;
    let new = NewCredit { id: "c1".into(), amount: amount("5"), reason: None };
    let credited = money::credit(&term, "ops", &acme(), &new).await.unwrap();

    spawn_blocking(|| drop(server)).await.unwrap();
    timeout(PATIENCE, term.ended()).await.unwrap();
    assert!(daemon.try_lead().await.is_err());
    assert!(daemon.metrics().render(Default::default()).contains("\nsaltgate_control_database_up 0\n"));

    let _server = cluster.start().unwrap();
    let next = daemon.try_lead().await.unwrap().expect("its own row is no obstacle");
    assert_eq!(next.epoch(), term.epoch() + 1);
    assert_eq!(funds::load(&next).await.unwrap(), credited.funds);
}
