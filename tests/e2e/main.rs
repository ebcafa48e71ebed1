//! Real processes, end to end.

mod engines;
mod harness;
mod limits;
mod recorded_clients;
mod relay;
mod sdk;
mod serving;
mod vllm;
