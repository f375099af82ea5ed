# A change goes to the canaries first, then to the others one at a time, each after five healthy seconds.
#   kubectl label managedcluster member2 ring=canary
#   kubectl apply -f examples/canary.yaml
#   towline rollout status settings -n shop
# Then edit `colour`, apply the file again, and try: towline rollout undo settings -n shop
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata:
  name: global
  namespace: shop
spec:
  clusterSet: global
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: everywhere
  namespace: shop
spec:
  # Without these, a cluster that is offline for five minutes leaves, and loses the work on its return.
  tolerations:
    - {key: cluster.open-cluster-management.io/unreachable, operator: Exists}
    - {key: cluster.open-cluster-management.io/unavailable, operator: Exists}
  decisionStrategy:
    groupStrategy:
      decisionGroups:
        - groupName: canary
          groupClusterSelector:
            labelSelector:
              matchLabels: {ring: canary}
---
apiVersion: work.open-cluster-management.io/v1alpha1
kind: ManifestWorkReplicaSet
metadata:
  name: settings
  namespace: shop
spec:
  placementRefs:
    - name: everywhere
      rolloutStrategy:
        type: Progressive
        progressive:
          mandatoryDecisionGroups: [{groupName: canary}]
          maxConcurrency: 1
          minSuccessTime: 5s
          progressDeadline: 2m
  manifestWorkTemplate:
    workload:
      manifests:
        - apiVersion: v1
          kind: ConfigMap
          metadata:
            name: settings
            namespace: default
          data:
            colour: blue
