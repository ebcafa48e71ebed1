//! Requests to one server, each on a connection of its own.

use std::io::{self, Write};
use std::net::SocketAddr;

use serde_json::Value;

use super::{Connection, Reply};

pub const CHAT: &str = "/v1/chat/completions";
pub const COMPLETIONS: &str = "/v1/completions";

#[derive(Clone)]
pub struct Client {
    pub address: SocketAddr,
    headers: Vec<(String, String)>,
}

impl Client {
    /// `url` is `http://IP:PORT`; any path is dropped.
    #[track_caller]
    pub fn new(url: &str) -> Self {
        let address = url.split('/').nth(2).and_then(|address| address.parse().ok());
        let address = address.unwrap_or_else(|| panic!("{url} is not http://IP:PORT"));
        Self { address, headers: Vec::new() }.with_header("content-type", "application/json")
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn with_key(&self, key: &str) -> Self {
        self.with_header("authorization", &format!("Bearer {key}"))
    }

    /// Replaces any header of that name.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut client = self.without_header(name);
        client.headers.push((name.to_owned(), value.to_owned()));
        client
    }

    pub fn without_header(&self, name: &str) -> Self {
        let mut client = self.clone();
        client.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        client
    }

    #[track_caller]
    pub fn connect(&self) -> Connection {
        Connection::to(self.address)
    }

    /// A request's head, with `more` (whole lines) among its headers and no length.
    pub fn head(&self, method: &str, path: &str, more: &str) -> String {
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!("{method} {path} HTTP/1.1\r\nhost: {}\r\n{headers}{more}\r\n", self.address)
    }

    /// The bytes of a whole request.
    pub fn encode(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
        let length = format!("content-length: {}\r\n", body.as_ref().len());
        [self.head(method, path, &length).as_bytes(), body.as_ref()].concat()
    }

    /// Posts, and reads nothing yet.
    #[track_caller]
    pub fn open(&self, path: &str, body: &Value) -> Connection {
        let mut connection = self.connect();
        connection.send(self.encode("POST", path, body.to_string()));
        connection
    }

    /// An error if no head comes back, as from a server that is down.
    pub fn try_request(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> io::Result<Reply> {
        let mut connection = Connection::try_to(self.address)?;
        // A server may refuse a body and close before all of it is sent.
        let sent = connection.socket().write_all(&self.encode(method, path, body));
        if let Err(error) = connection.try_head() {
            return Err(sent.err().unwrap_or(error));
        }
        Ok(connection.reply())
    }

    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Reply {
        match self.try_request(method, path, body) {
            Ok(reply) => reply,
            Err(error) => panic!("{method} {}{path}: {error}", self.url()),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.request("GET", path, "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.request("POST", path, body.to_string())
    }
}
