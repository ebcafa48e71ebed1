//! Holds a ModelPool to what only the registry knows.

use std::path::Path;

use saltgate_admin::{Launch, Pool, Revision};
use saltgate_bench::capacity::fit;
use saltgate_core::profile::Profile;
use serde_json::{Value, json};

use super::{
    Config,
    placement::Class,
    resource::{Interconnect, Spec, Tier},
};
use crate::engine;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// For the condition `Accepted`.
    pub reason: &'static str,
    pub message: String,
}

/// What a pool's objects are made from.
pub struct Accepted {
    pub spec: Spec,
    /// With the resource's own patience in its profile.
    pub launch: Launch,
    pub class: Class,
}

pub fn reject(reason: &'static str, message: impl ToString) -> Rejection {
    Rejection { reason, message: message.to_string() }
}

fn require(holds: bool, reason: &'static str, message: impl ToString) -> Result<(), Rejection> {
    if holds { Ok(()) } else { Err(reject(reason, message)) }
}

/// `pool` is the one of the resource's name.
pub fn find_launch<'a>(
    name: &str,
    spec: &Spec,
    pool: Option<&'a Pool>,
    launches: &'a [Launch],
) -> Result<(&'a Pool, &'a Launch), Rejection> {
    let model = &spec.model_ref;
    let own = Vec::from_iter(launches.iter().filter(|launch| launch.model == *model));
    require(!own.is_empty(), "UnknownModel", format!("the registry has no model {model:?} with a revision"))?;
    pool.zip(own.iter().copied().find(|launch| launch.pool == name)).ok_or_else(|| {
        let pools = Vec::from_iter(own.iter().map(|launch| launch.pool.as_str())).join(", ");
        reject(
            "UnknownPool",
            format!("a ModelPool is named after its pool in the registry, and {model:?} runs in: {pools}"),
        )
    })
}

pub fn admit(
    config: &Config,
    spec: Spec,
    pool: &Pool,
    launch: &Launch,
    revision: &Revision,
) -> Result<Accepted, Rejection> {
    spec.sizing().check().map_err(|fault| reject("InvalidSpec", fault))?;
    let is_dedicated = spec.tier == Tier::Dedicated;
    require(
        is_dedicated == pool.owner.is_some(),
        "TierMismatch",
        "tier is dedicated if the registry's pool has an owner, and only then",
    )?;
    check_pins(&spec, launch)?;

    let (mut launch, hardware) = (launch.clone(), &launch.hardware);
    let profile = &mut launch.profile;
    profile.startup_budget_minutes = spec.probes.startup_budget_minutes.or(profile.startup_budget_minutes);
    profile.max_stream_seconds = spec.drain.max_stream_seconds.or(profile.max_stream_seconds);
    let (gpus, is_nvlink) = (profile.gpus(hardware), spec.gpu.interconnect == Interconnect::Nvlink);
    require(
        spec.gpu.count.is_none_or(|count| count == gpus),
        "GpuCountMismatch",
        format!("gpu.count must be {gpus}: the registry's tensor × pipeline × data for {hardware}"),
    )?;
    let has_shards = gpus > 1 && (profile.parallelism.tensor > 1 || profile.parallelism.expert);
    require(
        is_nvlink || !has_shards,
        "InvalidSpec",
        "tensor and expert parallelism need gpu.interconnect nvlink",
    )?;
    let model =
        revision.config.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    fit(profile, hardware, &revision.manifest, &model)
        .map_err(|error| reject("DoesNotFit", format!("{error:#}")))?;

    let is_mounted =
        |mirror: &str| config.mirror_dir.as_ref().is_some_and(|dir| Path::new(mirror).starts_with(dir));
    for mirror in engine::pins(&launch).map(|pin| &pin.mirror) {
        let message = format!(
            "pods cannot reach the mirror {mirror}; use S3, or set controller.mirror_claim and mirror_dir"
        );
        require(mirror.starts_with("s3://") || is_mounted(mirror), "MirrorUnreachable", message)?;
    }
    let class = Class { hardware: hardware.clone(), gpus, nvlink: is_nvlink && gpus > 1 };
    Ok(Accepted { spec, launch, class })
}

/// An engine runs the registry's profile and nothing else, so a resource cannot get round the gate.
fn check_pins(spec: &Spec, Launch { model, profile, hardware, .. }: &Launch) -> Result<(), Rejection> {
    let fixed =
        json!({"servedModelName": model, "schedulingPolicy": "priority", "enablePromptTokensDetails": true});
    for (field, pinned) in &spec.engine.pins {
        let (mut written, mut known) = (json!(profile), fixed.get(field).cloned());
        let holds = match &known {
            Some(known) => known == pinned,
            None => {
                known = Some(written[field].clone());
                lay_over(&mut written[field], pinned);
                let read = serde_json::from_value::<Profile>(written);
                read.map_err(|error| reject("InvalidSpec", format!("engine.{field}: {error}")))? == *profile
            }
        };
        let known = known
            .filter(|known| !known.is_null())
            .map_or("its default".to_owned(), |known| known.to_string());
        let message =
            format!("engine.{field} is {pinned}, and the registry's profile for {hardware} has {known}");
        require(holds, "ProfileMismatch", message)?;
    }
    Ok(())
}

