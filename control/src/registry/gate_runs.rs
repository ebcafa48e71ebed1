//! The onboarding gate's evidence, without which a revision does not go live.

use saltgate_admin::{Check, Evidence, GateRun, Grade, Launch, Model, Page, PoolChange, word};
use saltgate_core::{catalog::State, profile::SIMULATOR, serving::MeasuredProfile};
use serde_json::json;
use tokio_postgres::{Row, types::Json};

use super::{Edit, Error, Paging, Result, check, launches, models, pools};
use crate::db::Client;

fn read(row: &Row) -> Result<GateRun> {
    Ok(GateRun {
        id: row.try_get("id")?,
        model: row.try_get("model")?,
        at: row.try_get("at")?,
        actor: row.try_get("actor")?,
        passed: row.try_get("passed")?,
        evidence: row.try_get::<_, Json<_>>("evidence")?.0,
    })
}

pub async fn list(db: &Client, model: &str, paging: &Paging) -> Result<Page<GateRun>> {
    models::get(db, model).await?;
    let select = "SELECT * FROM gate_runs WHERE model = $1 AND id > $2 ORDER BY id LIMIT $3";
    let rows =
        db.query(select, &[&model, &paging.after::<i64>()?.unwrap_or_default(), &paging.fetch()]).await?;
    Ok(paging.page(rows.iter().map(read).collect::<Result<_>>()?, |run: &GateRun| run.id.to_string()))
}

/// What a passing run measured ships only while the model is in staging, since it relaunches the engines.
pub async fn add(edit: &mut Edit, name: &str, evidence: &Evidence) -> Result<GateRun> {
    let model = models::get(&edit.db, name).await?;
    let mut launches = launches::all(&edit.db, edit.timestamp()).await?.into_iter();
    let launch = launches.find(|launch| launch.model == name && launch.pool == evidence.pool);
    let launch = launch.filter(|launch| launch.fingerprint == evidence.fingerprint).ok_or_else(|| {
        Error::Conflict(format!("the evidence is not about {name:?} as it now is; run the gate again"))
    })?;
    check_whole(evidence, &model, &launch).map_err(Error::Invalid)?;
    let passed = evidence.failure().is_none();
    let shipped = evidence.measured.filter(|_| passed && model.state == State::Staging);
    let max_num_seqs =
        shipped.map(|measured| check::within("maxNumSeqs", measured.engine.max_num_seqs, 1..=65_536));
    let insert = "INSERT INTO gate_runs (model, actor, fingerprint, passed, max_num_seqs, evidence)
                  VALUES ($1, $2, $3, $4, $5, $6) RETURNING *";
    let (fingerprint, max_num_seqs) = (evidence.fingerprint.as_str(), max_num_seqs.transpose()?);
    let row = edit
        .db
        .query_one(insert, &[&name, &edit.actor, &fingerprint, &passed, &max_num_seqs, &Json(evidence)])
        .await?;
    let run = read(&row)?;
    edit.audit("model.gate", model.owner.as_deref(), name, &json!({"run": run.id, "passed": passed})).await?;
    if let Some(MeasuredProfile { shed_watermark, .. }) = shipped {
        let watermarks = PoolChange {
            max_waiting: Some(shed_watermark.waiting_per_replica),
            max_kv_percent: Some((shed_watermark.kv_cache_usage * 100.0).round() as u32),
            ..PoolChange::default()
        };
        pools::change(edit, &launch.pool, &watermarks).await?;
    }
    Ok(run)
}

/// Control cannot repeat a check. It can refuse evidence that leaves one out.
fn check_whole(evidence: &Evidence, model: &Model, launch: &Launch) -> std::result::Result<(), String> {
    let profile = &launch.profile;
    let may_skip = |check| match check {
        Check::Quantization | Check::Quality => {
            profile.quantization.is_none() && profile.kv_cache_dtype.is_none()
        }
        Check::Kernels => profile.kernels.is_empty(),
        Check::ToolCalls => !model.tools,
        Check::Reasoning => !model.reasoning,
        Check::Speculation => profile.speculative_config.is_none(),
        _ => false,
    };
    let skipped =
        evidence.checks.iter().find(|result| result.grade == Grade::Skipped && !may_skip(result.check));
    if evidence.format != Evidence::FORMAT
        || !evidence.checks.iter().map(|result| result.check).eq(Check::ALL)
    {
        Err("evidence has format 1, and a result for each check, in order".into())
    } else if let Some(result) = skipped {
        Err(format!("the check {} applies to this model, and cannot be skipped", word(&result.check)))
    } else if evidence.failure().is_some() {
        Ok(())
    } else if evidence.simulated != (launch.hardware == SIMULATOR) {
        Err(format!("simulated evidence counts for the hardware class {SIMULATOR}, and for no other"))
    } else {
        evidence.measured.map(drop).ok_or_else(|| "a run that passed has measured values".into())
    }
}

/// For a launch that is about to serve ordinary tenants. A model that `is_serving` cannot go through the gate again,
/// so for that one another model's run of the same launch counts too.
pub async fn check_passed(db: &Client, launch: &Launch, is_serving: bool) -> Result<()> {
    let latest =
        "SELECT * FROM gate_runs WHERE fingerprint = $1 AND ($4 OR (model, evidence->>'pool') = ($2, $3))
                  ORDER BY id DESC LIMIT 1";
    let run = db
        .query_opt(latest, &[&launch.fingerprint.as_str(), &launch.model, &launch.pool, &is_serving])
        .await?;
    let run = run.as_ref().map(read).transpose()?;
    let cause = match run.as_ref().map(|run| run.evidence.failure()) {
        Some(None) => return Ok(()),
        Some(Some(failure)) => format!("its last run failed at {}", word(&failure.check)),
        None => format!("this revision and profile have not been through it in the pool {:?}", launch.pool),
    };
    Err(Error::Conflict(format!(
        "{:?} has not passed the onboarding gate: {cause}. Run `saltgate onboard` on a model in staging, as a new \
         one must be (`state: staging`); a live one changes only to what a challenger has passed with",
        launch.model
    )))
}
