# A snapshot shared out over four pods, to S3. Add --snapshot-id for all of them to see the same moment.
apiVersion: v1
kind: Secret
metadata:
  name: sharded-snapshot
stringData:
  DATABASE_URL: postgres://exporter:change-me@postgres:5432/shop
  AWS_ACCESS_KEY_ID: change-me
  AWS_SECRET_ACCESS_KEY: change-me
  AWS_REGION: eu-north-1
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sharded-snapshot
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 4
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
          args: [postgres, snapshot, --overwrite, --shard, $(SHARD)/4, -o, "s3://lake/snapshot"]
          envFrom:
            - secretRef: { name: sharded-snapshot }
          env:
            - name: SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { cpu: "2", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: {}
