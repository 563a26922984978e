# A standing cluster whose GPUs scale from zero. It needs KubeRay 1.6, which makes the token.
# Reach it with: kubectl port-forward service/tagc-head-svc 8265
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: tagc
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0"  # it reads the data and runs the driver, but no worker
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: ray-head
            image: &image registry.example.com/tagc-dist:0.1.0
            envFrom: &credentials  # AWS_ variables. Leave the secret out if the pods have a role.
              - secretRef: {name: tagc-s3, optional: true}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
              - {name: tagc-metrics, containerPort: 9464}
            resources:
              requests: {cpu: "4", memory: 32Gi}
              limits: {cpu: "4", memory: 32Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          tolerations:  # add your spot pool's taint and node selector
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: *image
              envFrom: *credentials
              ports:
                - {name: tagc-metrics, containerPort: 9464}
              resources:
                requests: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
