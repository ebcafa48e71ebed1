# An example for one machine, with the default ports. The rules rely on the names of the jobs.

global:
  scrape_interval: 15s
  evaluation_interval: 30s
  # external_labels:
  #   docs_url: https://git.example.com/saltgate/blob/main/    # put before each alert's runbook_url

rule_files: [recording.yml, alerts.yml]

# alerting:
#   alertmanagers: [{static_configs: [{targets: ["127.0.0.1:9093"]}]}]

scrape_configs:
  - job_name: saltgate-proxy
    static_configs:
      - targets: ["127.0.0.1:9402"]

  # Standbys too.
  - job_name: saltgate-control
    static_configs:
      - targets: ["127.0.0.1:9403"]

  # Control lists every engine, with the label `pool`. Give one entry for each control: only the leader answers.
  - job_name: vllm
    http_sd_configs:
      - url: http://127.0.0.1:9403/engines
        refresh_interval: 15s

  # Leave this job out where there is no GPU. The exporter's own default, 9400, is control's admin port.
  - job_name: dcgm
    static_configs:
      - targets: ["127.0.0.1:9405"]
    # For dcgm-exporter.yaml, in place of that:
    # dns_sd_configs: [{names: [dcgm-exporter.inference.svc.cluster.local], type: A, port: 9405}]
