//! From a demand and one replica's measured throughput to a number of GPUs and a cost.

use anyhow::ensure;
use saltgate_core::money::Money;
use saltgate_loadgen::page::{Page, figure};
use serde::{Deserialize, Serialize};

const TOKENS_PER_S: std::ops::RangeInclusive<f64> = 0.001..=1e12;
/// Costs are estimates, and are given to the places of a price.
const COST_PICOS: i128 = 1_000_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Margins {
    /// The share of its measured throughput that a replica is planned to carry.
    pub utilization: f64,
    /// For demand to grow by.
    pub headroom: f64,
    pub spares: u32,
    pub gpu_hour_cost: Option<Money>,
}

impl Default for Margins {
    fn default() -> Self {
        Self { utilization: 0.65, headroom: 0.2, spares: 1, gpu_hour_cost: None }
    }
}

impl Margins {
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            (0.01..=1.0).contains(&self.utilization),
            "the fleet's utilization is a share, from 0.01 to 1"
        );
        ensure!((0.0..=10.0).contains(&self.headroom), "the headroom is a share, such as 0.2, from 0 to 10");
        let costs = Money::ZERO..=Money::from_units(1_000_000);
        ensure!(
            self.gpu_hour_cost.is_none_or(|cost| costs.contains(&cost)),
            "a GPU's hour costs from 0 to {}",
            costs.end()
        );
        Ok(())
    }
}

/// Tokens are output tokens.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fleet {
    pub replicas: u64,
    pub gpus: u64,
    pub cost_per_hour: Option<Money>,
    /// If the demand is steady.
    pub cost_per_million_tokens: Option<Money>,
    pub demand_tokens_per_s: f64,
    pub replica_tokens_per_s: f64,
    pub gpus_per_replica: u32,
    pub margins: Margins,
}

impl Fleet {
    pub fn plan(
        demand_tokens_per_s: f64,
        replica_tokens_per_s: f64,
        gpus_per_replica: u32,
        margins: Margins,
    ) -> anyhow::Result<Self> {
        margins.check()?;
        for (name, rate) in [("demand", demand_tokens_per_s), ("replica's throughput", replica_tokens_per_s)]
        {
            ensure!(
                TOKENS_PER_S.contains(&rate),
                "the {name} is from {} to {} tokens a second",
                TOKENS_PER_S.start(),
                TOKENS_PER_S.end()
            );
        }
        let needed =
            demand_tokens_per_s * (1.0 + margins.headroom) / (replica_tokens_per_s * margins.utilization);
        // An exact fit must not gain a replica from the last bit of a float.
        let replicas = (needed * (1.0 - 1e-12)).ceil() as u64 + u64::from(margins.spares);
        let gpus = replicas.saturating_mul(gpus_per_replica.into());
        ensure!(
            gpus <= u32::MAX.into(),
            "that demand would take {gpus} GPUs; are both figures tokens a second?"
        );
        let cost_per_hour =
            margins.gpu_hour_cost.map(|cost| Money::from_picos(cost.picos() * i128::from(gpus)));
        let per_million = |hourly: Money| {
            let picos = hourly.picos() as f64 * 1e6 / (demand_tokens_per_s * 3600.0);
            Money::from_picos((picos / COST_PICOS as f64).round() as i128 * COST_PICOS)
        };
        let cost_per_million_tokens = cost_per_hour.map(per_million);
        Ok(Self {
            replicas,
            gpus,
            cost_per_hour,
            cost_per_million_tokens,
            demand_tokens_per_s,
            replica_tokens_per_s,
            gpus_per_replica,
            margins,
        })
    }

    pub fn describe(&self, page: &mut Page) {
        let Margins { utilization, headroom, spares, gpu_hour_cost } = self.margins;
        let (demand, each) = (figure(self.demand_tokens_per_s), figure(self.replica_tokens_per_s));
        let cost = match (gpu_hour_cost, self.cost_per_hour, self.cost_per_million_tokens) {
            (Some(each), Some(hourly), Some(million)) => {
                format!("{} × {each} = {hourly} an hour, or {million} per million output tokens", self.gpus)
            }
            _ => "give --gpu-hour-cost".to_owned(),
        };
        page.facts(
            "Fleet",
            [
                ("Demand", format!("{demand} output tokens a second")),
                (
                    "Replicas",
                    format!(
                        "⌈{demand} × (1 + {headroom}) / ({each} × {utilization})⌉ + {spares} spare = {}",
                        self.replicas
                    ),
                ),
                ("GPUs", format!("{} × {} = {}", self.replicas, self.gpus_per_replica, self.gpus)),
                ("Cost", cost),
            ],
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fleet_has_its_margins_its_spare_and_its_cost() {
        let margins = Margins { gpu_hour_cost: "2.5".parse().ok(), ..Margins::default() };
        let fleet = Fleet::plan(10_000.0, 2_000.0, 4, margins).unwrap();
        assert_eq!((fleet.replicas, fleet.gpus), (11, 44));
        assert_eq!(
            [fleet.cost_per_hour, fleet.cost_per_million_tokens],
            ["110", "3.055556"].map(|cost| cost.parse().ok())
        );
        let replicas = |demand| Fleet::plan(demand, 1_200.0, 1, margins).unwrap().replicas;
        assert_eq!([0.001, 1_950.0, 1_951.0].map(replicas), [2, 4, 5]);
        assert!(
            Fleet::plan(1.0, 0.0, 1, margins).is_err() && Fleet::plan(f64::NAN, 1.0, 1, margins).is_err()
        );
    }
}
