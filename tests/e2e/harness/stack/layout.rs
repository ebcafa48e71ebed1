//! A stack's files and ports, and the arguments of each daemon.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Mutex, Once};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use saltgate_control::cluster::{Cluster, Port};
use tempfile::TempDir;

use super::super::{Builder, Sim, Tap, Tenant, copy_cluster, run, saltgate};
use super::{Daemon, Part, ROLE, Stack};

impl Stack {
    /// Files and ports, with nothing started.
    pub(in super::super) fn lay_out(plan: &Builder, sims: Vec<Sim>, model: String) -> Self {
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
        let dir = TempDir::with_prefix("saltgate-e2e-").unwrap();
        run(saltgate(&["init", "--dir", dir.path().to_str().unwrap()])).ok();
        copy_cluster(&dir.path().join("postgres"));
        let cluster = Cluster::open(&dir.path().join("postgres")).unwrap();
        let admin_token = fs::read_to_string(dir.path().join("admin-token")).unwrap().trim().to_owned();

        let daemon = |role: &str, keys: &[&str], more: Vec<String>| {
            let ports = [(); 3].map(|()| Port::reserve("127.0.0.1:0".parse().unwrap()).unwrap());
            let addresses = keys.iter().zip(&ports).map(|(key, port)| format!("{key}={}", port.address()));
            let own = plan.settings.iter().filter(|(whose, _)| *whose == role).map(|(_, text)| text.clone());
            let settings = addresses.chain(more).chain(own).map(|setting| format!("--set={setting}"));
            let config = format!("--config={}", dir.path().join("saltgate.toml").display());
            Daemon {
                args: [role.to_owned(), config].into_iter().chain(settings).collect(),
                ports,
                is_tls: plan.settings.iter().any(|(whose, text)| *whose == role && text.starts_with("tls_")),
                process: None.into(),
            }
        };
        let (mut daemons, mut admins, mut links, mut taps) = (BTreeMap::new(), vec![], vec![], vec![]);
        for index in 0..plan.controls {
            let database = format!("database_url=postgres://{ROLE}:{ROLE}@{}/postgres", cluster.address());
            let control =
                daemon("control", &["admin_listen", "metrics_listen", "sync_listen"], vec![database]);
            let (token, ca_file) = (admin_token.as_str(), plan.ca_file.as_deref());
            admins.push(saltgate_admin::Client::trusting(&control.url(0), token, ca_file).unwrap());
            links.push(control.ports[2].address());
            daemons.insert(Part::Control(index), control);
        }
        for index in 0..plan.proxies {
            let scheme = if plan.ca_file.is_some() { "tls://" } else { "" };
            let mut control: Vec<_> = links.iter().map(|link| format!("{scheme}{link}")).collect();
            if plan.tapped {
                taps.push(Tap::to(links[0]));
                control[0] = taps[index].address.to_string();
            }
            let state = dir.path().join(format!("proxy-{index}"));
            let more =
                vec![format!("control={}", control.join(",")), format!("state_dir={}", state.display())];
            daemons.insert(Part::Proxy(index), daemon("proxy", &["listen", "metrics_listen"], more));
        }
        if let Some(url) = daemons.get(&Part::Proxy(0)).map(|proxy| proxy.url(0)) {
            daemons.get_mut(&Part::Control(0)).unwrap().args.push(format!("--set=gateway_url={url}"));
        }
        Self {
            model,
            pool: "main".to_owned(),
            first: Tenant::default(),
            admin_token,
            proxies: plan.proxies,
            sims,
            taps,
            daemons,
            admins,
            ca_file: plan.ca_file.clone(),
            log_level: plan.log,
            holding: Once::new(),
            paused: Mutex::default(),
            postgres: None.into(),
            cluster,
            dir,
        }
    }
}
