# Apply this to the hub. Its namespace names the cluster that gets the manifests.
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: greeting
  namespace: member1
spec:
  workload:
    manifests:
      - apiVersion: v1
        kind: ConfigMap
        metadata:
          name: greeting
          namespace: default
        data:
          message: Edit this on the hub, or delete it on the cluster, and watch.
