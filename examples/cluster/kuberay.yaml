# The driver runs on the head, which alone writes the run. The image is this repository's Dockerfile.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: winnow
spec:
  entrypoint: winnow run /data/problems.jsonl --config /data/job.toml --out /data/runs/big
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}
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
        # winnow asks for the nodes that its work can use, and frees them as the work runs out.
        minReplicas: 0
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
