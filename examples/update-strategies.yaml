apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: update-strategies
  namespace: member1
spec:
  workload:
    manifests:
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: seed-a, namespace: default}
        data: {owner: hub}
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: seed-b, namespace: default}
        data: {owner: hub}
      - apiVersion: v1
        kind: Namespace
        metadata: {name: kube-system}
  manifestConfigs:
    # Made once, and then the cluster's to change.
    - resourceIdentifier: {resource: configmaps, namespace: default, name: "seed-*"}
      updateStrategy: {type: CreateOnly}
    # Reported on, and never written or deleted.
    - resourceIdentifier: {resource: namespaces, name: kube-system}
      updateStrategy: {type: ReadOnly}
      feedbackRules:
        - type: JSONPaths
          jsonPaths:
            - {name: uid, path: .metadata.uid}
