# Each pair of the page's windows by itself, after a clean history. A step has 1,000 streams, so 10 slow ones are a burn of 1.

rule_files: [recording.yml, alerts.yml]
evaluation_interval: 4m
group_eval_order: [saltgate-objectives, saltgate-slo, saltgate-monitoring]

tests:
  - name: a burn of 20 pages by 1h and 5m, while 6h is still under 6
    interval: 4m
    input_series:
      - { series: 'saltgate_proxy_ttft_seconds_count{pool="a", tier="shared"}', values: 0+1000x108 }
      - { series: 'saltgate_proxy_ttft_seconds_bucket{pool="a", tier="shared", le="1.0"}', values: 0+1000x90 90800+800x14 103000+1000x2 }
    alert_rule_test:
      - { eval_time: 6h32m, alertname: SaltgateSloBurnFast, exp_alerts: [] }
      - eval_time: 7h
        alertname: SaltgateSloBurnFast
        exp_alerts:
          - exp_labels: { severity: page, slo: ttft, pool: a, tier: shared }
            exp_annotations:
              summary: Pool a, tier shared is spending its ttft budget in days or less
              runbook_url: docs/runbooks/slo-breach.md
      - { eval_time: 7h8m, alertname: SaltgateSloBurnFast, exp_alerts: [] }

  - name: a burn of 10 pages by 6h and 30m
    interval: 4m
    input_series:
      - { series: 'saltgate_proxy_ttft_seconds_count{pool="a", tier="shared"}', values: 0+1000x156 }
      - { series: 'saltgate_proxy_ttft_seconds_bucket{pool="a", tier="shared", le="1.0"}', values: 0+1000x90 90900+900x59 145000+1000x5 }
    alert_rule_test:
      - { eval_time: 9h, alertname: SaltgateSloBurnFast, exp_alerts: [] }
      - eval_time: 10h
        alertname: SaltgateSloBurnFast
        exp_alerts:
          - exp_labels: { severity: page, slo: ttft, pool: a, tier: shared }
            exp_annotations:
              summary: Pool a, tier shared is spending its ttft budget in days or less
              runbook_url: docs/runbooks/slo-breach.md
      - { eval_time: 10h20m, alertname: SaltgateSloBurnFast, exp_alerts: [] }
