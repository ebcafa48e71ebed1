//! Real processes, end to end.

mod admin;
mod catalog;
mod chaos;
mod control;
mod crashes;
mod deployment;
mod engines;
mod harness;
mod isolation;
mod kubernetes;
mod launched;
mod limits;
mod measuring;
mod privacy;
mod recorded_clients;
mod relay;
mod scaling;
mod sdk;
mod serving;
mod sharing;
mod soak;
mod up;
mod vllm;
mod weights;
