//! The simulated engine's tokenizer: one token a word, with no files and no network.

/// The source name of the built-in tokenizer.
pub const SIMULATED: &str = "builtin:simulated";

pub(crate) const VOCAB_SIZE: u32 = 1 << 20;
pub(crate) const TEMPLATE: &str = include_str!("simulated.jinja");

/// Without a cap, a megabyte with no spaces would be one token and fit any context.
const MAX_RUN_BYTES: usize = 16;

/// Splits text as the built-in tokenizer does: a piece is a word with the whitespace before it.
/// The pieces, joined, are the text.
pub fn simulated_pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let space = run_len(text, true);
        let (piece, rest) = text.split_at(space + run_len(&text[space..], false));
        text = rest;
        (!piece.is_empty()).then_some(piece)
    })
}

fn run_len(text: &str, whitespace: bool) -> usize {
    let run = text.bytes().take(MAX_RUN_BYTES).take_while(|b| b.is_ascii_whitespace() == whitespace);
    text.floor_char_boundary(run.count())
}

/// An id is an FNV-1a hash, so equal prefixes have equal ids, as a prefix cache needs.
pub(crate) fn encode(text: &str) -> Vec<u32> {
    let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    simulated_pieces(text).map(|piece| piece.bytes().fold(0x811c_9dc5, step) % VOCAB_SIZE).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_is_a_word_and_the_space_before_it() {
        let pieces: Vec<_> = simulated_pieces("Name  three\ncolours. ").collect();
        assert_eq!(pieces, ["Name", "  three", "\ncolours.", " "]);
    }

    #[test]
    fn long_runs_split_between_characters() {
        let text = "雪".repeat(11) + &" ".repeat(20);
        let pieces: Vec<_> = simulated_pieces(&text).collect();
        assert_eq!(pieces.iter().map(|piece| piece.len()).collect::<Vec<_>>(), [15, 15, 3, 16, 4]);
        assert_eq!(pieces.concat(), text);
    }
}
