# The objectives, over minutes. The files beside it have the longer windows.

rule_files: [recording.yml, alerts.yml]
evaluation_interval: 1m
group_eval_order: [saltgate-objectives, saltgate-slo, saltgate-monitoring]

tests:
  - name: slow first tokens page, and the page links to the manual
    interval: 1m
    external_labels: { docs_url: "https://example.com/saltgate/" }
    input_series:
      - { series: 'saltgate_proxy_ttft_seconds_count{pool="a", tier="shared"}', values: 0+100x45 }
      - { series: 'saltgate_proxy_ttft_seconds_bucket{pool="a", tier="shared", le="1.0"}', values: 0+50x10 600+100x34 }
    alert_rule_test:
      - { eval_time: 1m, alertname: SaltgateSloBurnFast, exp_alerts: [] }
      - eval_time: 9m
        alertname: SaltgateSloBurnFast
        exp_alerts:
          - exp_labels: { severity: page, slo: ttft, pool: a, tier: shared }
            exp_annotations:
              summary: Pool a, tier shared is spending its ttft budget in days or less
              runbook_url: https://example.com/saltgate/docs/runbooks/slo-breach.md
      - { eval_time: 45m, alertname: SaltgateSloBurnFast, exp_alerts: [] }

  - name: slow tokens page
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_time_per_token_seconds_count{pool="a", tier="shared"}', values: 0+100x45 }
      - { series: 'saltgate_proxy_time_per_token_seconds_bucket{pool="a", tier="shared", le="0.05"}', values: 0+50x10 600+100x34 }
    alert_rule_test:
      - eval_time: 9m
        alertname: SaltgateSloBurnFast
        exp_alerts:
          - exp_labels: { severity: page, slo: time_per_token, pool: a, tier: shared }
            exp_annotations:
              summary: Pool a, tier shared is spending its time_per_token budget in days or less
              runbook_url: docs/runbooks/slo-breach.md
      - { eval_time: 45m, alertname: SaltgateSloBurnFast, exp_alerts: [] }

  - name: failed and shed requests page
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="served"}', values: 0+100x45 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="failed"}', values: 0+20x10 200+0x34 }
      - { series: 'saltgate_proxy_responses_total{pool="b", tier="shared", result="served"}', values: 0+100x45 }
      - { series: 'saltgate_proxy_responses_total{pool="b", tier="shared", result="shed"}', values: 0+20x10 200+0x34 }
    alert_rule_test:
      - eval_time: 9m
        alertname: SaltgateSloBurnFast
        exp_alerts:
          - exp_labels: { severity: page, slo: availability, pool: a, tier: shared }
            exp_annotations:
              summary: Pool a, tier shared is spending its availability budget in days or less
              runbook_url: docs/runbooks/slo-breach.md
          - exp_labels: { severity: page, slo: availability, pool: b, tier: shared }
            exp_annotations:
              summary: Pool b, tier shared is spending its availability budget in days or less
              runbook_url: docs/runbooks/slo-breach.md
      - { eval_time: 45m, alertname: SaltgateSloBurnFast, exp_alerts: [] }

  - name: each objective has its own budget, so 4% of misses burn availability at 8 and latency at 4
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_ttft_seconds_count{pool="a", tier="shared"}', values: 0+100x15 }
      - { series: 'saltgate_proxy_ttft_seconds_bucket{pool="a", tier="shared", le="1.0"}', values: 0+96x15 }
      - { series: 'saltgate_proxy_time_per_token_seconds_count{pool="a", tier="shared"}', values: 0+100x15 }
      - { series: 'saltgate_proxy_time_per_token_seconds_bucket{pool="a", tier="shared", le="0.05"}', values: 0+96x15 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="served"}', values: 0+96x15 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="failed"}', values: 0+4x15 }
    alert_rule_test:
      - eval_time: 15m
        alertname: SaltgateSloBurnFast
        exp_alerts:
          - exp_labels: { severity: page, slo: availability, pool: a, tier: shared }
            exp_annotations:
              summary: Pool a, tier shared is spending its availability budget in days or less
              runbook_url: docs/runbooks/slo-breach.md

  - name: 402, 429 and other 4xx do not burn
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="served"}', values: 0+10x20 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="failed"}', values: 0+0x20 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="limited"}', values: 0+1000x20 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="rejected"}', values: 0+1000x20 }
      - { series: 'saltgate_proxy_responses_total{pool="none", tier="none", result="failed"}', values: 0+0x20 }
      - { series: 'saltgate_proxy_responses_total{pool="none", tier="none", result="rejected"}', values: 0+1000x20 }
    alert_rule_test:
      - { eval_time: 20m, alertname: SaltgateSloBurnFast, exp_alerts: [] }
      - { eval_time: 20m, alertname: SaltgateSloBurnSlow, exp_alerts: [] }

  - name: nor do they hide failures
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="served"}', values: 0+10x10 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="failed"}', values: 0+10x10 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="limited"}', values: 0+100000x10 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="rejected"}', values: 0+100000x10 }
    alert_rule_test:
      - eval_time: 10m
        alertname: SaltgateSloBurnFast
        exp_alerts:
          - exp_labels: { severity: page, slo: availability, pool: a, tier: shared }
            exp_annotations:
              summary: Pool a, tier shared is spending its availability budget in days or less
              runbook_url: docs/runbooks/slo-breach.md

  - name: a starved tier is not hidden by a busy one
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="reserved", result="served"}', values: 0+100000x10 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="reserved", result="shed"}', values: 0+0x10 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="served"}', values: 0+0x10 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="shed"}', values: 0+5x10 }
    alert_rule_test:
      - eval_time: 10m
        alertname: SaltgateSloBurnFast
        exp_alerts:
          - exp_labels: { severity: page, slo: availability, pool: a, tier: shared }
            exp_annotations:
              summary: Pool a, tier shared is spending its availability budget in days or less
              runbook_url: docs/runbooks/slo-breach.md

  - name: a few slow requests in a quiet pool raise nothing
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_ttft_seconds_count{pool="a", tier="shared"}', values: 0 1 1 2 2 3+0x20 }
      - { series: 'saltgate_proxy_ttft_seconds_bucket{pool="a", tier="shared", le="1.0"}', values: 0+0x25 }
    alert_rule_test:
      - { eval_time: 8m, alertname: SaltgateSloBurnFast, exp_alerts: [] }
      - { eval_time: 25m, alertname: SaltgateSloBurnSlow, exp_alerts: [] }

  - name: failures before the pool or the tier is known page
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="served"}', values: 0+0x10 100+100x34 }
      - { series: 'saltgate_proxy_responses_total{pool="none", tier="none", result="failed"}', values: 0+50x10 500+0x34 }
      - { series: 'saltgate_proxy_responses_total{pool="none", tier="shared", result="failed"}', values: 0+50x10 500+0x34 }
    alert_rule_test:
      - eval_time: 9m
        alertname: SaltgateSloBurnFast
        exp_alerts:
          - exp_labels: { severity: page, slo: availability, pool: none, tier: none }
            exp_annotations:
              summary: Pool none, tier none is spending its availability budget in days or less
              runbook_url: docs/runbooks/slo-breach.md
      - { eval_time: 45m, alertname: SaltgateSloBurnFast, exp_alerts: [] }

  - name: unless they are a trifle of all traffic
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="served"}', values: 0+10000x20 }
      - { series: 'saltgate_proxy_responses_total{pool="none", tier="none", result="failed"}', values: 0+5x20 }
    alert_rule_test:
      - { eval_time: 20m, alertname: SaltgateSloBurnFast, exp_alerts: [] }
      - { eval_time: 20m, alertname: SaltgateSloBurnSlow, exp_alerts: [] }

  - name: one proxy's restart is no burn
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="served", instance="p1"}', values: 9000+100x5 _ 100+100x10 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="failed", instance="p1"}', values: 500+0x5 _ 0+0x10 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="served", instance="p2"}', values: 9000+100x17 }
      - { series: 'saltgate_proxy_responses_total{pool="a", tier="shared", result="failed", instance="p2"}', values: 500+0x17 }
    alert_rule_test:
      - { eval_time: 10m, alertname: SaltgateSloBurnFast, exp_alerts: [] }

  - name: an objective whose bucket does not exist
    interval: 1m
    input_series:
      - { series: 'saltgate_proxy_ttft_seconds_count{pool="a", tier="shared"}', values: 0+1x20 }
      - { series: 'saltgate_proxy_ttft_seconds_bucket{pool="a", tier="shared", le="1.0"}', values: _x15 15+1x5 }
    alert_rule_test:
      - eval_time: 12m
        alertname: SaltgateSloUnmeasured
        exp_alerts:
          - exp_labels: { severity: ticket, slo: ttft }
            exp_annotations:
              summary: The recording rules are not loaded, or name a bucket that does not exist
              runbook_url: docs/runbooks/missing-metric.md#an-objective
      - { eval_time: 16m, alertname: SaltgateSloUnmeasured, exp_alerts: [] }
