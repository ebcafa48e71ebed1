//! The body that the engine gets: the client's fields, and then those that only the gateway sets.

use saltgate_core::{catalog::Endpoint, salt::Salt};

use super::{Request, rebuild::IMAGE_TAG_BYTES};

/// Room for the fields of a [`Stamp`] other than the model's name.
const STAMP_BYTES: usize = 256;

/// The fields that only the gateway sets.
pub struct Stamp<'a> {
    /// The name that the engine serves, whichever alias the client used.
    pub model: &'a str,
    /// For each choice.
    pub max_tokens: u32,
    pub salt: &'a Salt,
    pub priority: i32,
}

impl Request {
    /// The engine's caches of images ignore `cache_salt`, and would show by their timing that another tenant has
    /// sent the same one. They go by an image's `uuid` if it has one, so each gets one that depends on the salt.
    pub fn with_salted_images(mut self, salt: &Salt) -> Self {
        for span in &self.findings.image_spans {
            let member = format!(",\"uuid\":\"{}\"", salt.tag(self.rebuilt[span.clone()].as_bytes()));
            self.rebuilt.replace_range(span.end..span.end + IMAGE_TAG_BYTES, &member);
        }
        self
    }

    /// Appends the body that the engine gets.
    pub fn write_upstream(&self, stamp: &Stamp<'_>, out: &mut Vec<u8>) {
        out.extend_from_slice(self.opening());
        out.append(&mut self.closing(stamp));
    }

    /// The first part of that body: the client's fields.
    pub fn opening(&self) -> &[u8] {
        &self.rebuilt.as_bytes()[..self.rebuilt.len() - 1]
    }

    /// The rest of it: the gateway's.
    pub fn closing(&self, stamp: &Stamp<'_>) -> Vec<u8> {
        let (mut out, mut digits) =
            (Vec::with_capacity(stamp.model.len() + STAMP_BYTES), itoa::Buffer::new());
        out.extend_from_slice(b",\"model\":");
        serde_json::to_writer(&mut out, stamp.model).expect("a vector takes any string");
        let mut put = |text: &str| out.extend_from_slice(text.as_bytes());
        if self.endpoint != Endpoint::Embeddings {
            put(if self.is_chat() { ",\"max_completion_tokens\":" } else { ",\"max_tokens\":" });
            put(digits.format(stamp.max_tokens));
        }
        if let Some(min_tokens) = self.min_tokens {
            // The engine refuses a minimum above the limit, which the gateway may have lowered.
            put(",\"min_tokens\":");
            put(digits.format(min_tokens.min(stamp.max_tokens)));
        }
        if self.stream {
            put(r#","stream":true,"stream_options":{"include_usage":true,"continuous_usage_stats":true}"#);
        }
        put(",\"priority\":");
        put(digits.format(stamp.priority));
        put(",\"cache_salt\":\"");
        put(stamp.salt.expose());
        put("\"}");
        out
    }
}
