//! The world that those tests run in. It has no network, and a request goes to any engine that is near the least load.

use std::collections::HashMap;
use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use saltgate_control::load::{Loads, Scrape};
use saltgate_core::catalog::{Engine, Item, Limits, Pool, Reservation, Tenant};
use saltgate_core::load::{EngineId, OUTPUT_SERVICE, PoolLoad};
use saltgate_core::sync::Session;
use saltgate_core::timing::Timing;
use saltgate_proxy::fairness::queue::{Bounds, Exit, Queue};
use saltgate_proxy::fairness::{Grant, Size};
use saltgate_sim::batch::{Batcher, Order, SequenceId};

const ENGINES: usize = 2;
const BOUNDS: Bounds = Bounds { places: 1024, wait_ms: 2_000 };
const SCRAPE_MS: u64 = 100;
/// Service counts within this time.
const WINDOW_MS: Range<u64> = 20_000..80_000;

#[derive(Clone)]
pub struct Client {
    pub name: &'static str,
    pub rate: f64,
    /// The means of lengths that vary as much as those of real chats.
    pub prompt: f64,
    pub output: f64,
    pub proxies: Range<usize>,
    pub weight: u32,
    pub is_stream: bool,
}

#[derive(Clone, Default)]
pub struct Outcome {
    pub served: u64,
    pub shed: u64,
    pub waited: u64,
    pub service: f64,
    /// The pool's mean within the window.
    pub kv_usage: f64,
    ttfts_ms: Vec<u64>,
}

pub struct Run {
    pub clients: Vec<Client>,
    pub reservations: Vec<Reservation>,
    pub max_num_seqs: u32,
    pub is_watched: bool,
}

struct Request {
    client: usize,
    proxy: usize,
    came_ms: u64,
    prompt: u32,
    output: u32,
    is_stream: bool,
    tokens: u32,
    grant: Option<Grant>,
}

struct Proxy {
    queue: Queue<Request>,
    is_saturated: bool,
    /// When each waiter gives up, its client and its number.
    deadlines: std::collections::VecDeque<(u64, usize, u64)>,
    open: [u64; ENGINES],
}

struct Replica {
    batcher: Batcher,
    /// When the step under way ends.
    busy_until_ms: Option<f64>,
    requests: HashMap<SequenceId, Request>,
    output_tokens: u64,
}

struct World {
    now_ms: u64,
    tenants: Vec<Tenant>,
    loads: Loads,
    proxies: [Proxy; 2],
    replicas: [Replica; ENGINES],
    outcomes: Vec<Outcome>,
    prompts: u32,
    routes: SmallRng,
}

impl Client {
    pub fn new(name: &'static str, rate: f64) -> Self {
        Self { name, rate, prompt: 1_150.0, output: 210.0, proxies: 0..2, weight: 1, is_stream: true }
    }

    fn tenant(&self) -> Tenant {
        Tenant {
            priority: 2,
            weight: self.weight,
            ..Tenant::new(self.name.parse().unwrap(), Limits::SMALLEST)
        }
    }
}

impl Outcome {
    pub fn ttft_ms(&self, quantile: f64) -> f64 {
        let mut times = self.ttfts_ms.clone();
        times.sort_unstable();
        times[((times.len() - 1) as f64 * quantile) as usize] as f64
    }
}

/// Exponential, and short enough for the context.
fn length(mean: f64, random: &mut SmallRng) -> u32 {
    (-mean * random.random::<f64>().ln()).clamp(1.0, (5.0 * mean).min(6_000.0)) as u32
}

fn url(engine: usize) -> String {
    format!("http://engine-{engine}:8000")
}

impl Run {
    pub fn of(clients: impl Into<Vec<Client>>) -> Self {
        Self { clients: clients.into(), reservations: Vec::new(), max_num_seqs: 1024, is_watched: true }
    }

    pub fn play(self) -> Vec<Outcome> {
        let engines = (0..ENGINES).map(|engine| Engine { url: url(engine), draining: false }).collect();
        let timing = Timing { max_num_seqs: self.max_num_seqs, ..Timing::h100() };
        let mut world = World {
            now_ms: 0,
            tenants: self.clients.iter().map(Client::tenant).collect(),
            loads: Loads::default(),
            proxies: [(); 2].map(|()| Proxy {
                queue: Queue::new(BOUNDS),
                is_saturated: false,
                deadlines: [].into(),
                open: [0; _],
            }),
            replicas: [(); _].map(|()| Replica {
                batcher: Batcher::new(timing.clone()).unwrap(),
                busy_until_ms: None,
                requests: [].into(),
                output_tokens: 0,
            }),
            outcomes: vec![Outcome::default(); self.clients.len()],
            prompts: 0,
            routes: SmallRng::seed_from_u64(99),
        };
        world.loads.learn(&Item::Pool(Pool {
            reservations: self.reservations,
            ..Pool::new("main".parse().unwrap(), engines)
        }));
        let mut randoms: Vec<_> = (0..self.clients.len() as u64).map(SmallRng::seed_from_u64).collect();
        for now_ms in 0..WINDOW_MS.end {
            world.now_ms = now_ms;
            for (index, (client, random)) in self.clients.iter().zip(&mut randoms).enumerate() {
                // Control has heard from the proxies by then.
                if now_ms >= 1_000 && random.random_bool(client.rate / 1e3) {
                    let (prompt, output) = (length(client.prompt, random), length(client.output, random));
                    let proxy = random.random_range(client.proxies.clone());
                    world.arrive(Request {
                        client: index,
                        proxy,
                        came_ms: now_ms,
                        prompt,
                        output,
                        is_stream: client.is_stream,
                        tokens: 0,
                        grant: None,
                    });
                }
            }
            (0..ENGINES).for_each(|engine| world.run_engine(engine));
            if self.is_watched && now_ms % SCRAPE_MS == 0 {
                world.scrape();
            }
            (0..2).for_each(|proxy| world.run_proxy(proxy));
        }
        world.outcomes
    }
}

