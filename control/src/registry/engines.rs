//! The engines that a pool lists, each known by its address.

use saltgate_admin::{EngineChange, NewEngine, Pool};
use serde_json::json;
use url::Url;

use super::{Edit, Error, Result, pools};
use crate::db::Client;

pub async fn add(edit: &mut Edit, id: &str, new: &NewEngine) -> Result<Pool> {
    pools::get(&edit.db, id).await?;
    let url = origin(&new.url)?;
    let insert = "INSERT INTO engines (pool, url) VALUES ($1, $2) ON CONFLICT (pool, url) DO UPDATE SET draining = false";
    edit.db.execute(insert, &[&id, &url]).await?;
    edit.audit("engine.add", None, id, &json!({"url": url})).await?;
    pools::announce(edit, id).await
}

pub async fn change(edit: &mut Edit, id: &str, url: &str, change: EngineChange) -> Result<Pool> {
    let url = member(&edit.db, id, url).await?;
    let update = "UPDATE engines SET draining = $3 WHERE pool = $1 AND url = $2";
    edit.db.execute(update, &[&id, &url, &change.draining]).await?;
    edit.audit("engine.change", None, id, &json!({"url": url, "draining": change.draining})).await?;
    pools::announce(edit, id).await
}

pub async fn remove(edit: &mut Edit, id: &str, url: &str) -> Result<Pool> {
    let url = member(&edit.db, id, url).await?;
    edit.db.execute("DELETE FROM engines WHERE pool = $1 AND url = $2", &[&id, &url]).await?;
    edit.audit("engine.remove", None, id, &json!({"url": url})).await?;
    pools::announce(edit, id).await
}

/// Takes the engine out of every pool that lists it.
pub async fn mark_leaking(edit: &mut Edit, url: &str, evidence: &serde_json::Value) -> Result<()> {
    let mark = "UPDATE engines SET leaked_at = now() WHERE url = $1 AND leaked_at IS NULL RETURNING pool";
    for row in edit.db.query(mark, &[&url]).await? {
        let id = row.try_get(0)?;
        edit.audit("engine.leak", None, id, evidence).await?;
        pools::announce(edit, id).await?;
    }
    Ok(())
}

pub async fn readmit(edit: &mut Edit, id: &str, url: &str) -> Result<Pool> {
    let url = member(&edit.db, id, url).await?;
    let clear = "UPDATE engines SET leaked_at = NULL WHERE pool = $1 AND url = $2 AND leaked_at IS NOT NULL";
    if edit.db.execute(clear, &[&id, &url]).await? > 0 {
        edit.audit("engine.readmit", None, id, &json!({"url": url})).await?;
    }
    pools::announce(edit, id).await
}

async fn member(db: &Client, id: &str, url: &str) -> Result<String> {
    let (pool, url) = (pools::get(db, id).await?, origin(url)?);
    if pool.engines.iter().any(|engine| engine.url == url) {
        Ok(url)
    } else {
        Err(Error::NotFound("engine in this pool at", url))
    }
}

/// The one spelling of an engine's address. The error does not quote it, since it may hold a password.
pub(super) fn origin(text: &str) -> Result<String> {
    let invalid =
        |fault| Error::Invalid(format!("an engine's URL is http[s]://HOST:PORT, and this one {fault}"));
    let url = Url::parse(text).map_err(|_| invalid("is not of that form"))?;
    if !matches!(url.scheme(), "http" | "https") {
        Err(invalid("does not start with http:// or https://"))
    } else if !url.username().is_empty() || url.password().is_some() {
        Err(invalid("has a user name or a password"))
    } else if !matches!(url.path(), "/" | "/v1" | "/v1/") || url.query().is_some() || url.fragment().is_some()
    {
        Err(invalid("has a path, a query or a fragment"))
    } else if let (Some(host), Some(port @ 1..)) = (url.host_str(), url.port_or_known_default()) {
        Ok(format!("{}://{host}:{port}", url.scheme()))
    } else {
        Err(invalid("has port 0"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_has_one_spelling() {
        for (text, expected) in [
            ("http://GPU-1:8000/v1/", "http://gpu-1:8000"),
            ("http://gpu-1", "http://gpu-1:80"),
            ("HTTPS://gpu-1", "https://gpu-1:443"),
            ("http://[::1]:8000/", "http://[::1]:8000"),
        ] {
            assert_eq!(origin(text).unwrap(), expected);
        }
    }

    #[test]
    fn what_is_wrong_with_a_url_is_named() {
        for (text, fault) in [
            ("gpu-1:8000", "does not start with http://"),
            ("127.0.0.1:8000", "is not of that form"),
            ("ftp://gpu-1", "does not start with http://"),
            ("http://me:hunter2@gpu-1", "password"),
            ("http://gpu-1/engine", "path"),
            ("http://gpu-1:0", "port 0"),
        ] {
            let message = origin(text).unwrap_err().to_string();
            assert!(message.contains(fault) && !message.contains("hunter2"), "{text}: {message}");
        }
    }
}
