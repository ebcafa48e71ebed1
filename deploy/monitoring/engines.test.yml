# Pools, engines and GPUs.

rule_files: [recording.yml, alerts.yml]
evaluation_interval: 1m
group_eval_order: [saltgate-objectives, saltgate-slo, saltgate-monitoring]

tests:
  - name: a pool whose engines are out, draining or gone fails its requests
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_refusals_total{code="no_engine"}', values: 0+3x12 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="failed"}', values: 0+1x6 6+0x5 }
      - { series: 'saltgate_proxy_engine_ready{pool="a", engine="e1"}', values: 0+0x6 1+0x5 }
      - { series: 'saltgate_proxy_responses_total{pool="draining", tier="shared", result="failed"}', values: 0+1x6 6+0x5 }
      - { series: 'saltgate_proxy_engine_ready{pool="draining", engine="e1"}', values: 1+0x12 }
      - { series: 'saltgate_proxy_engine_draining{pool="draining", engine="e1"}', values: 1+0x6 0+0x5 }
      - { series: 'saltgate_proxy_responses_total{pool="empty", tier="shared", result="failed"}', values: 0+1x6 6+0x5 }
      # This one still has an engine.
      - { series: 'saltgate_proxy_responses_total{pool="b", tier="shared", result="failed"}', values: 0+1x12 }
      - { series: 'saltgate_proxy_engine_ready{pool="b", engine="e1"}', values: 0+0x12 }
      - { series: 'saltgate_proxy_engine_ready{pool="b", engine="e2"}', values: 1+0x12 }
    alert_rule_test:
      - eval_time: 5m
        alertname: SaltgateNoEngine
        exp_alerts:
          - exp_labels: { severity: page, pool: a }
            exp_annotations:
              summary: Pool a has no engine, and its requests fail
              runbook_url: docs/runbooks/engines.md#no-engine
          - exp_labels: { severity: page, pool: draining }
            exp_annotations:
              summary: Pool draining has no engine, and its requests fail
              runbook_url: docs/runbooks/engines.md#no-engine
          - exp_labels: { severity: page, pool: empty }
            exp_annotations:
              summary: Pool empty has no engine, and its requests fail
              runbook_url: docs/runbooks/engines.md#no-engine
      - { eval_time: 12m, alertname: SaltgateNoEngine, exp_alerts: [] }

  - name: a pool that wakes from zero does not page for that
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="failed"}', values: 0+1x6 }
      - { series: 'saltgate_proxy_refusals_total{code="model_waking"}', values: 0+1x6 }
    alert_rule_test:
      - { eval_time: 6m, alertname: SaltgateNoEngine, exp_alerts: [] }

  - name: an engine is kept out, and one that drains may be
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_engine_ready{pool="a", engine="e1"}', values: 0+0x16 1+0x3 }
      - { series: 'saltgate_proxy_engine_ready{pool="a", engine="e2"}', values: 0+0x20 }
      - { series: 'saltgate_proxy_engine_draining{pool="a", engine="e2"}', values: 1+0x20 }
    alert_rule_test:
      - eval_time: 16m
        alertname: SaltgateEngineOut
        exp_alerts:
          - exp_labels: { severity: ticket, pool: a, engine: "e1" }
            exp_annotations:
              summary: Engine e1 of pool a is kept out
              runbook_url: docs/runbooks/engines.md#no-engine
      - { eval_time: 18m, alertname: SaltgateEngineOut, exp_alerts: [] }

  - name: a replica keeps backing off
    interval: 1m
    input_series:
      - { series: 'saltgate_control_pool_replicas{pool="a", phase="backing_off"}', values: 1+0x9 0+0x4 1+0x9 0+0x4 1+0x4 0+0x12 }
      - { series: 'saltgate_control_pool_replicas{pool="b", phase="backing_off"}', values: 1+0x1 0+0x45 }
    alert_rule_test:
      - eval_time: 32m
        alertname: SaltgateReplicasFailing
        exp_alerts:
          - exp_labels: { severity: ticket, pool: a }
            exp_annotations:
              summary: Pool a has replicas that cannot be placed or keep failing
              runbook_url: docs/runbooks/engines.md#replicas-that-do-not-start
      - { eval_time: 47m, alertname: SaltgateReplicasFailing, exp_alerts: [] }

  - name: the mirror stalls
    interval: 1m
    input_series:
      - { series: 'saltgate_control_pool_weights_stalled{pool="a"}', values: 2+0x11 0+0x5 }
    alert_rule_test:
      - { eval_time: 5m, alertname: SaltgateMirrorStalled, exp_alerts: [] }
      - eval_time: 11m
        alertname: SaltgateMirrorStalled
        exp_alerts:
          - exp_labels: { severity: ticket, pool: a }
            exp_annotations:
              summary: Replicas of pool a cannot get their weights
              runbook_url: docs/runbooks/engines.md#a-stalled-mirror
      - { eval_time: 13m, alertname: SaltgateMirrorStalled, exp_alerts: [] }

  - name: an engine thrashes, and a busy one that seldom preempts does not
    interval: 1m
    input_series:
      - { series: 'vllm:num_preemptions_total{pool="a", instance="e1"}', values: 0+10x15 150+0x6 }
      - { series: 'vllm:request_success_total{pool="a", instance="e1"}', values: 0+50x22 }
      - { series: 'vllm:num_preemptions_total{pool="a", instance="e2"}', values: 0+10x22 }
      - { series: 'vllm:request_success_total{pool="a", instance="e2"}', values: 0+1000x22 }
    alert_rule_test:
      - eval_time: 15m
        alertname: SaltgatePreemptionThrash
        exp_alerts:
          - exp_labels: { severity: page, pool: a, instance: "e1" }
            exp_annotations:
              summary: Engine e1 of pool a keeps preempting requests
              runbook_url: docs/runbooks/kv-thrash.md
      - { eval_time: 22m, alertname: SaltgatePreemptionThrash, exp_alerts: [] }

  - name: a pool stays saturated
    interval: 1m
    input_series:
      - { series: 'saltgate_control_pool_condition{pool="a", condition="saturated"}', values: 1+0x9 0 1+0x11 0+0x8 }
      - { series: 'saltgate_control_pool_condition{pool="b", condition="normal"}', values: 1+0x30 }
    alert_rule_test:
      - eval_time: 22m
        alertname: SaltgatePoolSaturated
        exp_alerts:
          - exp_labels: { severity: ticket, pool: a }
            exp_annotations:
              summary: Pool a is saturated most of the time
              runbook_url: docs/runbooks/adding-capacity.md
      - { eval_time: 30m, alertname: SaltgatePoolSaturated, exp_alerts: [] }

  - name: a card falls off the bus, and a program's own fault does not page
    interval: 1m
    input_series:
      - { series: 'DCGM_EXP_XID_ERRORS_COUNT{Hostname="n1", gpu="0", xid="79"}', values: _ 1+0x4 stale }
      - { series: 'DCGM_EXP_XID_ERRORS_COUNT{Hostname="n1", gpu="1", xid="31"}', values: _ 1+0x4 stale }
    alert_rule_test:
      - eval_time: 2m
        alertname: SaltgateGpuXid
        exp_alerts:
          - exp_labels: { severity: page, Hostname: "n1", gpu: "0", xid: "79" }
            exp_annotations:
              summary: GPU 0 of n1 reported Xid 79
              runbook_url: docs/runbooks/gpu-health.md#faults
      - { eval_time: 22m, alertname: SaltgateGpuXid, exp_alerts: [] }

  - name: a double-bit error, and a row that cannot be remapped
    interval: 1m
    input_series:
      - { series: 'DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{Hostname="n1", gpu="0"}', values: 0 0 1+0x18 }
      - { series: 'DCGM_FI_DEV_ROW_REMAP_FAILURE{Hostname="n1", gpu="1"}', values: 1+0x5 0+0x15 }
    alert_rule_test:
      - eval_time: 3m
        alertname: SaltgateGpuMemoryFault
        exp_alerts:
          - exp_labels: { severity: page, Hostname: "n1", gpu: "0" }
            exp_annotations:
              summary: GPU 0 of n1 has memory errors that it cannot correct
              runbook_url: docs/runbooks/gpu-health.md#faults
          - exp_labels: { severity: page, Hostname: "n1", gpu: "1" }
            exp_annotations:
              summary: GPU 1 of n1 has memory errors that it cannot correct
              runbook_url: docs/runbooks/gpu-health.md#faults
      - { eval_time: 20m, alertname: SaltgateGpuMemoryFault, exp_alerts: [] }

  - name: heat slows one card for half of each minute, and another for a second
    interval: 1m
    input_series:
      - { series: 'DCGM_FI_DEV_THERMAL_VIOLATION{Hostname="n1", gpu="0"}', values: 0+30e9x15 450e9+0x6 }
      - { series: 'DCGM_FI_DEV_THERMAL_VIOLATION{Hostname="n1", gpu="1"}', values: 0+1e9x22 }
    alert_rule_test:
      - eval_time: 15m
        alertname: SaltgateGpuThrottled
        exp_alerts:
          - exp_labels: { severity: ticket, Hostname: "n1", gpu: "0" }
            exp_annotations:
              summary: GPU 0 of n1 is slowed by heat
              runbook_url: docs/runbooks/gpu-health.md#a-slow-card
      - { eval_time: 22m, alertname: SaltgateGpuThrottled, exp_alerts: [] }

  - name: a link keeps replaying
    interval: 1m
    input_series:
      - { series: 'DCGM_FI_DEV_PCIE_REPLAY_COUNTER{Hostname="n1", gpu="0"}', values: 0+600x15 9000+0x6 }
    alert_rule_test:
      - eval_time: 15m
        alertname: SaltgateGpuPcieReplays
        exp_alerts:
          - exp_labels: { severity: ticket, Hostname: "n1", gpu: "0" }
            exp_annotations:
              summary: GPU 0 of n1 keeps resending over PCIe
              runbook_url: docs/runbooks/gpu-health.md#a-slow-card
      - { eval_time: 22m, alertname: SaltgateGpuPcieReplays, exp_alerts: [] }
