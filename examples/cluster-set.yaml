# Add a member with: kubectl label managedcluster member1 tier=edge
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSet
metadata:
  name: edge
spec:
  clusterSelector:
    selectorType: LabelSelector
    labelSelector:
      matchLabels: {tier: edge}
  managedNamespaces:
    - name: edge-apps
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata:
  name: edge
  namespace: default
spec:
  clusterSet: edge
