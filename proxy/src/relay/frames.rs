//! The frame processor: an engine's stream goes in, and the client's stream and the counts come out.
//!
//! It has no socket and reads no clock. Its output and its counts depend on the bytes alone, never on how
//! they were split, and it takes time in proportion to them.

mod events;
mod output;
mod padding;
mod rewriter;
mod scan;
mod tally;
#[cfg(test)]
pub(crate) mod tests;
mod whole;

use std::ops::Range;

use saltgate_core::usage::{Finish, Progress, Tariff};

use self::{
    events::{Data, Splitter},
    rewriter::Rewriter,
    tally::Tally,
};
pub use self::{output::Framing, padding::pad, rewriter::named, whole::Whole};
use super::{
    fault::{Complaint, Fault},
    wire::Body,
};
use crate::{
    dialect::{Bill, Translator},
    request::Request,
};

/// What of a request bears on its stream.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub prompts: u32,
    pub n: u32,
    pub final_usage: bool,
    pub running_usage: bool,
    pub padding: bool,
    pub tariff: Tariff,
}

impl Shape {
    pub fn of(request: &Request, padding: bool, tariff: Tariff) -> Self {
        Self {
            prompts: request.prompts(),
            n: request.n(),
            final_usage: request.include_usage(),
            running_usage: request.continuous_usage(),
            padding,
            tariff,
        }
    }
}

fn bill(tariff: Tariff, progress: Progress) -> Bill {
    Bill {
        tokens: progress.tokens(),
        cost: progress.prompt_complete.then(|| tariff.charge(progress.tokens())),
    }
}

/// What goes between `before` and the closing brace of `usage`.
fn cost_member(before: &[u8], bill: Bill) -> String {
    let cost = bill.cost_json();
    format!("{}\"cost\":{cost}", if before.trim_ascii_end().ends_with(b"{") { "" } else { "," })
}

pub struct Frames {
    body: Body,
    splitter: Splitter,
    judge: Judge,
    framing: Framing,
    rewriter: Option<Box<Rewriter>>,
    /// Whether the engine sent nothing but one well-framed body.
    tidy: bool,
}

/// Decides what becomes of each event, and how the stream ends.
struct Judge {
    shape: Shape,
    tally: Tally,
    events: u64,
    finish: Option<Finish>,
    verdict: Option<Result<(), Fault>>,
}

/// What the client gets of an event.
enum Kept {
    /// Two parts of its source.
    Parts([Range<usize>; 2]),
    /// The totals, with their cost.
    Priced(Vec<u8>),
}

impl Frames {
    pub fn new(
        body: Body,
        shape: Shape,
        translator: Option<Translator>,
        framing: Framing,
        event_limit_bytes: usize,
    ) -> Self {
        let judge = Judge {
            shape,
            tally: Tally::new(shape.prompts, shape.n),
            events: 0,
            finish: None,
            verdict: None,
        };
        let rewriter = Rewriter::new(shape.padding, translator, framing, event_limit_bytes);
        Self { body, splitter: Splitter::new(event_limit_bytes), judge, framing, rewriter, tidy: true }
    }

    /// Takes the next bytes of the engine's body. The client is owed the first so many bytes of `buffer`
    /// as this returns, and then `queue`.
    ///
    /// With `in_place`, and while the queue is empty, events are rewritten where they lie. Only one that
    /// began in an earlier read, or that would grow as the totals do, goes to the queue.
    pub fn feed(&mut self, buffer: &mut [u8], in_place: bool, queue: &mut Vec<u8>) -> usize {
        let mut written = 0;
        if let Err(fault) = self.relay(buffer, in_place, &mut written, queue) {
            self.tidy = false;
            self.judge.verdict.get_or_insert(Err(fault));
        } else if self.body == Body::Complete {
            self.judge.end_of_input();
        }
        written
    }

    fn relay(
        &mut self,
        buffer: &mut [u8],
        in_place: bool,
        written: &mut usize,
        queue: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let mut at = 0;
        while let Some(mut rest) = self.body.next(buffer, &mut at)? {
            while self.judge.verdict.is_none()
                && let Some(data) = self.splitter.next(buffer, &mut rest)?
            {
                let (source, span) = match &data {
                    Data::Input(span) => (&*buffer, span.clone()),
                    Data::Gathered => (self.splitter.gathered(), 0..self.splitter.gathered().len()),
                };
                let kept = match (self.judge.event(source, span)?, &mut self.rewriter) {
                    (Some(Kept::Parts(kept)), None) => kept,
                    (None, _) => continue,
                    (Some(Kept::Priced(json)), None) => {
                        self.framing.event([&json, b""], queue);
                        continue;
                    }
                    (Some(kept), Some(rewriter)) => {
                        let json = match kept {
                            Kept::Parts(parts) => parts.map(|part| &source[part]).concat(),
                            Kept::Priced(json) => json,
                        };
                        rewriter.push(json, self.judge.tally.progress(), queue)?;
                        continue;
                    }
                };
                if matches!(data, Data::Gathered) || !in_place || !queue.is_empty() {
                    self.framing.event(kept.map(|part| &source[part]), queue);
                    continue;
                }
                let read = if rest.is_empty() { at } else { rest.start };
                match self.framing.event_in_place(buffer, &kept, *written..read) {
                    Some(end) => *written = end,
                    None => self.framing.event(kept.map(|part| &buffer[part]), queue),
                }
            }
        }
        self.tidy &= at == buffer.len();
        Ok(())
    }

