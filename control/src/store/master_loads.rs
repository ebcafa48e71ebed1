//! Audits each reading of the master secret that a proxy reports, once.

use saltgate_core::sync::MasterLoad;
use serde_json::json;

use crate::{db::Error, leadership::Term};

const INSERT: &str = "
    INSERT INTO audit_log (actor, action, subject, detail) SELECT 'proxy:' || $1, 'master_secret.load', $2, $3
    WHERE NOT EXISTS (SELECT FROM audit_log WHERE subject = $2 AND action = 'master_secret.load')";

pub async fn record(term: Term, load: MasterLoad, proxy: String, fingerprint: String) {
    let detail = json!({"loaded_at": load.at.timestamp(), "source": load.source, "fingerprint": fingerprint});
    let write = async {
        let tx = term.write().await?;
        tx.execute(INSERT, &[&proxy, &load.id.to_string(), &detail]).await?;
        tx.commit().await
    };
    if let Err::<_, Error>(error) = write.await {
        tracing::error!(%error, proxy, "a load of the master secret goes unaudited until the next term");
    }
}
