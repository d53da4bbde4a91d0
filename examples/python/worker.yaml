apiVersion: v1
kind: ServiceAccount
metadata:
  name: rollup
---
# The permission to register jobs, claim runs and publish messages, in this namespace only.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rollup-worker
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: jobgate-worker}
subjects:
  - {kind: ServiceAccount, name: rollup}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rollup
spec:
  replicas: 2
  selector:
    matchLabels: {app: rollup}
  template:
    metadata:
      labels: {app: rollup}
    spec:
      serviceAccountName: rollup
      automountServiceAccountToken: false
      # On SIGTERM a worker finishes its current runs, so this must be long enough for a run.
      terminationGracePeriodSeconds: 60
      containers:
        - name: worker
          image: rollup:dev
          command: [python, rollup.py]
          env:
            - {name: JOBGATE_URL, value: "http://jobgate.jobgate-system.svc:8080"}
            - {name: JOBGATE_TOKEN_FILE, value: /var/run/secrets/jobgate/token}
            - {name: JOBGATE_CONTAINER, value: worker}
            - name: JOBGATE_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          volumeMounts:
            - {name: jobgate-token, mountPath: /var/run/secrets/jobgate, readOnly: true}
      volumes:
        - name: jobgate-token
          projected:
            sources:
              - serviceAccountToken: {audience: jobgate, path: token, expirationSeconds: 3600}
