//! The canary, and the secrets that isolation rests on.

mod canary;
mod secrets;
