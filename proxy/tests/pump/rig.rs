//! A relay on a thread of its own, and both far ends of each stream. Moving a frame allocates nothing here.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use pingora_core::protocols::{http::ServerSession, l4};
use saltgate_core::{
    catalog::Endpoint,
    ids::RequestId,
    salt::Salt,
    time::UnixMs,
    usage::{Outcome, Progress},
};
use saltgate_proxy::{
    relay::{DriverChoice, Failure, Job, Lease, Metering, Relay, Settings},
    request::{Request, Stamp},
};
use tokio::runtime::{Builder, Runtime};

const REQUEST: &str = r#"{"model":"m","prompt":"p","stream":true}"#;
const OPENING: &str = r#"data: {"choices":[{"index":0,"text":"word","finish_reason":null}]"#;
const RELAYED: &[u8] =
    b"44\r\ndata: {\"choices\":[{\"index\":0,\"text\":\"word\",\"finish_reason\":null}]}\n\n\r\n";

struct Tokens(Arc<AtomicU32>);

impl Metering for Tokens {
    fn request_id(&self) -> RequestId {
        RequestId::at(UnixMs(0))
    }

    fn observe(&mut self, progress: Progress) {
        self.0.store(progress.completion, Relaxed);
    }

    fn is_revoked(&self) -> bool {
        false
    }

    fn finish(self: Box<Self>, _: Outcome) {}
}

struct Engine(SocketAddr);

impl Lease for Engine {
    fn address(&self) -> SocketAddr {
        self.0
    }

    fn host(&self) -> &str {
        "engine"
    }

    fn failed(&mut self, _: Failure) {}
}

pub struct Rig {
    relay: Arc<Relay>,
    runtime: Runtime,
    listener: TcpListener,
}

/// One stream.
pub struct Line {
    client: TcpStream,
    engine: TcpStream,
    scratch: Vec<u8>,
    pub tokens: u32,
    pub metered: Arc<AtomicU32>,
}

impl Rig {
    pub fn start() -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let settings =
            Settings { driver: DriverChoice::Pump, comment_interval_ms: 600_000, ..Settings::default() };
        let relay = runtime.block_on(async { Relay::start(&settings) }).unwrap().into();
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
        let (accepted, relay, metered) = (self.accept(), self.relay.clone(), Arc::<AtomicU32>::default());
        let meter = Box::new(Tokens(metered.clone()));
        self.runtime.spawn(async move {
            accepted.set_nonblocking(true).unwrap();
            let stream = l4::stream::Stream::from(tokio::net::TcpStream::from_std(accepted).unwrap());
            let mut session = ServerSession::new_http1(Box::new(stream));
            session.read_request().await.unwrap();
            let request = Request::parse(Endpoint::Completions, REQUEST.into()).unwrap().into();
            let stamp = Stamp { model: "m", max_tokens: 1, salt: &Salt::random(), priority: 0 };
            let mut engine = Some(Engine(address));
            relay.serve(session, Job { meter, request, stamp, headers: Vec::new() }, || engine.take()).await;
        });

        let mut line =
            Line { client, engine: self.accept(), scratch: Vec::with_capacity(4096), tokens: 0, metered };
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
            let size = OPENING.len() + usage.len() + 10;
            write!(self.scratch, "{size:x}\r\n{OPENING}{usage}{tokens:6}}}}}\n\n\r\n").unwrap();
        }
        let (first, second) = self.scratch.split_at(cut.unwrap_or(0));
        self.engine.write_all(first).unwrap();
        self.engine.write_all(second).unwrap();
    }

    /// The client reads frames, which must have lost their usage and nothing else.
    pub fn expect(&mut self, frames: usize) {
        for _ in 0..frames {
            let mut frame = [0; RELAYED.len()];
            self.client.read_exact(&mut frame).unwrap();
            assert_eq!(frame, RELAYED);
        }
    }
}
