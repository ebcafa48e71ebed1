//! Answers what tenants ask about their own accounts, under OpenRouter's field names.
//!
//! Every query here is confined to the caller's tenant, and what is another's is as missing as what is nobody's.

mod amount;
mod keys;
mod usage;

use std::{sync::Arc, time::Duration};

use saltgate_admin::Key;
use saltgate_core::{
    catalog::Scope,
    inquiry::{Inquiry, Reply, Topic},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::{Semaphore, SemaphorePermit, mpsc},
    time::{Instant, sleep},
};

use crate::{
    admin::Leader,
    registry::{self, Error, Result},
    sync::Inquirer,
};

/// Settlement and the admin API need the other connections to Postgres.
const AT_ONCE: usize = 2;
const MAX_OPEN: usize = 1024;
/// A question that has waited for this long is not begun, since its proxy will soon give up on it.
const PATIENCE: Duration = Duration::from_secs(5);
/// A request's record comes a little after its reply, and clients ask at once.
const SETTLING_PAUSES_MS: [u64; 3] = [150, 250, 500];

pub async fn run(leader: Leader, mut inquiries: mpsc::Receiver<Inquirer>) {
    let (open, turns) = (Arc::new(Semaphore::new(MAX_OPEN)), Arc::new(Semaphore::new(AT_ONCE)));
    while let Some(inquirer) = inquiries.recv().await {
        let Ok(place) = open.clone().try_acquire_owned() else {
            leader.hub.reply(inquirer, Reply::Unavailable);
            continue;
        };
        let (leader, turns) = (leader.clone(), turns.clone());
        tokio::spawn(async move {
            let mut reply = answer_in_turn(&leader, &turns, &inquirer.inquiry).await;
            for pause_ms in SETTLING_PAUSES_MS {
                if inquirer.inquiry.topic == Topic::Generation && matches!(reply, Reply::Missing(_)) {
                    sleep(Duration::from_millis(pause_ms)).await;
                    reply = answer_in_turn(&leader, &turns, &inquirer.inquiry).await;
                }
            }
            leader.hub.reply(inquirer, reply);
            drop(place);
        });
    }
}

async fn answer_in_turn(leader: &Leader, turns: &Semaphore, inquiry: &Inquiry) -> Reply {
    let (came, turn) = (Instant::now(), turns.acquire().await);
    if came.elapsed() > PATIENCE {
        return Reply::Unavailable;
    }
    answer(leader, inquiry, turn.ok()).await.unwrap_or_else(|error| match error {
        Error::Invalid(message) | Error::Conflict(message) | Error::TooOften(message) => {
            Reply::Invalid(message.replace("spend_limit", "limit"))
        }
        Error::NotFound(kind, _) => Reply::Missing(format!("There is no such {kind}.")),
        Error::Forbidden(message) => Reply::Forbidden(message),
        Error::Database(error) if error.is_about_a_value() => {
            Reply::Invalid("A text holds the character U+0000, or a date is out of range.".into())
        }
        Error::Database(error) => {
            tracing::warn!(%error, "a tenant's question about its account failed");
            Reply::Unavailable
        }
    })
}

async fn answer(
    leader: &Leader,
    Inquiry { key, topic, query, body }: &Inquiry,
    turn: Option<SemaphorePermit<'_>>,
) -> Result<Reply> {
    let caller = registry::keys::get(&*leader.term.read().await?, key.as_str()).await?;
    if caller.revoked_at.is_some() || caller.disabled {
        return Ok(Reply::KeyGone);
    }
    // Changes take turns of their own, and then wait for the proxies.
    let _turn = turn.filter(|_| !topic.is_change());
    let leader = &leader.acting_as(&caller.id);
    match topic {
        Topic::OwnKey => Ok(keys::own(&caller)),
        Topic::Credits => usage::credits(leader, &caller).await,
        Topic::Generation => usage::generation(leader, &caller, options(query)?).await,
        Topic::Activity => usage::activity(leader, &caller, options(query)?).await,
        _ if !manages(&caller) => {
            Err(Error::Forbidden("Only a key with the management scope may do this.".into()))
        }
        Topic::ListKeys => keys::list(leader, &caller, options(query)?).await,
        Topic::CreateKey => keys::create(leader, &caller, fields(body)?).await,
        Topic::ShowKey(id) => keys::show(leader, &caller, id).await,
        Topic::ChangeKey(id) => keys::change(leader, &caller, id, fields(body)?).await,
        Topic::RevokeKey(id) => keys::revoke(leader, &caller, id).await,
    }
}

fn manages(key: &Key) -> bool {
    key.scopes.contains(&Scope::Management)
}

fn options<T: DeserializeOwned>(query: &str) -> Result<T> {
    serde_urlencoded::from_str(query)
        .map_err(|error| Error::Invalid(format!("The URL's query is wrong: {error}.")))
}

fn fields<T: DeserializeOwned>(body: &str) -> Result<T> {
    let body = if body.is_empty() { "{}" } else { body };
    serde_json::from_str(body).map_err(|error| Error::Invalid(format!("The body is wrong: {error}.")))
}

#[derive(Serialize)]
struct Data<T> {
    data: T,
}

fn found(status: u16, body: &impl Serialize) -> Reply {
    Reply::Found { status, json: serde_json::to_string(body).expect("it has only string keys") }
}
