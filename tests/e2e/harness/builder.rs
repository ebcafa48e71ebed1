//! What a stack is made of, and the order in which it starts.

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;

use saltgate_admin::{NewModel, NewPool, NewPrices, PoolChange};
use saltgate_tokens::SIMULATED;
use serde_json::json;

use super::stack::ROLE;
use super::{Authority, Client, Part, Sim, Stack};

pub struct Builder {
    pub(super) proxies: usize,
    pub(super) controls: usize,
    pub(super) settings: Vec<(&'static str, String)>,
    pub(super) log: &'static str,
    pub(super) tapped: bool,
    /// Set if control speaks TLS.
    pub(super) ca_file: Option<PathBuf>,
    /// What proxies are told in place of the first engine's URL.
    front: Option<String>,
    prices: NewPrices,
    sims: Vec<saltgate_sim::Config>,
    engines: Vec<String>,
    tokenizer: Option<String>,
    proven: bool,
    two_person: bool,
    max_waiting: Option<u32>,
}

impl Builder {
    pub(super) fn new() -> Self {
        let builder = Self {
            proxies: 1,
            controls: 1,
            settings: Vec::new(),
            log: "info",
            tapped: false,
            ca_file: None,
            front: None,
            prices: NewPrices::default(),
            sims: Vec::new(),
            engines: Vec::new(),
            tokenizer: None,
            proven: true,
            two_person: false,
            max_waiting: Some(1_000_000),
        };
        builder.workers(1).price("1,2,0.5")
    }

    pub fn proxies(self, proxies: usize) -> Self {
        Self { proxies, ..self }
    }

    /// `Part::Control(0)` leads at first; the others stand by.
    pub fn controls(self, controls: usize) -> Self {
        Self { controls, ..self }
    }

    pub fn workers(self, workers: usize) -> Self {
        self.proxy_setting("workers", workers)
    }

    pub fn driver(self, driver: &str) -> Self {
        self.proxy_setting("relay.driver", driver)
    }

    /// As `saltgate proxy --set KEY=VALUE`.
    pub fn proxy_setting(mut self, key: &str, value: impl Display) -> Self {
        self.settings.push(("proxy", format!("{key}={value}")));
        self
    }

    /// As `saltgate control --set KEY=VALUE`.
    pub fn control_setting(mut self, key: &str, value: impl Display) -> Self {
        self.settings.push(("control", format!("{key}={value}")));
        self
    }

    /// The proxies speak TLS to clients.
    pub fn tls(self, authority: &Authority) -> Self {
        let builder = self.proxy_setting("tls_cert_file", authority.file("cert.pem").display());
        builder.proxy_setting("tls_key_file", authority.file("key.pem").display())
    }

    /// Control speaks TLS, to operators and to proxies.
    pub fn control_tls(self, authority: &Authority) -> Self {
        (Self { ca_file: Some(authority.file("ca.pem")), ..self })
            .control_setting("tls_cert_file", authority.file("cert.pem").display())
            .control_setting("tls_key_file", authority.file("key.pem").display())
            .proxy_setting("control_ca_file", authority.file("ca.pem").display())
    }

    /// Proxies reach the first engine at `url`.
    pub fn engine_front(self, url: String) -> Self {
        Self { front: Some(url), ..self }
    }

    /// `INPUT,OUTPUT,CACHED`, per million tokens. The default is `1,2,0.5`.
    pub fn price(self, prices: &str) -> Self {
        let prices: Vec<_> = prices.split(',').map(|price| price.parse().unwrap()).collect();
        let prices = NewPrices {
            input: prices[0],
            output: prices[1],
            cached: Some(prices[2]),
            effective_at: None,
            override_bounds: true,
        };
        Self { prices, ..self }
    }

    /// The level of `SALTGATE_LOG`.
    pub fn log(self, log: &'static str) -> Self {
        Self { log, ..self }
    }

    /// Adds a simulated engine to the pool. With no engine named, there is one of `Sim::config()`.
    pub fn sim(mut self, config: saltgate_sim::Config) -> Self {
        self.sims.push(config);
        self
    }

    /// Adds an engine that runs already. The model is the first that the first engine lists.
    pub fn engine(mut self, url: &str) -> Self {
        self.engines.push(url.to_owned());
        self
    }

    /// By default the simulator's own; or with no simulator, the model's name.
    pub fn tokenizer(self, source: &str) -> Self {
        Self { tokenizer: Some(source.to_owned()), ..self }
    }

    /// Does not wait for the engines to be proven: for those that never will be.
    pub fn unproven(self) -> Self {
        Self { proven: false, ..self }
    }

    /// Once the stack has its model, changes need approval. Otherwise it is single-operator.
    pub fn two_person(self) -> Self {
        Self { two_person: true, ..self }
    }

    /// Leaves the pool its default watermarks. Otherwise the requests that a test holds do not saturate it.
    pub fn watched(self) -> Self {
        Self { max_waiting: None, ..self }
    }

    /// Each proxy reaches `Part::Control(0)` through a `Tap` of its own.
    pub fn tapped(self) -> Self {
        Self { tapped: true, ..self }
    }

    pub fn start(mut self) -> Stack {
        if self.sims.is_empty() && self.engines.is_empty() {
            self.sims.push(Sim::config());
        }
        let sims: Vec<_> = self.sims.drain(..).map(Sim::start).collect();
        let mut engines: Vec<_> = sims.iter().map(Sim::url).chain(self.engines.drain(..)).collect();
        let card = Client::new(&engines[0]).get("/v1/models").expect(200).json()["data"][0].take();
        let name = card["id"].as_str().unwrap().to_owned();
        let usual_tokenizer = if sims.is_empty() { name.clone() } else { SIMULATED.to_owned() };
        if let Some(front) = self.front.take() {
            engines[0] = front;
        }

        let mut stack = Stack::lay_out(&self, sims, name.clone());
        stack.restart(Part::Postgres);
        stack.sql(&format!(
            "CREATE ROLE {ROLE} LOGIN PASSWORD '{ROLE}'; ALTER DATABASE postgres OWNER TO {ROLE}"
        ));
        let config = stack.dir().join("saltgate.toml");
        let usual = fs::read_to_string(&config).unwrap();
        fs::write(&config, usual.replace("# single_operator = false", "single_operator = true")).unwrap();
        stack.restart(Part::Control(0));
        stack.leader();
        stack
            .admin()
            .create_pool(&NewPool { id: stack.pool.clone(), engines, ..NewPool::default() })
            .unwrap();
        let watermarks = PoolChange { max_waiting: self.max_waiting, ..PoolChange::default() };
        stack.admin().change_pool(&stack.pool, &watermarks).unwrap();
        let model = NewModel {
            name,
            pool: stack.pool.clone(),
            tokenizer: self.tokenizer.unwrap_or(usual_tokenizer),
            context_tokens: card["max_model_len"].as_u64().unwrap().try_into().unwrap(),
            prices: self.prices,
            ..NewModel::default()
        };
        stack.admin().create_model(&model).unwrap();
        stack.first = stack.tenant(json!({}), "1000");
        if self.two_person {
            fs::write(&config, usual).unwrap();
            stack.stop(Part::Control(0));
            stack.restart(Part::Control(0));
        }
        (1..self.controls).map(Part::Control).for_each(|part| stack.restart(part));
        (0..self.proxies).map(Part::Proxy).for_each(|part| stack.restart(part));
        if self.proven {
            stack.wait_ready()
        } else {
            stack.wait_connected()
        }
        stack
    }
}
