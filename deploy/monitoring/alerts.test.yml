# Isolation, billing, control and the monitoring itself.

rule_files: [recording.yml, alerts.yml]
evaluation_interval: 1m
group_eval_order: [saltgate-objectives, saltgate-slo, saltgate-monitoring]

tests:
  - name: a leak pages at once
    interval: 1m
    input_series:
      - { series: 'saltgate_control_canary_findings{kind="leak"}', values: 0 1 1 0 }
    alert_rule_test:
      - eval_time: 1m
        alertname: SaltgateCacheLeak
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: An engine shared its cache across trust groups
              runbook_url: docs/runbooks/isolation-failure.md#a-leak
      - { eval_time: 3m, alertname: SaltgateCacheLeak, exp_alerts: [] }

  - name: faulty salts page, and one missed sample does not
    interval: 1m
    input_series:
      - { series: 'saltgate_control_canary_findings{kind="salts"}', values: 1 0 1+0x4 0 }
    alert_rule_test:
      - { eval_time: 2m, alertname: SaltgateSaltsFaulty, exp_alerts: [] }
      - eval_time: 6m
        alertname: SaltgateSaltsFaulty
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: A proxy has wrong salts, or gives no sample of them
              runbook_url: docs/runbooks/isolation-failure.md#faulty-salts
      - { eval_time: 7m, alertname: SaltgateSaltsFaulty, exp_alerts: [] }

  - name: the canary is blind, or timing is suspect
    interval: 1m
    input_series:
      - { series: 'saltgate_control_canary_findings{kind="blind"}', values: 1+0x15 0+0x5 }
      - { series: 'saltgate_control_canary_findings{kind="timing"}', values: 1+0x15 0+0x5 }
    alert_rule_test:
      - eval_time: 15m
        alertname: SaltgateIsolationUnproven
        exp_alerts:
          - exp_labels: { severity: ticket, kind: blind }
            exp_annotations:
              summary: The canary has a blind finding
              runbook_url: docs/runbooks/isolation-failure.md#no-proof
          - exp_labels: { severity: ticket, kind: timing }
            exp_annotations:
              summary: The canary has a timing finding
              runbook_url: docs/runbooks/isolation-failure.md#no-proof
      - { eval_time: 17m, alertname: SaltgateIsolationUnproven, exp_alerts: [] }

  - name: proofs keep failing, and a single failure passes
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_engine_proofs_total{pool="a", engine="e1", result="failed"}', values: 0+2x4 8+0x16 }
      - { series: 'saltgate_proxy_engine_proofs_total{pool="a", engine="e2", result="failed"}', values: 0 0 1+0x19 }
    alert_rule_test:
      - eval_time: 4m
        alertname: SaltgateProofFailed
        exp_alerts:
          - exp_labels: { severity: ticket, pool: a, engine: "e1" }
            exp_annotations:
              summary: Engine e1 of pool a keeps failing its isolation proof
              runbook_url: docs/runbooks/isolation-failure.md#no-proof
      - { eval_time: 21m, alertname: SaltgateProofFailed, exp_alerts: [] }

  - name: the canary stops, whatever a standby reports
    interval: 1m
    input_series:
      - { series: 'saltgate_control_leader{instance="c1"}', values: 1+0x15 }
      - { series: 'saltgate_control_canary_round_timestamp_seconds{instance="c1"}', values: 0 60+0x12 840 900 }
      - { series: 'saltgate_control_canary_round_timestamp_seconds{instance="c2"}', values: 0+0x15 }
    alert_rule_test:
      - { eval_time: 8m, alertname: SaltgateCanaryStopped, exp_alerts: [] }
      - eval_time: 13m
        alertname: SaltgateCanaryStopped
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: The canary has not run for ten minutes
              runbook_url: docs/runbooks/isolation-failure.md#no-proof
      - { eval_time: 15m, alertname: SaltgateCanaryStopped, exp_alerts: [] }

  - name: a rotation is refused
    interval: 1m
    input_series:
      - { series: 'saltgate_control_salt_rotations_total{result="rotated"}', values: 0 6+0x65 }
      - { series: 'saltgate_control_salt_rotations_total{result="refused"}', values: 0 0 0 1+0x62 }
    alert_rule_test:
      - { eval_time: 2m, alertname: SaltgateRotationAbuse, exp_alerts: [] }
      - eval_time: 3m
        alertname: SaltgateRotationAbuse
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: Salts are being rotated unusually often
              runbook_url: docs/runbooks/isolation-failure.md#rotation-abuse
      - { eval_time: 65m, alertname: SaltgateRotationAbuse, exp_alerts: [] }

  - name: many groups are rotated
    interval: 1m
    input_series:
      - { series: 'saltgate_control_salt_rotations_total{result="rotated"}', values: 0 40+0x62 }
    alert_rule_test:
      - eval_time: 2m
        alertname: SaltgateRotationAbuse
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: Salts are being rotated unusually often
              runbook_url: docs/runbooks/isolation-failure.md#rotation-abuse
      - { eval_time: 63m, alertname: SaltgateRotationAbuse, exp_alerts: [] }

  - name: charges are late
    interval: 1m
    input_series:
      - { series: 'saltgate_control_settlement_lag_seconds_bucket{le="256.0"}', values: 0+0x15 100+100x6 }
      - { series: 'saltgate_control_settlement_lag_seconds_bucket{le="512.0"}', values: 0+100x22 }
      - { series: 'saltgate_control_settlement_lag_seconds_bucket{le="+Inf"}', values: 0+100x22 }
    alert_rule_test:
      - eval_time: 15m
        alertname: SaltgateSettlementLag
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: Charges come more than five minutes after their requests
              runbook_url: docs/runbooks/billing.md#late-charges
      - { eval_time: 22m, alertname: SaltgateSettlementLag, exp_alerts: [] }

  - name: a spool's replay does not page
    interval: 1m
    input_series:
      - { series: 'saltgate_control_settlement_lag_seconds_bucket{le="256.0"}', values: 0 0 100+100x12 }
      - { series: 'saltgate_control_settlement_lag_seconds_bucket{le="512.0"}', values: 0+100x14 }
      - { series: 'saltgate_control_settlement_lag_seconds_bucket{le="+Inf"}', values: 0+100x14 }
    alert_rule_test:
      - { eval_time: 5m, alertname: SaltgateSettlementLag, exp_alerts: [] }
      - { eval_time: 12m, alertname: SaltgateSettlementLag, exp_alerts: [] }

  - name: usage waits until the spool is full
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_oldest_unsettled_seconds{instance="p1"}', values: 0+60x9 0 }
      - { series: 'saltgate_proxy_spool_full{instance="p1"}', values: 0+0x8 1 0 }
    alert_rule_test:
      - { eval_time: 5m, alertname: SaltgateUsageUnsettled, exp_alerts: [] }
      - eval_time: 9m
        alertname: SaltgateUsageUnsettled
        exp_alerts:
          - exp_labels: { severity: page, instance: "p1" }
            exp_annotations:
              summary: Proxy p1 holds usage that is over five minutes old
              runbook_url: docs/runbooks/billing.md#late-charges
      - eval_time: 9m
        alertname: SaltgateSpoolFull
        exp_alerts:
          - exp_labels: { severity: page, instance: "p1" }
            exp_annotations:
              summary: Proxy p1 cannot record usage, and refuses requests
              runbook_url: docs/runbooks/billing.md#a-full-spool
      - { eval_time: 10m, alertname: SaltgateUsageUnsettled, exp_alerts: [] }
      - { eval_time: 10m, alertname: SaltgateSpoolFull, exp_alerts: [] }

  - name: ingest keeps failing
    interval: 1m
    input_series:
      - { series: 'saltgate_control_ingest_failures_total', values: 0 0 1 1 5+0x17 }
    alert_rule_test:
      - { eval_time: 3m, alertname: SaltgateIngestFailing, exp_alerts: [] }
      - eval_time: 4m
        alertname: SaltgateIngestFailing
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: Control keeps failing to store usage
              runbook_url: docs/runbooks/billing.md#late-charges
      - { eval_time: 21m, alertname: SaltgateIngestFailing, exp_alerts: [] }

  - name: a record is quarantined
    interval: 1m
    input_series:
      - { series: 'saltgate_control_quarantine_open', values: 1+0x6 0+0x5 }
    alert_rule_test:
      - eval_time: 6m
        alertname: SaltgateUsageQuarantined
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: Usage records wait in quarantine, uncharged
              runbook_url: docs/runbooks/billing.md#quarantine
      - { eval_time: 7m, alertname: SaltgateUsageQuarantined, exp_alerts: [] }

  - name: retention fails each time
    interval: 1m
    input_series:
      - { series: 'saltgate_control_upkeep_failures_total', values: 0 1+0x9 2+0x14 }
    alert_rule_test:
      - eval_time: 17m
        alertname: SaltgateUpkeepFailing
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: Rollups or retention keep failing
              runbook_url: docs/runbooks/billing.md#upkeep
      - { eval_time: 25m, alertname: SaltgateUpkeepFailing, exp_alerts: [] }

  - name: Postgres is away
    interval: 1m
    input_series:
      - { series: 'saltgate_control_leader{instance="c1"}', values: 1 0+0x6 1 }
      - { series: 'saltgate_control_leader{instance="c2"}', values: 0+0x8 }
      - { series: 'saltgate_control_database_up{instance="c1"}', values: 1 0+0x6 1 }
      - { series: 'saltgate_proxy_mode{instance="p1", mode="connected"}', values: 1 0+0x6 1 }
    alert_rule_test:
      - { eval_time: 0m, alertname: SaltgateNoLeader, exp_alerts: [] }
      - eval_time: 2m
        alertname: SaltgateNoLeader
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: No control daemon leads, so proxies stop serving within 15 minutes
              runbook_url: docs/runbooks/control-store-outage.md
      - eval_time: 3m
        alertname: SaltgateProxyDegraded
        exp_alerts:
          - exp_labels: { severity: page, instance: "p1" }
            exp_annotations:
              summary: Proxy p1 is without control
              runbook_url: docs/runbooks/control-store-outage.md
      - eval_time: 6m
        alertname: SaltgateDatabaseUnreachable
        exp_alerts:
          - exp_labels: { severity: ticket, instance: "c1" }
            exp_annotations:
              summary: Control c1 cannot use Postgres
              runbook_url: docs/runbooks/control-store-outage.md
      - { eval_time: 8m, alertname: SaltgateNoLeader, exp_alerts: [] }
      - { eval_time: 8m, alertname: SaltgateProxyDegraded, exp_alerts: [] }
      - { eval_time: 8m, alertname: SaltgateDatabaseUnreachable, exp_alerts: [] }

  - name: every control is gone
    interval: 1m
    input_series:
      - { series: 'saltgate_control_leader{instance="c1"}', values: 1 stale _ _ 1 }
    alert_rule_test:
      - eval_time: 3m
        alertname: SaltgateNoLeader
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: No control daemon leads, so proxies stop serving within 15 minutes
              runbook_url: docs/runbooks/control-store-outage.md
      - { eval_time: 4m, alertname: SaltgateNoLeader, exp_alerts: [] }

  - name: leadership flaps, and a rolling restart does not count as that
    interval: 1m
    input_series:
      - { series: 'saltgate_control_terms_total', values: 1 1 2 3 3 9+0x17 }
    alert_rule_test:
      - { eval_time: 4m, alertname: SaltgateLeaderFlapping, exp_alerts: [] }
      - eval_time: 5m
        alertname: SaltgateLeaderFlapping
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: Control keeps losing its leadership
              runbook_url: docs/runbooks/control-store-outage.md
      - { eval_time: 22m, alertname: SaltgateLeaderFlapping, exp_alerts: [] }

  - name: a proxy is unreachable, and then lapses
    interval: 1m
    input_series:
      - { series: 'saltgate_control_proxies{instance="c1", state="unreachable"}', values: 1+0x0 0+0x7 }
      - { series: 'saltgate_control_proxies{instance="c1", state="lapsed"}', values: 0 1+0x5 0 }
    alert_rule_test:
      - eval_time: 5m
        alertname: SaltgateProxyLost
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: Control has lost a proxy, which may hold usage
              runbook_url: docs/runbooks/billing.md#a-lost-proxy
      - { eval_time: 7m, alertname: SaltgateProxyLost, exp_alerts: [] }

  - name: a proxy panics
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_panics_total{instance="p1"}', values: 0 1+0x17 }
    alert_rule_test:
      - eval_time: 1m
        alertname: SaltgateProxyPanicked
        exp_alerts:
          - exp_labels: { severity: ticket, instance: "p1" }
            exp_annotations:
              summary: A fault in proxy p1 has ended a request
              runbook_url: docs/runbooks/slo-breach.md#availability
      - { eval_time: 18m, alertname: SaltgateProxyPanicked, exp_alerts: [] }

  - name: one proxy is down, and then both
    interval: 1m
    input_series:
      - { series: 'up{job="saltgate-proxy", instance="p1"}', values: 0+0x9 1 }
      - { series: 'up{job="saltgate-proxy", instance="p2"}', values: 1+0x5 0+0x3 1 }
    alert_rule_test:
      - eval_time: 5m
        alertname: SaltgateTargetDown
        exp_alerts:
          - exp_labels: { severity: ticket, job: saltgate-proxy, instance: "p1" }
            exp_annotations:
              summary: saltgate-proxy at p1 cannot be scraped
              runbook_url: docs/runbooks/missing-metric.md#a-target
      - { eval_time: 5m, alertname: SaltgateNoProxy, exp_alerts: [] }
      - eval_time: 9m
        alertname: SaltgateNoProxy
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: No proxy can be scraped, so no objective is watched
              runbook_url: docs/runbooks/missing-metric.md#a-target
      - { eval_time: 10m, alertname: SaltgateTargetDown, exp_alerts: [] }
      - { eval_time: 10m, alertname: SaltgateNoProxy, exp_alerts: [] }

  - name: engines are not scraped, or not discovered
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_engine_ready{pool="a", engine="e1"}', values: 1+0x12 }
      - { series: 'saltgate_proxy_engine_ready{pool="a", engine="e2"}', values: 1+0x12 }
      - { series: 'up{job="vllm", instance="e1", pool="a"}', values: 1+0x12 }
      - { series: 'up{job="vllm", instance="e2", pool="a"}', values: 0+0x11 1 }
      # A former leader's list still has this one.
      - { series: 'up{job="vllm", instance="gone", pool="a"}', values: 0+0x12 }
      - { series: 'saltgate_proxy_engine_ready{pool="b", engine="e3"}', values: 1+0x12 }
      - { series: 'up{job="vllm", instance="e3", pool="b"}', values: _x12 1 }
    alert_rule_test:
      - eval_time: 11m
        alertname: SaltgateEnginesUnscraped
        exp_alerts:
          - exp_labels: { severity: ticket, pool: a }
            exp_annotations:
              summary: Prometheus does not scrape every engine of pool a
              runbook_url: docs/runbooks/missing-metric.md#a-target
          - exp_labels: { severity: ticket, pool: b }
            exp_annotations:
              summary: Prometheus does not scrape every engine of pool b
              runbook_url: docs/runbooks/missing-metric.md#a-target
      - { eval_time: 12m, alertname: SaltgateEnginesUnscraped, exp_alerts: [] }
      - { eval_time: 12m, alertname: SaltgateTargetDown, exp_alerts: [] }

  - name: control cannot read an engine
    interval: 1m
    input_series:
      - { series: 'saltgate_control_unmeasured_engines', values: 1+0x11 0+0x5 }
    alert_rule_test:
      - eval_time: 11m
        alertname: SaltgateEnginesUnmeasured
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: Control cannot read the gauges by which it sheds and scales
              runbook_url: docs/runbooks/missing-metric.md#a-metric
      - { eval_time: 12m, alertname: SaltgateEnginesUnmeasured, exp_alerts: [] }

  - name: targets answer without the series that rules read
    interval: 1m
    input_series:
      - { series: 'up{job="vllm", instance="e1"}', values: 1+0x12 }
      - { series: 'up{job="saltgate-proxy", instance="p1"}', values: 1+0x12 }
      - { series: 'up{job="saltgate-control", instance="c1"}', values: 1+0x12 }
      - { series: 'up{job="dcgm", instance="g1"}', values: 1+0x12 }
      - { series: 'vllm:num_requests_waiting{job="vllm", instance="e1"}', values: _x12 0 }
      - { series: 'vllm:kv_cache_usage_perc{job="vllm", instance="e1"}', values: _x12 0 }
      - { series: 'vllm:num_preemptions_total{job="vllm", instance="e1"}', values: _x12 0 }
      - { series: 'vllm:prefix_cache_hits_total{job="vllm", instance="e1"}', values: _x12 0 }
      - { series: 'saltgate_proxy_oldest_unsettled_seconds{job="saltgate-proxy", instance="p1"}', values: _x12 0 }
      - { series: 'saltgate_control_ingest_failures_total{job="saltgate-control", instance="c1"}', values: _x12 0 }
      - { series: 'DCGM_EXP_XID_ERRORS_COUNT{job="dcgm", instance="g1"}', values: _x12 0 }
      - { series: 'DCGM_FI_DEV_THERMAL_VIOLATION{job="dcgm", instance="g1"}', values: _x12 0 }
    alert_rule_test:
      - eval_time: 11m
        alertname: SaltgateMetricMissing
        exp_alerts:
          - exp_labels: { severity: ticket, job: vllm, instance: "e1", metric: "vllm:num_requests_waiting" }
            exp_annotations:
              summary: vllm at e1 does not report vllm:num_requests_waiting
              runbook_url: docs/runbooks/missing-metric.md#a-metric
          - exp_labels: { severity: ticket, job: vllm, instance: "e1", metric: "vllm:kv_cache_usage_perc" }
            exp_annotations:
              summary: vllm at e1 does not report vllm:kv_cache_usage_perc
              runbook_url: docs/runbooks/missing-metric.md#a-metric
          - exp_labels: { severity: ticket, job: vllm, instance: "e1", metric: "vllm:num_preemptions_total" }
            exp_annotations:
              summary: vllm at e1 does not report vllm:num_preemptions_total
              runbook_url: docs/runbooks/missing-metric.md#a-metric
          - exp_labels: { severity: ticket, job: vllm, instance: "e1", metric: "vllm:prefix_cache_hits_total" }
            exp_annotations:
              summary: vllm at e1 does not report vllm:prefix_cache_hits_total
              runbook_url: docs/runbooks/missing-metric.md#a-metric
          - exp_labels: { severity: ticket, job: saltgate-proxy, instance: "p1", metric: saltgate_proxy_oldest_unsettled_seconds }
            exp_annotations:
              summary: saltgate-proxy at p1 does not report saltgate_proxy_oldest_unsettled_seconds
              runbook_url: docs/runbooks/missing-metric.md#a-metric
          - exp_labels: { severity: ticket, job: saltgate-control, instance: "c1", metric: saltgate_control_ingest_failures_total }
            exp_annotations:
              summary: saltgate-control at c1 does not report saltgate_control_ingest_failures_total
              runbook_url: docs/runbooks/missing-metric.md#a-metric
          - exp_labels: { severity: ticket, job: dcgm, instance: "g1", metric: "DCGM_EXP_XID_ERRORS_COUNT" }
            exp_annotations:
              summary: dcgm at g1 does not report DCGM_EXP_XID_ERRORS_COUNT
              runbook_url: docs/runbooks/missing-metric.md#a-metric
          - exp_labels: { severity: ticket, job: dcgm, instance: "g1", metric: "DCGM_FI_DEV_THERMAL_VIOLATION" }
            exp_annotations:
              summary: dcgm at g1 does not report DCGM_FI_DEV_THERMAL_VIOLATION
              runbook_url: docs/runbooks/missing-metric.md#a-metric
      - { eval_time: 12m, alertname: SaltgateMetricMissing, exp_alerts: [] }
