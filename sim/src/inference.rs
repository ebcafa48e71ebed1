//! Serves one inference request: admits it, paces its generation and lets its faults strike.

use std::io;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use monoio::time::{Instant, sleep_until};
use serde_json::Value;

use crate::batch::Order;
use crate::cache::{BLOCK_TOKENS, CacheUse};
use crate::config::Pace;
use crate::embedding;
use crate::engine::{Engine, unix_ms};
use crate::error::EngineError;
use crate::exchange::{Ending, Exchange};
use crate::faults::Effect;
use crate::frames::{Frames, Layout};
use crate::generation::{Delta, Event, Generation};
use crate::http::Request;
use crate::prompt::{self, Prompt};
use crate::reply::Reply;
use crate::request::{Endpoint, Fields, Params, UsageFrames};
use crate::routes::Next;
use crate::socket::Socket;
use crate::stepper::{Seat, Stepper};
use crate::whole::Whole;

pub async fn serve(
    engine: &Engine,
    socket: &Socket,
    request: &Request,
    endpoint: Endpoint,
    reused: bool,
) -> io::Result<Next> {
    if engine.config.log_requests {
        engine.log.borrow_mut().push(socket.number, request);
    }
    if reused && engine.faults.borrow_mut().meet_reuse(endpoint, &request.body) {
        return Ok(Next::Close);
    }
    let mut fields = Fields::parse(&request.body);
    let asked_id =
        request.header("x-request-id").or(fields.as_ref().ok().and_then(|f| f.0["request_id"].as_str()));
    let id = asked_id.map_or_else(|| format!("{:016x}", rand::random::<u64>()), str::to_owned);
    let effects = engine.faults.borrow_mut().meet(endpoint, &request.body);
    for effect in &effects {
        if let (Effect::IgnoreField { name }, Ok(Fields(Value::Object(fields)))) = (&**effect, &mut fields) {
            fields.remove(name);
        }
    }
    let inference = Inference { engine, endpoint, id: &id, body: &request.body, effects: &effects };
    let mut exchange = Exchange::open(engine, socket, endpoint, &id);
    let reply = async {
        let ending = inference.answer(&mut exchange, fields).await?;
        exchange.end(ending).await
    };
    monoio::select! {
        biased;
        next = reply => next,
        () = socket.hung_up() => Ok(Next::Close),
    }
}

struct Inference<'a> {
    engine: &'a Engine,
    endpoint: Endpoint,
    id: &'a str,
    body: &'a [u8],
    effects: &'a [Rc<Effect>],
}

