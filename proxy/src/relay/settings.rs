//! The `[proxy.relay]` table of the configuration.

use std::{fmt, str::FromStr};

use anyhow::ensure;
use serde::{Deserialize, Serialize};

const DAY_MS: u64 = 86_400_000;
const MIN_BUFFER_BYTES: usize = 4 << 10;
const MAX_BUFFER_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DriverChoice {
    /// The pump where the host allows it.
    #[default]
    Auto,
    /// Refuse to start without the pump.
    Pump,
    Pingora,
}

impl FromStr for DriverChoice {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

/// What moves a stream's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Pump,
    Pingora,
}

impl Driver {
    pub const ALL: [Self; 2] = [Self::Pump, Self::Pingora];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pump => "pump",
            Self::Pingora => "pingora",
        }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// `docs/relay.md` explains each key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub driver: DriverChoice,
    pub max_attempts: u32,
    pub connect_timeout_ms: u64,
    pub first_event_timeout_ms: u64,
    pub silence_timeout_ms: u64,
    pub reply_timeout_ms: u64,
    pub comment_interval_ms: u64,
    pub stuck_reader_ms: u64,
    pub drain_timeout_ms: u64,
    pub shutdown_grace_ms: u64,
    pub event_limit_bytes: usize,
    pub reply_limit_bytes: usize,
    pub backlog_limit_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            driver: DriverChoice::Auto,
            max_attempts: 2,
            connect_timeout_ms: 2_000,
            first_event_timeout_ms: 300_000,
            silence_timeout_ms: 120_000,
            reply_timeout_ms: 900_000,
            comment_interval_ms: 10_000,
            stuck_reader_ms: 5_000,
            drain_timeout_ms: 60_000,
            shutdown_grace_ms: 25_000,
            event_limit_bytes: 4 << 20,
            reply_limit_bytes: 64 << 20,
            backlog_limit_bytes: 256 << 10,
        }
    }
}

impl Settings {
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(self.max_attempts >= 1, "proxy.relay.max_attempts must be at least 1");
        for (key, ms, least) in [
            ("connect_timeout_ms", self.connect_timeout_ms, 1),
            ("first_event_timeout_ms", self.first_event_timeout_ms, 1),
            ("silence_timeout_ms", self.silence_timeout_ms, 1),
            ("reply_timeout_ms", self.reply_timeout_ms, 1),
            ("comment_interval_ms", self.comment_interval_ms, 1),
            ("stuck_reader_ms", self.stuck_reader_ms, 1),
            ("drain_timeout_ms", self.drain_timeout_ms, 1),
            ("shutdown_grace_ms", self.shutdown_grace_ms, 0),
        ] {
            ensure!(
                (least..=DAY_MS).contains(&ms),
                "proxy.relay.{key} must be from {least} to {DAY_MS}, not {ms}"
            );
        }
        for (key, bytes) in [
            ("event_limit_bytes", self.event_limit_bytes),
            ("reply_limit_bytes", self.reply_limit_bytes),
            ("backlog_limit_bytes", self.backlog_limit_bytes),
        ] {
            ensure!(
                (MIN_BUFFER_BYTES..=MAX_BUFFER_BYTES).contains(&bytes),
                "proxy.relay.{key} must be from {MIN_BUFFER_BYTES} to {MAX_BUFFER_BYTES}, not {bytes}"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_out_of_range_is_refused_by_name() {
        Settings::default().check().unwrap();
        for (settings, key) in [
            (Settings { max_attempts: 0, ..Settings::default() }, "max_attempts"),
            (Settings { silence_timeout_ms: 0, ..Settings::default() }, "silence_timeout_ms"),
            (Settings { shutdown_grace_ms: u64::MAX, ..Settings::default() }, "shutdown_grace_ms"),
            (Settings { event_limit_bytes: 1, ..Settings::default() }, "event_limit_bytes"),
        ] {
            assert!(settings.check().unwrap_err().to_string().contains(key), "{key}");
        }
    }

    #[test]
    fn the_manual_gives_every_key_with_its_default() {
        let manual = include_str!("../../../docs/relay.md");
        for (key, default) in serde_json::to_value(Settings::default()).unwrap().as_object().unwrap() {
            let row = format!("| `{key}` | `{default}` |");
            assert!(manual.contains(&row), "docs/relay.md lacks {row}");
        }
    }
}
