# An administrator gives an account its rights ...
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: executor-rights
  namespace: member1
spec:
  workload:
    manifests:
      - apiVersion: rbac.authorization.k8s.io/v1
        kind: Role
        metadata: {name: team, namespace: default}
        rules:
          - apiGroups: [""]
            resources: [configmaps]
            verbs: [get, create, update, patch, delete]
      - apiVersion: rbac.authorization.k8s.io/v1
        kind: RoleBinding
        metadata: {name: team, namespace: default}
        roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: team}
        subjects:
          - {kind: ServiceAccount, name: team, namespace: default}
---
# ... and this work can do no more than that account may.
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: executor
  namespace: member1
spec:
  workload:
    manifests:
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: team-settings, namespace: default}
        data: {a: b}
  executor:
    subject:
      type: ServiceAccount
      serviceAccount: {namespace: default, name: team}
