{{- $self := list . "control" }}
{{- $own := .Values.control -}}
# A StatefulSet, so that each daemon has a name: proxies and the controller find the leader themselves.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "saltgate.metadata" $self | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  podManagementPolicy: Parallel
  serviceName: {{ .Release.Name }}-control
  selector:
    matchLabels: {{- include "saltgate.labels" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "saltgate.labels" $self | nindent 8 }}
    spec:
      {{- include "saltgate.pod" $self | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - {{- include "saltgate.container" $self | nindent 10 }}
          args:
            - --set=admin_listen=0.0.0.0:9400
            - --set=sync_listen=0.0.0.0:9401
            - --set=metrics_listen=0.0.0.0:9403
            - --set=database_url_file=/etc/saltgate/secrets/database-url
            - --set=sync_credential_file=/etc/saltgate/secrets/sync-credential
            - --set=admin_token_file=/etc/saltgate/secrets/admin-token
            - --set=gateway_url=http{{ if .Values.proxy.tlsSecret }}s{{ end }}://{{ .Release.Name }}-proxy.{{ .Release.Namespace }}.svc:{{ .Values.proxy.service.port }}
            {{- if $own.tlsSecret }}
            - --set=tls_cert_file=/etc/saltgate/tls/tls.crt
            - --set=tls_key_file=/etc/saltgate/tls/tls.key
            {{- end }}
            {{- include "saltgate.settings" $own.settings | nindent 12 }}
          ports:
            - { name: admin, containerPort: 9400 }
            - { name: sync, containerPort: 9401 }
            - { name: metrics, containerPort: 9403 }
          livenessProbe: { httpGet: { path: /health, port: 9403 }, timeoutSeconds: 5, failureThreshold: 6 }
          # Not /ready, which a standby never is, so that a rollout would wait for ever.
          readinessProbe: { httpGet: { path: /health, port: 9403 }, periodSeconds: 2, timeoutSeconds: 2 }
          volumeMounts:
            - { name: secrets, mountPath: /etc/saltgate/secrets, readOnly: true }
            {{- if $own.tlsSecret }}
            - { name: tls, mountPath: /etc/saltgate/tls, readOnly: true }
            {{- end }}
      volumes:
        {{- include "saltgate.secretVolume" (list "secrets" .Values.secret "database-url" "sync-credential" "admin-token") | nindent 8 }}
        {{- if $own.tlsSecret }}
        {{- include "saltgate.secretVolume" (list "tls" $own.tlsSecret "tls.crt" "tls.key") | nindent 8 }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "saltgate.metadata" $self | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "saltgate.labels" $self | nindent 4 }}
  ports:
    - { name: admin, port: 9400 }
    - { name: sync, port: 9401 }
---
{{ include "saltgate.budget" $self }}
