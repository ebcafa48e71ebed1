{{- $self := list . "controller" }}
{{- $own := .Values.controller }}
{{- $controlTls := .Values.control.tlsSecret -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "saltgate.metadata" $self | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels: {{- include "saltgate.labels" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "saltgate.labels" $self | nindent 8 }}
    spec:
      {{- include "saltgate.pod" $self | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-controller
      containers:
        - {{- include "saltgate.container" $self | nindent 10 }}
          args:
            - --set=admin_urls={{ include "saltgate.controls" (list . (ternary "http://" "https://" (empty $controlTls)) 9400) }}
            - --set=token_file=/etc/saltgate/secrets/{{ $own.tokenKey }}
            - --set=health_listen=0.0.0.0:9404
            - --set=image={{ $own.sidecarImage | default .Values.image }}
            - {{ printf "--set=image_pull_secrets=%s" (toJson .Values.imagePullSecrets) | quote }}
            - --set=spare_priority_class={{ include "saltgate.clusterName" (list . "spare") }}
            {{- if $controlTls }}
            - --set=admin_ca_file=/etc/saltgate/control-ca/ca.crt
            {{- end }}
            {{- include "saltgate.settings" $own.settings | nindent 12 }}
          livenessProbe: { httpGet: { path: /health, port: 9404 }, timeoutSeconds: 5, failureThreshold: 6 }
          readinessProbe: { httpGet: { path: /health, port: 9404 }, periodSeconds: 2, timeoutSeconds: 2 }
          volumeMounts:
            - { name: secrets, mountPath: /etc/saltgate/secrets, readOnly: true }
            {{- if $controlTls }}
            - { name: control-ca, mountPath: /etc/saltgate/control-ca, readOnly: true }
            {{- end }}
      volumes:
        {{- include "saltgate.secretVolume" (list "secrets" .Values.secret $own.tokenKey) | nindent 8 }}
        {{- if $controlTls }}
        {{- include "saltgate.secretVolume" (list "control-ca" $controlTls "ca.crt") | nindent 8 }}
        {{- end }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "saltgate.clusterName" (list . "spare") }}
description: Placeholders that keep nodes warm, and give way to any other pod.
# The cluster autoscaler adds no node for a pod below -10.
value: -5
preemptionPolicy: Never
---
# A deletion in the foreground takes a pool's own policies while its pods drain. This keeps them shut, and their streams open.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "saltgate.metadata" (list . "engines") | nindent 2 }}
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: saltgate, app.kubernetes.io/component: engine }
  policyTypes: [Ingress]
  ingress:
    {{- range $component, $port := dict "proxy" 8000 "controller" 9410 }}
    - ports: [{ port: {{ $port }} }]
      from:
        - podSelector:
            matchLabels: {{- include "saltgate.labels" (list $ $component) | nindent 14 }}
    {{- end }}