impl Inference<'_> {
    fn effect<'a, T>(&'a self, pick: impl Fn(&'a Effect) -> Option<T>) -> Option<T> {
        self.effects.iter().find_map(|effect| pick(effect))
    }

    fn has(&self, is: fn(&Effect) -> bool) -> bool {
        self.effects.iter().any(|effect| is(effect))
    }

    fn injected(&self, code: u16, quote_prompt: bool) -> Ending {
        Ending::Error(EngineError::injected(code, quote_prompt.then_some(self.body)))
    }

    async fn answer(
        &self,
        exchange: &mut Exchange<'_>,
        fields: Result<Fields, EngineError>,
    ) -> io::Result<Ending> {
        if let Some(ms) =
            self.effect(|e| if let Effect::SilenceBeforeHead { ms } = e { Some(*ms) } else { None })
        {
            exchange.stay_silent(ms).await?;
        }
        for effect in self.effects {
            match &**effect {
                Effect::Status { status, quote_prompt } => return Ok(self.injected(*status, *quote_prompt)),
                Effect::Script { steps } => return exchange.play(steps).await,
                _ => {}
            }
        }
        if self.endpoint == Endpoint::Embeddings {
            let answer = fields.and_then(|fields| embedding::answer(self.engine, &fields, self.id));
            return Ok(answer.map_or_else(Ending::Error, |(reply, tokens)| {
                exchange.count_prompt(tokens, 0);
                Ending::Whole(reply)
            }));
        }
        let (config, tokenizer) = (&self.engine.config, &self.engine.tokenizer);
        let admitted = fields.as_ref().map_err(Clone::clone).and_then(|fields| {
            let params = Params::read(fields, self.endpoint, config)?;
            let adapter =
                fields.text("model")?.filter(|name| self.engine.adapters.borrow().0.contains_key(*name));
            let model = adapter.unwrap_or(&config.model);
            fields.check_model(model)?;
            Ok((prompt::read(tokenizer, fields, &params, config)?, params, fields, model))
        });
        let (prompts, params, fields, model) = match admitted {
            Ok(admitted) => admitted,
            Err(error) => return Ok(Ending::Error(error)),
        };
        if params.stream {
            exchange.start_stream();
        }
        let late_error =
            params.late_error.clone().or_else(|| prompt::late_error(tokenizer, fields, &prompts));
        let said = self.effect(|effect| match effect {
            Effect::Say { text } => Some(Rc::new(Reply::prose(text))),
            Effect::Think { text } if self.endpoint == Endpoint::Chat && fields.get("tools").is_none() => {
                Some(Rc::new(Reply::after_thought(text)))
            }
            _ => None,
        });
        let reply = match (late_error, said.map_or_else(|| Reply::choose(fields, self.endpoint), Ok)) {
            (Some(error), _) | (None, Err(error)) => return Ok(Ending::Error(error)),
            (None, Ok(reply)) => reply,
        };
        let prompt_tokens = prompts.iter().map(|prompt| prompt.tokens.len() as u64).sum();
        let seat = self.engine.stepper.as_ref().map(|stepper| self.join_batch(stepper, &params, &prompts));
        if let Some(seat) = &seat {
            exchange.flush().await?;
            seat.reach(1).await;
        }
        let cache_use = self.prefill(&params, &prompts, seat.as_ref());
        exchange.count_prompt(prompt_tokens, cache_use.cached_tokens);
        if let Some(ms) = self.effect(|e| if let Effect::SlowPrefill { ms } = e { Some(*ms) } else { None }) {
            exchange.stay_silent(Some(ms)).await?;
        }
        if let Some(ms) = self.effect(|e| if let Effect::TimingLeak { ms } = e { Some(*ms) } else { None })
            && prompts.iter().any(|prompt| self.is_new_to_all(prompt))
        {
            exchange.stay_silent(Some(ms)).await?;
        }
        if let Some(&percent) = self.effect(|e| {
            if let Effect::Speculate { accepted_percent } = e { Some(accepted_percent) } else { None }
        }) {
            self.engine.metrics.count_drafts(100, percent.min(100));
        }
        let layout = Layout {
            params: &params,
            reply: &reply,
            frontend: config.frontend,
            id: self.id,
            model,
            logprob: self
                .effect(|e| if let Effect::Logprob { value } = e { Some(*value) } else { None })
                .unwrap_or(-0.5),
            created_s: unix_ms() / 1000,
            prompt_tokens,
            cache_use: Some(cache_use).filter(|_| !self.has(|e| matches!(e, Effect::NoTokenDetails {}))),
        };
        let generation =
            Generation::new(&params, &prompts, Rc::clone(&reply), config.frontend, config.context_tokens);
        self.generate(exchange, &layout, generation, seat.as_ref()).await
    }

    fn salt<'a>(&self, params: &'a Params) -> Option<&'a str> {
        params.salt.as_deref().filter(|_| !self.has(|e| matches!(e, Effect::IgnoreSalt {})))
    }

    /// Whether most of it is missing from a cache that all salts share.
    fn is_new_to_all(&self, prompt: &Prompt) -> bool {
        self.engine.cache.borrow_mut().prefill(None, &prompt.tokens).cached_tokens * 2
            < prompt.tokens.len() as u64
    }

    fn join_batch<'a>(&self, stepper: &'a Stepper, params: &Params, prompts: &[Prompt]) -> Seat<'a> {
        let unique =
            self.has(|e| matches!(e, Effect::NoPrefixCache {})).then(|| rand::random::<u64>().to_string());
        let salt = unique.as_deref().or(self.salt(params));
        stepper.seat(prompts.iter().flat_map(|prompt| std::iter::repeat_n(prompt, params.n)).map(|prompt| {
            let room_tokens = u64::from(self.engine.config.context_tokens) - prompt.tokens.len() as u64;
            let output_tokens = params.max_tokens.unwrap_or(u64::MAX).clamp(1, room_tokens);
            Order { prompt: &prompt.tokens, salt, output_tokens, priority: params.priority }
        }))
    }

    /// Like vLLM, it reports one prompt of a list: a stream its first, and a whole reply its last.
    fn prefill(&self, params: &Params, prompts: &[Prompt], seat: Option<&Seat>) -> CacheUse {
        if self.has(|e| matches!(e, Effect::NoPrefixCache {})) {
            return CacheUse::default();
        }
        let mut reported = None;
        for (index, prompt) in prompts.iter().enumerate() {
            let whole_tokens = (prompt.tokens.len() / BLOCK_TOKENS * BLOCK_TOKENS) as u64;
            let mut cache_use = match seat.map(|seat| seat.cached_tokens(index * params.n)) {
                Some(cached_tokens) => {
                    CacheUse { cached_tokens, created_tokens: whole_tokens - cached_tokens }
                }
                None => self.engine.cache.borrow_mut().prefill(self.salt(params), &prompt.tokens),
            };
            // Log probabilities of the prompt need every token computed again.
            if params.echo && params.logprobs.is_some() {
                cache_use.cached_tokens = 0;
            }
            self.engine.metrics.cache_queries.inc_by(prompt.tokens.len() as u64);
            self.engine.metrics.cache_hits.inc_by(cache_use.cached_tokens);
            reported = reported.filter(|_| params.stream).or(Some(cache_use));
        }
        reported.unwrap_or_default()
    }

    async fn generate(
        &self,
        exchange: &mut Exchange<'_>,
        layout: &Layout<'_>,
        mut generation: Generation<'_>,
        seat: Option<&Seat<'_>>,
    ) -> io::Result<Ending> {
        let (stream, mut frames, mut whole) = (layout.params.stream, Frames::new(layout), Whole::default());
        let mut usage_is_due = layout.params.usage_frames != UsageFrames::None;
        let (mut sent_frames, mut checked_frames, mut steps, mut step_at) = (0, None, 0, Instant::now());
        loop {
            if checked_frames.replace(sent_frames) != Some(sent_frames)
                && let Some(ending) = self.strike(exchange, sent_frames, &mut step_at).await?
            {
                return Ok(ending);
            }
            if self.engine.gate.is_paused() {
                exchange.wait_out_pause().await?;
                step_at = Instant::now();
            }
            let completion_tokens = generation.completion_tokens();
            let frame = match generation.advance() {
                Event::Step => {
                    steps += 1;
                    match seat {
                        Some(seat) => {
                            exchange.flush().await?;
                            seat.reach(steps).await;
                        }
                        None => self.pace(exchange, &mut step_at).await?,
                    }
                    continue;
                }
                Event::Withheld => None,
                Event::Role { index, prompt_tokens } => Some(frames.role(index, prompt_tokens)?),
                Event::Delta(delta) => {
                    if let Some(finish) = delta.finish {
                        self.engine.metrics.count_finished(if finish.reason == "length" {
                            "length"
                        } else {
                            "stop"
                        });
                    }
                    if stream && self.has(|e| matches!(e, Effect::Clock {})) {
                        let text = &format!(" {}", UNIX_EPOCH.elapsed().unwrap_or_default().as_micros());
                        Some(frames.delta(&Delta { text, ..delta })?)
                    } else if stream {
                        Some(frames.delta(&delta)?)
                    } else {
                        whole.add(&delta, layout.params.echo);
                        Some(&[][..])
                    }
                }
                Event::Finished if std::mem::take(&mut usage_is_due) => {
                    Some(frames.final_usage(completion_tokens)?)
                }
                Event::Finished if stream => return Ok(Ending::Done),
                Event::Finished => return Ok(Ending::Whole(whole.to_json(layout))),
            };
            exchange.count_completion(generation.completion_tokens());
            if let Some(frame) = frame {
                sent_frames += 1;
                exchange.send_event(frame).await?;
            }
        }
    }

    /// Steps are due at fixed times, so that one late step does not slow the whole reply.
    async fn pace(&self, exchange: &mut Exchange<'_>, step_at: &mut Instant) -> io::Result<()> {
        let own = self.effect(|effect| match effect {
            Effect::Pace { frames_per_second } => Some(Pace::FramesPerSecond(frames_per_second.get())),
            _ => None,
        });
        if let Pace::FramesPerSecond(rate) = own.unwrap_or(self.engine.config.pace) {
            exchange.flush().await?;
            *step_at += Duration::from_secs(1) / rate;
            sleep_until(*step_at).await;
        }
        Ok(())
    }

    /// Applies the faults that are due after this many frames: a silence first, then any ending.
    async fn strike(
        &self,
        exchange: &mut Exchange<'_>,
        sent_frames: u64,
        step_at: &mut Instant,
    ) -> io::Result<Option<Ending>> {
        let silence = self.effect(|effect| match *effect {
            Effect::Silence { after_frames, ms } if after_frames == sent_frames => Some(ms),
            _ => None,
        });
        if let Some(ms) = silence {
            exchange.stay_silent(ms).await?;
            *step_at = Instant::now();
        }
        Ok(self.effect(|effect| match *effect {
            Effect::ErrorEvent { code, after_frames, quote_prompt } if after_frames == sent_frames => {
                Some(self.injected(code, quote_prompt))
            }
            Effect::Eof { after_frames, end_body } if after_frames == sent_frames => {
                Some(Ending::Cut { end_body, next: Next::Close })
            }
            Effect::Reset { after_frames } if after_frames == sent_frames => {
                Some(Ending::Cut { end_body: false, next: Next::Reset })
            }
            _ => None,
        }))
    }
}
