# Read the results with: kubectl get manifestwork feedback -n member1 -o yaml
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: feedback
  namespace: member1
spec:
  workload:
    manifests:
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: observed, namespace: default}
        spec:
          replicas: 2
          selector:
            matchLabels: {app: observed}
          template:
            metadata:
              labels: {app: observed}
            spec:
              containers:
                - name: web
                  image: nginx:1.29
  manifestConfigs:
    - resourceIdentifier: {group: apps, resource: deployments, namespace: default, name: observed}
      feedbackRules:
        - type: WellKnownStatus
        - type: JSONPaths
          jsonPaths:
            - {name: available, path: '.status.conditions[?(@.type=="Available")].status'}
            # Not a single value, so it is reported as JSON.
            - {name: strategy, path: .spec.strategy}
      conditionRules:
        - condition: Ready
          type: CEL
          celExpressions:
            - object.status.?readyReplicas.orValue(0) == object.spec.replicas
          messageExpression: 'string(object.status.?readyReplicas.orValue(0)) + " replicas are ready"'
