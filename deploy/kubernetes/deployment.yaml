# Workers that share a stream. It needs the ConfigMap weir-apps, and the Secret weir with WEIR_TOKEN and the apps' variables.
# Each worker has its own history. For schedules, or error rows that must outlive a pod, use one replica with a
# persistent volume, or publish them with `errors: {to: …}`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir
spec:
  replicas: 3
  selector:
    matchLabels: {app: weir}
  template:
    metadata:
      labels: {app: weir}
    spec:
      terminationGracePeriodSeconds: 35
      securityContext: {runAsNonRoot: true, fsGroup: 65532}
      containers:
        - name: weir
          # Put your registry before the name, unless the nodes have the image.
          image: weir:0.1.0
          imagePullPolicy: IfNotPresent
          envFrom:
            - secretRef: {name: weir}
          ports:
            - {name: http, containerPort: 9470}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: apps, mountPath: /apps, readOnly: true}
            - {name: home, mountPath: /home/nonroot}
            - {name: temporary, mountPath: /tmp}
      volumes:
        - {name: apps, configMap: {name: weir-apps}}
        - {name: home, emptyDir: {}}
        - {name: temporary, emptyDir: {}}
---
# Each pod has its own counters and history, so the name gives every pod's address and balances nothing.
# ../prometheus/kubernetes.yml scrapes each of them. For a pod's console: kubectl port-forward POD 9470
apiVersion: v1
kind: Service
metadata:
  name: weir
spec:
  clusterIP: None
  selector: {app: weir}
  ports:
    - {name: http, port: 9470, targetPort: http}
