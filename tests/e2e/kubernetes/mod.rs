//! The chart and the controller, on a real control plane. Network policies are stored there, and not enforced.

mod control_plane;
mod install;
mod kubelet;

use serde_json::{Value, json};

use self::control_plane::{NAMESPACE, is_inside};
use self::install::{Install, with_install};
use self::kubelet::{has_condition, items, text};
use crate::harness::*;

const POOL: &str = "llama-70b";
const DEPLOYMENT: &str = "apps/v1 deployments/pool-llama-70b";
const API_POLICY: &str = "networking.k8s.io/v1 networkpolicies/pool-llama-70b.api";
const OWNED: &str = "deployments,services,configmaps,poddisruptionbudgets,networkpolicies";

/// One cluster serves them all, since it takes half a minute to start.
#[test]
fn a_model_pool_lives_its_life_under_the_chart() {
    if is_inside() {
        with_install(|install| {
            a_bad_one_is_rejected_with_its_reason(install);
            it_becomes_pods_then_endpoints_then_served_requests(install);
            the_controller_may_do_no_more_than_it_needs(install);
            drift_is_repaired(install);
            a_restarted_controller_changes_nothing(install);
            a_replica_takes_a_spares_place_and_a_rollout_fails_no_request(install);
            a_pod_that_leaks_is_not_ready_until_it_is_readmitted(install);
            deletion_drains_and_cleans_up(install);
        });
    }
}

fn request(prompt: &str) -> Value {
    json!({"model": POOL, "prompt": prompt, "stream": true})
}

fn events(install: &Install, reason: &str) -> Vec<Value> {
    install.plane.list(&format!("v1 events?fieldSelector=reason={reason}"))
}

#[track_caller]
fn wait_for_replicas(install: &Install, count: usize) -> Vec<Value> {
    wait_for(&format!("{count} ready pods"), || {
        let is_ready = |pod: &Value| {
            has_condition(pod, &"Ready".into()) && pod["metadata"]["deletionTimestamp"].is_null()
        };
        Some(install.pods("engine")).filter(|pods| pods.len() == count && pods.iter().all(is_ready))
    })
}

