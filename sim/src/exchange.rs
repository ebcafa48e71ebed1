//! One inference request's side of the wire, and its place in the engine's books.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use monoio::time::sleep;
use serde_json::Value;

use crate::engine::{Engine, unix_ms};
use crate::error::EngineError;
use crate::faults::Step;
use crate::request::Endpoint;
use crate::routes::Next;
use crate::socket::Socket;
use crate::watch::{Account, State};
use crate::{frames, http};

/// Events that are ready together go out in one write, up to this size.
const MAX_UNSENT_BYTES: usize = 64 << 10;

const DONE: &[u8] = b"data: [DONE]\n\n";

pub enum Ending {
    Done,
    Whole(Value),
    /// An event if the stream has started, and otherwise a status.
    Error(EngineError),
    Cut {
        end_body: bool,
        next: Next,
    },
    Scripted(Next),
}

/// Dropping it before its end means that the client left.
pub struct Exchange<'a> {
    engine: &'a Engine,
    socket: &'a Socket,
    endpoint: Endpoint,
    account: Rc<Cell<Account>>,
    started: Instant,
    streaming: bool,
    unsent: Vec<u8>,
}

impl<'a> Exchange<'a> {
    pub fn open(engine: &'a Engine, socket: &'a Socket, endpoint: Endpoint, id: &str) -> Self {
        let account =
            Rc::new(Cell::new(Account { seen: 1, started_unix_ms: unix_ms(), ..Account::default() }));
        if engine.config.tally {
            engine.tally.borrow_mut().insert(id, &account);
        }
        engine.open.update(|open| open + 1);
        Self {
            engine,
            socket,
            endpoint,
            account,
            started: Instant::now(),
            streaming: false,
            unsent: Vec::new(),
        }
    }

    pub fn count_prompt(&self, prompt_tokens: u64, cached_tokens: u64) {
        self.account.update(|account| Account { prompt_tokens, cached_tokens, ..account });
        self.engine.metrics.prompt_tokens.inc_by(prompt_tokens);
    }

    pub fn count_completion(&self, completion_tokens: u64) {
        let before = self.account.replace(Account { completion_tokens, ..self.account.get() });
        let added = completion_tokens - before.completion_tokens;
        if before.completion_tokens == 0 && added > 0 {
            self.engine.metrics.first_token_s.observe(self.started.elapsed().as_secs_f64());
        }
        self.engine.metrics.generation_tokens.inc_by(added);
    }

    pub fn start_stream(&mut self) {
        self.streaming = true;
        self.unsent.extend_from_slice(http::stream_head(self.engine.config.frontend));
    }

    /// Does nothing for a reply that is not streamed.
    pub async fn send_event(&mut self, event: &[u8]) -> io::Result<()> {
        if self.streaming {
            http::push_chunk(&mut self.unsent, event)?;
        }
        if self.unsent.len() >= MAX_UNSENT_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.socket.send(&self.unsent).await?;
        self.unsent.clear();
        Ok(())
    }

    /// Sends what is ready, then nothing for that long, or until a release.
    pub async fn stay_silent(&mut self, ms: Option<u32>) -> io::Result<()> {
        self.flush().await?;
        match ms {
            Some(ms) => sleep(Duration::from_millis(ms.into())).await,
            None => self.engine.gate.wait(self.socket.number).await,
        }
        Ok(())
    }

    pub async fn wait_out_pause(&mut self) -> io::Result<()> {
        self.flush().await?;
        if self.engine.gate.is_paused() {
            self.engine.gate.wait(self.socket.number).await;
        }
        Ok(())
    }

    pub async fn play(&mut self, steps: &[Step]) -> io::Result<Ending> {
        for step in steps {
            match step {
                Step::StreamHead => self.start_stream(),
                Step::Chunk(data) => {
                    self.wait_out_pause().await?;
                    http::push_chunk(&mut self.unsent, data.bytes())?;
                }
                Step::Raw(data) => self.unsent.extend_from_slice(data.bytes()),
                Step::SleepMs(ms) => self.stay_silent(Some(*ms)).await?,
                Step::Hold => self.stay_silent(None).await?,
                Step::EndBody => self.unsent.extend_from_slice(http::LAST_CHUNK),
                Step::Close => return Ok(Ending::Scripted(Next::Close)),
                Step::Reset => return Ok(Ending::Scripted(Next::Reset)),
            }
            self.flush().await?;
        }
        Ok(Ending::Scripted(Next::KeepOpen))
    }

    pub async fn end(&mut self, ending: Ending) -> io::Result<Next> {
        let frontend = self.engine.config.frontend;
        let json =
            |status, body: &Value| http::response(frontend, status, http::JSON, body.to_string().as_bytes());
        let (state, next) = match ending {
            Ending::Done => {
                self.end_stream()?;
                (State::Finished, Next::KeepOpen)
            }
            Ending::Whole(body) => {
                self.unsent = json(200, &body);
                (State::Finished, Next::KeepOpen)
            }
            Ending::Error(error) if self.streaming => {
                let event = frames::error_event(&error, self.endpoint, frontend);
                http::push_chunk(&mut self.unsent, event.as_bytes())?;
                self.end_stream()?;
                (State::Failed, Next::KeepOpen)
            }
            Ending::Error(error) => {
                self.unsent = json(error.code, &error.to_json());
                (State::Failed, Next::KeepOpen)
            }
            Ending::Cut { end_body, next } => {
                if end_body && self.streaming {
                    self.unsent.extend_from_slice(http::LAST_CHUNK);
                }
                (State::Failed, next)
            }
            Ending::Scripted(Next::KeepOpen) => (State::Finished, Next::KeepOpen),
            Ending::Scripted(next) => (State::Failed, next),
        };
        self.flush().await?;
        self.account.update(|account| Account { state, ..account });
        Ok(next)
    }

    fn end_stream(&mut self) -> io::Result<()> {
        http::push_chunk(&mut self.unsent, DONE)?;
        self.unsent.extend_from_slice(http::LAST_CHUNK);
        Ok(())
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        let mut account = self.account.get();
        match account.state {
            State::Open => account.state = State::Aborted,
            State::Finished => self.engine.metrics.request_s.observe(self.started.elapsed().as_secs_f64()),
            State::Aborted | State::Failed => {}
        }
        self.account.set(Account { ended_unix_ms: Some(unix_ms()), ..account });
        self.engine.open.update(|open| open - 1);
    }
}
