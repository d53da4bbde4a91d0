# Copy this folder into your repository, and list it under `components`. See docs/kustomize.md in jobgate.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configurations:
  - names.yaml