fn a_bad_one_is_rejected_with_its_reason(install: &Install) {
    for (fields, complaint) in [
        (json!({"engine": {"image": "vllm/vllm-openai:latest"}}), "must be pinned by digest"),
        (json!({"gpu": {"count": 3}}), "gpu.count must be tensor × pipeline × data"),
        (json!({"engine": {"extraArgs": ["--enable-log-requests"]}}), "extraArgs"),
        (json!({"engine": {"enablePromptTokensDetails": false}}), "enablePromptTokensDetails"),
        (json!({"engine": {"servedModelName": "other"}}), "must be modelRef"),
        (json!({"replicas": {"min": 9}}), "min is at most max"),
        (json!({"tier": "reserved", "replicas": {"min": 0}}), "cannot scale to zero"),
    ] {
        assert_has(&install.model_pool(POOL, fields).error(), complaint);
    }
    for (name, fields, reason, words) in [
        ("stranger", json!({}), "UnknownModel", r#"no model "stranger""#),
        (
            "misnamed",
            json!({"modelRef": "wide", "engine": {"servedModelName": null}}),
            "UnknownPool",
            "runs in: wide",
        ),
        ("wide", json!({}), "ProfileMismatch", "engine.maxModelLen is 8192"),
        ("wide", json!({"engine": {"maxModelLen": null}}), "DoesNotFit", "maxModelLen is 2000000"),
    ] {
        install.model_pool(name, fields).ok();
        assert_has(&install.wait_for_reason(name, "Accepted", reason), words);
        wait_until("its event", || events(install, reason).iter().any(|event| event["type"] == "Warning"));
    }
    assert!(install.pods("engine").is_empty() && install.pods("spare").is_empty());
    install.plane.kubectl("delete modelpools --all").ok();
}

fn it_becomes_pods_then_endpoints_then_served_requests(install: &Install) {
    install.model_pool(POOL, json!({})).ok();
    let (plane, pod) = (install.plane, wait_for_replicas(install, 1).remove(0));
    let (ip, node) = (&pod["status"]["podIP"], text(&pod["spec"]["nodeName"]));
    assert!(node.starts_with("whole-"), "{node}");
    wait_until("its endpoint is ready", || {
        let slices = plane.list("discovery.k8s.io/v1 endpointslices?labelSelector=saltgate.dev/pool");
        slices
            .iter()
            .flat_map(|slice| items(&slice["endpoints"]))
            .any(|end| end["addresses"][0] == *ip && end["conditions"]["ready"] == true)
    });
    assert!(install.proxy.post(COMPLETIONS, &request("Hello")).expect(200).is_done());
    wait_until("control reads the sidecar", || install.admin.pool(POOL).unwrap().engines[0].gauges.is_some());

    let engine = &pod["spec"]["containers"][0];
    for flag in ["--tensor-parallel-size=2", "--kv-cache-dtype=fp8", "--no-enable-log-requests"] {
        assert!(items(&engine["command"]).contains(&flag.into()), "{flag}");
    }
    assert_eq!(
        (&engine["resources"]["limits"]["nvidia.com/gpu"], &pod["spec"]["terminationGracePeriodSeconds"]),
        (&json!("2"), &json!(930))
    );
    let preferred = &pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
        [0]["preference"];
    let holders = format!("get nodes -o name -l {}", text(&preferred["matchExpressions"][0]["key"]));
    wait_until("its node is known to hold the weights", || {
        plane.kubectl(&holders).ok().trim() == format!("node/{node}")
    });
    let admitted = |policy: &str| {
        let rule = plane.get(policy)["spec"]["ingress"][0].take();
        let peers =
            items(&rule["from"]).iter().map(|peer| peer["podSelector"]["matchLabels"].as_object().unwrap());
        let selects = |labels: &serde_json::Map<_, _>, pod: &Value| {
            labels.iter().all(|(name, value)| pod["metadata"]["labels"][name] == *value)
        };
        let pods =
            plane.list("v1 pods").into_iter().filter(|pod| peers.clone().any(|labels| selects(labels, pod)));
        (
            rule["ports"][0]["port"].clone(),
            Vec::from_iter(pods.map(|pod| pod["spec"]["containers"][0]["name"].clone())).into(),
        )
    };
    assert_eq!(admitted(API_POLICY), (json!(8000), json!(["proxy"])));
    assert_eq!(
        admitted(&API_POLICY.replace(".api", ".metrics")),
        (json!(9410), json!(["control", "controller", "controller"]))
    );

    install.wait_for_reason(POOL, "Ready", "Serving");
    wait_until("the cold start is measured", || !events(install, "ColdStart").is_empty());
    let row = plane.kubectl("get modelpools --no-headers").ok();
    assert_eq!(
        Vec::from_iter(row.split_whitespace().take(8)),
        [POOL, POOL, "Accepted", "Serving", "1", "1", "1", "8"]
    );
    assert_has(&install.cli(&format!("pool status {POOL}")).ok(), text(&pod["metadata"]["name"]));
    let exported = plane.shelf.write("export.yaml", install.cli("export").ok());
    assert_eq!(install.cli(&format!("apply -f {exported}")).ok(), "No changes.\n");
}

fn the_controller_may_do_no_more_than_it_needs(install: &Install) {
    let (plane, account) = (install.plane, format!("system:serviceaccount:{NAMESPACE}:saltgate-controller"));
    for line in ["get secret saltgate", "get deployments -n kube-system", "delete pod saltgate-proxy-0"] {
        assert_has(&plane.kubectl(&format!("{line} --as={account}")).error(), "forbidden");
    }
    let may_patch = |patch| plane.send_as(&account, "/api/v1/nodes/plain", patch).is_some();
    assert!(may_patch(
        json!({"metadata": {"labels": {format!("{NAMESPACE}.weights.saltgate.dev/0"): "cached"}}})
    ));
    assert!(!may_patch(json!({"metadata": {"labels": {"saltgate.dev/nvlink": "all"}}})));
    assert!(!may_patch(json!({"spec": {"unschedulable": true}})));
}

fn drift_is_repaired(install: &Install) {
    let (plane, service) = (install.plane, "v1 services/pool-llama-70b");
    let specs = || [DEPLOYMENT, API_POLICY, service].map(|what| plane.get(what)["spec"].take());
    let before = specs();
    plane.kubectl("set env deployment/pool-llama-70b -c engine VLLM_LOGGING_LEVEL=DEBUG").ok();
    plane.kubectl(r#"patch networkpolicy pool-llama-70b.api --type=merge -p {"spec":{"ingress":[{}]},"metadata":{"labels":null}}"#).ok();
    plane.kubectl("delete service pool-llama-70b").ok();
    wait_until("all three are as they were", || specs() == before);
    wait_until("each is reported", || events(install, "DriftRepaired").len() == 3);
    wait_for_replicas(install, 1);
    install.wait_for_reason(POOL, "Ready", "Serving");
}

fn a_restarted_controller_changes_nothing(install: &Install) {
    let plane = install.plane;
    let state = || {
        let versions =
            "-o jsonpath={range.items[*]}{.metadata.uid},{.metadata.generation},{.spec},{.data};{end}";
        let objects = plane
            .kubectl(&format!("get {OWNED},pods -l app.kubernetes.io/managed-by=saltgate {versions}"))
            .ok();
        let log = install.cli("log --actor controller --json").json();
        (
            objects,
            plane.get(&format!("saltgate.dev/v1 modelpools/{POOL}")),
            log,
            install.admin.decisions(POOL).unwrap().len(),
        )
    };
    let (before, holder) = (state(), || {
        plane.get("coordination.k8s.io/v1 leases/saltgate-controller")["spec"]["holderIdentity"].take()
    });
    let (old, leaders) = (holder(), || {
        let logs = install
            .pods("controller")
            .into_iter()
            .map(|pod| plane.shelf.path(&format!("logs/{}.controller", text(&pod["metadata"]["name"]))));
        logs.filter(|log| std::fs::read_to_string(log).is_ok_and(|log| log.contains("leading"))).count()
    });
    assert_eq!(leaders(), 1);
    plane.kubectl("delete pods -l app.kubernetes.io/component=controller").ok();
    wait_until("another leads", || holder().is_string() && holder() != old && leaders() == 1);
    // Only a whole round replaces this report.
    let mark = saltgate_admin::FleetReport { problem: Some("stale".into()), ..Default::default() };
    install.admin.report_fleet(POOL, &mark).unwrap();
    wait_until("it has made a round", || {
        install.admin.pool(POOL).unwrap().fleet.is_some_and(|report| report != mark)
    });
    assert_eq!(state(), before);
}

fn a_replica_takes_a_spares_place_and_a_rollout_fails_no_request(install: &Install) {
    let spare_is = |phase: &str| install.pods("spare").iter().map(|pod| &pod["status"]["phase"]).eq([phase]);
    wait_until("a spare holds a node", || spare_is("Running"));
    install.model_pool(POOL, json!({"replicas": {"min": 4}})).ok();
    assert_has(&install.wait_for_reason(POOL, "Ready", "Stalled"), "nodes are available");
    wait_until("three run, and the spare asks for a node", || {
        install.admin.pool(POOL).unwrap().engines.iter().filter(|engine| engine.is_ready()).count() == 3
            && spare_is("Pending")
    });

    let requests = throughout(
        || assert!(install.proxy.post(COMPLETIONS, &request("Hello")).expect(200).is_done()),
        || {
            install.model_pool(POOL, json!({})).ok();
            let old = wait_for_replicas(install, 1).remove(0);
            install.stage(POOL, json!({"maxNumSeqs": 7}));
            wait_until("the old pod has gone", || {
                install.pods("engine").iter().all(|pod| pod["metadata"]["uid"] != old["metadata"]["uid"])
            });
        },
    );
    let new = wait_for_replicas(install, 1).remove(0);
    assert!(
        requests.len() > 10
            && items(&new["spec"]["containers"][0]["command"]).contains(&"--max-num-seqs=7".into())
    );
}

fn a_pod_that_leaks_is_not_ready_until_it_is_readmitted(install: &Install) {
    let url = format!("http://{}:8000", text(&install.pods("engine")[0]["status"]["podIP"]));
    Client::new(&url).post("/sim/faults", &json!({"kind": "ignore_salt"})).expect(204);
    install.cli("isolation report --run").error();
    wait_until("it is not ready", || !has_condition(&install.pods("engine")[0], &"Ready".into()));
    Client::new(&url).request("DELETE", "/sim/faults", "").expect(204);
    install.cli(&format!("pool readmit {POOL} {url}")).ok();
    wait_for_replicas(install, 1);
}

fn deletion_drains_and_cleans_up(install: &Install) {
    let (plane, engines) = (install.plane, || install.admin.pool(POOL).unwrap().engines);
    let engine =
        Client::new(&wait_for("one engine", || Some(engines()).filter(|engines| engines.len() == 1))[0].url);
    engine.post("/sim/faults", &json!({"kind": "silence", "after_frames": 2, "marker": "held"})).expect(204);
    let mut held = install.proxy.open(COMPLETIONS, &request("held"));
    held.next_event().unwrap();

    plane.kubectl(&format!("delete modelpool {POOL} --wait=false")).ok();
    wait_until("it is out of routing", || engines()[0].draining);
    assert_eq!(install.proxy.post(COMPLETIONS, &request("Hello")).refusal(), (503, "no_engine".into()));
    install.wait_for_reason(POOL, "Ready", "Deleting");
    wait_until("the spare has gone", || install.pods("spare").is_empty());
    assert!(install.pods("engine").len() == 1 && !plane.get(API_POLICY).is_null());

    engine.request("POST", "/sim/release", "");
    assert!(held.reply().is_done());
    let left =
        || plane.kubectl(&format!("get {OWNED},pods -l app.kubernetes.io/managed-by=saltgate -o name")).ok();
    wait_within(2 * PATIENCE, "nothing is left", || {
        (plane.list("saltgate.dev/v1 modelpools").is_empty() && left().is_empty()).then_some(())
    });
    let pool = install.admin.pool(POOL).unwrap();
    assert!(pool.engines.is_empty() && pool.kubernetes.is_none());
}
