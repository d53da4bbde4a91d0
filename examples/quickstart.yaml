# A migration that never runs during a backup. Watch with: kubectl get jobruns --watch
apiVersion: jobgate.io/v1alpha1
kind: JobDefinition
metadata:
  name: backup
  labels: {db: catalog}
spec:
  template:
    spec:
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, 'echo "backing up"; sleep 8']
---
apiVersion: jobgate.io/v1alpha1
kind: JobDefinition
metadata:
  name: migrate
  labels: {db: catalog}
spec:
  whenBusy: Queue
  parameters: {version: latest}
  template:
    spec:
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, 'echo "migrating to $JOBGATE_PARAM_VERSION"; sleep 4']
---
apiVersion: jobgate.io/v1alpha1
kind: JobConstraint
metadata:
  name: catalog
spec:
  selector:
    matchLabels: {db: catalog}
---
apiVersion: jobgate.io/v1alpha1
kind: JobRun
metadata: {name: backup-1}
spec: {job: backup}
---
apiVersion: jobgate.io/v1alpha1
kind: JobRun
metadata: {name: migrate-41}
spec: {job: migrate, parameters: {version: "41"}}
---
apiVersion: jobgate.io/v1alpha1
kind: JobRun
metadata: {name: migrate-42}
spec: {job: migrate, parameters: {version: "42"}}
