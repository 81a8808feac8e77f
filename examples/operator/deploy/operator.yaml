# The operator looks after one namespace, and has no rights outside it.
apiVersion: v1
kind: Namespace
metadata:
  name: tenants
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: operator, namespace: tenants}
---
# It deletes nothing: what a Tenant owns is collected with it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: operator, namespace: tenants}
rules:
- {apiGroups: [example.kubeboot.io], resources: [tenants], verbs: [list, watch]}
- {apiGroups: [example.kubeboot.io], resources: [tenants/status, tenants/finalizers], verbs: [update]}
- {apiGroups: [""], resources: [secrets, services, persistentvolumeclaims], verbs: [get, list, watch, create, update]}
- {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, update]}
# Leader election.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [tenant-operator], verbs: [get, update]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: operator, namespace: tenants}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: operator}
subjects:
- {kind: ServiceAccount, name: operator, namespace: tenants}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator, namespace: tenants}
spec:
  replicas: 2
  selector:
    matchLabels: {app: operator}
  template:
    metadata:
      labels: {app: operator}
    spec:
      serviceAccountName: operator
      containers:
      - name: operator
        image: example.com/tenant-operator:v1
        command: [/operator, --namespace=tenants]
        resources:
          requests: {cpu: 10m, memory: 64Mi}
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
