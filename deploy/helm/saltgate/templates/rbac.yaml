{{- $self := list . "controller" }}
{{- $account := printf "%s-controller" .Release.Name }}
{{- $nodes := include "saltgate.clusterName" (list . "nodes") -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "saltgate.metadata" $self | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "saltgate.metadata" $self | nindent 2 }}
rules:
  - { apiGroups: [saltgate.dev], resources: [modelpools], verbs: [list, watch, patch] }
  - { apiGroups: [saltgate.dev], resources: [modelpools/status], verbs: [patch] }
  - { apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, update, patch, delete] }
  - { apiGroups: [""], resources: [services, configmaps], verbs: [get, list, watch, create, update] }
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, update] }
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch, create, update] }
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
  - { apiGroups: [""], resources: [pods/status], verbs: [patch] }
  - { apiGroups: [events.k8s.io], resources: [events], verbs: [create] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [saltgate-controller], verbs: [get, update] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "saltgate.metadata" $self | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account }} }
subjects:
  - { kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: {{ $nodes }} }
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [list, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: {{ $nodes }} }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $nodes }} }
subjects:
  - { kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace }} }
---
# RBAC cannot narrow a patch to some labels, so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: { name: {{ $nodes }} }
spec:
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes] }
  matchConditions:
    - name: the-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}'
  variables:
    - { name: new, expression: "object.metadata.?labels.orValue({})" }
    - { name: old, expression: "oldObject.metadata.?labels.orValue({})" }
  validations:
    - message: the controller may change only its own weights labels
      expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        [variables.new, variables.old].all(labels, labels.all(key,
          key.startsWith('{{ .Release.Namespace }}.weights.saltgate.dev/') || variables.new[?key] == variables.old[?key]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: { name: {{ $nodes }} }
spec:
  policyName: {{ $nodes }}
  validationActions: [Deny]
