//! Finds what the relay needs in an engine's JSON, in one pass and without allocating.
//!
//! It follows the structure, so text inside a string, or a name at another depth, never matches. A member that
//! it reads may not appear twice, since parsers differ on which of two counts.

use std::ops::Range;

use saltgate_core::usage::Finish;

use crate::json::Scanner;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub prompt: u32,
    pub completion: u32,
    pub cached: Option<u32>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub error: bool,
    pub has_choices: bool,
    /// The index of the first choice.
    pub choice: Option<u32>,
    pub usage: Option<Usage>,
    /// The member `usage` and one comma beside it. Empty when there is none.
    pub usage_span: Range<usize>,
    /// Where the closing brace of `usage` is.
    pub usage_end: usize,
    /// Of the last choice that has finished.
    pub finish: Option<Finish>,
}

/// Calls `finished` with the index of each choice that has a `finish_reason`. None for what is no object.
pub fn scan(json: &[u8], mut finished: impl FnMut(u32)) -> Option<Findings> {
    let mut scanner = Scanner::new(str::from_utf8(json).ok()?);
    let mut found = Findings::default();
    members(&mut scanner, ["usage", "choices", "error"], |scanner, name, start| {
        let is_null = scanner.eat("null");
        match name {
            "usage" => {
                found.usage = if is_null { None } else { Some(usage(scanner)?) };
                found.usage_end = scanner.since(0).len() - 1;
                let end = scanner.mark();
                found.usage_span = start..end + usize::from(json[start] != b',' && scanner.peek() == b',');
            }
            _ if is_null => {}
            "choices" => {
                found.has_choices = true;
                choices(scanner, |index, finish| {
                    found.choice.get_or_insert(index);
                    if finish.is_some() {
                        found.finish = finish;
                        finished(index);
                    }
                })?;
            }
            _ => found.error = scanner.value().map(|_| true).ok()?,
        }
        Some(())
    })?;
    scanner.finish().ok().map(|()| found)
}

fn choices(scanner: &mut Scanner<'_>, mut each: impl FnMut(u32, Option<Finish>)) -> Option<()> {
    scanner.expect("[").ok()?;
    let mut first = true;
    while scanner.next("]", std::mem::take(&mut first)).ok()? {
        let (mut index, mut finished) = (0, None);
        members(scanner, ["index", "finish_reason"], |scanner, name, _| match name {
            "index" => count(scanner).map(|count| index = count),
            _ => scanner.value().ok().map(|reason| finished = finish(reason)),
        })?;
        each(index, finished);
    }
    Some(())
}

fn finish(reason: &str) -> Option<Finish> {
    reason.starts_with('"').then_some(match reason {
        "\"length\"" => Finish::Length,
        "\"tool_calls\"" => Finish::ToolCalls,
        "\"abort\"" | "\"error\"" => Finish::Error,
        _ => Finish::Stop,
    })
}

fn usage(scanner: &mut Scanner<'_>) -> Option<Usage> {
    let mut usage = Usage::default();
    let names = ["prompt_tokens", "completion_tokens", "prompt_tokens_details"];
    members(scanner, names, |scanner, name, _| match name {
        _ if scanner.eat("null") => Some(()),
        "prompt_tokens" => count(scanner).map(|count| usage.prompt = count),
        "completion_tokens" => count(scanner).map(|count| usage.completion = count),
        _ => members(scanner, ["cached_tokens"], |scanner, _, _| {
            usage.cached = if scanner.eat("null") { None } else { Some(count(scanner)?) };
            Some(())
        }),
    })?;
    Some(usage)
}

/// Calls `member` at the value of each of `names`, with the offset of the comma before that name, or of the
/// first name itself. It checks and skips the other members.
#[inline(always)]
fn members<const N: usize>(
    scanner: &mut Scanner<'_>,
    names: [&'static str; N],
    mut member: impl FnMut(&mut Scanner<'_>, &'static str, usize) -> Option<()>,
) -> Option<()> {
    scanner.expect("{").ok()?;
    let (mut first, mut seen) = (true, [false; N]);
    loop {
        let start = scanner.mark();
        if !scanner.next("}", std::mem::take(&mut first)).ok()? {
            return Some(());
        }
        let name = scanner.name().ok()?;
        match names.iter().position(|&known| known == name) {
            Some(index) if std::mem::replace(&mut seen[index], true) => return None,
            Some(index) => member(scanner, names[index], start)?,
            None => drop(scanner.value().ok()?),
        }
    }
}

/// Saturates, which makes the usage record an impossible one.
fn count(scanner: &mut Scanner<'_>) -> Option<u32> {
    let mut digits = scanner.number().ok()?.chars().map(|digit| digit.to_digit(10));
    digits.try_fold(0u32, |count, digit| Some(count.saturating_mul(10).saturating_add(digit?)))
}
