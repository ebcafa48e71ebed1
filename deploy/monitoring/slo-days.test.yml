# The windows of the tickets, after a clean history. A step has 1,000 streams, so 10 slow ones are a burn of 1.

rule_files: [recording.yml, alerts.yml]
evaluation_interval: 30m
group_eval_order: [saltgate-objectives, saltgate-slo, saltgate-monitoring]

tests:
  - name: a burn of 5 is a ticket by 1d and 2h, and no page, while two busy days hold 3d under 1
    interval: 30m
    input_series:
      - { series: 'saltgate_proxy_ttft_seconds_count{pool="a", tier="shared"}', values: 0+10000x96 961000+1000x91 }
      - { series: 'saltgate_proxy_ttft_seconds_bucket{pool="a", tier="shared", le="1.0"}', values: 0+10000x96 961000+1000x47 1008950+950x31 1039400+1000x11 }
    alert_rule_test:
      - { eval_time: 3d12h, alertname: SaltgateSloBurnSlow, exp_alerts: [] }
      - eval_time: 3d15h30m
        alertname: SaltgateSloBurnSlow
        exp_alerts:
          - exp_labels: { severity: ticket, slo: ttft, pool: a, tier: shared }
            exp_annotations:
              summary: Pool a, tier shared will miss its ttft objective at this rate
              runbook_url: docs/runbooks/slo-breach.md
      - { eval_time: 3d15h30m, alertname: SaltgateSloBurnFast, exp_alerts: [] }
      - { eval_time: 3d22h, alertname: SaltgateSloBurnSlow, exp_alerts: [] }

  - name: a burn of 2 is a ticket by 3d and 6h
    interval: 30m
    input_series:
      - { series: 'saltgate_proxy_ttft_seconds_count{pool="a", tier="shared"}', values: 0+1000x240 }
      - { series: 'saltgate_proxy_ttft_seconds_bucket{pool="a", tier="shared", le="1.0"}', values: 0+1000x144 144980+980x83 227320+1000x11 }
    alert_rule_test:
      - { eval_time: 4d6h, alertname: SaltgateSloBurnSlow, exp_alerts: [] }
      - eval_time: 4d18h
        alertname: SaltgateSloBurnSlow
        exp_alerts:
          - exp_labels: { severity: ticket, slo: ttft, pool: a, tier: shared }
            exp_annotations:
              summary: Pool a, tier shared will miss its ttft objective at this rate
              runbook_url: docs/runbooks/slo-breach.md
      - { eval_time: 5d, alertname: SaltgateSloBurnSlow, exp_alerts: [] }