impl World {
    fn arrive(&mut self, request: Request) {
        let (proxy, client) = (&mut self.proxies[request.proxy], request.client);
        if !proxy.is_saturated {
            return self.send(request);
        }
        // A guess from the body's size is this far off.
        let size = Size {
            prompt_tokens: i64::from(request.prompt) * 4 / 3,
            unseen_choices: (!request.is_stream).into(),
        };
        let number = proxy.queue.join(&self.tenants[client], size, request);
        proxy.deadlines.push_back((self.now_ms + BOUNDS.wait_ms, client, number));
    }

    fn run_proxy(&mut self, index: usize) {
        for (request, grant) in self.proxies[index].queue.take_decided() {
            self.outcomes[request.client].waited += u64::from(request.came_ms < self.now_ms);
            if grant.is_some() {
                self.send(Request { grant, ..request });
            }
        }
        let proxy = &mut self.proxies[index];
        while let Some((_, client, number)) =
            proxy.deadlines.pop_front_if(|(at_ms, ..)| *at_ms <= self.now_ms)
        {
            proxy.queue.leave(&self.tenants[client].id, number, Exit::Shed);
        }
    }

    fn send(&mut self, request: Request) {
        let engine = (0..ENGINES).min_by_key(|&engine| self.replicas[engine].requests.len()).unwrap();
        let (home, load) =
            (self.routes.random_range(0..ENGINES), |engine: usize| self.replicas[engine].requests.len());
        let engine = if load(home) * 100 <= load(engine) * 110 + 100 { home } else { engine };
        self.prompts += 1;
        let prompt = vec![self.prompts; request.prompt as usize];
        let order = Order { prompt: &prompt, salt: None, output_tokens: request.output.into(), priority: 2 };
        self.proxies[request.proxy].open[engine] += 1;
        let Replica { batcher, requests, .. } = &mut self.replicas[engine];
        requests.insert(batcher.submit(order), request);
    }

    fn run_engine(&mut self, engine: usize) {
        let (Replica { batcher, busy_until_ms, requests, output_tokens }, now_ms) =
            (&mut self.replicas[engine], self.now_ms);
        if busy_until_ms.is_some_and(|until_ms| until_ms > now_ms as f64) {
            return;
        }
        if busy_until_ms.is_some() {
            batcher.end_step(|token| {
                let request = requests.get_mut(&token.sequence).unwrap();
                let (outcome, is_first) = (&mut self.outcomes[request.client], request.tokens == 0);
                (request.tokens, *output_tokens) = (request.tokens + 1, *output_tokens + 1);
                if is_first {
                    outcome.ttfts_ms.push(now_ms - request.came_ms);
                }
                if WINDOW_MS.contains(&now_ms) {
                    outcome.service +=
                        OUTPUT_SERVICE as f64 + if is_first { request.prompt.into() } else { 0.0 };
                }
                if let Some(grant) = request.grant.as_mut().filter(|_| request.is_stream || token.is_last) {
                    if is_first {
                        self.proxies[request.proxy].queue.begin(grant);
                    }
                    grant.charge(i64::from(request.prompt) + OUTPUT_SERVICE * i64::from(request.tokens));
                }
                if token.is_last {
                    let proxy = &mut self.proxies[requests.remove(&token.sequence).unwrap().proxy];
                    (proxy.open[engine], outcome.served) = (proxy.open[engine] - 1, outcome.served + 1);
                    proxy.queue.release();
                }
            });
        }
        *busy_until_ms = batcher
            .begin_step()
            .map(|took| busy_until_ms.unwrap_or(now_ms as f64) + took.as_secs_f64() * 1e3);
    }

    fn scrape(&mut self) {
        for target in self.loads.targets() {
            let replica = &self.replicas[(0..ENGINES).find(|&engine| url(engine) == target.url).unwrap()];
            let (gauges, output_tokens) = (replica.batcher.gauges(), Some(replica.output_tokens));
            self.loads.scraped(&target, Ok(Scrape { gauges, kv_tokens: None, output_tokens }), self.now_ms);
            if WINDOW_MS.contains(&self.now_ms) {
                let scrapes = (WINDOW_MS.end - WINDOW_MS.start) / SCRAPE_MS * ENGINES as u64;
                self.outcomes
                    .iter_mut()
                    .for_each(|outcome| outcome.kv_usage += gauges.kv_usage / scrapes as f64);
            }
        }
        let sessions = [0, 1].map(|number| Session { epoch: 1, number });
        for (session, mut states) in self.loads.step(&sessions, self.now_ms) {
            let (proxy, state) = (&mut self.proxies[session.number as usize], states.remove(0));
            proxy.is_saturated = state.terms.is_some();
            let (tenants, spare) = proxy.queue.follow(state.terms, self.now_ms);
            for load in &tenants {
                let client = self.tenants.iter().position(|tenant| tenant.id == load.tenant).unwrap();
                self.outcomes[client].shed += load.shed;
            }
            let engines =
                (0..ENGINES).map(|engine| (EngineId::of(&url(engine)), proxy.open[engine])).collect();
            let load = PoolLoad {
                pool: state.pool,
                engines,
                groups: Vec::new(),
                tenants,
                spare,
                traffic: Default::default(),
            };
            self.loads.report(session, vec![load], self.now_ms);
        }
    }
}
