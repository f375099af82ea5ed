# The manifests of an add-on, for `towline addon create`. See docs/writing-addons.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
    spec:
      containers:
        - name: hello
          image: docker.io/library/busybox:1.37
          command: [sh, -c, "echo Hello from {{CLUSTER_NAME}}; exec sleep infinity"]
