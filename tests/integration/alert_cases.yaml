# For `promtool test rules`. Values are a minute apart.
rule_files: [rules.yaml]
tests:
  - name: passing troubles, a pause and a change of leader raise nothing
    interval: 1m
    input_series:
      - {series: 'jobgate_leader{pod="a"}', values: 1x5 stale}
      - {series: 'jobgate_leader{pod="b"}', values: 0x7 1x30}
      - {series: 'jobgate_mongodb_up{pod="b"}', values: 1x10 0x2 1x30}
      - {series: 'jobgate_superseded{pod="a"}', values: 0x3 1 1 stale}
      - {series: 'jobgate_consecutive_failures{namespace="n", job_name="j"}', values: 1 2 stale}
      - {series: 'jobgate_holds_without_evidence{namespace="n", job_name="j"}', values: 1x7 stale}
      - {series: 'jobgate_job_invalid{namespace="n", job_name="j"}', values: 1x7 stale}
      - {series: 'jobgate_oldest_hold_age_seconds{namespace="n", job_name="j"}', values: 0+60x30}
      - {series: 'jobgate_tick_lateness_seconds{namespace="n", job_name="j"}', values: 0+60x30}
      - {series: 'jobgate_tick_lateness_seconds{namespace="n", job_name="paused"}', values: 9000+60x30}
      - {series: 'jobgate_job_suspended{namespace="n", job_name="paused"}', values: 1x30}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}

  - name: lasting troubles fire
    interval: 1m
    input_series:
      - {series: 'jobgate_leader{pod="a"}', values: 1x30}
      - {series: 'jobgate_mongodb_up{pod="a"}', values: 0x30}
      - {series: 'jobgate_consecutive_failures{namespace="n", job_name="j"}', values: 1x30}
      - {series: 'jobgate_holds_without_evidence{namespace="n", job_name="j"}', values: 1x30}
      - {series: 'jobgate_job_invalid{namespace="n", job_name="j"}', values: 1x30}
      - {series: 'jobgate_oldest_hold_age_seconds{namespace="n", job_name="j"}', values: 21600+60x30}
      - {series: 'jobgate_tick_lateness_seconds{namespace="n", job_name="j"}', values: 3600+60x30}
      - {series: 'jobgate_job_suspended{namespace="other", job_name="j"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, job_name) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="JobgateJobFailing", job_name="j"}', value: 1}
          - {labels: '{alertname="JobgateJobOverdue", job_name="j"}', value: 1}
          - {labels: '{alertname="JobgateJobInvalid", job_name="j"}', value: 1}
          - {labels: '{alertname="JobgateHeldTooLong", job_name="j"}', value: 1}
          - {labels: '{alertname="JobgateHoldWithoutEvidence", job_name="j"}', value: 1}
          - {labels: '{alertname="JobgateMongoDBAway"}', value: 1}
    alert_rule_test:
      - alertname: JobgateJobOverdue
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", job_name: j}
            exp_annotations:
              summary: n/j should have started 1h 20m 0s ago
              runbook_url: docs/runbook.md#job-overdue
      - alertname: JobgateHoldWithoutEvidence
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", job_name: j}
            exp_annotations:
              summary: A run of n/j, or a worker that may be running it, is out of sight and keeps its hold
              runbook_url: docs/runbook.md#hold-without-evidence

  - name: two leaders that take turns raise one alert, though some scrapes find both at 0
    interval: 1m
    input_series:
      - {series: 'jobgate_leader{pod="a"}', values: 1x30}
      - {series: 'jobgate_leader{pod="b"}', values: 1x14 stale}
      - {series: 'jobgate_superseded{pod="a"}', values: 1 0 0 1 0 0 0 1 0 0 1 0 0 0 1 0x15}
      - {series: 'jobgate_superseded{pod="b"}', values: 0 1 0 0 0 1 0 0 1 0 0 0 1 0 0 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples: &two_leaders [{labels: '{alertname="JobgateTwoLeaders"}', value: 1}]
      - {expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 21m, exp_samples: []}

  - name: two leaders, of which only one is scraped
    interval: 1m
    input_series:
      - {series: 'jobgate_leader{pod="a"}', values: 1x15}
      - {series: 'jobgate_superseded{pod="a"}', values: 1 0 0 1 0 1 0 0 0 1 0 0 1 0 0}
    promql_expr_test:
      - {expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 14m, exp_samples: *two_leaders}

  - name: no leader, whether the replicas stand by or are gone
    interval: 1m
    input_series:
      - {series: 'jobgate_leader{pod="a"}', values: 0x10 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: &no_leader [{labels: '{alertname="JobgateNoLeader"}', value: 1}]
      - {expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 30m, exp_samples: *no_leader}
