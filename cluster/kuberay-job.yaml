# A fit on the cluster of kuberay-cluster.yaml, whose token it inherits. Start it with `kubectl create -f`.
# A RayJob that has failed never runs again, so each `create` makes a new one, which resumes the fit from --out.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  generateName: classpull-fit-
spec:
  clusterSelector:
    ray.io/cluster: classpull
  entrypoint: >-
    python /opt/classpull/jobs/fit.py /shared/rows.parquet --label label
    --config /opt/classpull/jobs/gpu.yaml --out /shared/runs/first
