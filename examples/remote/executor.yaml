# Runs the executor in the cluster, so that you can try it. README.md shows how to create its ConfigMaps and its Secret.
apiVersion: apps/v1
kind: Deployment
metadata: {name: executor}
spec:
  # The executor keeps its jobs only in memory, so two replicas must never run at the same time.
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: executor}}
  template:
    metadata: {labels: {app: executor}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: executor
          image: python:3.12-slim
          command: [python, /code/executor.py, --host=0.0.0.0, --jobs=/jobs, --secret=/secret, --uploads]
          readinessProbe: {httpGet: {path: /jobs/, port: 5000}, periodSeconds: 2}
          resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {memory: 128Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: code, mountPath: /code}
            - {name: jobs, mountPath: /jobs}
            - {name: secret, mountPath: /secret}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: code, configMap: {name: executor}}
        - {name: jobs, configMap: {name: executor-jobs, defaultMode: 493}}  # 0755
        - {name: secret, secret: {secretName: executor}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: executor}
spec:
  selector: {app: executor}
  ports: [{port: 5000}]
