# A fit on the cluster of kuberay-cluster.yaml, whose token it inherits. Apply it again to resume a lost run.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: classpull-fit
spec:
  clusterSelector:
    ray.io/cluster: classpull
  entrypoint: >-
    python /opt/classpull/jobs/fit.py /shared/rows.parquet --label label
    --config /opt/classpull/jobs/gpu.yaml --out /shared/runs/first
