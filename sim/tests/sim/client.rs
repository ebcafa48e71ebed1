//! A client that shows exactly what came over the wire.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use saltgate_sim::{Config, Pace, Running, Server};
use serde_json::{Value, json};

pub const CHAT: &str = "/v1/chat/completions";
pub const COMPLETIONS: &str = "/v1/completions";
const DEADLINE: Duration = Duration::from_secs(60);

pub struct Sim(pub Running);

impl Sim {
    pub fn start() -> Self {
        Self::with(Config { pace: Pace::Instant, tally: true, log_requests: true, ..Config::default() })
    }

    pub fn with(config: Config) -> Self {
        Self(Server::bind(config).unwrap().spawn())
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.0.addr()).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream
    }

    /// Sends a request, after which the simulator closes the connection.
    pub fn begin(&self, method_and_path: &str, headers: &str, body: &str) -> TcpStream {
        let mut stream = self.connect();
        stream
            .write_all(request(method_and_path, &format!("{headers}Connection: close\r\n"), body).as_bytes())
            .unwrap();
        stream
    }

    pub fn call(&self, method_and_path: &str) -> Reply {
        Reply::read(self.begin(method_and_path, "", ""))
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        Reply::read(self.begin(&format!("POST {path}"), "", &body.to_string()))
    }

    pub fn fault(&self, fault: Value) {
        let reply = self.post("/sim/faults", &fault);
        assert_eq!(reply.status, 204, "{}", reply.body);
    }

    pub fn await_state(&self, open: u64, held: u64) {
        let started = Instant::now();
        while self.call("GET /sim/state").json() != json!({"open": open, "held": held}) {
            assert!(started.elapsed() < DEADLINE, "never reached {open} open and {held} held");
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

pub fn request(method_and_path: &str, headers: &str, body: &str) -> String {
    format!(
        "{method_and_path} HTTP/1.1\r\nHost: sim\r\n{headers}Content-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// A chat request with these fields added.
pub fn chat(fields: Value) -> Value {
    let mut body = json!({"messages": [{"role": "user", "content": "Hello"}]});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

pub fn streamed(mut body: Value) -> Value {
    body["stream"] = json!(true);
    body["stream_options"] = json!({"include_usage": true, "continuous_usage_stats": true});
    body
}

#[derive(Debug, Default)]
pub struct Reply {
    /// 0 if nothing came.
    pub status: u16,
    pub headers: Vec<String>,
    pub body: String,
    pub last_chunk_came: bool,
    pub was_reset: bool,
}

impl Reply {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        let error = stream.read_to_end(&mut bytes).err().map(|error| error.kind());
        assert!(matches!(error, None | Some(ErrorKind::ConnectionReset)), "{error:?}");
        let mut reply = Self { was_reset: error.is_some(), ..Self::default() };
        let text = String::from_utf8(bytes).unwrap();
        let Some((head, mut rest)) = text.split_once("\r\n\r\n") else { return reply };
        reply.status = head[9..12].parse().unwrap();
        reply.headers = head.lines().skip(1).map(str::to_owned).collect();
        if !head.contains("transfer-encoding: chunked") {
            return Self { body: rest.to_owned(), ..reply };
        }
        while let Some((size, after)) = rest.split_once("\r\n") {
            let size = usize::from_str_radix(size, 16).unwrap();
            reply.body.push_str(&after[..size]);
            reply.last_chunk_came = size == 0;
            rest = &after[size + 2..];
        }
        reply
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    pub fn events(&self) -> Vec<Value> {
        events(&self.body)
    }
}

/// `[DONE]` becomes that string.
pub fn events(body: &str) -> Vec<Value> {
    let parse = |data| if data == "[DONE]" { json!(data) } else { serde_json::from_str(data).unwrap() };
    body.split_terminator("\n\n").map(|event| parse(event.strip_prefix("data: ").unwrap())).collect()
}
