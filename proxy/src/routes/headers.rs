//! The headers that the proxy puts on a reply, whoever makes its body.

use bytes::Bytes;
use http::HeaderValue;
use jiff::fmt::rfc2822::DateTimePrinter;
use saltgate_core::{catalog::Model, ids::RequestId};
use uuid::{Uuid, fmt::Hyphenated};

use crate::admission::RateLimits;

/// Names are in lower case.
pub type Headers = Vec<(&'static str, HeaderValue)>;

/// These, and those that describe the body or advise a retry.
const MOST_HEADERS: usize = 12;
const USUAL_BYTES: usize = 96;

/// `lowered_limit` is the output limit in force, where that is less than the client would expect.
pub fn headers(request_id: RequestId, limits: Option<RateLimits>, lowered_limit: Option<u32>) -> Headers {
    // The values are slices of one buffer, since an allocation for each shows in the cost of a request.
    let (mut text, mut digits) = (Vec::with_capacity(USUAL_BYTES), itoa::Buffer::new());
    let (mut ends, mut count) = ([("", 0); MOST_HEADERS], 1);
    text.extend_from_slice(request_id.0.hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes());
    ends[0] = ("x-request-id", Hyphenated::LENGTH);
    let mut put = |name, number: u64, unit: &[u8]| {
        text.extend_from_slice(digits.format(number).as_bytes());
        text.extend_from_slice(unit);
        ends[count] = (name, text.len());
        count += 1;
    };
    if let Some(limits) = limits {
        let reset_s = limits.reset_ms.div_ceil(1_000).into();
        put("x-ratelimit-limit-requests", limits.limit_requests, b"");
        put("x-ratelimit-remaining-requests", limits.remaining_requests, b"");
        put("x-ratelimit-reset-requests", reset_s, b"s");
        put("x-ratelimit-limit-tokens", limits.limit_tokens, b"");
        put("x-ratelimit-remaining-tokens", limits.remaining_tokens, b"");
        put("x-ratelimit-reset-tokens", reset_s, b"s");
    }
    if let Some(limit) = lowered_limit {
        put("x-saltgate-max-tokens", limit.into(), b"");
    }

    let (text, mut start, mut headers) = (Bytes::from(text), 0, Vec::with_capacity(MOST_HEADERS));
    for &(name, end) in &ends[..count] {
        headers
            .extend(HeaderValue::from_maybe_shared(text.slice(start..end)).ok().map(|value| (name, value)));
        start = end;
    }
    headers
}

/// `Deprecation` (RFC 9745) and `Sunset` (RFC 8594), for a model that is on its way out.
pub fn add_notices(headers: &mut Headers, model: &Model) {
    let deprecation = model.deprecated_at.map(|at| format!("@{}", at.timestamp().as_second()));
    let sunset = model
        .sunset_at
        .and_then(|at| DateTimePrinter::new().timestamp_to_rfc9110_string(&at.timestamp()).ok());
    for (name, text) in [("deprecation", deprecation), ("sunset", sunset)] {
        headers.extend(text.and_then(|text| Some((name, text.try_into().ok()?))));
    }
}

/// Anthropic's SDKs read the request's id under another name.
pub fn add_anthropic_id(headers: &mut Headers) {
    let id = headers.iter().find(|(name, _)| *name == "x-request-id").map(|(_, id)| id.clone());
    headers.extend(id.map(|id| ("request-id", id)));
}
