//! How a proxy starts, and how long a cold tenant waits, among many keys and active tenants.

mod report;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use anyhow::Context;
use saltgate_loadgen::{Arrivals, Latency, Plan};
use serde::Serialize;
use tempfile::TempDir;

pub use self::report::Report;
use crate::cores::{Cores, pin_process};
use crate::engine::Engine;
use crate::figure::Figure;
use crate::gateway::Gateway;
use crate::population::Population;
use crate::process::free_port;
use crate::procfs::memory_kib;
use crate::traffic::Traffic;

/// Each active tenant sends one request in this time.
const ACTIVE_PERIOD_S: f64 = 10.0;
const MOST_OPEN_REQUESTS: usize = 2000;

#[derive(Clone, Copy, Serialize)]
struct Sizes {
    active_tenants: usize,
    keys_per_active_tenant: usize,
    /// Each has one key.
    cold_tenants: usize,
    /// Of each kind: with an empty state directory, and with a saved catalog.
    starts: usize,
}

const FULL: Sizes =
    Sizes { active_tenants: 10_000, keys_per_active_tenant: 10, cold_tenants: 1000, starts: 5 };
const QUICK: Sizes = Sizes { active_tenants: 100, keys_per_active_tenant: 10, cold_tenants: 20, starts: 1 };

#[derive(Serialize)]
struct Measured {
    first_request_ms: Latency,
    second_request_ms: Latency,
    new_start_s: Figure,
    restart_s: Figure,
    proxy_mib: u64,
}

pub fn run(saltgate: &Path, quick: bool) -> anyhow::Result<Report> {
    let sizes = if quick { QUICK } else { FULL };
    let cores = Cores::choose()?;
    pin_process(std::process::id(), cores.load)?;
    let engine = Engine::instant(saltgate)?;
    let mut gateway = Gateway::up(saltgate, &engine, "builtin:simulated", &[])?;
    pin_process(gateway.proxy().pid, cores.subject)?;
    eprintln!("Adding tenants and keys");
    let population = Population::insert(
        gateway.database_url(),
        sizes.active_tenants,
        sizes.keys_per_active_tenant,
        sizes.cold_tenants,
    )?;
    let traffic = Traffic::default();
    gateway.reload_control()?;
    let first = engine.plan(&gateway.proxy().url, &population.active_keys[..1]);
    gateway.wait_for("the new keys to be served", || Ok(traffic.attempt(&first)?.then_some(())))?;

    eprintln!("Sending a request from each active tenant");
    let everyone = Plan {
        requests: Some(sizes.active_tenants as u64),
        arrivals: Arrivals::Poisson { rate: sizes.active_tenants as f64 / ACTIVE_PERIOD_S },
        concurrency: MOST_OPEN_REQUESTS,
        ..engine.plan(&gateway.proxy().url, &population.active_keys)
    };
    traffic.send(&everyone)?;
    let bench =
        Bench { gateway: &gateway, engine: &engine, population: &population, traffic: &traffic, cores };
    let measured = bench.measure_during(&everyone, sizes)?;
    gateway.check_billed(traffic.served())?;
    Ok(Report::new(quick, sizes, measured))
}

struct Bench<'a> {
    gateway: &'a Gateway,
    engine: &'a Engine,
    population: &'a Population,
    traffic: &'a Traffic,
    cores: Cores,
}

impl Bench<'_> {
    fn measure_during(&self, background: &Plan, sizes: Sizes) -> anyhow::Result<Measured> {
        let (done, traffic) = (AtomicBool::new(false), self.traffic);
        thread::scope(|scope| {
            let load = scope.spawn(|| {
                while !done.load(Relaxed) {
                    traffic.send(background)?;
                }
                anyhow::Ok(())
            });
            let measured = self.measure(sizes);
            done.store(true, Relaxed);
            load.join().expect("the load generator does not panic").context("the active tenants' load")?;
            measured
        })
    }

    fn measure(&self, sizes: Sizes) -> anyhow::Result<Measured> {
        eprintln!("Sending each cold tenant's first and second request");
        let proxy = self.gateway.proxy();
        let cold = Plan {
            requests: Some(sizes.cold_tenants as u64),
            ..self.engine.plan(&proxy.url, &self.population.cold_keys)
        };
        let first_request_ms = self.traffic.send(&cold)?.ttft_ms;
        let second_request_ms = self.traffic.send(&cold)?.ttft_ms;
        let proxy_mib = memory_kib(proxy.pid)? >> 10;

        let (mut new_starts, mut restarts) = (Vec::new(), Vec::new());
        for (index, key) in self.population.active_keys.iter().rev().take(sizes.starts).enumerate() {
            eprintln!("Starting and restarting proxy {} of {}", index + 1, sizes.starts);
            let state_dir = TempDir::new()?;
            new_starts.push(self.start_s(state_dir.path(), key)?);
            restarts.push(self.start_s(state_dir.path(), key)?);
        }
        let (new_start_s, restart_s) = (Figure::of(new_starts), Figure::of(restarts));
        Ok(Measured { first_request_ms, second_request_ms, new_start_s, restart_s, proxy_mib })
    }

    /// From the start of one more proxy's process to the end of the first reply that it serves.
    fn start_s(&self, state_dir: &Path, key: &str) -> anyhow::Result<f64> {
        let port = free_port()?;
        let request = self.engine.plan(&format!("http://{}", port.address()), &[key.to_owned()]);
        let began = Instant::now();
        let mut proxy = self.gateway.start_proxy(&port, state_dir, self.cores.subject)?;
        proxy.wait_for("its first reply", || Ok(self.traffic.attempt(&request)?.then_some(())))?;
        Ok(began.elapsed().as_secs_f64())
    }
}
