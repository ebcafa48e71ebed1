//! One scrape of Prometheus text.

use super::Client;

pub struct Metrics {
    pub text: String,
}

impl Metrics {
    #[track_caller]
    pub fn scrape(url: &str) -> Self {
        Self { text: Client::new(url).get("/metrics").expect(200).text() }
    }

    /// The value of each series of `name` that has all these labels.
    pub fn values(&self, name: &str, labels: &[(&str, &str)]) -> Vec<f64> {
        let value = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let has = |(label, value): &(&str, &str)| {
                ['{', ','].iter().any(|before| series.contains(&format!("{before}{label}=\"{value}\"")))
            };
            ((series.is_empty() || series.starts_with('{')) && labels.iter().all(has)).then(|| value.parse())
        };
        self.text.lines().filter_map(value).map(Result::unwrap).collect()
    }

    /// Their sum. A series may be absent until it first counts, but a misspelt name is no zero.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let family = ["_total", "_count", "_sum", "_bucket"].iter().find_map(|end| name.strip_suffix(end));
        let declared = |name| self.text.contains(&format!("# TYPE {name} "));
        assert!(declared(name) || family.is_some_and(declared), "no metric {name} in:\n{}", self.text);
        self.values(name, labels).iter().sum()
    }

    #[track_caller]
    pub fn get(&self, name: &str) -> f64 {
        self.sum(name, &[])
    }
}
