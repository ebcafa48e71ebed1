//! One attempt at one engine: from the connection to a stream's first event, or to the end of a whole reply.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use saltgate_core::ids::RequestId;

use super::{
    Shared,
    engine::{self, Origin},
    fault::{Complaint, Fault},
    frames::{Frames, Framing, Shape, Whole},
    wire::{Body, Head, HeadReader},
};
use crate::{
    dialect::Translator,
    request::Request,
    socket::{Socket, is_shortage},
};

/// An error's body beyond this is not worth reading: its status says enough.
const MAX_ERROR_BYTES: usize = 1 << 20;

/// A request as every engine gets it.
pub struct Order<'a> {
    pub id: RequestId,
    pub request: Arc<Request>,
    /// What follows the request's own fields in the body.
    pub closing: Vec<u8>,
    pub model: &'a str,
    pub shape: Shape,
    /// None unless the reply is streamed.
    pub stream: Option<Framing>,
}

impl Order<'_> {
    fn translator(&self) -> Option<Translator> {
        Translator::of(&self.request, self.id, self.model)
    }
}

pub enum Answer {
    Whole(Whole),
    Stream(Opened),
}

/// A stream whose first event has come.
pub struct Opened {
    pub socket: Socket,
    pub keep_alive: bool,
    pub frames: Frames,
    pub output: Vec<u8>,
}

pub async fn attempt(
    shared: &Shared,
    address: SocketAddr,
    origin: &Origin,
    order: &Order<'_>,
) -> Result<Answer, Fault> {
    let mut pooled = shared.pool.take(address, origin, Instant::now());
    loop {
        let reused = pooled.is_some();
        let mut socket = match pooled.take() {
            Some(socket) => socket,
            None => {
                let timeout = Duration::from_millis(shared.settings.connect_timeout_ms);
                // Boxed, or every open stream would carry room for a handshake.
                Box::pin(engine::connect(address, origin, &shared.trust, timeout)).await.map_err(|error| {
                    if is_shortage(&error) {
                        shared.pool.clear();
                        return Fault::Shortage;
                    }
                    tracing::warn!(engine = origin.host, %error, "cannot connect to an engine");
                    Fault::Unreachable
                })?
            }
        };
        // An engine may answer and close before it has read everything, so a failed write is not the verdict.
        let sent = engine::send(&mut socket, origin, order).await.is_ok();
        let mut reader = Reader { shared, order, heard: false, state: State::Head(HeadReader::default()) };
        let read = reader.run(&mut socket).await;
        if reused && !reader.heard {
            // The engine closed the idle connection as the request was on its way.
            shared.counters.count_retry();
            continue;
        }
        read?;
        return match reader.state {
            State::Head(_) => Err(Fault::BrokeOff),
            State::Stream { keep_alive, frames, output } => {
                Ok(Answer::Stream(Opened { socket, keep_alive: keep_alive && sent, frames, output }))
            }
            State::Whole { head, json } => {
                if head.keep_alive && head.body == Body::Complete && sent {
                    shared.pool.put(address, origin, socket, Instant::now());
                }
                match head.status {
                    200 => Whole::read(json, order.shape.tariff, order.translator()).map(Answer::Whole),
                    status => Err(Fault::Engine(Complaint::read(Some(status), &json))),
                }
            }
        };
    }
}

struct Reader<'a> {
    shared: &'a Shared,
    order: &'a Order<'a>,
    heard: bool,
    state: State,
}

enum State {
    Head(HeadReader),
    Stream { keep_alive: bool, frames: Frames, output: Vec<u8> },
    Whole { head: Head, json: Vec<u8> },
}

impl Reader<'_> {
    async fn run(&mut self, socket: &mut Socket) -> Result<(), Fault> {
        while let Some(enough) = socket.receive(|bytes| self.take(bytes)).await {
            if enough? {
                return Ok(());
            }
        }
        match &self.state {
            State::Whole { head, .. } if head.body == Body::UntilClose || head.status != 200 => Ok(()),
            _ => Err(Fault::BrokeOff),
        }
    }

    /// Whether enough has come for an answer.
    fn take(&mut self, bytes: &mut [u8]) -> Result<bool, Fault> {
        self.heard = true;
        let settings = &self.shared.settings;
        match &mut self.state {
            State::Head(reader) => {
                let Some((head, len)) = reader.feed(bytes)? else { return Ok(false) };
                self.state = match self.order.stream {
                    Some(framing) if head.status == 200 => State::Stream {
                        keep_alive: head.keep_alive,
                        frames: Frames::new(
                            head.body,
                            self.order.shape,
                            self.order.translator(),
                            framing,
                            settings.event_limit_bytes,
                        ),
                        output: Vec::with_capacity(bytes.len() - len),
                    },
                    _ => State::Whole { head, json: Vec::new() },
                };
                self.take(&mut bytes[len..])
            }
            State::Stream { frames, output, .. } => {
                frames.feed(bytes, false, output);
                frames.release(output);
                match frames.verdict() {
                    Some(Err(fault)) if output.is_empty() => Err(fault.clone()),
                    verdict => Ok(verdict.is_some() || !output.is_empty()),
                }
            }
            State::Whole { head, json } => {
                let mut at = 0;
                while let Some(content) = head.body.next(bytes, &mut at)? {
                    match json.len() + content.len() {
                        len if head.status == 200 && len > settings.reply_limit_bytes => {
                            return Err(Fault::ReplyTooLarge);
                        }
                        len if head.status != 200 && len > MAX_ERROR_BYTES => {
                            head.keep_alive = false;
                            return Ok(true);
                        }
                        _ => json.extend_from_slice(&bytes[content]),
                    }
                }
                head.keep_alive &= at == bytes.len();
                Ok(head.body == Body::Complete)
            }
        }
    }
}
