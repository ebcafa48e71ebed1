//! Questions about engines: how much a model should hold, how much it does, and how many replicas that makes.
//! `docs/capacity.md`, `docs/bench.md` and `docs/onboarding.md` are its manual.

pub mod capacity;
mod compare;
mod files;
mod fleet;
pub mod gate;
mod subject;
pub mod sweep;
mod virtual_time;

pub use compare::compare;
pub use files::read_json;
pub use fleet::{Fleet, Margins};
pub use subject::{Live, Subject, Watch};
pub use virtual_time::Virtual;
