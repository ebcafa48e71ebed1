//! The frame processor beside a plain reading of the whole stream with `serde_json`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use saltgate_core::{
    money::Prices,
    usage::{Progress, Tariff},
};
use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, value::RawValue};

use super::split;
use crate::{
    json::MAX_DEPTH,
    relay::{
        fault::{Complaint, Fault},
        frames::{Frames, Framing, Shape},
        wire::Body,
    },
};

#[derive(Debug, PartialEq)]
struct Relayed {
    events: Vec<Value>,
    progress: Progress,
    verdict: Result<(), Fault>,
}

/// The first byte chooses the request's shape, and the next two the reads. The rest is the stream.
pub fn check(input: &[u8]) {
    let Some((&[choice, ref steps @ ..], stream)) = input.split_first_chunk::<3>() else { return };
    let bit = |index: u8| choice >> index & 1 == 1;
    let (prompts, n) = (1 + u32::from(bit(0)), 1 + u32::from(bit(1)));
    let shape = Shape {
        prompts,
        n,
        final_usage: bit(2),
        running_usage: bit(2) && bit(3),
        padding: false,
        tariff: Tariff { prices: Prices::FREE, fanout: 1, max_tokens: 1 },
    };
    let expected = Reference::default().relay(shape, stream);
    assert_eq!(relay(shape, Body::UntilClose, true, [stream].into_iter()), expected);
    assert_eq!(relay(shape, Body::UntilClose, bit(4), split(stream, steps)), expected);

    let chunk = |piece: &[u8]| [format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat();
    let chunked: Vec<_> = split(stream, &steps[..1]).flat_map(chunk).collect();
    assert_eq!(relay(shape, Body::Size(None), bit(4), split(&chunked, &steps[1..])), expected);
}

fn relay<'a>(shape: Shape, body: Body, in_place: bool, reads: impl Iterator<Item = &'a [u8]>) -> Relayed {
    let framing = if body == Body::UntilClose { Framing::Bare } else { Framing::Chunked };
    let (mut frames, mut output) = (Frames::new(body, shape, None, framing, usize::MAX), Vec::new());
    for read in reads {
        let (mut buffer, mut queue) = (read.to_vec(), Vec::new());
        let written = frames.feed(&mut buffer, in_place, &mut queue);
        output.extend([&buffer[..written], &queue].concat());
    }
    frames.close();
    let (mut events, mut rest) = (Vec::new(), str::from_utf8(&output).unwrap());
    while !rest.is_empty() {
        let size = (framing == Framing::Chunked).then(|| rest.split_once("\r\n").unwrap());
        let (event, after) = size.map_or(rest, |(_, rest)| rest).split_once("\n\n").unwrap();
        assert!(
            !event.contains(['\r', '\n'])
                && size.is_none_or(|(size, _)| size == format!("{:x}", event.len() + 2))
        );
        events.push(serde_json::from_str(event.strip_prefix("data: ").unwrap()).unwrap());
        rest = if size.is_some() { after.strip_prefix("\r\n").unwrap() } else { after };
    }
    Relayed { events, progress: frames.progress(), verdict: frames.verdict().unwrap().clone() }
}

/// The data of each finished event, as the HTML standard defines it.
fn data_of(stream: &[u8]) -> Vec<Vec<u8>> {
    let is_second_half = |at: usize| at > 0 && stream[at - 1..=at] == *b"\r\n";
    let stream: Vec<_> = (0..stream.len()).filter(|&at| !is_second_half(at)).map(|at| stream[at]).collect();
    let mut lines: Vec<_> = stream.split(|byte| matches!(byte, b'\r' | b'\n')).collect();
    lines.pop();
    let mut events: Vec<_> = lines.split(|line| line.is_empty()).collect();
    events.pop();
    let data = |lines: &[&[u8]]| {
        Vec::from_iter(lines.iter().filter_map(|line| line.strip_prefix(b"data:"))).join(&b'\n')
    };
    events.into_iter().map(data).collect()
}

/// An object's members in order, repeats included.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> de::Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: de::MapAccess<'a>>(self, mut map: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Self)
    }
}

/// The values of `names`, none of which may be repeated. Every other member must be within the depth.
fn pick<'a, const N: usize>(json: &'a str, names: [&str; N]) -> Option<[Option<&'a str>; N]> {
    let mut picked = [None; N];
    for (name, value) in serde_json::from_str::<Members>(json).ok()?.0 {
        match names.iter().position(|&wanted| wanted == name) {
            Some(index) => picked[index].replace(value.get()).is_none().then_some(())?,
            None => drop(plain(value.get())?),
        }
    }
    Some(picked)
}

/// The depth is measured on the text, since a `Value` drops the first of two members of one name.
fn plain(json: &str) -> Option<Value> {
    fn fits(json: &str, room: usize) -> bool {
        let inner = match json.as_bytes()[0] {
            b'{' => serde_json::from_str(json)
                .map(|Members(all)| all.into_iter().map(|(_, value)| value).collect()),
            b'[' => serde_json::from_str::<Vec<&RawValue>>(json),
            _ => return true,
        };
        room > 0 && inner.is_ok_and(|inner| inner.iter().all(|value| fits(value.get(), room - 1)))
    }
    serde_json::from_str(json).ok().filter(|_| fits(json, MAX_DEPTH))
}

