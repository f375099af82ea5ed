apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: server-side-apply
  namespace: member1
spec:
  workload:
    manifests:
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: scaled, namespace: default}
        spec:
          replicas: 2
          selector:
            matchLabels: {app: scaled}
          template:
            metadata:
              labels: {app: scaled}
            spec:
              containers:
                - name: web
                  image: nginx:1.29
                  env:
                    - {name: REGION, value: unset}
  manifestConfigs:
    - resourceIdentifier: {group: apps, resource: deployments, namespace: default, name: scaled}
      updateStrategy:
        type: ServerSideApply
        serverSideApply:
          fieldManager: work-agent-example
          force: true
          ignoreFields:
            # Sent at creation, and then left to the cluster.
            - condition: OnSpokePresent
              jsonPointers: [/spec/replicas]
              jqPathExpressions:
                - .spec.template.spec.containers[].env[] | select(.name == "REGION")
            # Left to the cluster until this manifest changes.
            - condition: OnSpokeChange
              jsonPaths: ['.spec.template.spec.containers[?(@.name=="web")].image']
