//! A relay on a thread of its own, and both far ends of each stream. Moving a frame allocates nothing here.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use pingora_core::protocols::http::ServerSession;
use saltgate_core::{
    catalog::Endpoint,
    ids::RequestId,
    salt::Salt,
    time::UnixMs,
    usage::{Finish, Outcome, Progress},
};
use saltgate_net::{Channel, tls::Trust};
use saltgate_proxy::admission::Cutoff;
use saltgate_proxy::{
    relay::{Client, DriverChoice, Failure, Job, Lease, Metering, Origin, Relay, Settings},
    request::{Request, Stamp},
    socket::Socket,
};
use tokio::runtime::{Builder, Runtime};

const REQUEST: &str = r#"{"model":"m","prompt":"p","stream":true}"#;
const OPENING: &str = r#"data: {"choices":[{"index":0,"finish_reason":null,"text":"#;

/// What a stream's meter has seen, and what it is to do.
#[derive(Default)]
pub struct Meter {
    pub tokens: AtomicU32,
    pub is_finished: AtomicBool,
    pub is_revoked: AtomicBool,
    pub panics: AtomicBool,
    /// Keeps the thread that reads the stream's next frame from going on.
    pub holds: AtomicBool,
}

struct Tokens(Arc<Meter>);

impl Metering for Tokens {
    fn request_id(&self) -> RequestId {
        RequestId::at(UnixMs(0))
    }

    fn observe(&mut self, progress: Progress) {
        while self.0.holds.load(Relaxed) {
            std::thread::yield_now();
        }
        assert!(!self.0.panics.load(Relaxed), "this panic is the test's own");
        self.0.tokens.store(progress.completion, Relaxed);
    }

    fn cutoff(&self) -> Option<Cutoff> {
        self.0.is_revoked.load(Relaxed).then_some(Cutoff::KeyRevoked)
    }

    fn finish(self: Box<Self>, _: Outcome, _: Option<Finish>) {
        self.0.is_finished.store(true, Relaxed);
    }
}

struct Engine(SocketAddr, Origin);

impl Lease for Engine {
    fn address(&self) -> SocketAddr {
        self.0
    }

    fn origin(&self) -> &Origin {
        &self.1
    }

    fn failed(&mut self, _: Failure) {}
}

pub struct Rig {
    pub relay: Arc<Relay>,
    runtime: Runtime,
    listener: TcpListener,
}

/// One stream.
pub struct Line {
    pub client: TcpStream,
    pub engine: TcpStream,
    /// In every frame, with the frame's number, so that no two frames of any streams are alike.
    name: u32,
    relayed: u32,
    scratch: Vec<u8>,
    pub tokens: u32,
    pub meter: Arc<Meter>,
}

impl Rig {
    pub fn start() -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let settings =
            Settings { driver: DriverChoice::Pump, comment_interval_ms: 600_000, ..Settings::default() };
        let relay = runtime.block_on(async { Relay::start(&settings, Trust::default()) }).unwrap().into();
        Self { relay, runtime, listener: TcpListener::bind("127.0.0.1:0").unwrap() }
    }

    pub fn pumped_frames(&self) -> u64 {
        self.relay.counters().frames().into_iter().find(|(driver, _)| *driver == "pump").unwrap().1
    }

    /// Returns once the client has the first frame.
    pub fn open(&self) -> Line {
        let address = self.listener.local_addr().unwrap();
        let mut client = tuned(TcpStream::connect(address).unwrap());
        client.write_all(b"POST / HTTP/1.1\r\nhost: proxy\r\ncontent-length: 0\r\n\r\n").unwrap();
        let (accepted, relay, metered) = (self.accept(), self.relay.clone(), Arc::<Meter>::default());
        let meter = Box::new(Tokens(metered.clone()));
        self.runtime.spawn(async move {
            accepted.set_nonblocking(true).unwrap();
            let stream = Socket(Channel::Left(tokio::net::TcpStream::from_std(accepted).unwrap()));
            let mut session = ServerSession::new_http1(Box::new(stream));
            session.read_request().await.unwrap();
            let request = Request::parse(Endpoint::Completions, REQUEST.into()).unwrap().into();
            let stamp = Stamp { model: "m", max_tokens: 1, salt: &Salt::random(), priority: 0 };
            let mut engine = Some(Engine(address, Origin::of("http://engine").unwrap()));
            relay
                .serve(
                    Client::new(session, Vec::new()).await,
                    Job {
                        meter,
                        request,
                        stamp,
                        prices: Default::default(),
                        padding: false,
                        body_guard: None,
                    },
                    || engine.take(),
                )
                .await;
        });

        let mut line = Line {
            client,
            engine: self.accept(),
            name: rand::random(),
            relayed: 0,
            scratch: Vec::with_capacity(4096),
            tokens: 0,
            meter: metered,
        };
        line.engine.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n").unwrap();
        line.emit(1, None);
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            line.client.read_exact(&mut byte).unwrap();
            head.extend(byte);
        }
        line.expect(1);
        line
    }

    fn accept(&self) -> TcpStream {
        tuned(self.listener.accept().unwrap().0)
    }
}

fn tuned(socket: TcpStream) -> TcpStream {
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    socket
}

impl Line {
    /// The engine sends frames, in two writes if there is a `cut`.
    pub fn emit(&mut self, frames: usize, cut: Option<usize>) {
        self.scratch.clear();
        for _ in 0..frames {
            self.tokens += 1;
            let (usage, tokens) = (r#","usage":{"prompt_tokens":1,"completion_tokens":"#, self.tokens);
            let (size, name) = (OPENING.len() + usage.len() + 30, self.name);
            write!(
                self.scratch,
                "{size:x}\r\n{OPENING}\"{name:08x}{tokens:8}\"}}]{usage}{tokens:6}}}}}\n\n\r\n"
            )
            .unwrap();
        }
        let (first, second) = self.scratch.split_at(cut.unwrap_or(0));
        self.engine.write_all(first).unwrap();
        self.engine.write_all(second).unwrap();
    }

    /// The client reads frames, which must have lost their usage and nothing else.
    pub fn expect(&mut self, frames: usize) {
        for _ in 0..frames {
            assert!(self.next_is_own(), "frame {} of a stream is not its own", self.relayed);
        }
    }

    /// Reads as much as one frame would take, and says whether that was this stream's next.
    pub fn next_is_own(&mut self) -> bool {
        const SIZE: usize = OPENING.len() + 23;
        let (mut frame, mut expected, name) = ([0; SIZE + 6], [0; SIZE + 6], self.name);
        self.relayed += 1;
        write!(&mut expected[..], "{SIZE:x}\r\n{OPENING}\"{name:08x}{:8}\"}}]}}\n\n\r\n", self.relayed)
            .unwrap();
        let is_read = self.client.read_exact(&mut frame).is_ok();
        self.scratch.clear();
        self.scratch.extend(frame);
        is_read && frame == expected
    }

    /// Reads this stream's own frames to their end, and returns all that follows them.
    pub fn read_to_end(&mut self) -> String {
        while self.next_is_own() {}
        let _ = self.client.read_to_end(&mut self.scratch);
        String::from_utf8_lossy(&self.scratch).into_owned()
    }
}
