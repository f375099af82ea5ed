# The order does not matter: the CRD is applied first.
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: crd-bundle
  namespace: member1
spec:
  workload:
    manifests:
      - apiVersion: example.com/v1
        kind: Buoy
        metadata: {name: north, namespace: default}
        spec: {colour: red}
      - apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: buoys.example.com}
        spec:
          group: example.com
          scope: Namespaced
          names: {kind: Buoy, plural: buoys}
          versions:
            - name: v1
              served: true
              storage: true
              schema:
                openAPIV3Schema:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
