//! From an admitted request to the last byte of its reply.
//!
//! [`Relay::serve`] lists the phases. What is decided about a stream is decided in `frames` and `flow`, which
//! do no I/O; `pingora_loop` and `pump` move its bytes.

mod client;
mod counters;
mod engine;
mod exchange;
pub(crate) mod fault;
mod flow;
pub(crate) mod frames;
mod job;
mod opening;
mod pingora_loop;
mod pulse;
mod pump;
mod settings;
pub(crate) mod wire;

use std::{
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Context;
use saltgate_core::{
    ids::RequestId,
    salt::Salt,
    usage::{Outcome, Tariff},
};
use saltgate_net::tls::Trust;
use tokio::sync::watch;

pub use self::{
    client::{Client, Reuse},
    counters::Counters,
    engine::Origin,
    job::{Failure, Job, Lease, Metering, Served},
    settings::{Driver, DriverChoice, Settings},
};
use self::{
    exchange::{Answer, Opened, Order},
    fault::Fault,
    flow::{Flow, Upstream},
    frames::{Shape, Whole},
    opening::Opening,
    pingora_loop::{PingoraLoop, Until},
    pulse::{Pulse, Pulses, TICK},
    pump::Pump,
};
use crate::dialect::Translator;

/// How long requests that outlast the grace period get to tell their clients.
const FAREWELL: Duration = Duration::from_secs(1);

/// One worker's relay.
pub struct Relay {
    shared: Arc<Shared>,
    pump: Option<Pump>,
    leaving: AtomicBool,
    interrupted: AtomicBool,
}

struct Shared {
    settings: Arc<Settings>,
    counters: Arc<Counters>,
    pool: engine::Pool,
    trust: Trust,
    /// Each open request holds one receiver.
    pulses: watch::Sender<Pulse>,
}

impl Relay {
    /// Call it inside the worker's runtime. The pump's thread inherits the caller's choice of cores.
    pub fn start(settings: &Settings, trust: Trust) -> anyhow::Result<Self> {
        settings.check()?;
        let counters = Arc::<Counters>::default();
        let pump = match settings.driver {
            DriverChoice::Pingora => None,
            DriverChoice::Pump => Some(Pump::start(counters.clone()).context(
                "proxy.relay.driver is \"pump\", which needs Linux 6.1 or later with io_uring allowed; \
                 \"auto\" does without",
            )?),
            DriverChoice::Auto => Pump::start(counters.clone())
                .inspect_err(
                    |error| tracing::info!(%error, "io_uring is not available, so the Pingora loop relays"),
                )
                .ok(),
        };
        let pulses = watch::Sender::new(Pulse { now: Instant::now(), stopping: false });
        let shared = Arc::new(Shared {
            settings: Arc::new(settings.clone()),
            counters,
            pool: Default::default(),
            trust,
            pulses,
        });
        tokio::spawn(keep_time(Arc::downgrade(&shared)));
        Ok(Self { shared, pump, leaving: false.into(), interrupted: false.into() })
    }

    /// The driver of plaintext streams.
    pub fn driver(&self) -> Driver {
        if self.pump.is_some() { Driver::Pump } else { Driver::Pingora }
    }

    pub fn counters(&self) -> Arc<Counters> {
        self.shared.counters.clone()
    }

    /// Frees the descriptors of idle connections to engines. Returns whether there were any.
    pub fn close_idle_connections(&self) -> bool {
        self.shared.pool.clear()
    }

    /// From now on, each reply is its connection's last.
    pub fn begin_leaving(&self) {
        self.leaving.store(true, Ordering::Relaxed);
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.load(Ordering::Relaxed)
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// Ends every open request with an error.
    pub async fn interrupt(&self) {
        self.interrupted.store(true, Ordering::Relaxed);
        self.shared.pulses.send_replace(Pulse { now: Instant::now(), stopping: true });
        if let Some(pump) = &self.pump {
            pump.stop();
        }
        let _ = tokio::time::timeout(FAREWELL, self.shared.pulses.closed()).await;
    }

    /// Returns when open requests are to end.
    pub async fn interruption(&self) {
        drop(self.shared.pulses.subscribe().wait_for(|pulse| pulse.stopping).await);
    }

    /// `next_engine` gives the engines to try, best first, each once.
    pub async fn serve<L: Lease>(
        &self,
        mut client: Client,
        job: Job<'_>,
        next_engine: impl FnMut() -> Option<L> + Send,
    ) -> Served {
        let Job { mut meter, request, stamp, prices, padding, body_guard } = job;
        let (mut pulses, id) = (self.shared.pulses.subscribe(), meter.request_id());
        let tariff = Tariff { prices, fanout: request.fanout(), max_tokens: stamp.max_tokens };
        let (shape, stream) =
            (Shape::of(&request, padding, tariff), request.stream().then(|| client.framing()));
        // For a fault that comes before any output. Each attempt has its own.
        let translator = Translator::of(&request, id, stamp.model).map(Box::new);
        let order =
            Order { id, closing: request.closing(&stamp), request, model: stamp.model, shape, stream };

        let answer =
            Opening::new(&self.shared, order, &mut client, &mut *meter, &mut pulses).run(next_engine).await;
        drop(body_guard);
        if self.is_leaving() {
            client.close_afterwards();
        }
        match answer {
            Ok((Answer::Stream(opened), lease)) => {
                drop(translator);
                self.stream(client, opened, meter, lease, &mut pulses).await
            }
            Ok((Answer::Whole(Whole { mut json, usage, finish }), lease)) => {
                drop(lease);
                meter.observe(usage);
                meter.finish(Outcome::Completed, finish);
                if padding {
                    frames::pad(&mut json, 0);
                }
                client.begin_json(200, json.len());
                let sent =
                    deliver(&mut client, &mut json, self.shared.settings.drain_timeout_ms, &mut pulses).await;
                Served { progress: usage, finish, ..conclude(client, sent, true, Outcome::Completed).await }
            }
            Err(fault) => {
                meter.finish(fault.outcome(), None);
                self.report(client, &fault, stamp.salt, translator, &mut pulses).await.after(Some(&fault))
            }
        }
    }

    /// Tells the client of a fault that came before any output.
    async fn report(
        &self,
        mut client: Client,
        fault: &Fault,
        salt: &Salt,
        translator: Option<Box<Translator>>,
        pulses: &mut Pulses,
    ) -> Served {
        if *fault == Fault::ClientLeft {
            return conclude(client, false, false, fault.outcome()).await;
        }
        let (mut bytes, as_status) = (fault.body(Some(salt)), client.status().is_none());
        if as_status {
            if let Some(wait_ms) = fault.retry_after_ms() {
                client.add_header("retry-after-ms", wait_ms.into());
                client.add_header("retry-after", wait_ms.div_ceil(1000).into());
            }
            if let Some(translator) = translator {
                bytes = translator.error(fault.status(), bytes);
            }
            client.begin_json(fault.status(), bytes.len());
        } else if let Some(mut translator) = translator {
            let error = std::mem::take(&mut bytes);
            translator.fail(fault.status(), &error, &mut frames::named(client.framing(), false, &mut bytes));
        } else {
            client.framing().event([&std::mem::take(&mut bytes), b""], &mut bytes);
        }
        let sent = deliver(&mut client, &mut bytes, self.shared.settings.drain_timeout_ms, pulses).await;
        conclude(client, sent, as_status, fault.outcome()).await
    }

    async fn stream(
        &self,
        mut client: Client,
        Opened { socket, keep_alive, frames, output }: Opened,
        meter: Box<dyn Metering>,
        mut lease: impl Lease,
        pulses: &mut Pulses,
    ) -> Served {
        let (id, counters) = (meter.request_id(), &*self.shared.counters);
        let pump = self.pump.as_ref().filter(|_| client.is_plain() && socket.is_plain());
        counters.count_stream(if pump.is_some() { Driver::Pump } else { Driver::Pingora });
        counters.count_frames(Driver::Pingora, frames.events());
        let first_at = Instant::now();
        let mut flow = Box::new(Flow::new(frames, output, meter, self.shared.settings.clone(), first_at));
        let mut engine = Some(socket);
        client.begin_stream();

        PingoraLoop { flow: &mut flow, engine: &mut engine, pulses, counters }
            .run(&mut client, Until::CaughtUp)
            .await;
        if let Some((pump, socket)) = pump.zip(client.socket()).filter(|_| !flow.has_ended()) {
            let Some(returned) = pump.carry(flow, socket, &mut engine).await else {
                return conclude(client, false, false, Outcome::Interrupted).await;
            };
            flow = returned;
        } else if !flow.has_ended() {
            // In a task of its own, a frame wakes one small future and not every layer above this.
            let (mut pulses, counters) = (pulses.clone(), self.counters());
            let task = tokio::spawn(async move {
                PingoraLoop {
                    flow: &mut flow,
                    engine: &mut engine,
                    pulses: &mut pulses,
                    counters: &counters,
                }
                .run(&mut client, Until::Finished)
                .await;
                (flow, engine, client)
            });
            (flow, engine, client) = task.await.expect("a stream's task neither panics nor is cancelled");
        }
        PingoraLoop { flow: &mut flow, engine: &mut engine, pulses, counters }
            .run(&mut client, Until::Finished)
            .await;

        if let Some(socket) = engine.filter(|_| keep_alive && flow.upstream() == Upstream::Keep) {
            self.shared.pool.put(lease.address(), lease.origin(), socket, flow.ended_at());
        }
        if let Some(fault) = flow.fault() {
            blame(&mut lease, fault, id);
        }
        drop(lease);
        let mut sent = !flow.client_gone();
        if let Some((mut tail, due)) = flow.take_tail() {
            sent = Box::pin(async {
                tokio::time::sleep_until(due.into()).await;
                deliver(&mut client, &mut tail, self.shared.settings.drain_timeout_ms, pulses).await
            })
            .await;
        }
        let served = conclude(client, sent, flow.fault().is_none(), outcome(flow.fault())).await;
        Served {
            panicked: flow.fault() == Some(&Fault::Internal),
            progress: flow.frames().progress(),
            finish: flow.frames().finish(),
            first_at: Some(first_at),
            ..served.after(flow.fault())
        }
    }
}

/// Whether this machine lets the pump run.
pub fn try_pump() -> std::io::Result<()> {
    Pump::start(Arc::default()).map(drop)
}

async fn keep_time(shared: Weak<Shared>) {
    loop {
        tokio::time::sleep(TICK).await;
        let (Some(shared), now) = (shared.upgrade(), Instant::now()) else { return };
        shared.pulses.send_modify(|pulse| pulse.now = now);
        shared.pool.expire(now);
    }
}

fn outcome(fault: Option<&Fault>) -> Outcome {
    fault.map_or(Outcome::Completed, Fault::outcome)
}

/// Tells the router and the log, if the engine is at fault.
fn blame(lease: &mut impl Lease, fault: &Fault, id: RequestId) -> Option<Failure> {
    let failure = fault.failure()?;
    tracing::warn!(request_id = %id, engine = lease.origin().host, ?fault, "an engine failed a request");
    lease.failed(failure);
    Some(failure)
}

/// Whether the client took `bytes` in time.
async fn deliver(client: &mut Client, bytes: &mut Vec<u8>, timeout_ms: u64, pulses: &mut Pulses) -> bool {
    let (mut sent, mut since) = (pin!(client.send(bytes)), None);
    loop {
        let Pulse { now, stopping } = tokio::select! {
            biased;
            sent = &mut sent => return sent.is_ok(),
            pulse = pulse::next(pulses) => pulse,
        };
        if stopping || now.duration_since(*since.get_or_insert(now)) >= Duration::from_millis(timeout_ms) {
            return false;
        }
    }
}

/// `sent` says whether the client took all that it was owed, and `whole` whether that was a complete body.
async fn conclude(client: Client, sent: bool, whole: bool, outcome: Outcome) -> Served {
    let status = client.status().unwrap_or(Fault::ClientLeft.status());
    let mut reuse = None;
    match (sent, whole) {
        (true, true) => reuse = client.finish().await,
        (true, false) => client.abort().await,
        (false, _) => {}
    }
    Served::new(reuse, status, outcome)
}
