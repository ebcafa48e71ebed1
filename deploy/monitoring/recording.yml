# The objectives, and how fast each pool and tier spends its error budget. docs/alerts.md explains them.

groups:
  - name: saltgate-objectives
    rules:
      # The objectives. A budget is the share of requests that may miss, and `le` must be one of the histogram's buckets.

      # 99% of streams begin within 1 s.
      - { record: "saltgate:slo_budget:ratio", labels: { slo: ttft }, expr: vector(0.01) }
      - record: saltgate:slo_requests:total
        labels: { slo: ttft, counted: missed }
        expr: saltgate_proxy_ttft_seconds_count - ignoring (le) saltgate_proxy_ttft_seconds_bucket{le="1.0"}

      # 99% take at most 50 ms a token.
      - { record: "saltgate:slo_budget:ratio", labels: { slo: time_per_token }, expr: vector(0.01) }
      - record: saltgate:slo_requests:total
        labels: { slo: time_per_token, counted: missed }
        expr: saltgate_proxy_time_per_token_seconds_count - ignoring (le) saltgate_proxy_time_per_token_seconds_bucket{le="0.05"}

      # 99.5% of requests are served.
      - { record: "saltgate:slo_budget:ratio", labels: { slo: availability }, expr: vector(0.005) }
      - record: saltgate:slo_requests:total
        labels: { slo: availability, counted: missed }
        expr: sum without (result) (saltgate_proxy_responses_total{result=~"failed|shed", pool!="none", tier!="none"})

      # The fewest misses in a long window that raise an alert.
      - { record: "saltgate:slo_floor:requests", expr: vector(10) }

      # What the misses are a share of. These counters stay apart for each proxy, so that increase() sees a restart.
      - record: saltgate:slo_requests:total
        labels: { slo: ttft, counted: all }
        expr: saltgate_proxy_ttft_seconds_count
      - record: saltgate:slo_requests:total
        labels: { slo: time_per_token, counted: all }
        expr: saltgate_proxy_time_per_token_seconds_count
      - record: saltgate:slo_requests:total
        labels: { slo: availability, counted: all }
        expr: sum without (result) (saltgate_proxy_responses_total{result=~"served|failed|shed", pool!="none", tier!="none"})

      # Nothing is ever served without a pool and a tier, so failures that lack one are held against all traffic.
      - record: saltgate:slo_requests:total
        labels: { slo: availability, counted: missed, pool: none, tier: none }
        expr: |
          sum without (result, pool, tier) (
              saltgate_proxy_responses_total{result=~"failed|shed", pool="none"}
            or saltgate_proxy_responses_total{result=~"failed|shed", tier="none"}
          )
      - record: saltgate:slo_requests:total
        labels: { slo: availability, counted: all, pool: none, tier: none }
        expr: sum without (result, pool, tier) (saltgate_proxy_responses_total{result=~"served|failed|shed"})

      - record: saltgate:slo_requests:increase
        labels: { window: 5m }
        expr: sum by (slo, pool, tier, counted) (increase(saltgate:slo_requests:total[5m]))
      - record: saltgate:slo_requests:increase
        labels: { window: 30m }
        expr: sum by (slo, pool, tier, counted) (increase(saltgate:slo_requests:total[30m]))
      - record: saltgate:slo_requests:increase
        labels: { window: 1h }
        expr: sum by (slo, pool, tier, counted) (increase(saltgate:slo_requests:total[1h]))
      - record: saltgate:slo_requests:increase
        labels: { window: 2h }
        expr: sum by (slo, pool, tier, counted) (increase(saltgate:slo_requests:total[2h]))
      - record: saltgate:slo_requests:increase
        labels: { window: 6h }
        expr: sum by (slo, pool, tier, counted) (increase(saltgate:slo_requests:total[6h]))
      - record: saltgate:slo_requests:increase
        labels: { window: 1d }
        expr: sum by (slo, pool, tier, counted) (increase(saltgate:slo_requests:total[1d]))
      - record: saltgate:slo_requests:increase
        labels: { window: 3d }
        expr: sum by (slo, pool, tier, counted) (increase(saltgate:slo_requests:total[3d]))

      # At 1, a budget lasts exactly its period. A window without requests has no burn rate.
      - record: saltgate:slo_burn:ratio
        expr: |
          saltgate:slo_requests:increase{counted="missed"}
            / ignoring (counted) (saltgate:slo_requests:increase{counted="all"} > 0)
            / on (slo) group_left saltgate:slo_budget:ratio
