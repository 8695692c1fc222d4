# The multi_node recipe as a KubeRay job: kubectl apply -f recipes/kuberay_job.yaml
# Set the image, which needs supertok-rl[verl,gpu], and a ReadWriteMany claim that holds the model and the problems.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: supertok-train
spec:
  entrypoint: >-
    python -m supertok_rl train multi_node
    --model /shared/model --problems /shared/problems.jsonl --out /shared/train
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # a retry goes on from the last checkpoint
  rayClusterSpec:
    headGroupSpec:
      rayStartParams:
        disable-usage-stats: "true"
      template:
        spec:
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: {claimName: supertok-shared}
            - name: shm
              emptyDir: {medium: Memory}
          containers:
            - name: head
              image: &image YOUR_REGISTRY/supertok-rl:latest
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
                - {name: shm, mountPath: /dev/shm}
              resources:
                limits: {cpu: 16, memory: 128Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4  # trainer.nnodes
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            volumes: *volumes
            containers:
              - name: worker
                image: *image
                volumeMounts: *mounts
                resources:
                  limits: {cpu: 64, memory: 768Gi, nvidia.com/gpu: 8}  # trainer.n_gpus_per_node
