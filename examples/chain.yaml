# A nightly chain: an export, then two transforms side by side, then one report.
# Run it now with: jobgate run export --wait --downstream
# Draw it with: jobgate graph
apiVersion: jobgate.io/v1alpha1
kind: JobDefinition
metadata:
  name: export
spec:
  schedule: {cron: "0 1 * * *", timeZone: Europe/Berlin}
  parameters: {region: eu}
  template:
    spec:
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, 'echo "exporting the orders of $JOBGATE_PARAM_REGION"']
---
apiVersion: jobgate.io/v1alpha1
kind: JobDefinition
metadata:
  name: clean
spec:
  after: {jobs: [export]}
  template:
    spec:
      containers:
        - name: main
          image: python:3.12-slim
          command:
            - python3
            - -c
            - |
              import json, os, urllib.request

              # The jobs after this one get the data that it reports.
              request = urllib.request.Request(
                  os.environ["JOBGATE_URL"] + "/v1/report",
                  json.dumps({"data": {"rows": "980"}}).encode(),
                  {"Authorization": "Bearer " + open("/jobgate/token").read()},
              )
              urllib.request.urlopen(request, timeout=10)
---
apiVersion: jobgate.io/v1alpha1
kind: JobDefinition
metadata:
  name: enrich
spec:
  after: {jobs: [export]}
  template:
    spec:
      containers:
        - name: main
          image: python:3.12-slim
          command:
            - python3
            - -c
            - |
              import json, os, urllib.request

              request = urllib.request.Request(
                  os.environ["JOBGATE_URL"] + "/v1/report",
                  json.dumps({"data": {"rows": "45"}}).encode(),
                  {"Authorization": "Bearer " + open("/jobgate/token").read()},
              )
              urllib.request.urlopen(request, timeout=10)
---
apiVersion: jobgate.io/v1alpha1
kind: JobDefinition
metadata:
  name: report
spec:
  # It runs once, when both have succeeded for the same export.
  after: {jobs: [clean, enrich]}
  # The export's tick is at 01:00, so the report must be done by 06:00.
  lateAfter: 5h
  # It declares this parameter, so it gets the export's value.
  parameters: {region: eu}
  template:
    spec:
      containers:
        - name: main
          image: python:3.12-slim
          command:
            - python3
            - -c
            - |
              import json, os

              print("report for", os.environ["JOBGATE_PARAM_REGION"])
              # A run that you start with `jobgate run report` has no parents.
              parents = json.load(open("/jobgate/context.json")).get("parents", {})
              for job, parent in sorted(parents.items()):
                  print(f"{job}: {parent['data']['rows']} rows")
