//! How long a frame takes from the engine to a client. The engine writes its clock into the frames of a few
//! more streams, each of which has a thread that does nothing but wait for them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, ensure};
use rustls::{ClientConnection, StreamOwned};
use saltgate_loadgen::Server;
use saltgate_net::tls;
use serde_json::{Value, json};

use crate::engine::Pace;
use crate::traffic::{Traffic, tokens_of};

const PROBES: u32 = 8;
/// Of a stream at 25 frames a second. The probes are spread over it.
const FRAME_PERIOD: Duration = Duration::from_millis(40);
const LEAST_FRAMES: usize = 100;

/// When a frame arrived, and how old it was.
pub type Arrival = (Instant, Duration);

pub fn probe(server: &Server, frames: u32, traffic: &Traffic) -> anyhow::Result<Vec<Arrival>> {
    thread::scope(|scope| {
        let start = |index| {
            scope.spawn(move || {
                thread::sleep(FRAME_PERIOD * index / PROBES);
                read_stream(server, frames, traffic)
            })
        };
        let probes: Vec<_> = (0..PROBES).map(start).collect();
        let arrivals = probes.into_iter().map(|probe| probe.join().expect("a probe does not panic"));
        Ok(arrivals.collect::<anyhow::Result<Vec<_>>>()?.concat())
    })
}

/// The median and the 99th percentile of those that arrived `within`.
pub fn percentiles_us(arrivals: &[Arrival], within: Range<Instant>) -> anyhow::Result<[f64; 2]> {
    let mut ages: Vec<_> =
        arrivals.iter().filter(|(at, _)| within.contains(at)).map(|(_, age)| age).collect();
    ensure!(ages.len() >= LEAST_FRAMES, "only {} frames were timed", ages.len());
    ages.sort_unstable();
    Ok([50, 99].map(|percent| ages[(ages.len() - 1) * percent / 100].as_secs_f64() * 1e6))
}

fn read_stream(server: &Server, frames: u32, traffic: &Traffic) -> anyhow::Result<Vec<Arrival>> {
    let body = json!({
        "model": server.model, "messages": [{"role": "user", "content": "What time is it?"}],
        "max_tokens": frames, "ignore_eos": true, "seed": Pace::Timed.seed(),
        "stream": true, "stream_options": {"include_usage": true},
    });
    let (url, body) = (server.locate("v1/chat/completions")?, body.to_string());
    let key = server.api_keys.first().map_or(String::new(), |key| format!("authorization: Bearer {key}\r\n"));
    let request = format!(
        "POST {} HTTP/1.1\r\nhost: {}\r\n{key}content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        url.path(),
        url.authority(),
        body.len()
    );
    let mut socket = TcpStream::connect(url.authority())?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(server.timeout))?;
    let reply: Box<dyn Read> = if let Some(ca_file) = &server.ca_file {
        let name = url.host_str().and_then(tls::server_name).context("the URL has no host")?;
        let session = ClientConnection::new(tls::client_config(tls::roots(Some(ca_file))?).into(), name)?;
        let mut stream = StreamOwned::new(session, socket);
        stream.write_all(request.as_bytes())?;
        Box::new(stream)
    } else {
        socket.write_all(request.as_bytes())?;
        Box::new(socket)
    };

    // Each event is small enough to come in a chunk of its own, so the chunks' sizes are only other lines.
    let (mut arrivals, mut lines) = (Vec::new(), BufReader::new(reply).lines());
    let status = lines.next().context("a probe got no reply")??;
    ensure!(status.contains(" 200"), "a probe got {status}");
    for line in lines {
        let (line, at, now) = (line?, Instant::now(), UNIX_EPOCH.elapsed()?);
        if line == "data: [DONE]" {
            return Ok(arrivals);
        }
        let Some(event) = line.strip_prefix("data: ") else { continue };
        let event: Value = serde_json::from_str(event)?;
        let sent_us =
            event["choices"][0]["delta"]["content"].as_str().and_then(|text| text.trim().parse().ok());
        arrivals.extend(sent_us.map(|sent_us| (at, now.saturating_sub(Duration::from_micros(sent_us)))));
        tokens_of(&event).inspect(|&tokens| traffic.add(tokens));
    }
    anyhow::bail!("a probe's stream was cut")
}
