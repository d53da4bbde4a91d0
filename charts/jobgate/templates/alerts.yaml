{{- with .Values.monitoring.rules }}
{{- if .enabled }}
{{- $job := "{{ $labels.namespace }}/{{ $labels.job_name }}" }}
{{- $age := "{{ $value | humanizeDuration }}" }}
{{- /* Select only this release's series: job series by the served namespaces, operator series by its own. */}}
{{- $served := "" }}
{{- with $.Values.namespaces }}{{ $served = printf "{namespace=~%q}" (join "|" .) }}{{ end }}
{{- $afterFailure := `{type="AfterFailure"}` }}
{{- with $.Values.namespaces }}{{ $afterFailure = printf `{type="AfterFailure", namespace=~%q}` (join "|" .) }}{{ end }}
{{- $own := printf "{namespace=%q}" $.Release.Namespace }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "jobgate.fullname" $ }}
  namespace: {{ $.Release.Namespace }}
  labels: {{ merge dict .labels (include "jobgate.labels" $ | fromYaml) | toJson }}
spec:
  groups:
    - name: jobgate
      rules:
        # This is not based on a rate, because a rate would drop to zero between two runs of a nightly job.
        - alert: JobgateJobFailing
          expr: max by (namespace, job_name) (jobgate_consecutive_failures{{ $served }}) >= {{ int64 .failuresInARow }}
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $job }} has failed, and has not succeeded since"
            runbook_url: {{ print .runbookUrl "#job-failing" | quote }}
        - alert: JobgateJobOverdue
          expr: >-
            max by (namespace, job_name) (jobgate_tick_lateness_seconds{{ $served }}) > {{ int64 .overdueSeconds }}
            unless on (namespace, job_name) jobgate_job_suspended
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $job }} should have started {{ $age }} ago"
            runbook_url: {{ print .runbookUrl "#job-overdue" | quote }}
        # The job's lateAfter is the threshold, so the series exists only while the job is late.
        - alert: JobgateJobLate
          expr: max by (namespace, job_name) (jobgate_job_late_seconds{{ $served }})
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: "{{ $job }} should have succeeded {{ $age }} ago"
            runbook_url: {{ print .runbookUrl "#job-late" | quote }}
        # A backlog alone is normal, since events wait for events.interval. A queued run may have the only events.
        - alert: JobgateEventsWaiting
          expr: >-
            max by (namespace, job_name) (
              (jobgate_event_backlog{{ $served }} > 0 and on (namespace, job_name) jobgate_job_suspended)
              or (jobgate_event_backlog{{ $served }} and on (namespace, job_name) jobgate_runs_queued)
            ) unless on (namespace, job_name) increase(jobgate_runs_finished_total{result="Succeeded"}[10m]) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "{{ $job }} does not get its events, because it is paused or its run cannot start"
            runbook_url: {{ print .runbookUrl "#events-waiting" | quote }}
        - alert: JobgateJobInvalid
          expr: max by (namespace, job_name) (jobgate_job_invalid{{ $served }}) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $job }} cannot run, because its JobDefinition is invalid"
            runbook_url: {{ print .runbookUrl "#job-invalid" | quote }}
        - alert: JobgateJobNotEnforced
          expr: max by (namespace, job_name) (jobgate_job_not_enforced{{ $served }}) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "The existing work of {{ $job }} can start without waiting for jobgate"
            runbook_url: {{ print .runbookUrl "#job-not-enforced" | quote }}
        - alert: JobgateHeldTooLong
          expr: max by (namespace, job_name) (jobgate_oldest_hold_age_seconds{{ $served }}) > {{ int64 .heldSeconds }}
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "A run of {{ $job }}, or a worker that may be running it, has kept its hold for {{ $age }}"
            runbook_url: {{ print .runbookUrl "#held-too-long" | quote }}
        - alert: JobgateHoldWithoutEvidence
          expr: max by (namespace, job_name) (jobgate_holds_without_evidence{{ $served }}) > 0
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: "jobgate cannot tell whether a run of {{ $job }}, or a worker that may be running it, has stopped. Conflicting runs wait"
            runbook_url: {{ print .runbookUrl "#hold-without-evidence" | quote }}
        - alert: JobgateHeldAfterFailure
          expr: max by (namespace, job_name) (jobgate_job_holds{{ $afterFailure }}) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "A run of {{ $job }} did not succeed and left a hold. Conflicting jobs wait until it is repaired or released"
            runbook_url: {{ print .runbookUrl "#held-after-failure" | quote }}
        # Cluster-wide objects have an empty namespace, which Prometheus may replace with the release's namespace.
        {{- $stuck := "" }}
        {{- with $.Values.namespaces }}
        {{- $stuck = printf "{namespace=~%q}" (printf "%s|%s|" (join "|" .) $.Release.Namespace) }}
        {{- end }}
        - alert: JobgateStuckObjects
          expr: max by (namespace) (jobgate_stuck_objects{{ $stuck }}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "jobgate cannot read or process {{ "{{ $value }}" }} of the objects and records in {{ "{{ or $labels.namespace `the cluster` }}" }}"
            runbook_url: {{ print .runbookUrl "#stuck-objects" | quote }}
        # The operator is restarted after two minutes of failures, and the restart back-off can last five minutes.
        # The 10m window covers these gaps in the series. A `for` clause would start again after each gap.
        - alert: JobgateLoopFailing
          expr: max by (namespace, loop) (max_over_time(jobgate_loop_failing_seconds{{ $own }}[10m])) > 60
          labels: {severity: critical}
          annotations:
            summary: "Every pass of jobgate's {{ "{{ $labels.loop }}" }} loop fails with an unexpected error"
            runbook_url: {{ print .runbookUrl "#loop-failing" | quote }}
        - alert: JobgateNoLeader
          expr: absent(jobgate_leader{{ $own }} == 1)
          for: 5m
          labels: {severity: critical, namespace: {{ quote $.Release.Namespace }}}
          annotations:
            summary: No jobgate operator is the leader, so no run starts
            runbook_url: {{ print .runbookUrl "#no-leader" | quote }}
        # This uses a window, because the two leaders alternate and one scrape can find both at 0.
        # `for` is longer than the window, so that a single takeover does not fire the alert.
        - alert: JobgateTwoLeaders
          expr: max by (namespace) (max_over_time(jobgate_superseded{{ $own }}[5m])) == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Two jobgate operators are leaders for the same namespaces, and delay each other
            runbook_url: {{ print .runbookUrl "#two-leaders" | quote }}
        - alert: JobgateMongoDBAway
          expr: max by (namespace) (jobgate_mongodb_up{{ $own }}) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: jobgate cannot use MongoDB, so no run starts
            runbook_url: {{ print .runbookUrl "#mongodb-away" | quote }}
        # The value is 0 for a replica that the API server does not trust. A renewal is due 120 days before the expiry.
        - alert: JobgateWebhookCertificate
          expr: min by (namespace) (jobgate_webhook_certificate_expiry_timestamp_seconds{{ $own }}) < time() + 30 * 86400
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The API server does not trust jobgate's webhook, or its certificate expires within 30 days
            runbook_url: {{ print .runbookUrl "#webhook-certificate" | quote }}
{{- end }}
{{- end }}
