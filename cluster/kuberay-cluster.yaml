# A small head, CPU and GPU workers that scale from zero, and a volume that all of them mount at /shared.
# It needs KubeRay 1.5.1 or later, for authOptions.
# Set the images to your own copies, and give the claim a storage class that offers ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: classpull-shared
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: classpull
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}
  headGroupSpec:
    rayStartParams: {num-cpus: "0", num-gpus: "0"}
    template:
      spec:
        securityContext: &owner {runAsUser: 1000, fsGroup: 1000}
        containers:
          - name: ray-head
            image: classpull:cpu
            resources:
              requests: {cpu: "1", memory: 4Gi}
              limits: {cpu: "2", memory: 4Gi}
            volumeMounts: &mounts
              - {name: shared, mountPath: /shared}
        volumes: &volumes
          - name: shared
            persistentVolumeClaim: {claimName: classpull-shared}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {num-gpus: "0"} # on a GPU machine, the image would otherwise offer GPUs that it was not given
      template:
        spec:
          securityContext: *owner
          containers:
            - name: ray-worker
              image: classpull:cpu
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts: *mounts
          volumes: *volumes
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          securityContext: *owner
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: classpull:cuda
              resources:
                requests: {cpu: "8", memory: 32Gi, nvidia.com/gpu: 1}
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: 1}
              volumeMounts: *mounts
          volumes: *volumes
