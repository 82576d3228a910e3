# For `promtool test rules`. Two coordinators report an hour in which all is well, and then one in which nothing is.
rule_files: [../../../examples/coordinator/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="nereus", instance="a"}', values: 1x59 0x60}
      - {series: 'up{job="nereus", instance="b"}', values: 1x59 0x60}
      - {series: 'nereus_leader{instance="a"}', values: 1x59 0x60}
      - {series: 'nereus_claims_total{instance="a", environment="1", result="refused"}', values: 0x59 0+1x60}
      - {series: 'nereus_claims_total{instance="b", environment="1", result="refused"}', values: 0x59 0+1x60}
      - {series: 'nereus_caller_claims_total{instance="a", caller="a", result="over_quota"}', values: 0x59 0+1x60}
      - {series: 'nereus_caller_claims_total{instance="b", caller="a", result="over_quota"}', values: 0x59 0+1x60}
      - {series: 'nereus_pool_problem{instance="a", environment="1"}', values: 0x59 1x60}
      - {series: 'nereus_pool_problem{instance="b", environment="1"}', values: 0x59 1x60}
      - {series: 'nereus_pool_size{instance="a", environment="1"}', values: 10x120}
      - {series: 'nereus_pool_size{instance="b", environment="1"}', values: 10x120}
      - {series: 'nereus_pool_runners{instance="a", environment="1", state="idle"}', values: 5x59 4x60}
      - {series: 'nereus_pool_runners{instance="b", environment="1", state="idle"}', values: 5x59 4x60}
      - {series: 'nereus_claim_wait_seconds_bucket{instance="a", environment="1", le="1"}', values: 0+1x59 59x60}
      - {series: 'nereus_claim_wait_seconds_bucket{instance="a", environment="1", le="5"}', values: 0+1x120}
      - {series: 'nereus_claim_wait_seconds_bucket{instance="a", environment="1", le="+Inf"}', values: 0+1x120}
      - {series: 'nereus_node_linked{instance="a", node="n"}', values: 1x59 0x60}
      - {series: 'nereus_node_problem{instance="a", node="n"}', values: 0x59 1x60}
      - {series: 'nereus_node_problem{instance="b", node="n"}', values: 0x59 1x60}
      - {series: 'nereus_node_pending_snapshots{instance="a", node="n"}', values: 0x50 1x5 0x2 1x60}
      - {series: 'nereus_node_pending_snapshots{instance="b", node="n"}', values: 0x50 1x5 0x2 1x60}
      - {series: 'nereus_nomad_lag_seconds{instance="a"}', values: 30x59 150x60}
      - {series: 'nereus_verdicts_total{instance="a", kind="runner", expected="true", reason="released"}', values: 0+1x120}
      - {series: 'nereus_verdicts_total{instance="a", kind="runner", expected="false", reason="node_lost"}', values: 0x59 0+1x60}
      - {series: 'nereus_verdicts_total{instance="b", kind="runner", expected="false", reason="node_lost"}', values: 0x59 0+1x60}
      - {series: 'nereus_http_requests_total{instance="a", route="GET /api/v1/health", status="503"}', values: 0+60x120}
      - {series: 'nereus_http_requests_total{instance="a", route="POST /api/v1/run", status="200"}', values: 0+90x120}
      - {series: 'nereus_http_requests_total{instance="a", route="POST /api/v1/run", status="500"}', values: 0+1x59 60+10x60}
      - {series: 'nereus_certificate_expiry_timestamp_seconds{instance="a", use="api", file="f"}', values: 1213200x120} # 14 days and an hour
      - {series: 'nereus_store_size_bytes{instance="a"}', values: 100x120}
      - {series: 'nereus_store_size_bytes{instance="b"}', values: 100x120}
      - {series: 'nereus_store_used_bytes{instance="a"}', values: 90x59 91x60}
      - {series: 'nereus_store_used_bytes{instance="b"}', values: 90x59 91x60}
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 59m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="NereusDown"}', value: 2}
          - {labels: '{alertname="NereusNoLeader"}', value: 1}
          - {labels: '{alertname="NereusRefusesClaims"}', value: 1}
          - {labels: '{alertname="NereusCallerOverQuota"}', value: 1}
          - {labels: '{alertname="NereusPoolStuck"}', value: 1}
          - {labels: '{alertname="NereusPoolLow"}', value: 1}
          - {labels: '{alertname="NereusClaimsSlow"}', value: 1}
          - {labels: '{alertname="NereusNodeUnlinked"}', value: 1}
          - {labels: '{alertname="NereusNodeUnhealthy"}', value: 1}
          - {labels: '{alertname="NereusNomadStale"}', value: 1}
          - {labels: '{alertname="NereusRunnersDie"}', value: 1}
          - {labels: '{alertname="NereusRequestsFail"}', value: 1}
          - {labels: '{alertname="NereusCertificateExpires"}', value: 1}
          - {labels: '{alertname="NereusStoreFull"}', value: 1}
          - {labels: '{alertname="NereusSnapshotsWait"}', value: 1}
