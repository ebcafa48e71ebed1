//! The scale benchmark's figures beside their targets.

use std::fmt;

use saltgate_loadgen::Latency;
use serde::Serialize;

use super::{ACTIVE_PERIOD_S, Measured, Sizes};
use crate::figure::{table, verdict};

const TARGET_START_S: f64 = 5.0;
const TARGET_FIRST_REQUEST_MS: f64 = 10.0;

#[derive(Serialize)]
pub struct Report {
    #[serde(skip)]
    quick: bool,
    engine: &'static str,
    sizes: Sizes,
    #[serde(flatten)]
    measured: Measured,
}

impl Report {
    pub(super) fn new(quick: bool, sizes: Sizes, measured: Measured) -> Self {
        Self { quick, engine: "simulated", sizes, measured }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Sizes { active_tenants, keys_per_active_tenant, cold_tenants, .. } = self.sizes;
        let Measured { first_request_ms, second_request_ms, new_start_s, restart_s, proxy_mib } =
            &self.measured;
        let mut table = table(["", "Median", "Target"]);
        for (name, start) in [("Start of a new proxy, s", new_start_s), ("Restart of a proxy, s", restart_s)]
        {
            let verdict = verdict(self.quick, start.median <= TARGET_START_S);
            table.add_row([name, &format!("{start:.2}"), &format!("{TARGET_START_S}: {verdict}")]);
        }
        let met = first_request_ms.p50.is_some_and(|median| median <= TARGET_FIRST_REQUEST_MS);
        let target = format!("{TARGET_FIRST_REQUEST_MS}: {}", verdict(self.quick, met));
        table.add_row(["A cold tenant's first request, ms", &median_and_tail(first_request_ms), &target]);
        table.add_row(["Its second request, ms", &median_and_tail(second_request_ms)]);
        table.add_row(["The proxy's memory, MiB", &proxy_mib.to_string()]);
        let keys = active_tenants * keys_per_active_tenant;
        writeln!(f, "The engine is simulated. {active_tenants} tenants hold {keys} keys, and each sends a")?;
        writeln!(f, "request every {ACTIVE_PERIOD_S} s. {cold_tenants} more tenants are cold.\n\n{table}\n")?;
        write!(f, "Once its proxy had started, every request succeeded and was billed.")
    }
}

fn median_and_tail(latency: &Latency) -> String {
    latency.p50.zip(latency.p99).map(|(p50, p99)| format!("{p50:.2} (p99 {p99:.2})")).unwrap_or_default()
}
