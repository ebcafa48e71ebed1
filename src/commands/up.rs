//! `saltgate up`: a whole gateway on one machine, from one command.

mod banner;
mod discovery;
mod launch;
mod layout;
mod provision;
mod readiness;
mod signals;
mod supervisor;

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use saltgate_admin::{Client, Prices};

use self::discovery::Offer;
use self::layout::Layout;
use self::signals::{Interrupted, Signals};
use self::supervisor::{Part, Supervisor};
use crate::config::Setting;
use crate::local::{self, Claim, ControlEntry, DatabaseEntry, ProxyEntry, SimulatorEntry, StackFile};

/// A restarted part that is still not ready after this long goes into `stack.json` regardless.
const RESTART_PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Where the data, the secrets, saltgate.toml and stack.json are kept
    #[arg(long, default_value = local::DEFAULT_DIR)]
    dir: PathBuf,
    /// Where the first proxy listens; the others take the next ports. Port 0 picks free ports
    /// [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where the admin API listens [default: 127.0.0.1:9400]
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<SocketAddr>,
    /// How many proxies to run
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=64))]
    proxies: u16,
    /// Threads in each proxy [default: one for each core]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// A running vLLM, as http://host:port or https://host:port; repeatable [default: a simulator, which runs no model]
    #[arg(long = "engine", value_name = "URL", value_parser = discovery::engine_url)]
    engines: Vec<String>,
    #[command(flatten)]
    launch: launch::LaunchArgs,
    /// The models' tokenizer and chat template [default: what the engine says that it loaded]
    #[arg(long, value_name = "HUB_NAME_OR_DIR")]
    tokenizer: Option<String>,
    /// The models' prices per million tokens [default: those already set, or else 0.2,0.6,0.02]
    #[arg(long, value_name = "INPUT,OUTPUT,CACHED", value_parser = provision::parse_prices)]
    price: Option<Prices>,
    /// Use this Postgres instead of a private one
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
    /// Set any key of the configuration, such as proxy.relay.driver=pingora; repeatable
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<Setting>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    super::init::create_dir(&args.dir)?;
    let _claim = Claim::take(&args.dir)?;
    super::init::write_missing(&args.dir)?;
    let engine_ca_file = layout::load(&args, &args.dir)?.proxy.engine_ca_file;
    let offers = discovery::discover(&args.engines, engine_ca_file.as_deref())?;
    let layout = Arc::new(Layout::new(&args)?);
    let mut supervisor = Supervisor::new(Arc::clone(&layout), Signals::catch()?)?;

    let Err(error) = operate(&args, offers, &layout, &mut supervisor);
    let _ = fs::remove_file(layout.dir.join(local::STACK_FILE));
    supervisor.stop();
    if error.is::<Interrupted>() { Ok(()) } else { Err(error) }
}

/// Starts each part once the one that it needs is ready, and then keeps them all running.
fn operate(
    args: &Args,
    mut offers: Vec<Offer>,
    layout: &Arc<Layout>,
    supervisor: &mut Supervisor,
) -> anyhow::Result<std::convert::Infallible> {
    if let Some(url) = layout.simulator_url() {
        supervisor.start(Part::Simulator)?;
        supervisor.wait_until_ready(Part::Simulator)?;
        offers = discovery::discover(&[url], None)?;
    }
    if layout.cluster.is_some() {
        supervisor.start(Part::Postgres)?;
        supervisor.wait_until_ready(Part::Postgres)?;
    }
    supervisor.start(Part::Control)?;
    supervisor.wait_until_ready(Part::Control).context("control did not come up; its reason is above")?;

    let admin = Client::new(&layout.admin_url(), layout.admin_token.as_str())?;
    let order = provision::Order {
        admin: admin.clone(),
        dir: layout.dir.clone(),
        offers,
        simulated: layout.simulator_url().is_some(),
        tokenizer: args.tokenizer.clone(),
        prices: args.price,
        launch: args.launch.clone(),
    };
    let provided = Arc::new(supervisor.during(move || order.fill())??);

    // Started last, so that no proxy is ready on a snapshot from before these changes.
    (0..layout.proxies.len()).try_for_each(|index| supervisor.start(Part::Proxy(index)))?;
    supervisor.start(Part::Fleet)?;
    let waiting = (Arc::clone(layout), Arc::clone(&provided));
    let served =
        supervisor.during(move || readiness::wait_until_serving(&waiting.0, &admin, &waiting.1))??;
    supervisor.restart_from_now_on();
    describe(layout, supervisor, &provided).write(&layout.dir)?;
    banner::print(&args.dir, layout, &provided, served);

    loop {
        let (mut restarted, began) = (supervisor.next_restarts()?, Instant::now());
        // Control must find Postgres again, and each proxy must prove an engine that has returned.
        restarted.retain(|&part| part != Part::Fleet);
        restarted.push(Part::Control);
        restarted.extend((0..layout.proxies.len()).map(Part::Proxy));
        for part in restarted {
            supervisor.wait_until_ready_or(part, began + RESTART_PATIENCE)?;
        }
        // A full disk must not take down a gateway that still serves.
        if let Err(error) = describe(layout, supervisor, &provided).write(&layout.dir) {
            tracing::error!("{error:#}");
        }
    }
}

fn describe(layout: &Layout, supervisor: &Supervisor, provided: &provision::Provided) -> StackFile {
    let pid = |part| supervisor.pid(part).unwrap_or_default();
    let proxy = |index| ProxyEntry {
        url: layout.proxy_url(index),
        pid: pid(Part::Proxy(index)),
        metrics_url: format!("{}/metrics", layout.status_url(Part::Proxy(index))),
    };
    StackFile {
        format: local::STACK_FORMAT,
        proxies: (0..layout.proxies.len()).map(proxy).collect(),
        control: ControlEntry {
            url: layout.admin_url(),
            pid: pid(Part::Control),
            token: layout.admin_token.clone(),
            metrics_url: format!("{}/metrics", layout.status_url(Part::Control)),
            sync_address: layout.sync_address().to_string(),
        },
        database: DatabaseEntry { url: layout.database_url.clone(), pid: supervisor.pid(Part::Postgres) },
        api_key: provided.key.clone(),
        models: provided.models.iter().map(|model| model.offer.name.clone()).collect(),
        simulator: layout.simulator_url().map(|url| SimulatorEntry { url, pid: pid(Part::Simulator) }),
    }
}
