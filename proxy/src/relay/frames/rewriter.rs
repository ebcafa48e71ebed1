//! The way out for events that cannot be edited where they lie: those that are padded, or translated.

use saltgate_core::usage::Progress;

use super::{
    Framing,
    padding::{self, Batch},
};
use crate::{
    dialect::{Bill, Chunk, Translator},
    relay::fault::Fault,
};

pub struct Rewriter {
    /// Holds a padded stream's events until they are released.
    batch: Option<Batch>,
    translator: Option<Translator>,
    framing: Framing,
    limit_bytes: usize,
    last_call: usize,
}

impl Rewriter {
    /// None if there is nothing to do. `limit_bytes` bounds what a translation holds.
    pub fn new(
        padding: bool,
        translator: Option<Translator>,
        framing: Framing,
        limit_bytes: usize,
    ) -> Option<Box<Self>> {
        let batch = padding.then(Batch::default);
        (padding || translator.is_some())
            .then(|| Box::new(Self { batch, translator, framing, limit_bytes, last_call: 0 }))
    }

    pub fn is_padded(&self) -> bool {
        self.batch.is_some()
    }

    pub fn push(&mut self, json: Vec<u8>, progress: Progress, queue: &mut Vec<u8>) -> Result<(), Fault> {
        if let Some(translator) = &mut self.translator {
            let chunk = Chunk::read(&json, &mut self.last_call)?;
            if translator.held_bytes() > self.limit_bytes {
                return Err(Fault::ReplyTooLarge);
            } else if self.batch.is_none() {
                translator.chunk(chunk, progress, &mut named(self.framing, false, queue));
                return Ok(());
            }
        }
        if self.batch.as_mut().is_some_and(|batch| batch.push(json)) {
            self.release(progress, queue);
        }
        Ok(())
    }

    pub fn release(&mut self, progress: Progress, queue: &mut Vec<u8>) {
        for mut json in self.batch.iter_mut().flat_map(Batch::take) {
            if let Some(translator) = &mut self.translator {
                let chunk: Chunk = serde_json::from_slice(&json).expect("it joins chunks that were read");
                translator.chunk(chunk, progress, &mut named(self.framing, true, queue));
            } else {
                padding::pad(&mut json, 0);
                self.framing.event([&json, b""], queue);
            }
        }
    }

    /// Queues a translated stream's last events. Returns whether it is one.
    pub fn end(&mut self, ending: Result<Bill, &Fault>, queue: &mut Vec<u8>) -> bool {
        let emit = &mut named(self.framing, self.batch.is_some(), queue);
        let ended = self.translator.as_mut().map(|translator| match ending {
            Ok(bill) => translator.end(bill, emit),
            Err(fault) => translator.fail(fault.status(), &fault.body(None), emit),
        });
        ended.is_some()
    }
}

/// Queues each event under its name. A padded one is as long as one without a name.
pub fn named(framing: Framing, is_padded: bool, queue: &mut Vec<u8>) -> impl FnMut(&'static str, String) {
    move |name, json| {
        let (line, mut json) = (["event: ", name, "\n"].concat(), json.into_bytes());
        if is_padded {
            padding::pad(&mut json, line.len());
        }
        framing.named_event(line.as_bytes(), &json, queue);
    }
}
