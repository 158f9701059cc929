# A live event export, to S3.
apiVersion: v1
kind: Secret
metadata:
  name: live-events
stringData:
  FLOWCORE_API_KEY: change-me
  AWS_ACCESS_KEY_ID: change-me
  AWS_SECRET_ACCESS_KEY: change-me
  AWS_REGION: eu-north-1
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: live-events
spec:
  replicas: 1
  # a second writer would be refused while the first one lives
  strategy:
    type: Recreate
  selector:
    matchLabels: { app: live-events }
  template:
    metadata:
      labels: { app: live-events }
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
          args: ["https://flowcore.io/acme/My Shop/*", --live, --partition-by, day, -o, "s3://lake/shop"]
          envFrom:
            - secretRef: { name: live-events }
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
      volumes:
        - name: tmp
          emptyDir: {}
