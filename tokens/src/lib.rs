//! Tokenizers and chat templates: what a prompt costs, counted as the engine will count it.
//!
//! [`fetch`] gathers a model's files into one self-contained bundle, which can be stored and sent as
//! text. [`Tokenizer::from_bundle`] loads it wherever prompts are counted.

mod bound;
mod bundle;
mod chat;
mod encoder;
mod fetch;
mod python;
mod simulated;
mod template;
mod tokenizer;

pub use bound::Outline;
pub use bundle::{BUNDLED_FILES, LoadError};
pub use chat::Chat;
pub use fetch::{FetchError, FileError, ModelFiles, bundle_of, fetch, hub, is_name_segment};
pub use simulated::{SIMULATED, simulated_pieces};
pub use tokenizer::{EncodeError, Tokenizer};
