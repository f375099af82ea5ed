apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: orphan-all
  namespace: member1
spec:
  workload:
    manifests:
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: stays, namespace: default}
        data: {a: b}
  deleteOption:
    propagationPolicy: Orphan
---
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: orphan-some
  namespace: member1
spec:
  workload:
    manifests:
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: stays-too, namespace: default}
        data: {a: b}
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: shared, namespace: default}
        data: {a: b}
  deleteOption:
    propagationPolicy: SelectivelyOrphan
    selectivelyOrphans:
      orphaningRules:
        - {resource: configmaps, namespace: default, name: stays-too}
---
# "shared" goes when both works that list it have gone.
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: sharing
  namespace: member1
spec:
  workload:
    manifests:
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: shared, namespace: default}
        data: {a: b}
