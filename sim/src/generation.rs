//! One request's generation, as a sequence of events. It has no socket and reads no clock.

use std::ops::Range;
use std::rc::Rc;

use crate::config::Frontend;
use crate::prompt::Prompt;
use crate::reply::Reply;
use crate::request::{Endpoint, Params};

pub enum Event<'a> {
    /// Every unfinished choice is about to gain a token, which takes time.
    Step,
    /// A token that sends no frame, because its text is held back.
    Withheld,
    Role {
        index: usize,
        prompt_tokens: u64,
    },
    Delta(Delta<'a>),
    Finished,
}

/// What one choice has produced since its last frame.
pub struct Delta<'a> {
    pub index: usize,
    pub text: &'a str,
    /// Positions in the reply. The end is the choice's count of tokens so far.
    pub tokens: Range<u64>,
    pub prompt_tokens: u64,
    pub finish: Option<Finish<'a>>,
    /// No frame follows for any choice.
    pub is_last: bool,
}

#[derive(Clone, Copy)]
pub struct Finish<'a> {
    pub reason: &'static str,
    /// The stop string that was met.
    pub stop: Option<&'a str>,
}

struct Choice<'a> {
    prompt_tokens: u64,
    limit_tokens: u64,
    generated_tokens: u64,
    reported_tokens: u64,
    /// Sent ahead of the first text.
    echo: String,
    /// Generated and not yet sent: it may be the start of a stop string.
    pending: String,
    has_role: bool,
    finish: Option<Finish<'a>>,
    closed: bool,
}

pub struct Generation<'a> {
    params: &'a Params,
    reply: Rc<Reply>,
    frontend: Frontend,
    choices: Vec<Choice<'a>>,
    open_choices: usize,
    /// The next choice to advance in this step.
    cursor: usize,
    roles_sent: usize,
    holdback_chars: usize,
    completion_tokens: u64,
    text: String,
}

impl<'a> Generation<'a> {
    pub fn new(
        params: &'a Params,
        prompts: &[Prompt],
        reply: Rc<Reply>,
        frontend: Frontend,
        context_tokens: u32,
    ) -> Self {
        let choice = |prompt: &Prompt| {
            let prompt_tokens = prompt.tokens.len() as u64;
            let room_tokens = u64::from(context_tokens) - prompt_tokens;
            Choice {
                prompt_tokens,
                limit_tokens: params.max_tokens.unwrap_or(u64::MAX).min(room_tokens),
                generated_tokens: 0,
                reported_tokens: 0,
                echo: if params.echo { prompt.echo() } else { String::new() },
                pending: String::new(),
                has_role: params.endpoint == Endpoint::Completions,
                finish: None,
                closed: false,
            }
        };
        let choices: Vec<_> =
            prompts.iter().flat_map(|prompt| std::iter::repeat_n(prompt, params.n)).map(choice).collect();
        Self {
            params,
            reply,
            frontend,
            open_choices: choices.len(),
            cursor: choices.len(),
            choices,
            roles_sent: 0,
            holdback_chars: params.stops.iter().map(|stop| stop.chars().count() - 1).max().unwrap_or(0),
            completion_tokens: 0,
            text: String::new(),
        }
    }

    /// Over all choices, sent or not.
    pub fn completion_tokens(&self) -> u64 {
        self.completion_tokens
    }

    pub fn advance(&mut self) -> Event<'_> {
        if self.open_choices == 0 {
            return Event::Finished;
        }
        while self.choices.get(self.cursor).is_some_and(|choice| choice.closed) {
            self.cursor += 1;
        }
        let index = self.cursor;
        if index == self.choices.len() {
            self.cursor = 0;
            return Event::Step;
        }
        // The Python frontend opens every choice at once, and the Rust one each before its first text.
        let roles_due = if self.frontend == Frontend::Python { self.choices.len() } else { index + 1 };
        if self.roles_sent < roles_due && !self.choices[self.roles_sent].has_role {
            let (index, choice) = (self.roles_sent, &mut self.choices[self.roles_sent]);
            choice.has_role = true;
            self.roles_sent += 1;
            return Event::Role { index, prompt_tokens: choice.prompt_tokens };
        }
        if self.choices[index].finish.is_none() {
            self.generate(index);
        }
        self.report(index)
    }

    fn generate(&mut self, index: usize) {
        let (params, choice) = (self.params, &mut self.choices[index]);
        let position = choice.generated_tokens;
        choice.generated_tokens += 1;
        self.completion_tokens += 1;
        let may_stop = position >= params.min_tokens;
        if may_stop && !params.ignore_eos && position >= self.reply.length_tokens() {
            let reason = self.reply.call.as_ref().map_or("stop", |call| call.finish_reason);
            choice.finish = Some(Finish { reason, stop: None });
            return;
        }
        // An echo with a limit of 0 still costs one token, which is not shown.
        if choice.limit_tokens > 0 {
            choice.pending.push_str(self.reply.token(position));
        }
        let found = params.stops.iter().filter_map(|stop| Some((choice.pending.find(stop)?, stop))).min();
        if let Some((start, stop)) = found.filter(|_| may_stop) {
            choice.pending.truncate(start);
            choice.finish = Some(Finish { reason: "stop", stop: Some(stop) });
        } else if choice.generated_tokens >= choice.limit_tokens {
            choice.finish = Some(Finish { reason: "length", stop: None });
        }
    }

    fn report(&mut self, index: usize) -> Event<'_> {
        let choice = &mut self.choices[index];
        let tokens = choice.reported_tokens..choice.generated_tokens;
        let ended = choice.finish.is_some();
        let due = ended || tokens.start == 0 || tokens.end - tokens.start >= self.params.stream_interval;
        let sendable_bytes = match self.holdback_chars.checked_sub(1) {
            Some(skip) if !ended => choice.pending.char_indices().rev().nth(skip).map_or(0, |(at, _)| at),
            _ => choice.pending.len(),
        };
        let sends_empty_frames =
            self.frontend == Frontend::Python && self.params.endpoint == Endpoint::Completions;
        let names_call = self.reply.call.is_some() && tokens.start == 0;
        if !(due && (ended || sendable_bytes > 0 || sends_empty_frames || names_call)) {
            self.cursor += 1;
            return Event::Withheld;
        }
        self.text.clear();
        self.text.push_str(&std::mem::take(&mut choice.echo));
        self.text.push_str(choice.pending.drain(..sendable_bytes).as_str());
        choice.reported_tokens = tokens.end;
        // The Rust frontend gives the finish reason a frame of its own, so the choice comes round again.
        let finish = choice.finish.filter(|_| self.frontend == Frontend::Python || self.text.is_empty());
        if finish.is_some() {
            choice.closed = true;
            self.open_choices -= 1;
        }
        if !ended {
            self.cursor += 1;
        }
        let (prompt_tokens, is_last) = (choice.prompt_tokens, self.open_choices == 0);
        Event::Delta(Delta { index, text: &self.text, tokens, prompt_tokens, finish, is_last })
    }
}
