//! Replies that the proxy makes itself.

use std::time::Duration;

use http::{HeaderValue, Method};
use pingora_core::protocols::http::ServerSession;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    body,
    headers::{Headers, add_anthropic_id},
    route::Style,
};
use crate::{
    dialect::anthropic_error,
    refusal::Refusal,
    relay::{Client, Reuse},
    socket::Socket,
};

/// How long a reply waits for a small body that it does not need, in order to keep the connection.
const SKIP_TIMEOUT: Duration = Duration::from_millis(250);
/// For the client to take the reply, and to finish sending what was refused.
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Reply {
    pub status: u16,
    pub headers: Headers,
    /// Empty for a reply with no body.
    pub json: Vec<u8>,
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
        Self { status: refusal.status(), headers, json: refusal.body() }
    }

    /// From OpenAI's format, in which every reply is first made.
    pub fn restyle(&mut self, style: Style) {
        match (style, self.status) {
            (Style::Anthropic, 400..) if self.json.starts_with(br#"{"error""#) => {
                self.json = anthropic_error(self.status, &self.json).into();
            }
            // OpenRouter's SDK hides the message of an error whose code is no number.
            (Style::OpenRouter, 400..) => {
                let mut body: Value = serde_json::from_slice(&self.json).expect("the gateway wrote it");
                let code = std::mem::replace(&mut body["error"]["code"], self.status.into());
                body["error"]["metadata"] = json!({"code": code});
                self.json = body.to_string().into();
            }
            _ => {}
        }
        if style == Style::Anthropic {
            add_anthropic_id(&mut self.headers);
        }
    }

    pub async fn answer(mut self, mut session: ServerSession) -> Option<Reuse> {
        let is_read = session.is_body_done()
            || (body::is_skippable(&session)
                && matches!(timeout(SKIP_TIMEOUT, session.drain_request_body()).await, Ok(Ok(()))));
        if !is_read {
            session.set_keepalive(None);
        }
        let with_body = session.req_header().method != Method::HEAD;
        let client = Client::new(session, std::mem::take(&mut self.headers)).await;
        self.send(client, with_body).await
    }

    /// To a client that already has the headers of an admitted request.
    pub async fn answer_late(mut self, mut client: Client) -> Option<Reuse> {
        self.headers.drain(..).for_each(|(name, value)| client.add_header(name, value));
        self.send(client, true).await
    }

    /// On a connection whose request could not be read.
    pub async fn answer_and_close(mut self, socket: Box<Socket>) {
        let client = Client::closing(socket, std::mem::take(&mut self.headers));
        self.send(client, true).await;
    }

    async fn send(mut self, mut client: Client, with_body: bool) -> Option<Reuse> {
        if self.json.is_empty() {
            client.begin(self.status);
        } else {
            client.begin_json(self.status, self.json.len());
        }
        if !with_body {
            self.json.clear();
        }
        let sending = async {
            client.send(&mut self.json).await.ok()?;
            // A client that has run out of time gets no more of it.
            if self.status == 408 { client.finish().await } else { client.finish_after_request().await }
        };
        timeout(TIMEOUT, sending).await.ok()?
    }
}
