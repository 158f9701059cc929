# Each month: archive a table to S3, and delete its rows of over a year ago. The job fails if one of those stays.
apiVersion: v1
kind: Secret
metadata:
  name: postgres-purge
stringData:
  DATABASE_URL: postgres://purger:change-me@postgres:5432/shop
  AWS_ACCESS_KEY_ID: change-me
  AWS_SECRET_ACCESS_KEY: change-me
  AWS_REGION: eu-north-1
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: postgres-purge
spec:
  schedule: "0 3 1 * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # a new pod syncs again, so it can take the rows that changed meanwhile
      backoffLimit: 2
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
          # leave this out if a sync service writes the archive
          initContainers:
            - name: sync
              image: export-parquet:3.0.0
              args: [postgres, sync, --once, --table, orders, -o, "s3://lake/archive"]
              envFrom: &secrets
                - secretRef: { name: postgres-purge }
              resources: &resources
                requests: { cpu: 500m, memory: 512Mi }
                limits: { cpu: "2", memory: 2Gi }
              securityContext: &security
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
              volumeMounts: &mounts
                - { name: tmp, mountPath: /tmp }
          containers:
            - name: purge
              image: export-parquet:3.0.0
              args: [postgres, purge, --from, "s3://lake/archive", --table, orders, --before, 1y, --max-duration, 2h, --yes]
              envFrom: *secrets
              resources: *resources
              securityContext: *security
              volumeMounts: *mounts
          volumes:
            - name: tmp
              emptyDir: {}