fn lay_over(under: &mut Value, over: &Value) {
    match over.as_object() {
        Some(fields) => fields.iter().for_each(|(name, value)| lay_over(&mut under[name], value)),
        None => *under = over.clone(),
    }
}

#[cfg(test)]
pub mod tests {
    use saltgate_core::revision::Digest;

    use super::*;

    const CRD: &str = include_str!("../../../deploy/helm/saltgate/crds/modelpools.yaml");

    /// Llama 3.1 70B on four H100s, and its resource, each with these fields laid over it.
    pub fn admit_with(profile: Value, spec: Value) -> Result<Accepted, Rejection> {
        let digest = Digest::of("");
        let mut launch = json!({"pool": "p", "model": "m", "revision": {"digest": digest, "mirror": "s3://b/m"}, "hardware": "h100-80gb",
            "profile": {"engineVersion": "0.35.0", "maxModelLen": 8192, "parallelism": {"tensor": 4}, "kvCacheDtype": "fp8"},
            "replicas": 2, "is_public": true, "adapters": [], "fingerprint": digest});
        lay_over(&mut launch["profile"], &profile);
        let mut own =
            json!({"modelRef": "m", "engine": {"image": "vllm@sha256:0"}, "replicas": {"min": 1, "max": 8}});
        lay_over(&mut own, &spec);
        let config = json!({"model_type": "llama", "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8,
            "hidden_size": 8192, "vocab_size": 128_256});
        let revision = json!({"digest": digest, "config": config.to_string(), "manifest": {"format": 1, "source": "m",
            "files": {"model.safetensors": {"bytes": 141_107_000_000_u64, "sha256": digest}}}});
        let pool = json!({"id": "p", "engines": [], "models": [], "target_replicas": 2, "max_waiting": 8, "max_kv_percent": 90,
            "reservations": [], "condition": "normal", "queued": 0, "demand": saltgate_admin::Demand::default()});
        fn read<T: serde::de::DeserializeOwned>(value: Value) -> T {
            serde_json::from_value(value).unwrap()
        }
        admit(&Config::default(), read(own), &read(pool), &read(launch), &read(revision))
    }

    #[test]
    fn a_resource_may_repeat_the_registrys_profile_and_never_change_it() {
        let same = json!({"servedModelName": "m", "parallelism": {"tensor": 4, "data": 1, "expert": false}, "quantization": null,
            "kvCacheDtype": "fp8", "trustRemoteCode": false, "schedulingPolicy": "priority", "enablePromptTokensDetails": true});
        let accepted = admit_with(json!({}), json!({"engine": same, "gpu": {"count": 4}})).unwrap();
        assert_eq!(accepted.class, Class { hardware: "h100-80gb".into(), gpus: 4, nvlink: true });
        for (profile, spec, reason, words) in [
            (json!({}), json!({"engine": {"maxModelLen": 4096}}), "ProfileMismatch", "has 8192"),
            (json!({}), json!({"engine": {"kvCacheDtype": null}}), "ProfileMismatch", r#"has "fp8""#),
            (json!({}), json!({"engine": {"trustRemoteCode": true}}), "ProfileMismatch", "has its default"),
            (json!({}), json!({"engine": {"servedModelName": "other"}}), "ProfileMismatch", r#"has "m""#),
            (json!({}), json!({"engine": {"extraArgs": []}}), "InvalidSpec", "unknown field"),
            (json!({}), json!({"gpu": {"count": 8}}), "GpuCountMismatch", "must be 4"),
            (
                json!({}),
                json!({"gpu": {"interconnect": "pcie"}}),
                "InvalidSpec",
                "need gpu.interconnect nvlink",
            ),
            (json!({}), json!({"tier": "dedicated"}), "TierMismatch", "has an owner"),
            (json!({"parallelism": {"tensor": 1}}), json!({}), "DoesNotFit", "no room for a KV cache"),
            (
                json!({"parallelism": {"tensor": 2}, "maxModelLen": 131_072}),
                json!({}),
                "DoesNotFit",
                "maxModelLen is 131072",
            ),
            (json!({"parallelism": {"tensor": 3}}), json!({}), "DoesNotFit", "does not divide"),
        ] {
            let rejection = admit_with(profile, spec).err().unwrap();
            assert!(rejection.reason == reason && rejection.message.contains(words), "{rejection:?}");
        }
    }

    #[test]
    fn the_schema_has_every_field_of_a_profile_and_of_scaling() {
        let crd: Value = serde_saphyr::from_str(CRD).unwrap();
        let spec =
            &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
        let unknown = json!({"?": 0});
        let listings = [
            (
                serde_json::from_value::<Profile>(unknown.clone()).unwrap_err(),
                &["engine", "probes", "drain"][..],
            ),
            (serde_json::from_value::<saltgate_admin::Scaling>(unknown).unwrap_err(), &["scaling"]),
        ];
        for (listing, places) in listings {
            let listing = listing.to_string();
            let fields = Vec::from_iter(listing.split('`').skip(3).step_by(2));
            let is_missing =
                |field: &&&str| places.iter().all(|place| spec[place]["properties"][**field].is_null());
            assert!(
                fields.len() > 5 && fields.iter().find(is_missing).is_none(),
                "{:?}",
                fields.iter().find(is_missing)
            );
        }
    }
}
