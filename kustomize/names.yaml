# For each kind, the fields of jobgate's objects that name an object of that kind.
nameReference:
  - kind: JobDefinition
    group: jobgate.io
    fieldSpecs:
      - {group: jobgate.io, kind: JobConstraint, path: spec/jobs}
      - {group: jobgate.io, kind: JobConstraint, path: spec/shared/jobs}
      - {group: jobgate.io, kind: JobPolicy, path: spec/jobs}
      - {group: jobgate.io, kind: JobPolicy, path: spec/except}
      - {group: jobgate.io, kind: JobDefinition, path: spec/after/jobs}
      - {group: jobgate.io, kind: JobDefinition, path: spec/slices/after}
      - {group: jobgate.io, kind: JobDefinition, path: spec/events/jobs}
      - {group: jobgate.io, kind: JobRun, path: spec/job}
      - {group: jobgate.io, kind: JobHold, path: spec/afterFailure/job}
  - kind: JobConstraint
    group: jobgate.io
    fieldSpecs:
      - {group: jobgate.io, kind: JobHold, path: spec/constraint}
  - kind: ClusterJobConstraint
    group: jobgate.io
    fieldSpecs:
      - {group: jobgate.io, kind: JobHold, path: spec/clusterConstraint}
  - kind: CronJob
    group: batch
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/existing/cronJob}
  - kind: ConfigMap
    version: v1
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/remote/scripts}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/containers/env/valueFrom/configMapKeyRef/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/containers/envFrom/configMapRef/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/initContainers/env/valueFrom/configMapKeyRef/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/initContainers/envFrom/configMapRef/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/configMap/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/projected/sources/configMap/name}
  - kind: Secret
    version: v1
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/remote/secret}
      - {group: jobgate.io, kind: JobDefinition, path: spec/notify/secret}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/containers/env/valueFrom/secretKeyRef/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/containers/envFrom/secretRef/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/initContainers/env/valueFrom/secretKeyRef/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/initContainers/envFrom/secretRef/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/imagePullSecrets/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/secret/secretName}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/projected/sources/secret/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/azureFile/secretName}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/csi/nodePublishSecretRef/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/cephfs/secretRef/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/cinder/secretRef/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/flexVolume/secretRef/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/iscsi/secretRef/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/rbd/secretRef/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/scaleIO/secretRef/name}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/storageos/secretRef/name}
  - kind: ServiceAccount
    version: v1
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/serviceAccountName}
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/serviceAccount}
  - kind: Service
    version: v1
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/subdomain}
  - kind: Endpoints
    version: v1
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/glusterfs/endpoints}
  - kind: PersistentVolumeClaim
    version: v1
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/persistentVolumeClaim/claimName}
  - kind: PersistentVolume
    version: v1
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/ephemeral/volumeClaimTemplate/spec/volumeName}
  - kind: StorageClass
    group: storage.k8s.io
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/ephemeral/volumeClaimTemplate/spec/storageClassName}
  - kind: VolumeAttributesClass
    group: storage.k8s.io
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/ephemeral/volumeClaimTemplate/spec/volumeAttributesClassName}
  - kind: PriorityClass
    group: scheduling.k8s.io
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/priorityClassName}
  - kind: PodGroup
    group: scheduling.k8s.io
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/schedulingGroup/podGroupName}
  - kind: RuntimeClass
    group: node.k8s.io
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/runtimeClassName}
  - kind: ResourceClaim
    group: resource.k8s.io
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/resourceClaims/resourceClaimName}
  - kind: ResourceClaimTemplate
    group: resource.k8s.io
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/resourceClaims/resourceClaimTemplateName}
  - kind: ClusterTrustBundle
    group: certificates.k8s.io
    fieldSpecs:
      - {group: jobgate.io, kind: JobDefinition, path: spec/template/spec/volumes/projected/sources/clusterTrustBundle/name}
