//! As much HTTP/1.1 as an engine needs.

use std::io::{self, Write};

use httparse::Status;

use crate::config::Frontend;
use crate::socket::Socket;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 100;
const MAX_BODY_BYTES: usize = 64 << 20;

pub const JSON: &str = "application/json";
pub const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

pub struct Request {
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub keep_alive: bool,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    fn header_is(&self, name: &str, value: &str) -> bool {
        self.header(name).is_some_and(|found| found.eq_ignore_ascii_case(value))
    }
}

pub enum ReadError {
    Gone,
    /// To be answered with this status and reason, and then closed.
    Refused(u16, &'static str),
}

impl From<io::Error> for ReadError {
    fn from(_: io::Error) -> Self {
        Self::Gone
    }
}

const MALFORMED: ReadError = ReadError::Refused(400, "Invalid HTTP request received.");
const TOO_LARGE: ReadError = ReadError::Refused(413, "A request body is at most 64 MiB.");

pub async fn read_request(socket: &Socket) -> Result<Request, ReadError> {
    let mut request = read_until(socket, parse_head).await?;
    let length = match request.header("content-length") {
        Some(length) => length.parse().map_err(|_| MALFORMED)?,
        None => 0,
    };
    if length > MAX_BODY_BYTES {
        return Err(TOO_LARGE);
    }
    if request.header_is("expect", "100-continue") {
        socket.send(b"HTTP/1.1 100 Continue\r\n\r\n").await?;
    }
    if request.header_is("transfer-encoding", "chunked") {
        read_chunks(socket, &mut request.body).await?;
    } else {
        read_exactly(socket, length, &mut request.body).await?;
    }
    Ok(request)
}

/// A value and the bytes it took, or `None` if more must arrive.
type Parsed<T> = Result<Option<(T, usize)>, ReadError>;

async fn read_until<T>(socket: &Socket, parse: fn(&[u8]) -> Parsed<T>) -> Result<T, ReadError> {
    loop {
        let parsed = parse(&socket.input.borrow())?;
        if let Some((value, length)) = parsed {
            socket.input.borrow_mut().drain(..length);
            return Ok(value);
        }
        if socket.input.borrow().len() > MAX_HEAD_BYTES {
            return Err(MALFORMED);
        }
        socket.fill().await?;
    }
}

fn parse_head(input: &[u8]) -> Parsed<Request> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let Status::Complete(length) = head.parse(input).map_err(|_| MALFORMED)? else { return Ok(None) };
    let owned = |header: &httparse::Header| {
        (header.name.to_ascii_lowercase(), String::from_utf8_lossy(header.value).into_owned())
    };
    let mut request = Request {
        method: head.method.unwrap_or_default().to_owned(),
        target: head.path.unwrap_or_default().to_owned(),
        headers: head.headers.iter().map(owned).collect(),
        body: Vec::new(),
        keep_alive: head.version == Some(1),
    };
    request.keep_alive &= !request.header_is("connection", "close");
    Ok(Some((request, length)))
}

async fn read_chunks(socket: &Socket, body: &mut Vec<u8>) -> Result<(), ReadError> {
    loop {
        let size = read_until(socket, |input| match httparse::parse_chunk_size(input) {
            Ok(Status::Complete((length, size))) => Ok(Some((size, length))),
            Ok(Status::Partial) => Ok(None),
            Err(_) => Err(MALFORMED),
        })
        .await?;
        if size > (MAX_BODY_BYTES - body.len()) as u64 {
            return Err(TOO_LARGE);
        }
        read_exactly(socket, size as usize, body).await?;
        read_until(socket, |input| match input {
            [b'\r', b'\n', ..] => Ok(Some(((), 2))),
            [] | [b'\r'] => Ok(None),
            _ => Err(MALFORMED),
        })
        .await?;
        if size == 0 {
            return Ok(());
        }
    }
}

async fn read_exactly(socket: &Socket, mut left: usize, body: &mut Vec<u8>) -> io::Result<()> {
    loop {
        let count = left.min(socket.input.borrow().len());
        body.extend(socket.input.borrow_mut().drain(..count));
        left -= count;
        if left == 0 {
            return Ok(());
        }
        socket.fill().await?;
    }
}

/// A whole response. An empty body has no type.
pub fn response(frontend: Frontend, status: u16, content_type: &str, body: &[u8]) -> Vec<u8> {
    let reason = match status {
        200 => "OK",
        204 => "No Content",
        400 => "Bad Request",
        404 => "Not Found",
        405 => "Method Not Allowed",
        500 => "Internal Server Error",
        503 => "Service Unavailable",
        _ => "Error",
    };
    let mut head = format!("HTTP/1.1 {status} {reason}\r\n");
    if frontend == Frontend::Python {
        head += "server: uvicorn\r\nvary: Origin\r\n";
    }
    if status != 204 {
        head += &format!("content-length: {}\r\n", body.len());
    }
    if !body.is_empty() {
        head += &format!("content-type: {content_type}\r\n");
    }
    [head.as_bytes(), b"\r\n", body].concat()
}

pub fn stream_head(frontend: Frontend) -> &'static [u8] {
    match frontend {
        Frontend::Python => {
            b"HTTP/1.1 200 OK\r\nserver: uvicorn\r\ncontent-type: text/event-stream; charset=utf-8\r\n\
              vary: Origin\r\ntransfer-encoding: chunked\r\n\r\n"
        }
        Frontend::Rust => {
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream; charset=utf-8\r\n\
              cache-control: no-cache\r\ntransfer-encoding: chunked\r\n\r\n"
        }
    }
}

pub fn push_chunk(out: &mut Vec<u8>, data: &[u8]) -> io::Result<()> {
    write!(out, "{:x}\r\n", data.len())?;
    out.extend_from_slice(data);
    out.extend_from_slice(b"\r\n");
    Ok(())
}
