//! TLS and HTTP/2.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use rustls::NamedGroup::{X25519, secp256r1, secp384r1};
use rustls::{ClientConfig, ClientConnection, HandshakeKind, StreamOwned};
use saltgate_net::tls;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Runtime;

use crate::harness::*;

pub struct Http2 {
    runtime: Runtime,
    requests: SendRequest<Bytes>,
}

impl Http2 {
    pub fn connect(address: SocketAddr, tls: Option<Arc<ClientConfig>>) -> Self {
        async fn handshake(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> SendRequest<Bytes> {
            let (requests, connection) = h2::client::handshake(io).await.unwrap();
            tokio::spawn(connection);
            requests
        }
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let requests = runtime.block_on(async {
            let socket = tokio::net::TcpStream::connect(address).await.unwrap();
            let Some(tls) = tls else { return handshake(socket).await };
            let connector = tokio_rustls::TlsConnector::from(tls);
            let stream = connector.connect("localhost".try_into().unwrap(), socket).await.unwrap();
            assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
            handshake(stream).await
        });
        Self { runtime, requests }
    }

    fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, future).await.unwrap() })
    }

    /// Sends a head and no more.
    fn begin(&self, key: &str) -> (ResponseFuture, h2::SendStream<Bytes>) {
        let head = http::Request::post(format!("https://localhost{CHAT}"))
            .header("authorization", format!("Bearer {key}"));
        let mut requests = self.wait(self.requests.clone().ready()).unwrap();
        requests.send_request(head.body(()).unwrap(), false).unwrap()
    }

    /// Returns with the reply's head. The body has no declared length.
    pub fn open(&self, key: &str, body: &Value) -> http::Response<h2::RecvStream> {
        let (response, mut upload) = self.begin(key);
        upload.send_data(body.to_string().into(), true).unwrap();
        self.wait(response).unwrap()
    }

    pub fn read(&self, response: http::Response<h2::RecvStream>) -> Reply {
        let (head, mut data) = response.into_parts();
        let headers =
            head.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
        let mut reply = Reply { status: head.status.into(), headers: headers.collect(), ..Reply::default() };
        while let Some(chunk) = self.wait(data.data()) {
            let Ok(chunk) = chunk else { return reply };
            data.flow_control().release_capacity(chunk.len()).unwrap();
            reply.body.extend(chunk);
        }
        Reply { complete: true, ..reply }
    }
}

/// Ends by stopping the proxy under an open stream.
fn exercise(stack: &Stack, client: &Http2) {
    let key = &stack.first.key;
    stack.sim().fault(json!({"kind": "silence", "after_frames": 2, "marker": "held"}));
    let held = stack.chat(json!({"messages": [{"role": "user", "content": "held"}], "stream": true}));
    let (kept, abandoned) = (client.open(key, &held), client.open(key, &held));

    let abandoned_id = abandoned.headers()["x-request-id"].to_str().unwrap().to_owned();
    drop(abandoned);
    assert_eq!(stack.bill(&abandoned_id).outcome.as_str(), "client_left");
    let post = |key, fields| client.read(client.open(key, &stack.chat(fields)));
    assert_eq!(post("sg-wrong", json!({})).refusal(), (401, "invalid_api_key".into()));
    assert_eq!(post(key, json!({"user": "u".repeat(3 << 20)})).refusal(), (413, "body_too_large".into()));
    let whole = post(key, json!({"metadata": {"long": "m".repeat(1 << 20)}})).expect(200);
    assert_eq!(stack.bill(whole.request_id()).completion_tokens, 14);
    assert!(whole.header("x-ratelimit-remaining-tokens").is_some());

    stack.signal(Part::Proxy(0), Signal::SIGTERM);
    stack.wait_until_deaf(0);
    stack.sim().release();
    let streamed = client.read(kept);
    assert!(streamed.is_done(), "{streamed:?}");
    assert_eq!(streamed.content(), whole.content());
    wait_until("the proxy exits", || !stack.is_running(Part::Proxy(0)));
}

#[test]
fn plaintext_http2_multiplexes_beside_http1() {
    let stack = Stack::builder().proxy_setting("body_limit_bytes", 2 << 20).start();
    exercise(&stack, &Http2::connect(stack.client().address, None));
}

