# The driver runs on the head, which alone writes the run. The image is this repository's Dockerfile.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: winnow
spec:
  entrypoint: winnow run /data/problems.jsonl --config /data/job.toml --ray-address auto --out /data/runs/big
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          containers:
            - name: head
              image: winnow
              resources: {limits: {cpu: "4", memory: 16Gi}}
              volumeMounts: &mounts [{name: data, mountPath: /data}]
              env: &env [{name: HF_HOME, value: /data/huggingface}]
          volumes: &volumes [{name: data, persistentVolumeClaim: {claimName: winnow-data}}]
    workerGroupSpecs:
      - groupName: gpus
        # winnow uses the nodes that there are, and does not ask the autoscaler for more.
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: winnow
                resources: {limits: {nvidia.com/gpu: "8", cpu: "96", memory: 512Gi}}
                volumeMounts: *mounts
                env: *env
            volumes: *volumes
