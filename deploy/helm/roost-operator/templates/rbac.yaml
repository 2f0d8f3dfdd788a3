apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  namespace: {{ quote .Release.Namespace }}

{{- $clusters := `
- {apiGroups: [omni.gitops.dev], resources: [omniclusters], verbs: [get, list, watch, patch]}
- {apiGroups: [omni.gitops.dev], resources: [omniclusters/status], verbs: [patch]}
- {apiGroups: [omni.gitops.dev], resources: [omniclusters/finalizers, machines/status], verbs: [update]}
- {apiGroups: [omni.gitops.dev], resources: [machines], verbs: [list, watch, create, update, delete]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
` }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "roost-operator.grant" (dict "release" $.Release "purpose" "clusters" "namespace" . "rules" $clusters) }}
{{- end }}

{{- /* Cluster-wide even with watchNamespaces, so its name keeps releases in different namespaces apart. */}}
{{- $definition := `
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [omniclusters.omni.gitops.dev], verbs: [get]}
` }}
{{- include "roost-operator.grant" (dict "release" .Release "purpose" (printf "%s-definition" .Release.Namespace) "namespace" "" "rules" $definition) }}

{{- $lease := `
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [roost-operator], verbs: [get, update]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
` }}
{{- include "roost-operator.grant" (dict "release" .Release "purpose" "lease" "namespace" .Release.Namespace "rules" $lease) }}

{{- $secrets := `
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, delete]}
` }}
{{- range list .Values.kubeconfig.namespace (ternary .Values.argocd.namespace "" .Values.argocd.enabled) | compact | uniq }}
{{- include "roost-operator.grant" (dict "release" $.Release "purpose" "secrets" "namespace" . "rules" $secrets) }}
{{- end }}
