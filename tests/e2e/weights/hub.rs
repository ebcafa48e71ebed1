//! A hub with one model, which answers as Hugging Face's does.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use saltgate_core::revision::Digest;
use serde_json::json;
use sha1::{Digest as _, Sha1};

use super::{CONFIG, WEIGHTS};

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Default)]
pub struct State {
    pub weights: Vec<u8>,
    pub config: String,
    /// No byte of the weights from here on is sent.
    pub breaks_at: Option<usize>,
    /// Where each request for the weights began.
    pub offsets: Vec<usize>,
    listed: String,
}

pub struct Hub {
    pub url: String,
    pub state: Arc<Mutex<State>>,
}

impl Hub {
    pub fn start(weights: Vec<u8>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, listed) =
            (format!("http://{}", listener.local_addr().unwrap()), Digest::of(&weights).to_string());
        let state =
            Arc::new(Mutex::new(State { weights, config: CONFIG.into(), listed, ..State::default() }));
        let own = state.clone();
        thread::spawn(move || {
            listener.incoming().for_each(|stream| answer(stream.unwrap(), &mut own.lock().unwrap()))
        });
        Self { url, state }
    }
}

fn answer(mut stream: TcpStream, state: &mut State) {
    let head = Vec::from_iter(
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
    );
    let offset =
        head.iter().find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-')?.parse().ok());
    let path = head[0].split(' ').nth(1).unwrap().replace(COMMIT, "COMMIT");
    let git_id = format!("{:x}", Sha1::digest(format!("blob {}\0{CONFIG}", CONFIG.len())));
    let large = |path| json!([{"type": "file", "path": path, "oid": "", "size": state.weights.len(), "lfs": {"oid": state.listed}}]);
    let next = |page| format!("link: </api/models/acme/tiny/tree/{COMMIT}?page={page}>; rel=\"next\"\r\n");
    let (status, header, body) = match path.as_str() {
        "/api/models/acme/tiny/revision/main" => {
            (200, String::new(), json!({"sha": COMMIT, "cardData": {"license": "llama3"}}).to_string())
        }
        "/api/models/acme/tiny/tree/COMMIT?recursive=true" => (
            200,
            next(2),
            json!([{"type": "file", "path": "config.json", "oid": git_id, "size": CONFIG.len()}]).to_string(),
        ),
        "/api/models/acme/tiny/tree/COMMIT?page=2" => (200, next(3), large("pytorch_model.bin").to_string()),
        "/api/models/acme/tiny/tree/COMMIT?page=3" => (200, String::new(), large(WEIGHTS).to_string()),
        "/acme/tiny/resolve/COMMIT/config.json" => (200, String::new(), state.config.clone()),
        "/acme/tiny/resolve/COMMIT/model.safetensors" => {
            let (from, all) = (offset.unwrap_or(0), state.weights.len());
            state.offsets.push(from);
            let status = if offset.is_some() { 206 } else { 200 };
            let _ = write!(
                stream,
                "HTTP/1.1 {status} OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                all - from
            );
            return drop(stream.write_all(&state.weights[from..state.breaks_at.unwrap_or(all).max(from)]));
        }
        _ => (404, String::new(), String::new()),
    };
    let _ = write!(
        stream,
        "HTTP/1.1 {status} OK\r\nconnection: close\r\n{header}content-length: {}\r\n\r\n{body}",
        body.len()
    );
}
