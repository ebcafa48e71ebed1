//! A reply that is not streamed: its counts, and what the client gets of it.

use saltgate_core::usage::{Finish, Progress, Tariff};

use super::{bill, cost_member, scan};
use crate::{
    dialect::{Chunk, Translator},
    relay::fault::{Complaint, Fault},
};

pub struct Whole {
    pub json: Vec<u8>,
    pub usage: Progress,
    pub finish: Option<Finish>,
}

impl Whole {
    pub fn read(mut json: Vec<u8>, tariff: Tariff, translator: Option<Translator>) -> Result<Self, Fault> {
        let found = scan::scan(&json, drop).ok_or(Fault::Garbled)?;
        if found.error {
            return Err(Fault::Engine(Complaint::read(None, &json)));
        }
        let scan::Usage { prompt, completion, cached } = found.usage.ok_or(Fault::Garbled)?;
        let usage = Progress { prompt, prompt_complete: true, cached, completion };
        let (bill, end) = (bill(tariff, usage), found.usage_end);
        match translator {
            Some(translator) => {
                json = translator.whole(Chunk::read(&json, &mut 0)?, bill).into();
            }
            None => drop(json.splice(end..end, cost_member(&json[..end], bill).into_bytes())),
        }
        Ok(Self { json, usage, finish: found.finish })
    }
}
