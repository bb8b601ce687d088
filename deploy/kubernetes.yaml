# kubectl create secret generic shop --from-literal=password=$(openssl rand -hex 16) --from-literal=keys=$(openssl rand -hex 32)
# kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata: { name: shop }
spec:
  replicas: 3
  selector: { matchLabels: { app: shop } }
  strategy: { rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } }
  template:
    metadata: { labels: { app: shop } }
    spec:
      terminationGracePeriodSeconds: 40 # --drain, Limits.shutdown, and 10 s to spare
      containers:
        - name: shop
          image: shop # built from deploy/Dockerfile; put your own image here
          imagePullPolicy: IfNotPresent
          ports: [{ name: http, containerPort: 8000 }]
          env:
            - { name: PASSWORD, valueFrom: { secretKeyRef: { name: shop, key: password } } }
            - { name: NONSTICK_KEYS, valueFrom: { secretKeyRef: { name: shop, key: keys } } }
            - { name: NONSTICK_STORE, value: "postgresql://postgres:$(PASSWORD)@shop-store/postgres" }
            - { name: NONSTICK_PUBLIC_URL, value: "https://shop.example.com/mcp" }
            - { name: NONSTICK_ALLOWED_HOSTS, value: shop }
          readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 2 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 10, timeoutSeconds: 5 }
          resources: { requests: { cpu: 250m, memory: 256Mi }, limits: { memory: 2Gi } }
          securityContext: { runAsNonRoot: true, allowPrivilegeEscalation: false }
---
apiVersion: v1
kind: Service
metadata: { name: shop }
spec:
  selector: { app: shop }
  ports: [{ port: 80, targetPort: http }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: shop }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: shop } }
---
# One PostgreSQL, to start with. In production, use one that is replicated and backed up.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: shop-store }
spec:
  serviceName: shop-store
  selector: { matchLabels: { app: shop-store } }
  template:
    metadata: { labels: { app: shop-store } }
    spec:
      containers:
        - name: postgres
          image: postgres:17
          env:
            - { name: POSTGRES_PASSWORD, valueFrom: { secretKeyRef: { name: shop, key: password } } }
            - { name: PGDATA, value: /var/lib/postgresql/data/store }
          readinessProbe: { exec: { command: [pg_isready, -h, 127.0.0.1, -U, postgres] } }
          volumeMounts: [{ name: data, mountPath: /var/lib/postgresql/data }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 10Gi } } }
---
apiVersion: v1
kind: Service
metadata: { name: shop-store }
spec:
  clusterIP: None
  selector: { app: shop-store }
  ports: [{ port: 5432 }]
