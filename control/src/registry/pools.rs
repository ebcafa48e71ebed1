//! Pools, and the engines in them.

use saltgate_admin::{Engine, EngineChange, NewEngine, NewPool, Page, Pool};
use saltgate_core::{
    catalog::{self, Item},
    ids::PoolId,
};
use serde_json::json;
use tokio_postgres::types::ToSql;
use url::Url;

use super::{Edit, Error, Paging, Result};
use crate::db::Client;

/// Every change of a pool sends all its engines to every proxy.
const MAX_ENGINES: usize = 4096;

/// What proxies report of each engine is not stored, and is left empty.
pub(super) async fn select(
    db: &Client,
    clauses: &'static str,
    values: &[&(dyn ToSql + Sync)],
) -> Result<Vec<Pool>> {
    let select = format!(
        "SELECT id, ARRAY(SELECT url FROM engines WHERE pool = id ORDER BY url) AS urls,
                ARRAY(SELECT draining FROM engines WHERE pool = id ORDER BY url) AS draining
         FROM pools {clauses}"
    );
    let rows = db.query(&select, values).await?;
    let pools = rows.iter().map(|row| {
        let (urls, draining): (Vec<String>, Vec<bool>) = (row.try_get("urls")?, row.try_get("draining")?);
        let engines =
            urls.into_iter().zip(draining).map(|(url, draining)| Engine { url, draining, proxies: vec![] });
        Ok(Pool { id: row.try_get("id")?, engines: engines.collect() })
    });
    pools.collect()
}

pub(super) fn item(pool: &Pool) -> Result<Item> {
    let engines = pool
        .engines
        .iter()
        .map(|engine| catalog::Engine { url: engine.url.clone(), draining: engine.draining });
    Ok(Item::Pool(catalog::Pool { id: pool.id.parse()?, engines: engines.collect() }))
}

pub async fn get(db: &Client, id: &str) -> Result<Pool> {
    select(db, "WHERE id = $1", &[&id]).await?.pop().ok_or_else(|| Error::NotFound("pool", id.into()))
}

pub async fn list(db: &Client, paging: &Paging) -> Result<Page<Pool>> {
    let pools =
        select(db, "WHERE id > $1 ORDER BY id LIMIT $2", &[&paging.after_name(), &paging.fetch()]).await?;
    Ok(paging.page(pools, |pool| pool.id.clone()))
}

pub async fn create(edit: &mut Edit, new: &NewPool) -> Result<Pool> {
    let id = new.id.parse::<PoolId>().map(|_| new.id.as_str())?;
    let urls = new.engines.iter().map(|url| origin(url)).collect::<Result<Vec<_>>>()?;
    if edit.db.execute("INSERT INTO pools (id) VALUES ($1) ON CONFLICT DO NOTHING", &[&id]).await? == 0 {
        return Err(Error::Conflict(format!("the pool {id:?} exists already")));
    }
    let insert = "INSERT INTO engines (pool, url) SELECT DISTINCT $1::text, unnest($2::text[])";
    edit.db.execute(insert, &[&id, &urls]).await?;
    edit.audit("pool.create", None, id, &json!({"engines": urls})).await?;
    announce(edit, id).await
}

pub async fn delete(edit: &mut Edit, id: &str) -> Result<Pool> {
    let pool = get(&edit.db, id).await?;
    if let Some(user) = edit.db.query_opt("SELECT name FROM models WHERE pool = $1 LIMIT 1", &[&id]).await? {
        let model: &str = user.try_get(0)?;
        return Err(Error::Conflict(format!(
            "the model {model:?} runs in the pool {id:?}; move or remove it first"
        )));
    }
    edit.db.execute("DELETE FROM pools WHERE id = $1", &[&id]).await?;
    edit.audit("pool.delete", None, id, &json!({})).await?;
    edit.items.push(Item::RemovePool(id.parse()?));
    Ok(pool)
}

pub async fn add_engine(edit: &mut Edit, id: &str, new: &NewEngine) -> Result<Pool> {
    get(&edit.db, id).await?;
    let url = origin(&new.url)?;
    let insert = "INSERT INTO engines (pool, url) VALUES ($1, $2) ON CONFLICT (pool, url) DO UPDATE SET draining = false";
    edit.db.execute(insert, &[&id, &url]).await?;
    edit.audit("engine.add", None, id, &json!({"url": url})).await?;
    announce(edit, id).await
}

pub async fn change_engine(edit: &mut Edit, id: &str, url: &str, change: EngineChange) -> Result<Pool> {
    let url = member(&edit.db, id, url).await?;
    let update = "UPDATE engines SET draining = $3 WHERE pool = $1 AND url = $2";
    edit.db.execute(update, &[&id, &url, &change.draining]).await?;
    edit.audit("engine.change", None, id, &json!({"url": url, "draining": change.draining})).await?;
    announce(edit, id).await
}

pub async fn remove_engine(edit: &mut Edit, id: &str, url: &str) -> Result<Pool> {
    let url = member(&edit.db, id, url).await?;
    edit.db.execute("DELETE FROM engines WHERE pool = $1 AND url = $2", &[&id, &url]).await?;
    edit.audit("engine.remove", None, id, &json!({"url": url})).await?;
    announce(edit, id).await
}

async fn member(db: &Client, id: &str, url: &str) -> Result<String> {
    let (pool, url) = (get(db, id).await?, origin(url)?);
    if pool.engines.iter().any(|engine| engine.url == url) {
        Ok(url)
    } else {
        Err(Error::NotFound("engine in this pool at", url))
    }
}

async fn announce(edit: &mut Edit, id: &str) -> Result<Pool> {
    let pool = get(&edit.db, id).await?;
    if pool.engines.len() > MAX_ENGINES {
        return Err(Error::Invalid(format!("a pool holds at most {MAX_ENGINES} engines")));
    }
    edit.items.push(item(&pool)?);
    Ok(pool)
}

/// The one spelling of an engine's address. The error does not quote it, since it may hold a password.
fn origin(text: &str) -> Result<String> {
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
