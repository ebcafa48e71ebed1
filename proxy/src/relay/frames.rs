//! The frame processor: an engine's stream goes in, and the client's stream and the counts come out.
//!
//! It has no socket and reads no clock. Its output and its counts depend on the bytes alone, never on how
//! they were split, and it takes time in proportion to them.

mod events;
mod output;
mod padding;
mod scan;
mod tally;
#[cfg(test)]
mod tests;

use std::ops::Range;

use saltgate_core::usage::Progress;

use self::{
    events::{Data, Splitter},
    padding::Batch,
    tally::Tally,
};
pub use self::{output::Framing, padding::pad};
use super::{
    fault::{Complaint, Fault},
    wire::Body,
};
use crate::request::Request;

/// What of a request bears on its stream.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub prompts: u32,
    pub n: u32,
    pub final_usage: bool,
    pub running_usage: bool,
    pub padding: bool,
}

impl Shape {
    pub fn of(request: &Request, padding: bool) -> Self {
        Self {
            prompts: request.prompts(),
            n: request.n(),
            final_usage: request.include_usage(),
            running_usage: request.continuous_usage(),
            padding,
        }
    }
}

/// The counts of a reply that is not streamed.
pub fn whole_reply_usage(json: &[u8]) -> Result<Progress, Fault> {
    let found = scan::scan(json, drop).ok_or(Fault::Garbled)?;
    if found.error {
        return Err(Fault::Engine(Complaint::read(None, json)));
    }
    let scan::Usage { prompt, completion, cached } = found.usage.ok_or(Fault::Garbled)?;
    Ok(Progress { prompt, prompt_complete: true, cached, completion })
}

pub struct Frames {
    body: Body,
    splitter: Splitter,
    judge: Judge,
    framing: Framing,
    /// Holds a padded stream's events until they are released.
    batch: Option<Box<Batch>>,
    /// Whether the engine sent nothing but one well-framed body.
    tidy: bool,
}

/// Decides what becomes of each event, and how the stream ends.
struct Judge {
    shape: Shape,
    tally: Tally,
    events: u64,
    verdict: Option<Result<(), Fault>>,
}

impl Frames {
    pub fn new(body: Body, shape: Shape, framing: Framing, event_limit_bytes: usize) -> Self {
        let judge = Judge { shape, tally: Tally::new(shape.prompts, shape.n), events: 0, verdict: None };
        let batch = shape.padding.then(Box::default);
        Self { body, splitter: Splitter::new(event_limit_bytes), judge, framing, batch, tidy: true }
    }

    /// Takes the next bytes of the engine's body. The client is owed the first so many bytes of `buffer`
    /// as this returns, and then `queue`.
    ///
    /// With `in_place`, and while the queue is empty, events are rewritten where they lie. Only one that
    /// began in an earlier read, or that would grow, goes to the queue.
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
                let Some(kept) = self.judge.event(source, span)? else { continue };
                if let Some(batch) = &mut self.batch {
                    batch.push(kept.map(|part| &source[part]), self.framing, queue);
                    continue;
                }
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
        if let Some(batch) = &mut self.batch {
            batch.release(self.framing, queue);
        }
    }

    /// Queues what looks like one padded event from outside, and is none.
    pub fn fill(&self, queue: &mut Vec<u8>) {
        padding::fill(self.framing, queue);
    }

    pub fn is_padded(&self) -> bool {
        self.batch.is_some()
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
    /// The two parts of `source[span]` that the client gets, if it gets any.
    fn event(&mut self, source: &[u8], span: Range<usize>) -> Result<Option<[Range<usize>; 2]>, Fault> {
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
        self.events += 1;
        match (found.choice, found.usage) {
            (Some(index), Some(usage)) => self.tally.count(index, usage),
            (None, Some(usage)) => self.tally.total(usage),
            (_, None) => {}
        }
        let cut = match found.choice {
            None if !self.shape.final_usage => return Ok(None),
            Some(_) if !self.shape.running_usage => found.usage_span,
            _ => 0..0,
        };
        Ok(Some([start..start + cut.start, start + cut.end..start + json.len()]))
    }

    /// Without `[DONE]`, only a stream that lacks nothing else is complete.
    fn end_of_input(&mut self) {
        let complete = self.tally.all_finished() && self.tally.has_totals();
        self.verdict.get_or_insert(if complete { Ok(()) } else { Err(Fault::BrokeOff) });
    }
}
