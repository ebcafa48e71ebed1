//! Adds up the running counts of a stream's choices.

use saltgate_core::usage::Progress;
use smallvec::{SmallVec, smallvec};

use super::scan::Usage;

#[derive(Clone, Copy, Default)]
struct Choice {
    completion: u32,
    finished: bool,
    /// Set on the first choice of a prompt, once any choice of that prompt has given its length.
    prompt_counted: bool,
}

pub struct Tally {
    /// At prompt index × n + choice. Most streams have one, which then costs no further cache miss.
    choices: SmallVec<[Choice; 1]>,
    n: usize,
    uncounted_prompts: u32,
    unfinished: usize,
    has_totals: bool,
    progress: Progress,
}

impl Tally {
    pub fn new(prompts: u32, n: u32) -> Self {
        let fanout = prompts as usize * n as usize;
        Self {
            choices: smallvec![Choice::default(); fanout],
            n: n as usize,
            uncounted_prompts: prompts,
            unfinished: fanout,
            has_totals: false,
            progress: Progress::default(),
        }
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }

    pub fn has_choice(&self, index: u32) -> bool {
        (index as usize) < self.choices.len()
    }

    pub fn has_totals(&self) -> bool {
        self.has_totals
    }

    pub fn all_finished(&self) -> bool {
        self.unfinished == 0
    }

    pub fn finish(&mut self, index: u32) {
        if let Some(choice) = self.choices.get_mut(index as usize) {
            self.unfinished -= usize::from(!std::mem::replace(&mut choice.finished, true));
        }
    }

    /// `usage` counts one choice and its own prompt.
    pub fn count(&mut self, index: u32, usage: Usage) {
        let (index, progress) = (index as usize, &mut self.progress);
        let Some(choice) = self.choices.get_mut(index).filter(|_| !self.has_totals) else { return };
        progress.completion =
            progress.completion.saturating_add(usage.completion.saturating_sub(choice.completion));
        choice.completion = choice.completion.max(usage.completion);
        progress.cached = usage.cached.or(progress.cached);
        if self.uncounted_prompts > 0
            && !std::mem::replace(&mut self.choices[index - index % self.n].prompt_counted, true)
        {
            progress.prompt = progress.prompt.saturating_add(usage.prompt);
            self.uncounted_prompts -= 1;
            progress.prompt_complete = self.uncounted_prompts == 0;
        }
    }

    /// `usage` counts the whole request.
    pub fn total(&mut self, usage: Usage) {
        self.has_totals = true;
        let Usage { prompt, completion, cached } = usage;
        self.progress =
            Progress { prompt, prompt_complete: true, cached: cached.or(self.progress.cached), completion };
    }
}
