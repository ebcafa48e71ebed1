{{- $self := list . "proxy" }}
{{- $own := .Values.proxy }}
{{- $controlTls := .Values.control.tlsSecret -}}
# A StatefulSet, because a proxy's spool holds charges that are not yet settled, and must follow it to another node.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "saltgate.metadata" $self | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "saltgate.labels" $self | nindent 6 }}
  serviceName: {{ .Release.Name }}-proxy
  template:
    metadata:
      labels: {{- include "saltgate.labels" $self | nindent 8 }}
    spec:
      {{- include "saltgate.pod" $self | nindent 6 }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add $own.drainDelaySeconds $own.drainSeconds 30 }}
      containers:
        - {{- include "saltgate.container" $self | nindent 10 }}
          args:
            - --set=listen=0.0.0.0:8080
            - --set=metrics_listen=0.0.0.0:9402
            - --set=workers={{ int $own.workers }}
            - --set=control={{ include "saltgate.controls" (list . (ternary "" "tls://" (empty $controlTls)) 9401) }}
            - --set=master_secret_file=/etc/saltgate/secrets/master-secret
            - --set=sync_credential_file=/etc/saltgate/secrets/sync-credential
            - --set=state_dir=/var/lib/saltgate/proxy
            - --set=upgrade_timeout_ms=0
            - --set=drain_delay_ms={{ mul $own.drainDelaySeconds 1000 }}
            - --set=relay.shutdown_grace_ms={{ mul $own.drainSeconds 1000 }}
            {{- if $own.tlsSecret }}
            - --set=tls_cert_file=/etc/saltgate/tls/tls.crt
            - --set=tls_key_file=/etc/saltgate/tls/tls.key
            {{- end }}
            {{- if $controlTls }}
            - --set=control_ca_file=/etc/saltgate/control-ca/ca.crt
            {{- end }}
            {{- include "saltgate.settings" $own.settings | nindent 12 }}
          ports:
            - { name: api, containerPort: 8080 }
            - { name: metrics, containerPort: 9402 }
          startupProbe: { httpGet: { path: /health, port: 9402 }, periodSeconds: 2, failureThreshold: 150 }
          livenessProbe: { httpGet: { path: /health, port: 9402 }, timeoutSeconds: 5, failureThreshold: 6 }
          readinessProbe: { httpGet: { path: /ready, port: 9402 }, periodSeconds: 2, timeoutSeconds: 2 }
          volumeMounts:
            - { name: spool, mountPath: /var/lib/saltgate }
            - { name: secrets, mountPath: /etc/saltgate/secrets, readOnly: true }
            {{- if $own.tlsSecret }}
            - { name: tls, mountPath: /etc/saltgate/tls, readOnly: true }
            {{- end }}
            {{- if $controlTls }}
            - { name: control-ca, mountPath: /etc/saltgate/control-ca, readOnly: true }
            {{- end }}
      volumes:
        {{- include "saltgate.secretVolume" (list "secrets" .Values.secret "master-secret" "sync-credential") | nindent 8 }}
        {{- if $own.tlsSecret }}
        {{- include "saltgate.secretVolume" (list "tls" $own.tlsSecret "tls.crt" "tls.key") | nindent 8 }}
        {{- end }}
        {{- if $controlTls }}
        {{- include "saltgate.secretVolume" (list "control-ca" $controlTls "ca.crt") | nindent 8 }}
        {{- end }}
  volumeClaimTemplates:
    - metadata: { name: spool }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: {{ quote $own.spool.size }} } }
        {{- with $own.spool.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "saltgate.metadata" $self | nindent 2 }}
spec:
  type: {{ $own.service.type }}
  selector: {{- include "saltgate.labels" $self | nindent 4 }}
  ports:
    - { name: api, port: {{ $own.service.port }}, targetPort: api }
---
{{ include "saltgate.budget" $self }}
