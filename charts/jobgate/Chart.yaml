apiVersion: v2
name: jobgate
description: A Kubernetes operator that decides when a job may run
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
annotations:
  licenses: Apache-2.0
