# The scheduled PostgreSQL export, to a volume.
apiVersion: v1
kind: Secret
metadata:
  name: postgres-sync
stringData:
  DATABASE_URL: postgres://exporter:change-me@postgres:5432/shop
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: postgres-sync
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 100Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: postgres-sync
spec:
  replicas: 1
  # a second writer would be refused while the first one lives
  strategy:
    type: Recreate
  selector:
    matchLabels: { app: postgres-sync }
  template:
    metadata:
      labels: { app: postgres-sync }
    spec:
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
          args: [postgres, sync]
          envFrom:
            - secretRef: { name: postgres-sync }
          env:
            - { name: EXPORT_INTERVAL, value: 1h }
          ports:
            - { name: http, containerPort: 8080 }
          # an outage is waited out, so it must not restart the pod
          livenessProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { cpu: "2", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: data, mountPath: /data }
      volumes:
        - name: tmp
          emptyDir: {}
        - name: data
          persistentVolumeClaim: { claimName: postgres-sync }
