# Needs recording.yml. docs/alerts.md lists these alerts. The external label docs_url makes each runbook_url a link.

groups:
  - name: saltgate-slo
    rules:
      - alert: SaltgateSloBurnFast
        expr: |
          max without (window) (
            (
                saltgate:slo_burn:ratio{window="1h"} > 14.4 and ignoring (window) saltgate:slo_burn:ratio{window="5m"} > 14.4
              or saltgate:slo_burn:ratio{window="6h"} > 6 and ignoring (window) saltgate:slo_burn:ratio{window="30m"} > 6
            )
            and ignoring (counted) saltgate:slo_requests:increase{counted="missed"} >= scalar(saltgate:slo_floor:requests)
          )
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Pool {{ $labels.pool }}, tier {{ $labels.tier }} is spending its {{ $labels.slo }} budget in days or less
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/slo-breach.md"

      - alert: SaltgateSloBurnSlow
        expr: |
          max without (window) (
            (
                saltgate:slo_burn:ratio{window="1d"} > 3 and ignoring (window) saltgate:slo_burn:ratio{window="2h"} > 3
              or saltgate:slo_burn:ratio{window="3d"} > 1 and ignoring (window) saltgate:slo_burn:ratio{window="6h"} > 1
            )
            and ignoring (counted) saltgate:slo_requests:increase{counted="missed"} >= scalar(saltgate:slo_floor:requests)
          )
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: Pool {{ $labels.pool }}, tier {{ $labels.tier }} will miss its {{ $labels.slo }} objective at this rate
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/slo-breach.md"

  - name: saltgate-engines
    rules:
      # It starts from the failures: an empty pool has no engine_ready, and one that is scaled to zero is well.
      - alert: SaltgateNoEngine
        expr: |
          sum by (pool) (rate(saltgate_proxy_responses_total{result="failed", pool!="none"}[5m])) > 0
            and on () sum(rate(saltgate_proxy_refusals_total{code="no_engine"}[5m])) > 0
            unless on (pool) (saltgate_proxy_engine_ready == 1 unless saltgate_proxy_engine_draining == 1)
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Pool {{ $labels.pool }} has no engine, and its requests fail
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/engines.md#no-engine"

      - alert: SaltgateEngineOut
        expr: count by (pool, engine) (saltgate_proxy_engine_ready == 0 unless saltgate_proxy_engine_draining == 1)
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: Engine {{ $labels.engine }} of pool {{ $labels.pool }} is kept out
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/engines.md#no-engine"

      # The window spans the starts between a replica's failures.
      - alert: SaltgateReplicasFailing
        expr: max by (pool) (max_over_time(saltgate_control_pool_replicas{phase=~"pending|backing_off"}[10m])) > 0
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: Pool {{ $labels.pool }} has replicas that cannot be placed or keep failing
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/engines.md#replicas-that-do-not-start"

      - alert: SaltgateMirrorStalled
        expr: max by (pool) (saltgate_control_pool_weights_stalled) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Replicas of pool {{ $labels.pool }} cannot get their weights
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/engines.md#a-stalled-mirror"

      # A busy engine preempts now and then. This is more than once in 20 requests.
      - alert: SaltgatePreemptionThrash
        expr: |
          sum by (pool, instance) (increase(vllm:num_preemptions_total[5m])) >= 5
            unless sum by (pool, instance) (rate(vllm:num_preemptions_total[5m]))
              <= 0.05 * sum by (pool, instance) (rate(vllm:request_success_total[5m]))
        for: 10m
        labels: { severity: page }
        annotations:
          summary: Engine {{ $labels.instance }} of pool {{ $labels.pool }} keeps preempting requests
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/kv-thrash.md"

      - alert: SaltgatePoolSaturated
        expr: max by (pool) (avg_over_time(saltgate_control_pool_condition{condition="saturated"}[10m])) > 0.5
        for: 20m
        labels: { severity: ticket }
        annotations:
          summary: Pool {{ $labels.pool }} is saturated most of the time
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/adding-capacity.md"

  - name: saltgate-isolation
    rules:
      - alert: SaltgateCacheLeak
        expr: max(saltgate_control_canary_findings{kind="leak"}) > 0
        labels: { severity: page }
        annotations:
          summary: An engine shared its cache across trust groups
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/isolation-failure.md#a-leak"

      # One sample may be missed while a proxy restarts.
      - alert: SaltgateSaltsFaulty
        expr: max(saltgate_control_canary_findings{kind="salts"}) > 0
        for: 3m
        labels: { severity: page }
        annotations:
          summary: A proxy has wrong salts, or gives no sample of them
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/isolation-failure.md#faulty-salts"

      - alert: SaltgateIsolationUnproven
        expr: max by (kind) (saltgate_control_canary_findings{kind=~"blind|timing"}) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: The canary has a {{ $labels.kind }} finding
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/isolation-failure.md#no-proof"

      - alert: SaltgateProofFailed
        expr: sum by (pool, engine) (increase(saltgate_proxy_engine_proofs_total{result="failed"}[15m])) > 2
        labels: { severity: ticket }
        annotations:
          summary: Engine {{ $labels.engine }} of pool {{ $labels.pool }} keeps failing its isolation proof
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/isolation-failure.md#no-proof"

      # Raise the 300 with control.canary_interval_ms.
      - alert: SaltgateCanaryStopped
        expr: time() - max(saltgate_control_canary_round_timestamp_seconds) > 300 and on () saltgate_control_leader == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: The canary has not run for ten minutes
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/isolation-failure.md#no-proof"

      - alert: SaltgateRotationAbuse
        expr: |
          sum(increase(saltgate_control_salt_rotations_total{result="refused"}[1h])) > 0
            or sum(increase(saltgate_control_salt_rotations_total{result="rotated"}[1h])) > 30
        labels: { severity: ticket }
        annotations:
          summary: Salts are being rotated unusually often
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/isolation-failure.md#rotation-abuse"

  - name: saltgate-billing
    rules:
      # It outwaits the old records that spools replay after an outage.
      - alert: SaltgateSettlementLag
        expr: histogram_quantile(0.99, sum by (le) (rate(saltgate_control_settlement_lag_seconds_bucket[5m]))) > 300
        for: 10m
        labels: { severity: page }
        annotations:
          summary: Charges come more than five minutes after their requests
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/billing.md#late-charges"

      # While nothing settles, the histogram above shows nothing.
      - alert: SaltgateUsageUnsettled
        expr: saltgate_proxy_oldest_unsettled_seconds > 300
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Proxy {{ $labels.instance }} holds usage that is over five minutes old
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/billing.md#late-charges"

      - alert: SaltgateSpoolFull
        expr: saltgate_proxy_spool_full == 1
        labels: { severity: page }
        annotations:
          summary: Proxy {{ $labels.instance }} cannot record usage, and refuses requests
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/billing.md#a-full-spool"

      - alert: SaltgateIngestFailing
        expr: sum(increase(saltgate_control_ingest_failures_total[15m])) > 2
        labels: { severity: ticket }
        annotations:
          summary: Control keeps failing to store usage
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/billing.md#late-charges"

      - alert: SaltgateUsageQuarantined
        expr: max(saltgate_control_quarantine_open) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: Usage records wait in quarantine, uncharged
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/billing.md#quarantine"

      # Retention runs every ten minutes.
      - alert: SaltgateUpkeepFailing
        expr: sum(increase(saltgate_control_upkeep_failures_total[12m])) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: Rollups or retention keep failing
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/billing.md#upkeep"

  - name: saltgate-control
    rules:
      - alert: SaltgateNoLeader
        expr: absent(saltgate_control_leader == 1)
        for: 1m
        labels: { severity: page }
        annotations:
          summary: No control daemon leads, so proxies stop serving within 15 minutes
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/control-store-outage.md"

      - alert: SaltgateProxyDegraded
        expr: max without (mode) (saltgate_proxy_mode{mode="connected"}) == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Proxy {{ $labels.instance }} is without control
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/control-store-outage.md"

      # If that is every control, SaltgateNoLeader has paged.
      - alert: SaltgateDatabaseUnreachable
        expr: saltgate_control_database_up == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: Control {{ $labels.instance }} cannot use Postgres
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/control-store-outage.md"

      - alert: SaltgateLeaderFlapping
        expr: sum(increase(saltgate_control_terms_total[15m])) > 4
        labels: { severity: ticket }
        annotations:
          summary: Control keeps losing its leadership
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/control-store-outage.md"

      - alert: SaltgateProxyLost
        expr: sum(saltgate_control_proxies{state=~"unreachable|lapsed"}) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: Control has lost a proxy, which may hold usage
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/billing.md#a-lost-proxy"

      - alert: SaltgateProxyPanicked
        expr: increase(saltgate_proxy_panics_total[15m]) > 0
        labels: { severity: ticket }
        annotations:
          summary: A fault in proxy {{ $labels.instance }} has ended a request
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/slo-breach.md#availability"

  - name: saltgate-monitoring
    rules:
      - alert: SaltgateNoProxy
        expr: absent(up{job="saltgate-proxy"} == 1)
        for: 2m
        labels: { severity: page }
        annotations:
          summary: No proxy can be scraped, so no objective is watched
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/missing-metric.md#a-target"

      - alert: SaltgateTargetDown
        expr: up{job=~"saltgate-proxy|saltgate-control|dcgm"} == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} cannot be scraped"
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/missing-metric.md#a-target"

      # Not up == 0: Prometheus keeps a former leader's last list, with engines that are gone since.
      - alert: SaltgateEnginesUnscraped
        expr: |
          count by (pool) (max by (pool, engine) (saltgate_proxy_engine_ready) == 1)
            unless count by (pool) (max by (pool, engine) (saltgate_proxy_engine_ready) == 1) <= sum by (pool) (up{job="vllm"})
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Prometheus does not scrape every engine of pool {{ $labels.pool }}
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/missing-metric.md#a-target"

      - alert: SaltgateEnginesUnmeasured
        expr: max(saltgate_control_unmeasured_engines) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Control cannot read the gauges by which it sheds and scales
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/missing-metric.md#a-metric"

      - alert: SaltgateMetricMissing
        expr: |
          label_replace(up{job="vllm"} == 1 unless on (job, instance) vllm:num_requests_waiting, "metric", "vllm:num_requests_waiting", "", "")
          or label_replace(up{job="vllm"} == 1 unless on (job, instance) vllm:kv_cache_usage_perc, "metric", "vllm:kv_cache_usage_perc", "", "")
          or label_replace(up{job="vllm"} == 1 unless on (job, instance) vllm:num_preemptions_total, "metric", "vllm:num_preemptions_total", "", "")
          or label_replace(up{job="vllm"} == 1 unless on (job, instance) vllm:prefix_cache_hits_total, "metric", "vllm:prefix_cache_hits_total", "", "")
          or label_replace(up{job="saltgate-proxy"} == 1 unless on (job, instance) saltgate_proxy_oldest_unsettled_seconds, "metric", "saltgate_proxy_oldest_unsettled_seconds", "", "")
          or label_replace(up{job="saltgate-control"} == 1 unless on (job, instance) saltgate_control_ingest_failures_total, "metric", "saltgate_control_ingest_failures_total", "", "")
          or label_replace(up{job="dcgm"} == 1 unless on (job, instance) DCGM_EXP_XID_ERRORS_COUNT, "metric", "DCGM_EXP_XID_ERRORS_COUNT", "", "")
          or label_replace(up{job="dcgm"} == 1 unless on (job, instance) DCGM_FI_DEV_THERMAL_VIOLATION, "metric", "DCGM_FI_DEV_THERMAL_VIOLATION", "", "")
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} does not report {{ $labels.metric }}"
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/missing-metric.md#a-metric"

      - alert: SaltgateSloUnmeasured
        expr: |
          saltgate:slo_budget:ratio
            and on (slo) saltgate:slo_requests:total{counted="all", pool!="none"}
            unless on (slo) saltgate:slo_requests:total{counted="missed"}
          or absent(saltgate:slo_budget:ratio)
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: The recording rules are not loaded, or name a bucket that does not exist
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/missing-metric.md#an-objective"

  - name: saltgate-gpus
    rules:
      # Faults of the card or its driver, and not of a program. DCGM_FI_DEV_XID_ERRORS would never clear.
      - alert: SaltgateGpuXid
        expr: max by (Hostname, gpu, xid) (max_over_time(DCGM_EXP_XID_ERRORS_COUNT{xid=~"48|64|74|79|94|95|119|120"}[15m])) > 0
        labels: { severity: page }
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.Hostname }} reported Xid {{ $labels.xid }}
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/gpu-health.md#faults"

      - alert: SaltgateGpuMemoryFault
        expr: |
          max by (Hostname, gpu) (increase(DCGM_FI_DEV_ECC_DBE_VOL_TOTAL[15m])) > 0
            or max by (Hostname, gpu) (DCGM_FI_DEV_ROW_REMAP_FAILURE) > 0
        labels: { severity: page }
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.Hostname }} has memory errors that it cannot correct
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/gpu-health.md#faults"

      # The counter is in nanoseconds.
      - alert: SaltgateGpuThrottled
        expr: max by (Hostname, gpu) (rate(DCGM_FI_DEV_THERMAL_VIOLATION[5m])) / 1e9 > 0.1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.Hostname }} is slowed by heat
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/gpu-health.md#a-slow-card"

      - alert: SaltgateGpuPcieReplays
        expr: max by (Hostname, gpu) (rate(DCGM_FI_DEV_PCIE_REPLAY_COUNTER[5m])) > 1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.Hostname }} keeps resending over PCIe
          runbook_url: "{{ $externalLabels.docs_url }}docs/runbooks/gpu-health.md#a-slow-card"
