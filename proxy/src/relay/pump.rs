//! The driver for plaintext HTTP/1 streams: one io_uring on one thread beside each worker.
//!
//! Frames are edited in the buffer that the kernel filled, and sent from there. One system call submits the
//! sends of a whole batch and waits for the next.

mod buffers;
mod reactor;
mod ring;
mod slot;

use std::{
    io,
    net::TcpStream,
    sync::{Arc, mpsc},
    thread::JoinHandle,
};

use parking_lot::Mutex;
use saltgate_net::Channel;
use tokio::sync::oneshot;

use self::{reactor::Reactor, ring::Bell};
use super::{Counters, flow::Flow};
use crate::socket::Socket;

/// A stream on its way to the pump or back. Whoever holds it owns both sockets, so neither can be closed,
/// and its descriptor reused, under the other's hands.
struct Cargo {
    flow: Box<Flow>,
    /// Stays known to the worker's runtime, which nothing that the pump does with it wakes.
    client: Box<Socket>,
    engine: Option<TcpStream>,
}

struct Arrival {
    cargo: Cargo,
    back: oneshot::Sender<Cargo>,
}

#[derive(Default)]
struct Mail {
    /// Each is an admitted request, so the tenants' limits bound them.
    arrivals: Vec<Arrival>,
    stopping: bool,
    /// Nothing more may arrive.
    closed: bool,
}

struct Inbox {
    mail: Mutex<Mail>,
    bell: Bell,
}

pub struct Pump {
    inbox: Arc<Inbox>,
    thread: Option<JoinHandle<()>>,
}

impl Pump {
    pub fn start(counters: Arc<Counters>) -> io::Result<Self> {
        let inbox = Arc::new(Inbox { mail: Mutex::default(), bell: Bell::new()? });
        let (started, outcome) = mpsc::channel();
        let theirs = inbox.clone();
        // A ring serves only the thread that made it.
        let thread =
            std::thread::Builder::new().name("saltgate-pump".to_owned()).spawn(
                move || match Reactor::new(theirs, counters) {
                    Ok(reactor) => {
                        let _ = started.send(Ok(()));
                        reactor.run();
                    }
                    Err(error) => drop(started.send(Err(error))),
                },
            )?;
        outcome.recv().map_err(io::Error::other)??;
        Ok(Self { inbox, thread: Some(thread) })
    }

    /// Runs a stream whose client is owed nothing to its end, and puts back the sockets that are left.
    ///
    /// If the pump's thread has failed, the stream comes back untouched, or None if it was lost with it.
    pub async fn carry(
        &self,
        mut flow: Box<Flow>,
        client: &mut Option<Box<Socket>>,
        engine: &mut Option<Socket>,
    ) -> Option<Box<Flow>> {
        let (back, returned) = oneshot::channel();
        let first = {
            // Left with the runtime, the engine's socket would wake it for every frame.
            let socket = match engine.take() {
                Some(Socket(Channel::Left(socket))) => socket.into_std().ok(),
                _ => None,
            };
            if socket.is_none() {
                flow.engine_closed();
            }
            let cargo = Cargo { flow, client: client.take()?, engine: socket };
            let mut mail = self.inbox.mail.lock();
            if mail.closed {
                drop(back.send(cargo));
            } else {
                mail.arrivals.push(Arrival { cargo, back });
            }
            mail.arrivals.len() == 1
        };
        if first {
            self.inbox.bell.ring();
        }
        let Cargo { mut flow, client: stream, engine: socket } = returned.await.ok()?;
        *client = Some(stream);
        let socket = socket.and_then(|socket| tokio::net::TcpStream::from_std(socket).ok());
        *engine = socket.map(|socket| Socket(Channel::Left(socket)));
        if engine.is_none() {
            flow.engine_closed();
        }
        Some(flow)
    }

    /// Ends every stream with an error event.
    pub fn stop(&self) {
        self.inbox.mail.lock().stopping = true;
        self.inbox.bell.ring();
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.inbox.mail.lock().closed = true;
        self.stop();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
