//! The data plane: admit, rebuild, route, relay, meter.

pub mod refusal;
pub mod request;
