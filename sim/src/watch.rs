//! What the engine saw and did, for tests to compare with what a gateway claims.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::http::Request;

const MAX_LOGGED_REQUESTS: usize = 1024;
const MAX_LOGGED_BYTES: usize = 64 << 20;
const MAX_TALLIED_REQUESTS: usize = 1_000_000;

/// The latest inference requests, as they arrived.
#[derive(Default)]
pub struct RequestLog {
    requests: VecDeque<(usize, Value)>,
    body_bytes: usize,
}

impl RequestLog {
    pub fn push(&mut self, connection: u64, request: &Request) {
        let headers: Map<_, _> =
            request.headers.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
        let body = String::from_utf8_lossy(&request.body);
        let entry =
            json!({"connection": connection, "path": request.target, "headers": headers, "body": body});
        self.requests.push_back((request.body.len(), entry));
        self.body_bytes += request.body.len();
        while (self.requests.len() > MAX_LOGGED_REQUESTS || self.body_bytes > MAX_LOGGED_BYTES)
            && let Some((bytes, _)) = self.requests.pop_front()
        {
            self.body_bytes -= bytes;
        }
    }

    pub fn to_json(&self) -> Value {
        json!({"requests": self.requests.iter().map(|(_, entry)| entry).collect::<Vec<_>>()})
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Open,
    Finished,
    Aborted,
    Failed,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Account {
    pub state: State,
    pub seen: u64,
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub completion_tokens: u64,
    pub started_unix_ms: u64,
    pub ended_unix_ms: Option<u64>,
}

/// The account of each request id. An open request updates its own.
#[derive(Default)]
pub struct Tally {
    accounts: HashMap<Rc<str>, Rc<Cell<Account>>>,
    oldest_first: VecDeque<Rc<str>>,
}

impl Tally {
    pub fn insert(&mut self, id: &str, account: &Rc<Cell<Account>>) {
        let id = Rc::from(id);
        match self.accounts.insert(Rc::clone(&id), Rc::clone(account)) {
            Some(earlier) => account.update(|account| Account { seen: earlier.get().seen + 1, ..account }),
            None => self.oldest_first.push_back(id),
        }
        if self.oldest_first.len() > MAX_TALLIED_REQUESTS
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.accounts.remove(&oldest);
        }
    }

    /// An object by request id.
    pub fn to_json(&self, only: Option<&str>) -> String {
        let accounts: HashMap<&str, &Cell<Account>> = match only {
            Some(id) => self.accounts.get(id).map(|account| (id, &**account)).into_iter().collect(),
            None => self.accounts.iter().map(|(id, account)| (&**id, &**account)).collect(),
        };
        serde_json::to_string(&accounts).expect("accounts are plain numbers under string keys")
    }
}