#[test]
fn http2_clients_that_stall_or_idle_keep_no_tenant_out() {
    let stack = Stack::builder().proxy_setting("max_connections", 256).start();
    let connect = || Http2::connect(stack.client().address, None);
    let (stranger, hog, broke) = (connect(), connect(), stack.tenant(json!({}), "0"));

    let (replies, _uploads): (Vec<_>, Vec<_>) = (0..40).map(|_| stranger.begin("sg-wrong")).unzip();
    assert_eq!(replies.into_iter().filter_map(|reply| stranger.wait(reply).ok()).count(), 16);

    let mut stalled: Vec<_> = (0..65).map(|_| hog.begin(&broke.key)).collect();
    assert_eq!(hog.wait(stalled.pop().unwrap().0).unwrap().status(), 503);
    stack.client().post(CHAT, &stack.chat(json!({}))).expect(200);
    stack.client().request("PRINT", CHAT, "").expect(405);

    let stack = Stack::builder().proxy_setting("max_connections", 1).start();
    let (idle, body) = (Http2::connect(stack.client().address, None), stack.chat(json!({})));
    idle.read(idle.open(&stack.first.key, &body)).expect(200);
    wait_until("the idle connection makes way", || stack.client().post(CHAT, &body).status == 200);
}

#[test]
fn tls_serves_http1_and_http2() {
    let authority = Authority::new();
    let stack = Stack::builder().proxy_setting("body_limit_bytes", 2 << 20).tls(&authority).start();
    let client = stack.client().with_header("connection", "close");
    assert!(stack.log(Part::Proxy(0)).contains(&format!("listening on https://{}", client.address)));
    assert!(client.try_request("GET", "/health", "").is_err(), "plaintext was served");

    let session =
        ClientConnection::new(authority.trust("http/1.1"), "localhost".try_into().unwrap()).unwrap();
    let (mut http1, mut reply) =
        (StreamOwned::new(session, TcpStream::connect(client.address).unwrap()), String::new());
    http1.sock.set_read_timeout(Some(PATIENCE)).unwrap();
    http1.write_all(&client.encode("POST", CHAT, stack.chat(json!({"stream": true})).to_string())).unwrap();
    http1.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with("data: [DONE]\n\n\r\n0\r\n\r\n"), "{reply}");

    exercise(&stack, &Http2::connect(client.address, Some(authority.trust("h2"))));
}

#[test]
fn a_handshake_uses_the_group_that_the_client_prefers_and_needs_no_second_hello() {
    let authority = Authority::new();
    let stack = Stack::builder().tls(&authority).start();
    let orders: [&[_]; _] =
        [&[X25519, secp256r1, secp384r1], &[secp256r1, secp384r1], &[secp384r1, X25519], &[secp384r1]];
    for (offered, version) in
        orders.iter().flat_map(|order| rustls::ALL_VERSIONS.iter().map(move |v| (order, v)))
    {
        let mut provider = Arc::unwrap_or_clone(tls::provider());
        provider.kx_groups.retain(|group| offered.contains(&group.name()));
        provider.kx_groups.sort_by_key(|group| offered.iter().position(|&name| name == group.name()));
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(tls::roots(Some(&authority.file("ca.pem"))).unwrap())
            .with_no_client_auth();
        let mut session = ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
        let mut socket = TcpStream::connect(stack.client().address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        session.complete_io(&mut socket).unwrap();
        assert_eq!(session.negotiated_key_exchange_group().unwrap().name(), offered[0], "{version:?}");
        assert_eq!(session.handshake_kind(), Some(HandshakeKind::Full), "{offered:?}, {version:?}");
    }
}

#[test]
fn a_new_certificate_is_shown_without_a_restart_and_a_broken_one_never() {
    let (old, new) = (Authority::new(), Authority::new());
    let stack = Stack::builder().tls(&old).start();
    let url = stack.url(Part::Proxy(0)) + "/health";
    let (kept, is_shown) =
        (old.client(), |authority: &Authority| authority.client().get(&url).send().is_ok());
    assert!(kept.get(&url).send().unwrap().bytes().is_ok() && !is_shown(&new));

    [Part::Proxy(0), Part::Control(0)].into_iter().for_each(|part| stack.signal(part, Signal::SIGHUP));
    fs::copy(new.file("cert.pem"), old.file("cert.pem")).unwrap();
    wait_until("the mismatch is logged", || {
        stack.log(Part::Proxy(0)).contains("not a certificate and its key")
    });
    assert!(is_shown(&old));
    fs::copy(new.file("key.pem"), old.file("key.pem")).unwrap();
    wait_until("the new certificate is shown", || is_shown(&new));
    assert!(kept.get(&url).send().is_ok() && !is_shown(&old) && stack.is_running(Part::Control(0)));
}