    /// Queues the events that a padded stream has held back.
    pub fn release(&mut self, queue: &mut Vec<u8>) {
        if let Some(rewriter) = &mut self.rewriter {
            rewriter.release(self.judge.tally.progress(), queue);
        }
    }

    /// Queues the last events, and the end of the body if the stream has succeeded.
    pub fn end(&mut self, ending: &Result<(), Fault>, queue: &mut Vec<u8>) {
        self.release(queue);
        let ending = ending.as_ref().map(|()| bill(self.judge.shape.tariff, self.progress()));
        let is_translated = self.rewriter.as_mut().is_some_and(|rewriter| rewriter.end(ending, queue));
        match ending {
            Ok(_) => {
                queue.extend_from_slice(if is_translated { self.framing.end() } else { self.framing.done() })
            }
            Err(_) if is_translated => {}
            Err(fault) => self.framing.event([&fault.body(None), b""], queue),
        }
    }

    /// Queues what looks like one padded event from outside, and is none.
    pub fn fill(&self, queue: &mut Vec<u8>) {
        padding::fill(self.framing, queue);
    }

    pub fn is_padded(&self) -> bool {
        self.rewriter.as_ref().is_some_and(|rewriter| rewriter.is_padded())
    }

    /// The engine's connection has ended.
    pub fn close(&mut self) {
        self.tidy = false;
        self.judge.end_of_input();
    }

    /// How the engine's stream ended, once it has. The event that says so is not in the output.
    pub fn verdict(&self) -> Option<&Result<(), Fault>> {
        self.judge.verdict.as_ref()
    }

    /// Frames so far, whether relayed or withheld. Comments, errors and `[DONE]` are not frames.
    pub fn events(&self) -> u64 {
        self.judge.events
    }

    pub fn progress(&self) -> Progress {
        self.judge.tally.progress()
    }

    pub fn finish(&self) -> Option<Finish> {
        self.judge.finish
    }

    pub fn framing(&self) -> Framing {
        self.framing
    }

    /// Whether the body has been read to its end, so that the connection could carry another request.
    /// None while it may yet be.
    pub fn left_connection_clean(&self) -> Option<bool> {
        (!self.tidy || self.body == Body::Complete).then_some(self.tidy)
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        self.splitter.shrink_to(bytes);
    }
}

impl Judge {
    fn event(&mut self, source: &[u8], span: Range<usize>) -> Result<Option<Kept>, Fault> {
        let start = span.end - source[span.clone()].trim_ascii_start().len();
        let json = source[start..span.end].trim_ascii_end();
        if json.is_empty() {
            return Ok(None);
        }
        if json == b"[DONE]" {
            let complete = self.tally.all_finished() || self.tally.has_totals();
            self.verdict = Some(if complete { Ok(()) } else { Err(Fault::BrokeOff) });
            return Ok(None);
        }
        let found = scan::scan(json, |index| self.tally.finish(index)).ok_or(Fault::Garbled)?;
        if found.error {
            self.verdict = Some(Err(Fault::Engine(Complaint::read(None, json))));
            return Ok(None);
        }
        // Anything else without choices, such as a flat error object, would read as success to a client.
        if !found.has_choices || found.choice.is_some_and(|index| !self.tally.has_choice(index)) {
            return Err(Fault::Garbled);
        }
        (self.events, self.finish) = (self.events + 1, found.finish.or(self.finish));
        match (found.choice, found.usage) {
            (Some(index), Some(usage)) => self.tally.count(index, usage),
            (None, Some(usage)) => self.tally.total(usage),
            (_, None) => {}
        }
        let cut = match found.choice {
            None if !self.shape.final_usage => return Ok(None),
            None if found.usage.is_some() => {
                let (before, after) = json.split_at(found.usage_end);
                let cost = cost_member(before, bill(self.shape.tariff, self.tally.progress()));
                return Ok(Some(Kept::Priced([before, cost.as_bytes(), after].concat())));
            }
            Some(_) if !self.shape.running_usage => found.usage_span,
            _ => 0..0,
        };
        Ok(Some(Kept::Parts([start..start + cut.start, start + cut.end..start + json.len()])))
    }

    /// Without `[DONE]`, only a stream that lacks nothing else is complete.
    fn end_of_input(&mut self) {
        let complete = self.tally.all_finished() && self.tally.has_totals();
        self.verdict.get_or_insert(if complete { Ok(()) } else { Err(Fault::BrokeOff) });
    }
}
