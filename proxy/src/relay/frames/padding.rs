//! Padding against traffic analysis: a stream's tokens are joined into few events, each of a fixed size.
//!
//! Padding each token's event alone would still show how many tokens came in each tick.

use std::ops::Range;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rand::RngCore;
use smallvec::SmallVec;

use super::Framing;
use crate::json::Scanner;

/// The smallest size of an event's data. Each further class is twice the one before.
const LEAST_BYTES: usize = 1024;
const FIELD: &[u8] = br#","obfuscation":""#;
const CLOSING: &[u8] = br#""}"#;
/// More than this goes out before its tick.
const MAX_HELD_BYTES: usize = 256 << 10;
/// How far back an event looks for the last one of its choice.
const MAX_CHOICES: usize = 128;

/// Random, so that compression on the way does not undo it.
fn noise(len: usize, out: &mut Vec<u8>) {
    let mut bytes = vec![0; len];
    rand::rng().fill_bytes(&mut bytes);
    out.extend_from_slice(&URL_SAFE_NO_PAD.encode(bytes).as_bytes()[..len]);
}

/// Brings a JSON object that has a member to its size class, less the `taken_bytes` of what goes with it.
pub fn pad(json: &mut Vec<u8>, taken_bytes: usize) {
    json.truncate(json.trim_ascii_end().len() - 1);
    json.extend_from_slice(FIELD);
    let least = json.len() + CLOSING.len() + taken_bytes;
    noise(least.next_power_of_two().max(LEAST_BYTES) - least, json);
    json.extend_from_slice(CLOSING);
}

pub fn fill(framing: Framing, queue: &mut Vec<u8>) {
    let mut data = Vec::new();
    noise(LEAST_BYTES, &mut data);
    framing.long_comment(&data, queue);
}

/// Where two events of one choice may differ and still be joined.
#[derive(Default)]
struct Layout {
    choice: Option<u32>,
    /// In order: the inside of each string that a client appends, marked true, and the running usage.
    holes: SmallVec<[(Range<usize>, bool); 2]>,
    /// Whether the choice says more than its text.
    has_more: bool,
}

struct Held {
    /// The latest of the events that it joins.
    json: Vec<u8>,
    layout: Layout,
    /// For each hole that is text, that of the earlier events.
    earlier: SmallVec<[Vec<u8>; 2]>,
}

#[derive(Default)]
pub struct Batch {
    held: Vec<Held>,
    bytes: usize,
}

impl Batch {
    /// Returns whether it now holds too much to wait for its tick.
    pub fn push(&mut self, json: Vec<u8>) -> bool {
        let layout = Layout::of(&json).unwrap_or(Layout { has_more: true, ..Layout::default() });
        let mut recent = self.held.iter_mut().rev().take(MAX_CHOICES);
        match recent.find(|held| held.layout.choice.is_none() || held.layout.choice == layout.choice) {
            Some(held) if held.continues_with(&json, &layout) => {
                for ((span, _), text) in
                    held.layout.holes.iter().zip(&mut held.earlier).filter(|((_, is_text), _)| *is_text)
                {
                    text.extend_from_slice(&held.json[span.clone()]);
                }
                self.bytes += layout
                    .holes
                    .iter()
                    .filter(|(_, is_text)| *is_text)
                    .map(|(span, _)| span.len())
                    .sum::<usize>();
                (held.json, held.layout) = (json, layout);
            }
            _ => {
                self.bytes += json.len().max(LEAST_BYTES);
                self.held.push(Held {
                    earlier: layout.holes.iter().map(|_| Vec::new()).collect(),
                    json,
                    layout,
                });
            }
        }
        self.bytes > MAX_HELD_BYTES
    }

    /// The events that it has joined.
    pub fn take(&mut self) -> impl Iterator<Item = Vec<u8>> + use<> {
        std::mem::take(self).held.into_iter().map(|Held { json, layout, earlier }| {
            let (mut event, mut at) = (Vec::with_capacity(LEAST_BYTES), 0);
            for ((span, _), text) in layout.holes.iter().zip(earlier) {
                event.extend_from_slice(&json[std::mem::replace(&mut at, span.start)..span.start]);
                event.extend(text);
            }
            event.extend_from_slice(&json[at..]);
            event
        })
    }
}

impl Held {
    fn continues_with(&self, json: &[u8], layout: &Layout) -> bool {
        !(self.layout.has_more || layout.has_more)
            && self.layout.around_holes(&self.json).eq(layout.around_holes(json))
    }
}

impl Layout {
    /// None for what is not shaped like a chunk.
    fn of(json: &[u8]) -> Option<Self> {
        let (mut layout, scanner) = (Self::default(), &mut Scanner::new(str::from_utf8(json).ok()?));
        members(scanner, |scanner, name| match name {
            "choices" => layout.only_element(scanner, true),
            _ => {
                let (start, value) = (scanner.mark(), scanner.value().ok()?);
                match name {
                    "usage" => layout.holes.push((start..start + value.len(), false)),
                    "id" | "object" | "created" | "model" | "system_fingerprint" | "service_tier" => {}
                    _ => layout.has_more = true,
                }
                Some(())
            }
        })?;
        Some(layout)
    }

    fn only_element(&mut self, scanner: &mut Scanner<'_>, is_choice: bool) -> Option<()> {
        scanner.expect("[").ok()?;
        if scanner.eat("]") {
            self.has_more |= is_choice;
            return Some(());
        }
        self.part(scanner, is_choice)?;
        scanner.expect("]").ok()
    }

    /// A choice, or an object within one.
    fn part(&mut self, scanner: &mut Scanner<'_>, is_choice: bool) -> Option<()> {
        members(scanner, |scanner, name| match name {
            "delta" | "function" if scanner.peek() == b'{' => self.part(scanner, false),
            "tool_calls" if !is_choice => self.only_element(scanner, false),
            _ => {
                let (start, value) = (scanner.mark(), scanner.value().ok()?);
                match name {
                    "index" if is_choice => self.choice = Some(value.parse().ok()?),
                    "index" => {}
                    "text" | "content" | "reasoning" | "reasoning_content" | "arguments"
                        if value.starts_with('"') =>
                    {
                        self.holes.push((start + 1..start + value.len() - 1, true));
                    }
                    _ => self.has_more = true,
                }
                Some(())
            }
        })
    }

    fn around_holes<'a>(&'a self, json: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let starts = [0].into_iter().chain(self.holes.iter().map(|(span, _)| span.end));
        let ends = self.holes.iter().map(|(span, _)| span.start).chain([json.len()]);
        starts.zip(ends).map(|(start, end)| &json[start..end])
    }
}

/// Calls `member` at each value that is not null.
fn members(
    scanner: &mut Scanner<'_>,
    mut member: impl FnMut(&mut Scanner<'_>, &str) -> Option<()>,
) -> Option<()> {
    scanner.expect("{").ok()?;
    let mut first = true;
    while scanner.next("}", std::mem::take(&mut first)).ok()? {
        let name = scanner.name().ok()?;
        if !scanner.eat("null") {
            member(scanner, &name)?;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests;
