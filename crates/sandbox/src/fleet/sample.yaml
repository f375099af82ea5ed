apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: hello
spec:
  workload:
    manifests:
      - apiVersion: v1
        kind: ConfigMap
        metadata:
          name: hello
          namespace: default
        data:
          index.html: Hello from the hub.
      - apiVersion: apps/v1
        kind: Deployment
        metadata:
          name: hello
          namespace: default
        spec:
          replicas: 1
          selector:
            matchLabels:
              app: hello
          template:
            metadata:
              labels:
                app: hello
            spec:
              containers:
                - name: web
                  image: nginx:1.29
                  volumeMounts:
                    - name: page
                      mountPath: /usr/share/nginx/html
              volumes:
                - name: page
                  configMap:
                    name: hello
