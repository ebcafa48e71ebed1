//! A condition on a figure of the report, such as `ttft_ms.p99<500`.

use std::str::FromStr;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::report::{Goodput, Report};

type Comparison = fn(&f64, &f64) -> bool;

const COMPARISONS: [(&str, Comparison); 6] =
    [("<=", f64::le), (">=", f64::ge), ("==", f64::eq), ("<", f64::lt), (">", f64::gt), ("=", f64::eq)];

#[derive(Clone)]
pub struct Threshold {
    text: String,
    pointer: String,
    comparison: Comparison,
    bound: f64,
}

impl FromStr for Threshold {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let split =
            COMPARISONS.iter().find_map(|&(sign, comparison)| Some((text.split_once(sign)?, comparison)));
        let ((path, bound), comparison) =
            split.context("write a field of the JSON report, one of < <= = >= >, and a number")?;
        let (path, bound) = (path.trim(), bound.trim());
        let pointer = format!("/{}", path.replace('.', "/"));
        let blank = json!(Report { goodput: Some(Goodput::default()), ..Report::default() });
        let is_figure = blank
            .pointer(&pointer)
            .is_some_and(|value| matches!(value, Value::Number(_) | Value::Null | Value::Bool(_)));
        ensure!(
            is_figure,
            "the report has no figure `{path}`; try such as ttft_ms.p99, requests.failed or goodput.share"
        );
        let bound = bound
            .parse()
            .ok()
            .filter(|bound: &f64| bound.is_finite())
            .with_context(|| format!("`{bound}` is not a number"))?;
        Ok(Self { text: text.to_owned(), pointer, comparison, bound })
    }
}

impl Threshold {
    /// What to say if the report misses it. So does a figure that was not measured.
    pub fn miss(&self, report: &Report) -> Option<String> {
        let value = json!(report)
            .pointer(&self.pointer)
            .and_then(|value| value.as_f64().or(value.as_bool().map(f64::from)));
        match value {
            Some(value) if (self.comparison)(&value, &self.bound) => None,
            Some(value) => Some(format!("{} (it was {value})", self.text)),
            None => Some(format!("{} (it was not measured)", self.text)),
        }
    }
}
