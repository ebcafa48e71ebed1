//! The few figures that saltgate needs of vLLM's `/metrics`.

/// What vLLM's metrics say of an engine's load.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gauges {
    pub running: u64,
    pub waiting: u64,
    /// The share of the KV cache that running sequences hold.
    pub kv_usage: f64,
    pub preemptions: u64,
}

/// The labels and the value of each series of one metric. An engine with data parallelism has several.
fn series<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
    text.lines().filter_map(move |line| {
        let rest = line.strip_prefix(name)?;
        let (labels, value) = match rest.strip_prefix('{') {
            Some(labelled) => labelled.rsplit_once('}')?,
            None => ("", rest.strip_prefix(' ')?),
        };
        let value: f64 = value.split_whitespace().next()?.parse().ok()?;
        // The bound keeps sums over a pool from overflowing, and rules out NaN.
        (0.0..=1e12).contains(&value).then_some((labels, value))
    })
}

/// Over all series of one metric. None if there is none.
pub fn sum(text: &str, name: &str) -> Option<f64> {
    series(text, name).map(|(_, value)| value).reduce(|sum, value| sum + value)
}

/// None if these are not vLLM's metrics.
pub fn load(text: &str) -> Option<Gauges> {
    let sum = |name| sum(text, name);
    let usages = ["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"].map(|name| series(text, name));
    Some(Gauges {
        running: sum("vllm:num_requests_running")? as u64,
        waiting: sum("vllm:num_requests_waiting")? as u64,
        kv_usage: usages.into_iter().flatten().map(|(_, usage)| usage).reduce(f64::max)?,
        preemptions: sum("vllm:num_preemptions_total").unwrap_or(0.0) as u64,
    })
}

/// False unless the engine says so.
pub fn has_no_prefix_cache(text: &str) -> bool {
    let mut configs = series(text, "vllm:cache_config_info").peekable();
    configs.peek().is_some() && configs.all(|(labels, _)| labels.contains(r#"enable_prefix_caching="False""#))
}

pub fn kv_tokens(text: &str) -> Option<u64> {
    let size = |(labels, _): (&str, f64)| {
        let label = |name: &str| {
            labels.split(',').find_map(|pair| {
                pair.strip_prefix(name)?.strip_prefix('=')?.trim_matches('"').parse::<u64>().ok()
            })
        };
        label("kv_cache_size_tokens").or_else(|| label("num_gpu_blocks")?.checked_mul(label("block_size")?))
    };
    series(text, "vllm:cache_config_info").filter_map(size).reduce(u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recorded_scrape_is_read_by_exact_names() {
        let text = include_str!("../../sim/recordings/metrics.txt")
            .replace(r#"reason="capacity"} 0.0"#, r#"reason="capacity"} 9.0"#);
        let text = text.replace(
            r#"running{engine="0",model_name="smol"} 0.0"#,
            r#"running{engine="0",model_name="smol"} 3.0"#,
        );
        assert_eq!(load(&text), Some(Gauges { running: 3, ..Gauges::default() }));
        assert_eq!(kv_tokens(&text), Some(23_296));
        assert_eq!(kv_tokens(&text.replace("kv_cache_size_tokens", "absent")), Some(23_296));
        assert_eq!((load("<html>"), kv_tokens("<html>")), (None, None));
    }

    #[test]
    fn a_gauge_that_cannot_be_true_is_a_missing_one() {
        let scrape = |usage: &str| {
            load(&format!(
                "vllm:num_requests_running 2\nvllm:num_requests_waiting 1\nvllm:kv_cache_usage_perc {usage}"
            ))
        };
        assert_eq!(scrape("0.5"), Some(Gauges { running: 2, waiting: 1, kv_usage: 0.5, preemptions: 0 }));
        assert_eq!(["NaN", "-1", "+Inf", ""].map(scrape), [None; 4]);
    }
}
