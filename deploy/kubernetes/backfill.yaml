# One table from a prefix of logs, written by 16 pods. The last to finish commits it.
apiVersion: v1
kind: Secret
metadata:
  name: backfill
stringData:
  AWS_ACCESS_KEY_ID: change-me
  AWS_SECRET_ACCESS_KEY: change-me
  AWS_REGION: eu-north-1
---
apiVersion: batch/v1
kind: Job
metadata:
  name: backfill
spec:
  completionMode: Indexed
  completions: 16
  parallelism: 16
  backoffLimitPerIndex: 3
  template:
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: export
          image: export-parquet:3.0.0
          args: ["s3://logs/2025/", -f, logs, -o, "s3://lake", --shard, $(SHARD)/16, --run-id, backfill-1]
          envFrom:
            - secretRef: { name: backfill }
          env:
            - name: SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            # a shard keeps its rows in /tmp, compressed, until it has seen them all
            requests: { cpu: "2", memory: 512Mi, ephemeral-storage: 20Gi }
            limits: { cpu: "2", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: {}
