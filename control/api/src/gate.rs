//! The evidence of the onboarding gate.

use jiff::Timestamp;
use saltgate_core::{revision::Digest, serving::MeasuredProfile};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// In the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Mirror,
    LaunchShape,
    Quantization,
    Kernels,
    EngineVersion,
    Salt,
    UsageFrames,
    Priority,
    Fields,
    Metrics,
    Capacity,
    Quality,
    ToolCalls,
    Reasoning,
    Speculation,
}

impl Check {
    pub const ALL: [Self; 15] = [
        Self::Mirror,
        Self::LaunchShape,
        Self::Quantization,
        Self::Kernels,
        Self::EngineVersion,
        Self::Salt,
        Self::UsageFrames,
        Self::Priority,
        Self::Fields,
        Self::Metrics,
        Self::Capacity,
        Self::Quality,
        Self::ToolCalls,
        Self::Reasoning,
        Self::Speculation,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    Passed,
    Failed,
    /// It does not apply.
    Skipped,
    /// An earlier check failed.
    NotRun,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CheckResult {
    pub check: Check,
    pub grade: Grade,
    /// What was seen, or why the check does not apply.
    pub detail: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Evidence {
    /// 1.
    pub format: u32,
    /// The pool that was tried, and its launch's fingerprint at the time.
    pub pool: String,
    #[schema(value_type = String)]
    pub fingerprint: Digest,
    pub simulated: bool,
    pub checks: Vec<CheckResult>,
    /// The sweep, as `saltgate bench --json` writes it.
    pub sweep: Option<Value>,
    #[schema(value_type = Option<Object>)]
    pub measured: Option<MeasuredProfile>,
}

impl Evidence {
    pub const FORMAT: u32 = 1;

    pub fn failure(&self) -> Option<&CheckResult> {
        self.checks.iter().find(|result| matches!(result.grade, Grade::Failed | Grade::NotRun))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct GateRun {
    pub id: i64,
    pub model: String,
    pub at: Timestamp,
    pub actor: String,
    pub passed: bool,
    #[serde(flatten)]
    pub evidence: Evidence,
}
