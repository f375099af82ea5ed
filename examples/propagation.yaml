# An ordinary Deployment and its ConfigMap go to both members, which share the replicas two to one.
#   kubectl get resourcebindings -n site
#   towline explain deployment/page -n site
apiVersion: v1
kind: Namespace
metadata:
  name: site
---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata:
  name: mirror
  namespace: site
spec:
  overrideRules:
    - targetCluster:
        clusterNames: [member2]
      overriders:
        imageOverrider:
          - {component: Registry, operator: replace, value: mirror.example.com}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: page
  namespace: site
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: page}
  propagateDeps: true
  dependentOverrides: [mirror]
  placement:
    replicaScheduling:
      weightPreference:
        staticWeightList:
          - {targetCluster: {clusterNames: [member1]}, weight: 2}
          - {targetCluster: {clusterNames: [member2]}, weight: 1}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: page
  namespace: site
data:
  index.html: Hello from the hub.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: page
  namespace: site
spec:
  replicas: 3
  selector:
    matchLabels: {app: page}
  template:
    metadata:
      labels: {app: page}
    spec:
      containers:
        - name: web
          image: nginx:1.29
          volumeMounts:
            - {name: page, mountPath: /usr/share/nginx/html}
      volumes:
        - name: page
          configMap: {name: page}
