# NVIDIA's DCGM exporter on each GPU node. It needs the ConfigMap that docs/alerts.md makes from dcgm-counters.csv.
# Where the GPU Operator already runs an exporter, give that one the list instead.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dcgm-exporter
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: dcgm-exporter }
  template:
    metadata:
      labels: { app.kubernetes.io/name: dcgm-exporter }
    spec:
      # Where NVIDIA's runtime is not the default:
      # runtimeClassName: nvidia
      automountServiceAccountToken: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: saltgate.dev/hardware, operator: Exists }
                  - { key: saltgate.dev/hardware, operator: NotIn, values: [cpu, simulator] }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        # It sees every card through the runtime. Asking for nvidia.com/gpu would take one from the engines.
        - name: exporter
          image: nvcr.io/nvidia/k8s/dcgm-exporter:4.2.3-4.1.3-ubuntu22.04
          env:
            - { name: DCGM_EXPORTER_COLLECTORS, value: /etc/dcgm-counters/dcgm-counters.csv }
            - { name: DCGM_EXPORTER_LISTEN, value: ":9405" }
            - { name: DCGM_EXPORTER_INTERVAL, value: "15000" }
            # Labels each card with the pod that has it, from the kubelet's socket.
            - { name: DCGM_EXPORTER_KUBERNETES, value: "true" }
            # Without it, the label Hostname names this pod.
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          ports:
            - { name: metrics, containerPort: 9405 }
          readinessProbe:
            httpGet: { path: /health, port: metrics }
          livenessProbe:
            httpGet: { path: /health, port: metrics }
            initialDelaySeconds: 60
          resources:
            requests: { cpu: 100m, memory: 512Mi }
          securityContext:
            runAsUser: 0
            # For the PROF fields.
            capabilities: { add: [SYS_ADMIN] }
          volumeMounts:
            - { name: counters, mountPath: /etc/dcgm-counters, readOnly: true }
            - { name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true }
      volumes:
        - { name: counters, configMap: { name: dcgm-counters } }
        - { name: pod-resources, hostPath: { path: /var/lib/kubelet/pod-resources } }
---
# Headless, and with pods that are not ready, so that Prometheus sees an exporter that fails.
apiVersion: v1
kind: Service
metadata:
  name: dcgm-exporter
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: dcgm-exporter }
  ports:
    - { name: metrics, port: 9405 }
