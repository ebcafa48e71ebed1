//! The data plane: admit, rebuild, route, relay, meter.
