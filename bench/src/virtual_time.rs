//! Runs a plan against the simulator's batcher with no sockets and no waiting, so that an hour takes seconds
//! and a seed repeats exactly.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use saltgate_core::gauges::Gauges;
use saltgate_core::timing::Timing;
use saltgate_loadgen::{
    Arrivals, Conversation, Ending, Failure, Flight, Plan, Progress, Recorder, Report, Server, Source, Usage,
    Wording,
};
use saltgate_sim::batch::{Batcher, Order, SequenceId, Token};

use crate::subject::{Subject, Watch};

pub struct Virtual(pub Timing);

impl Virtual {
    /// What plans for it take as their server.
    pub fn server(&self) -> Server {
        Server {
            context_tokens: Some(self.0.max_model_len),
            wording: Wording::virtual_time().into(),
            simulated: Some(format!("{}, on virtual time", self.0.label())),
            ..Server::new("virtual time", saltgate_sim::MODEL)
        }
    }
}

impl Subject for Virtual {
    fn run(&self, plan: &Plan, watch: Watch) -> anyhow::Result<Report> {
        let mut plan = plan.clone();
        plan.server.context_tokens =
            Some(plan.server.context_tokens.unwrap_or(u32::MAX).min(self.0.max_model_len));
        let progress = Progress::default();
        let mut world = World {
            batcher: Batcher::new(self.0.clone())?,
            source: Source::new(&plan)?,
            recorder: Recorder::new(&plan),
            plan: &plan,
            progress: &progress,
            now: Duration::ZERO,
            due: BTreeMap::new(),
            serial: 0,
            follow_ups: Vec::new(),
            flights: HashMap::new(),
            open: 0,
        };
        world.play(watch);
        let World { mut recorder, source, flights, now, .. } = world;
        for (Request { conversation, turn }, flight) in flights.into_values() {
            recorder.record(&conversation, turn, flight, now, Ending::Interrupted);
        }
        recorder.finish(&plan, source, Default::default())
    }

    fn kv_tokens(&self) -> Option<u64> {
        Some(self.0.kv_tokens)
    }

    fn drain(&self) -> Option<Gauges> {
        Some(Gauges::default())
    }
}

struct Request {
    conversation: Conversation,
    turn: usize,
}

struct World<'a> {
    plan: &'a Plan,
    progress: &'a Progress,
    batcher: Batcher,
    source: Source,
    recorder: Recorder,
    now: Duration,
    due: BTreeMap<(Duration, u64), Request>,
    serial: u64,
    /// Sent as a reply ended. A busy engine has begun its next step before they arrive.
    follow_ups: Vec<Request>,
    flights: HashMap<SequenceId, (Request, Flight<'a>)>,
    /// Conversations.
    open: usize,
}

impl World<'_> {
    fn play(&mut self, watch: Watch) {
        for _ in 0..if self.plan.arrivals == Arrivals::Closed { self.plan.concurrency } else { 1 } {
            self.fetch();
        }
        self.release_follow_ups();
        while !self.source.is_over() {
            while let Some(next) = self.due.first_entry().filter(|next| next.key().0 <= self.now) {
                let ((due, _), request) = next.remove_entry();
                self.send(request, due);
            }
            let took = self.batcher.begin_step();
            self.release_follow_ups();
            match (took, self.due.first_key_value()) {
                (Some(took), _) => {
                    self.now += took;
                    let mut tokens = Vec::new();
                    self.batcher.end_step(|token| tokens.push(token));
                    tokens.into_iter().for_each(|token| self.receive(token));
                }
                (None, Some((&(due, _), _))) => self.now = self.now.max(due),
                (None, None) => return,
            }
            let counts = self.progress.counts();
            self.recorder.sample(self.now, || counts);
            if watch(self.now, counts, Some(self.batcher.gauges())).is_break() {
                return;
            }
        }
    }

    fn fetch(&mut self) {
        if let Some(conversation) = self.source.next(self.now) {
            self.queue(conversation.due, Request { conversation, turn: 0 });
        }
    }

    fn queue(&mut self, due: Option<Duration>, request: Request) {
        self.serial += 1;
        match due {
            Some(due) => drop(self.due.insert((due, self.serial), request)),
            None => self.follow_ups.push(request),
        }
    }

    fn release_follow_ups(&mut self) {
        for request in std::mem::take(&mut self.follow_ups) {
            self.queue(Some(self.now), request);
        }
    }

    fn send(&mut self, request: Request, due: Duration) {
        let Request { conversation, turn } = &request;
        let sizes = &conversation.turns[*turn];
        let flight = Flight::begin(self.progress.of_thread(0), due, sizes.prompt_tokens);
        if *turn == 0 {
            self.open += 1;
            if conversation.due.is_some() {
                self.fetch();
            }
        }
        if self.open > self.plan.concurrency {
            return self.end(request, flight, Ending::Failed(Failure::ConcurrencyLimit));
        } else if sizes.leave_after == Some(0) {
            return self.end(request, flight, Ending::Aborted);
        }
        let passages = conversation.messages(*turn).flatten();
        let mut prompt: Vec<_> = passages
            .flat_map(|passage| (0..passage.tokens).map(|at| (passage.seed as u32).wrapping_add(at)))
            .collect();
        // What is missing is the template, which every prompt shares.
        prompt
            .splice(..0, std::iter::repeat_n(0, (sizes.prompt_tokens as usize).saturating_sub(prompt.len())));
        let salt = conversation.tenant.to_string();
        let id = self.batcher.submit(Order {
            prompt: &prompt,
            salt: Some(&salt),
            output_tokens: sizes.output_tokens.into(),
            priority: 0,
        });
        self.flights.insert(id, (request, flight));
    }

    fn receive(&mut self, Token { sequence, cached_tokens, is_last }: Token) {
        let Some((Request { conversation, turn }, flight)) = self.flights.get_mut(&sequence) else { return };
        let sizes = &conversation.turns[*turn];
        flight.chunk(self.now, conversation.is_measured.then_some(&mut self.recorder.gaps));
        let ending = if is_last {
            Ending::Succeeded(Some(Usage {
                prompt: sizes.prompt_tokens.into(),
                cached: Some(cached_tokens),
                completion: flight.chunks,
            }))
        } else if sizes.leave_after.map(u64::from) == Some(flight.chunks) {
            self.batcher.abort(sequence);
            Ending::Aborted
        } else {
            return;
        };
        if let Some((request, flight)) = self.flights.remove(&sequence) {
            self.end(request, flight, ending);
        }
    }

    fn end(&mut self, Request { conversation, turn }: Request, flight: Flight, ending: Ending) {
        let goes_on = turn + 1 < conversation.turns.len() && !matches!(ending, Ending::Failed(_));
        self.recorder.record(&conversation, turn, flight, self.now, ending);
        if goes_on {
            let think = self.plan.workload.think;
            return self.queue(
                (!think.is_zero()).then_some(self.now + think),
                Request { conversation, turn: turn + 1 },
            );
        }
        self.open -= 1;
        self.source.ended(&conversation);
        if conversation.due.is_none() {
            self.fetch();
        }
    }
}
