apiVersion: example.kubeboot.io/v1alpha1
kind: Tenant
metadata: {name: blue, namespace: tenants}
spec:
  version: v1.34.3
  endpoint: 192.0.2.1:30443 # a node of this cluster, and a free node port
  kubeadm: |
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: ClusterConfiguration
    networking: {podSubnet: 10.244.0.0/16}
