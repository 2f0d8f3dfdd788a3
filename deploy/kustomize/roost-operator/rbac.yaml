apiVersion: v1
kind: ServiceAccount
metadata:
  name: roost-operator
  namespace: omni-gitops-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: roost-operator-clusters
rules:
  - {apiGroups: [omni.gitops.dev], resources: [omniclusters], verbs: [get, list, watch, patch]}
  - {apiGroups: [omni.gitops.dev], resources: [omniclusters/status], verbs: [patch]}
  - {apiGroups: [omni.gitops.dev], resources: [omniclusters/finalizers, machines/status], verbs: [update]}
  - {apiGroups: [omni.gitops.dev], resources: [machines], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: roost-operator-clusters
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: roost-operator-clusters}
subjects:
  - {kind: ServiceAccount, name: roost-operator, namespace: omni-gitops-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: roost-operator-omni-gitops-system-definition
rules:
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [omniclusters.omni.gitops.dev], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: roost-operator-omni-gitops-system-definition
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: roost-operator-omni-gitops-system-definition}
subjects:
  - {kind: ServiceAccount, name: roost-operator, namespace: omni-gitops-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: roost-operator-lease
  namespace: omni-gitops-system
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [roost-operator], verbs: [get, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: roost-operator-secrets
  namespace: flux-system
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: roost-operator-lease
  namespace: omni-gitops-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: roost-operator-lease}
subjects:
  - {kind: ServiceAccount, name: roost-operator, namespace: omni-gitops-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: roost-operator-secrets
  namespace: flux-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: roost-operator-secrets}
subjects:
  - {kind: ServiceAccount, name: roost-operator, namespace: omni-gitops-system}
