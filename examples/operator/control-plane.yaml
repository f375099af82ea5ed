# A control plane on the cluster whose kubeconfig is in the Secret `host`, reached by a node port.
apiVersion: operator.karmada.io/v1alpha1
kind: Karmada
metadata:
  name: fleet
  namespace: default
spec:
  hostCluster:
    secretRef:
      name: host
  components:
    etcd:
      local:
        volumeData:
          volumeClaim:
            spec:
              accessModes: [ReadWriteOnce]
              resources:
                requests:
                  storage: 8Gi
    karmadaAPIServer:
      serviceType: NodePort
