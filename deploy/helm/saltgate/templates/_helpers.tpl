{{/* Each of these takes the root and a component's name, as a list. */}}

{{/* The controller's network policies admit pods by the first two. */}}
{{- define "saltgate.labels" -}}
app.kubernetes.io/name: saltgate
app.kubernetes.io/component: {{ last . }}
app.kubernetes.io/instance: {{ (first .).Release.Name }}
{{- end }}

{{- define "saltgate.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
labels: {{- include "saltgate.labels" . | nindent 2 }}
{{- end }}

{{/* For what belongs to no namespace. */}}
{{- define "saltgate.clusterName" -}}
{{ (first .).Release.Name }}-{{ (first .).Release.Namespace }}-{{ last . }}
{{- end }}

{{- define "saltgate.pod" -}}
{{- $root := first . }}
{{- $own := get $root.Values (last .) -}}
enableServiceLinks: false
imagePullSecrets:
  {{- range $root.Values.imagePullSecrets }}
  - name: {{ quote . }}
  {{- end }}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "saltgate.labels" . | nindent 8 }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {{ $own.seccompProfile | default (dict "type" "RuntimeDefault") | toJson }}
{{- end }}

{{- define "saltgate.container" -}}
{{- $root := first . -}}
name: {{ last . }}
image: {{ required "set `image` to one that you have built from deploy/Containerfile" $root.Values.image | quote }}
command: [saltgate, {{ last . }}]
resources: {{ toJson (get $root.Values (last .)).resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "saltgate.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "saltgate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "saltgate.labels" . | nindent 6 }}
{{- end }}

{{/* A map of settings as arguments. Only JSON writes a large number without an exponent. */}}
{{- define "saltgate.settings" -}}
{{- range $key, $value := . }}
- {{ printf "--set=%s=%s" $key (ternary $value (toJson $value) (kindIs "string" $value)) | quote }}
{{- end }}
{{- end }}

{{/* Every control daemon's address, with commas between. It takes the root, a scheme and a port. */}}
{{- define "saltgate.controls" -}}
{{- $root := first . }}
{{- $service := printf "%s-control" $root.Release.Name }}
{{- $addresses := list }}
{{- range $index := until (int $root.Values.control.replicas) }}
{{- $addresses = append $addresses (printf "%s%s-%d.%s.%s.svc:%d" (index $ 1) $service $index $service $root.Release.Namespace (last $)) }}
{{- end }}
{{- join "," $addresses }}
{{- end }}

{{/* A volume with just the named keys of a Secret. It takes the volume's name, the Secret's, and the keys. */}}
{{- define "saltgate.secretVolume" -}}
- name: {{ first . }}
  secret:
    secretName: {{ index . 1 | quote }}
    defaultMode: 288 # 0440
    items:
      {{- range slice . 2 }}
      - { key: {{ quote . }}, path: {{ quote . }} }
      {{- end }}
{{- end }}
