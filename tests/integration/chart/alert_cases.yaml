# For `promtool test rules`. Values are a minute apart. The release is in `system`, and serves `n` and `m`.
rule_files: [rules.yaml]
tests:
  - name: passing troubles, a pause and a change of leader raise nothing
    interval: 1m
    input_series:
      - {series: 'jobgate_leader{namespace="system", pod="a"}', values: 1x5 stale}
      - {series: 'jobgate_leader{namespace="system", pod="b"}', values: 0x7 1x30}
      - {series: 'jobgate_mongodb_up{namespace="system", pod="b"}', values: 1x10 0x2 1x30}
      - {series: 'jobgate_webhook_certificate_expiry_timestamp_seconds{namespace="system", pod="b"}', values: 0x2 9000000x30}
      - {series: 'jobgate_superseded{namespace="system", pod="a"}', values: 0x3 1 1 stale}
      - {series: 'jobgate_consecutive_failures{namespace="n", job_name="j"}', values: 1 2 stale}
      - {series: 'jobgate_holds_without_evidence{namespace="n", job_name="j"}', values: 1x7 stale}
      - {series: 'jobgate_job_invalid{namespace="n", job_name="j"}', values: 1x7 stale}
      - {series: 'jobgate_job_not_enforced{namespace="n", job_name="j"}', values: 1x7 stale}
      - {series: 'jobgate_job_holds{namespace="n", type="AfterFailure", job_name="j"}', values: 1x3 stale}
      - {series: 'jobgate_job_holds{namespace="n", type="Manual", constraint="db"}', values: 1x30}
      - {series: 'jobgate_oldest_hold_age_seconds{namespace="n", job_name="j"}', values: 0+60x30}
      - {series: 'jobgate_tick_lateness_seconds{namespace="n", job_name="j"}', values: 0+60x30}
      - {series: 'jobgate_tick_lateness_seconds{namespace="n", job_name="paused"}', values: 9000+60x30}
      - {series: 'jobgate_job_suspended{namespace="n", job_name="paused"}', values: 1x30}
      - {series: 'jobgate_stuck_objects{namespace="n"}', values: 2x7 0x23}
      - {series: 'jobgate_loop_failing_seconds{namespace="system", pod="b", loop="gate"}', values: 0x9 40 0 5 0x18}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}

  - name: lasting troubles fire
    interval: 1m
    input_series:
      - {series: 'jobgate_leader{namespace="system", pod="a"}', values: 1x30}
      - {series: 'jobgate_mongodb_up{namespace="system", pod="a"}', values: 0x30}
      - {series: 'jobgate_webhook_certificate_expiry_timestamp_seconds{namespace="system", pod="a"}', values: 9000000x30}
      - {series: 'jobgate_webhook_certificate_expiry_timestamp_seconds{namespace="system", pod="b"}', values: 2000000x30}
      - {series: 'jobgate_consecutive_failures{namespace="n", job_name="j"}', values: 1x30}
      - {series: 'jobgate_holds_without_evidence{namespace="n", job_name="j"}', values: 1x30}
      - {series: 'jobgate_job_invalid{namespace="n", job_name="j"}', values: 1x30}
      - {series: 'jobgate_job_not_enforced{namespace="n", job_name="j"}', values: 1x30}
      - {series: 'jobgate_oldest_hold_age_seconds{namespace="n", job_name="j"}', values: 21600+60x30}
      - {series: 'jobgate_tick_lateness_seconds{namespace="n", job_name="j"}', values: 3600+60x30}
      - {series: 'jobgate_job_holds{namespace="n", type="AfterFailure", job_name="j"}', values: 1x10 2x20}
      - {series: 'jobgate_stuck_objects{namespace="m"}', values: 3x30}
      - {series: jobgate_stuck_objects, values: 1x30}
      - {series: 'jobgate_job_suspended{namespace="other", job_name="j"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, job_name) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="JobgateJobFailing", job_name="j"}', value: 1}
          - {labels: '{alertname="JobgateJobOverdue", job_name="j"}', value: 1}
          - {labels: '{alertname="JobgateJobInvalid", job_name="j"}', value: 1}
          - {labels: '{alertname="JobgateJobNotEnforced", job_name="j"}', value: 1}
          - {labels: '{alertname="JobgateHeldTooLong", job_name="j"}', value: 1}
          - {labels: '{alertname="JobgateHoldWithoutEvidence", job_name="j"}', value: 1}
          - {labels: '{alertname="JobgateHeldAfterFailure", job_name="j"}', value: 1}
          - {labels: '{alertname="JobgateMongoDBAway"}', value: 1}
          - {labels: '{alertname="JobgateWebhookCertificate"}', value: 1}
          - {labels: '{alertname="JobgateStuckObjects"}', value: 2}
    alert_rule_test:
      - alertname: JobgateStuckObjects
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: m}
            exp_annotations:
              summary: jobgate cannot read or process 3 of the objects and records in m
              runbook_url: docs/runbook.md#stuck-objects
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: jobgate cannot read or process 1 of the objects and records in the cluster
              runbook_url: docs/runbook.md#stuck-objects
      - alertname: JobgateHeldAfterFailure
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", job_name: j}
            exp_annotations:
              summary: A run of n/j did not succeed and left a hold. Conflicting jobs wait until it is repaired or released
              runbook_url: docs/runbook.md#held-after-failure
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
              summary: jobgate cannot tell whether a run of n/j, or a worker that may be running it, has stopped. Conflicting runs wait
              runbook_url: docs/runbook.md#hold-without-evidence

  - name: a late job fires even while it is paused, and clears with its success
    interval: 1m
    input_series:
      - {series: 'jobgate_leader{namespace="system", pod="a"}', values: 1x30}
      - {series: 'jobgate_job_late_seconds{namespace="n", job_name="j"}', values: 0+60x10 stale}
      - {series: 'jobgate_job_suspended{namespace="n", job_name="j"}', values: 1x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 12m, exp_samples: []}
    alert_rule_test:
      - alertname: JobgateJobLate
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", job_name: j}
            exp_annotations:
              summary: n/j should have succeeded 2m 0s ago
              runbook_url: docs/runbook.md#job-late

  - name: events fire only if their job cannot take them
    interval: 1m
    input_series:
      - {series: 'jobgate_leader{namespace="system", pod="a"}', values: 1x50}
      - {series: 'jobgate_event_backlog{namespace="n", job_name="paused"}', values: 3x50}
      - {series: 'jobgate_job_suspended{namespace="n", job_name="paused"}', values: 1x50}
      - {series: 'jobgate_event_backlog{namespace="n", job_name="blocked"}', values: 0x50}
      - {series: 'jobgate_runs_queued{namespace="n", job_name="blocked"}', values: 1x50}
      - {series: 'jobgate_event_backlog{namespace="n", job_name="paused-with-none"}', values: 0x50}
      - {series: 'jobgate_job_suspended{namespace="n", job_name="paused-with-none"}', values: 1x50}
      - {series: 'jobgate_event_backlog{namespace="n", job_name="daily-digest"}', values: 1+1x50}
      - {series: 'jobgate_event_backlog{namespace="n", job_name="busy"}', values: 9x50}
      - {series: 'jobgate_runs_queued{namespace="n", job_name="busy"}', values: 1x50}
      - {series: 'jobgate_runs_finished_total{namespace="n", job_name="busy", result="Succeeded"}', values: 0+1x50}
      - {series: 'jobgate_runs_queued{namespace="n", job_name="no-subscriber"}', values: 1x50}
      - {series: 'jobgate_event_backlog{namespace="nm", job_name="other-release"}', values: 3x50}
      - {series: 'jobgate_job_suspended{namespace="nm", job_name="other-release"}', values: 1x50}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 29m, exp_samples: []}
      - expr: count by (alertname, job_name) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="JobgateEventsWaiting", job_name="paused"}', value: 1}
          - {labels: '{alertname="JobgateEventsWaiting", job_name="blocked"}', value: 1}

  - name: two leaders that take turns raise one alert, though some scrapes find both at 0
    interval: 1m
    input_series:
      - {series: 'jobgate_leader{namespace="system", pod="a"}', values: 1x30}
      - {series: 'jobgate_leader{namespace="system", pod="b"}', values: 1x14 stale}
      - {series: 'jobgate_superseded{namespace="system", pod="a"}', values: 1 0 0 1 0 0 0 1 0 0 1 0 0 0 1 0x15}
      - {series: 'jobgate_superseded{namespace="system", pod="b"}', values: 0 1 0 0 0 1 0 0 1 0 0 0 1 0 0 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples: &two_leaders [{labels: '{alertname="JobgateTwoLeaders"}', value: 1}]
      - {expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 21m, exp_samples: []}

  - name: two leaders, of which only one is scraped
    interval: 1m
    input_series:
      - {series: 'jobgate_leader{namespace="system", pod="a"}', values: 1x15}
      - {series: 'jobgate_superseded{namespace="system", pod="a"}', values: 1 0 0 1 0 1 0 0 0 1 0 0 1 0 0}
    promql_expr_test:
      - {expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 14m, exp_samples: *two_leaders}

  - name: no leader, whether the replicas stand by or are gone
    interval: 1m
    input_series:
      - {series: 'jobgate_leader{namespace="system", pod="a"}', values: 0x10 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: &no_leader [{labels: '{alertname="JobgateNoLeader"}', value: 1}]
      - {expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 30m, exp_samples: *no_leader}

  - name: a failing loop fires without a break through restarts and their back-off, and clears once it is mended
    interval: 1m
    input_series:
      - {series: 'jobgate_leader{namespace="system", pod="a"}', values: 1x60}
      - series: 'jobgate_loop_failing_seconds{namespace="system", pod="a", loop="gate"}'
        values: 1 61 121 0 60 120 stale _x5 0 60 120 stale _x5 0 60 120 0x35
      - {series: 'jobgate_loop_failing_seconds{namespace="system", pod="a", loop="driver"}', values: 0x60}
    promql_expr_test:
      - expr: sum by (loop) (count_over_time(ALERTS{alertstate="firing"}[19m30s]))
        eval_time: 25m
        exp_samples: [{labels: '{loop="gate"}', value: 20}]
      - {expr: ALERTS, eval_time: 40m, exp_samples: []}
    alert_rule_test:
      - alertname: JobgateLoopFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: system, loop: gate}
            exp_annotations:
              summary: Every pass of jobgate's gate loop fails with an unexpected error
              runbook_url: docs/runbook.md#loop-failing

  - name: a healthy second release hides nothing
    interval: 1m
    input_series:
      - {series: 'jobgate_leader{namespace="system", pod="a"}', values: 1x10 stale}
      - {series: 'jobgate_mongodb_up{namespace="system", pod="a"}', values: 0x10 stale}
      - {series: 'jobgate_leader{namespace="second", pod="z"}', values: 1x30}
      - {series: 'jobgate_mongodb_up{namespace="second", pod="z"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: [{labels: '{alertname="JobgateMongoDBAway", namespace="system"}', value: 1}]
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="JobgateNoLeader", namespace="system"}', value: 1}]

  - name: the troubles of a second release are left to its own rules
    interval: 1m
    input_series:
      - {series: 'jobgate_leader{namespace="system", pod="a"}', values: 1x30}
      - {series: 'jobgate_mongodb_up{namespace="second", pod="z"}', values: 0x30}
      - {series: 'jobgate_superseded{namespace="second", pod="z"}', values: 1x30}
      - {series: 'jobgate_loop_failing_seconds{namespace="second", pod="z", loop="gate"}', values: 100x30}
      - {series: 'jobgate_job_late_seconds{namespace="nm", job_name="j"}', values: 0+60x30}
      - {series: 'jobgate_stuck_objects{namespace="nm"}', values: 1x30}
      - {series: 'jobgate_job_holds{namespace="nm", type="AfterFailure", job_name="j"}', values: 1x30}
      - {series: 'jobgate_consecutive_failures{namespace="nm", job_name="j"}', values: 1x30}
      - {series: 'jobgate_holds_without_evidence{namespace="nm", job_name="j"}', values: 1x30}
      - {series: 'jobgate_job_invalid{namespace="nm", job_name="j"}', values: 1x30}
      - {series: 'jobgate_job_not_enforced{namespace="nm", job_name="j"}', values: 1x30}
      - {series: 'jobgate_oldest_hold_age_seconds{namespace="nm", job_name="j"}', values: 30000x30}
      - {series: 'jobgate_tick_lateness_seconds{namespace="nm", job_name="j"}', values: 9000x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}

  # `stale` records the manual's query. Time starts at 0, so -93000 is 26 hours less ten minutes before it.
  - name: the staleness query finds a job whose last success is old, and one that has had none
    interval: 1m
    input_series:
      - {series: 'jobgate_runs_finished_total{namespace="fresh", job_name="backup", result="Failed"}', values: 1x20}
      - {series: 'jobgate_last_success_timestamp_seconds{namespace="fresh", job_name="backup"}', values: 0x20}
      - {series: 'jobgate_runs_finished_total{namespace="old", job_name="backup", result="Failed"}', values: 0x20}
      - {series: 'jobgate_last_success_timestamp_seconds{namespace="old", job_name="backup"}', values: -93000x20}
      - {series: 'jobgate_runs_finished_total{namespace="never", job_name="backup", result="Failed"}', values: 0x20}
      - {series: 'jobgate_runs_finished_total{namespace="never", job_name="backup", result="Succeeded"}', values: 0x20}
      - {series: 'jobgate_runs_finished_total{namespace="never", job_name="other", result="Failed"}', values: 0x20}
    promql_expr_test:
      - expr: count by (namespace, job_name) (stale)
        eval_time: 5m
        exp_samples: [{labels: '{namespace="never", job_name="backup"}', value: 1}]
      - expr: count by (namespace, job_name) (stale)
        eval_time: 15m
        exp_samples:
          - {labels: '{namespace="never", job_name="backup"}', value: 1}
          - {labels: '{namespace="old", job_name="backup"}', value: 1}
