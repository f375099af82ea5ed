# Each cluster replaces ${cluster.name} with its own name.
apiVersion: v1
kind: ConfigMap
metadata:
  name: welcome
data:
  text: Hello from ${cluster.name}
