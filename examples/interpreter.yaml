# Teaches the hub a custom kind: how to divide it, what goes along, and how it stands.
# Check it offline with: towline interpret -f examples/interpreter.yaml --check
apiVersion: config.karmada.io/v1alpha1
kind: ResourceInterpreterCustomization
metadata: {name: worker-pools}
spec:
  target: {apiVersion: example.com/v1, kind: WorkerPool}
  customizations:
    replicaResource:
      luaScript: |
        local kube = require("kube")
        function GetReplicas(pool)
          return pool.spec.size, kube.accuratePodRequirements(pool.spec.template)
        end
    replicaRevision:
      luaScript: |
        function ReviseReplica(pool, share)
          pool.spec.size = share
          return pool
        end
    dependencyInterpretation:
      luaScript: |
        local kube = require("kube")
        function GetDependencies(pool)
          return kube.getPodDependencies(pool.spec.template, pool.metadata.namespace)
        end
    retention:
      luaScript: |
        function Retain(desired, observed)
          desired.spec.paused = observed.spec.paused
          return desired
        end
    statusReflection:
      luaScript: |
        function ReflectStatus(pool)
          return {ready = pool.status and pool.status.ready or 0}
        end
    statusAggregation:
      luaScript: |
        function AggregateStatus(pool, items)
          pool.status = {ready = 0}
          for _, item in ipairs(items or {}) do
            pool.status.ready = pool.status.ready + (item.status and item.status.ready or 0)
          end
          return pool
        end
    healthInterpretation:
      luaScript: |
        function InterpretHealth(pool)
          return pool.status ~= nil and pool.status.ready == pool.spec.size
        end