/// Applies `read` to a member that is there and not null.
fn optional<'a, T>(json: Option<&'a str>, read: impl FnOnce(&'a str) -> Option<T>) -> Option<Option<T>> {
    json.filter(|&json| json != "null").map_or(Some(None), |json| read(json).map(Some))
}

fn count(json: &str) -> Option<u32> {
    plain(json)
        .filter(|_| json.bytes().all(|byte| byte.is_ascii_digit()))
        .map(|_| json.parse().unwrap_or(u32::MAX))
}

fn usage(json: &str) -> Option<Progress> {
    let [prompt, completion, details] =
        pick(json, ["prompt_tokens", "completion_tokens", "prompt_tokens_details"])?;
    let cached =
        optional(details, |details| optional(pick(details, ["cached_tokens"])?[0], count))?.flatten();
    let (prompt, completion) =
        (optional(prompt, count)?.unwrap_or(0), optional(completion, count)?.unwrap_or(0));
    Some(Progress { prompt, prompt_complete: true, cached, completion })
}

/// Each one's index, and whether it has finished.
fn choices(json: &str) -> Option<Vec<(u32, bool)>> {
    let choice = |choice: &RawValue| {
        let [index, reason] = pick(choice.get(), ["index", "finish_reason"])?;
        Some((
            index.map_or(Some(0), count)?,
            optional(reason, plain)?.is_some_and(|reason| reason.is_string()),
        ))
    };
    serde_json::from_str::<Vec<&RawValue>>(json).ok()?.into_iter().map(choice).collect()
}

#[derive(Default)]
struct Reference {
    events: Vec<Value>,
    finished: BTreeSet<u32>,
    /// By prompt, and by choice.
    prompts: BTreeMap<u32, u32>,
    completions: BTreeMap<u32, u32>,
    cached: Option<u32>,
    totals: Option<Progress>,
}

impl Reference {
    fn relay(mut self, shape: Shape, stream: &[u8]) -> Relayed {
        let verdict = data_of(stream).iter().find_map(|data| self.event(shape, data.trim_ascii()));
        let verdict = verdict.unwrap_or_else(|| whole(self.all_finished(shape) && self.totals.is_some()));
        let sum =
            |counts: &BTreeMap<_, u32>| counts.values().fold(0u32, |sum, &count| sum.saturating_add(count));
        let running = Progress {
            prompt: sum(&self.prompts),
            prompt_complete: self.prompts.len() == shape.prompts as usize,
            completion: sum(&self.completions),
            cached: None,
        };
        Relayed {
            events: self.events,
            progress: Progress { cached: self.cached, ..self.totals.unwrap_or(running) },
            verdict,
        }
    }

    fn all_finished(&self, shape: Shape) -> bool {
        (0..shape.prompts * shape.n).all(|index| self.finished.contains(&index))
    }

    /// The verdict, if this event ends the stream.
    fn event(&mut self, shape: Shape, data: &[u8]) -> Option<Result<(), Fault>> {
        match data {
            b"" => None,
            b"[DONE]" => Some(whole(self.all_finished(shape) || self.totals.is_some())),
            _ => self.frame(shape, data).map_or(Some(Err(Fault::Garbled)), |frame| frame.err().map(Err)),
        }
    }

    /// None if it cannot be read.
    fn frame(&mut self, shape: Shape, data: &[u8]) -> Option<Result<(), Fault>> {
        let [counts, listed, error] = pick(str::from_utf8(data).ok()?, ["usage", "choices", "error"])?;
        let (counts, listed) = (optional(counts, usage)?, optional(listed, choices)?);
        if optional(error, plain)?.is_some() {
            return Some(Err(Fault::Engine(Complaint::read(None, data))));
        }
        let first = listed.as_ref()?.first().map(|&(index, _)| index);
        first.is_none_or(|index| index < shape.prompts * shape.n).then_some(())?;
        self.finished.extend(listed?.into_iter().filter_map(|(index, finished)| finished.then_some(index)));
        match (first, counts) {
            (None, Some(counts)) => {
                (self.totals, self.cached) = (Some(counts), counts.cached.or(self.cached))
            }
            (Some(index), Some(counts)) if self.totals.is_none() => {
                self.prompts.entry(index / shape.n).or_insert(counts.prompt);
                let completion = self.completions.entry(index).or_default();
                (*completion, self.cached) =
                    (counts.completion.max(*completion), counts.cached.or(self.cached));
            }
            _ => {}
        }
        let mut event: Value = serde_json::from_slice(data).ok()?;
        if first.is_some() && !shape.running_usage {
            event.as_object_mut()?.shift_remove("usage");
        } else if first.is_none() && counts.is_some() {
            event["usage"]["cost"] = 0.into();
        }
        self.events.extend((first.is_some() || shape.final_usage).then_some(event));
        Some(Ok(()))
    }
}

fn whole(is_complete: bool) -> Result<(), Fault> {
    if is_complete { Ok(()) } else { Err(Fault::BrokeOff) }
}
