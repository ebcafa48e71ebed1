//! What holds for any input to each parser of this crate. The tests here and the fuzzer call the same checks.

mod chunked;
mod events;
mod request;
#[cfg(test)]
mod tests;

pub use self::{chunked::check as chunked, events::check as events, request::check as request};

/// Reads of the lengths in `steps`, over and over.
fn split<'a>(mut input: &'a [u8], steps: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    steps.iter().cycle().map_while(move |&step| {
        input.split_off(..input.len().min(1 + usize::from(step))).filter(|read| !read.is_empty())
    })
}
