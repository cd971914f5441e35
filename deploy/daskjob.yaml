# One job with a cluster of its own, for the Dask Kubernetes operator. It needs the image, the secret bnscale-tls,
# and a ReadWriteMany claim bnscale-work that holds job.yaml and its data.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: bnscale
spec:
  job:
    spec:
      restartPolicy: Never  # the operator deletes the cluster only once this pod has ended
      automountServiceAccountToken: false
      securityContext: &user
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
      volumes: &volumes
        - name: tls
          secret: {secretName: bnscale-tls, defaultMode: 288}  # 0440
        - name: work
          persistentVolumeClaim: {claimName: bnscale-work}
      containers:
        - name: job
          image: &image bnscale:0.1.0  # where you pushed it
          volumeMounts: &mounts
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: work, mountPath: /work}
          # Up to 5 attempts, each resuming from the checkpoints. Exit code 2 is a config or input error, and is final.
          command: [sh, -c, 'for attempt in 1 2 3 4 5; do "$@"; code=$?; case $code in 0|2) break;; esac; done; exit $code', sh]
          # The operator's own DASK_SCHEDULER_ADDRESS begins with tcp://, so it is not used.
          args: [bnscale, run, /work/job.yaml,
                 --set, "cluster.address=tls://bnscale-scheduler:8786", --set, cluster.tls=/tls,
                 --set, cluster.wait_seconds=600]
          resources:
            requests: {cpu: "1", memory: 4Gi}
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: *volumes
          containers:
            - name: scheduler
              image: *image
              volumeMounts: *mounts
              command: [dask, scheduler, --protocol, tls, --port, "8786",
                        --tls-ca-file, /tls/ca.crt, --tls-cert, /tls/tls.crt, --tls-key, /tls/tls.key,
                        --no-dashboard, --dashboard-address, "127.0.0.1:0"]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              readinessProbe:
                tcpSocket: {port: tcp-comm}
              resources:
                requests: {cpu: "1", memory: 2Gi}
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: bnscale
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              volumeMounts: *mounts
              command: [dask, worker, "tls://bnscale-scheduler:8786", --name, $(DASK_WORKER_NAME),
                        --nthreads, "4", --memory-limit, 15GiB,
                        --tls-ca-file, /tls/ca.crt, --tls-cert, /tls/tls.crt, --tls-key, /tls/tls.key,
                        --no-dashboard, --dashboard-address, "127.0.0.1:0"]
              resources:
                limits: {cpu: "4", memory: 16Gi}
