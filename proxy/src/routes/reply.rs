//! Replies that the proxy makes itself.

use bytes::Bytes;
use http::{
    HeaderValue,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};
use pingora_core::protocols::http::ServerSession;
use pingora_http::ResponseHeader;

use super::headers::Headers;
use crate::refusal::Refusal;

pub struct Reply {
    pub status: u16,
    pub headers: Headers,
    pub json: Bytes,
}

impl Reply {
    pub fn refusal(refusal: &Refusal, mut headers: Headers) -> Self {
        if let Some(wait_ms) = refusal.retry_after_ms() {
            headers.push(("retry-after-ms", wait_ms.into()));
            headers.push(("retry-after", wait_ms.div_ceil(1_000).into()));
        }
        if refusal.status() == 401 {
            headers.push(("www-authenticate", HeaderValue::from_static("Bearer")));
        }
        Self { status: refusal.status(), headers, json: refusal.body().into() }
    }

    pub async fn write(self, session: &mut ServerSession, with_body: bool) -> pingora_core::Result<()> {
        let mut head = ResponseHeader::build_no_case(self.status, Some(self.headers.len() + 4))?;
        head.insert_header(CONTENT_TYPE, HeaderValue::from_static("application/json"))?;
        head.insert_header(CONTENT_LENGTH, self.json.len())?;
        for (name, value) in self.headers {
            head.insert_header(name, value)?;
        }
        session.write_response_header(Box::new(head)).await?;
        session.write_response_body(if with_body { self.json } else { Bytes::new() }, true).await
    }
}
