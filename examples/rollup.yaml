# A daily rollup over hourly slices, for two days. The clocks change on the second day, so it has 23 hours.
# Watch with: jobgate coverage rollup
# Repair a day with: jobgate backfill load --from 2025-03-30 --to 2025-03-31 --rerun
# jobgate remembers the cursors. So no work is repeated if you apply this file again in the same namespace.
apiVersion: jobgate.io/v1alpha1
kind: JobDefinition
metadata:
  name: load
spec:
  slices: {start: "2025-03-29T00:00:00+01:00", end: "2025-03-31T00:00:00+02:00", step: 1h, timeZone: Europe/Berlin}
  maxConcurrent: 4
  template:
    spec:
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, 'echo "loading $JOBGATE_SLICE_START to $JOBGATE_SLICE_END"']
---
apiVersion: jobgate.io/v1alpha1
kind: JobDefinition
metadata:
  name: rollup
spec:
  slices:
    start: "2025-03-29T00:00:00+01:00"
    end: "2025-03-31T00:00:00+02:00"
    step: 1d
    timeZone: Europe/Berlin
    after: [load]
  template:
    spec:
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, 'echo "rolling up $JOBGATE_SLICE_START to $JOBGATE_SLICE_END"']
