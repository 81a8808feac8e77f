apiVersion: kubeadm.k8s.io/v1beta3
kind: InitConfiguration
bootstrapTokens:
  - {token: abcdef.0123456789abcdef, ttl: 0s}
localAPIEndpoint: {advertiseAddress: 192.0.2.10}
nodeRegistration:
  name: cp-1
  criSocket: unix:///run/test/runtime.sock
  kubeletExtraArgs: {node-ip: 192.0.2.10, cloud-provider: external}
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: v1.31.4
featureGates: {PublicKeysECDSA: true}
apiServer:
  timeoutForControlPlane: 7m
  extraArgs: {v: "2", audit-log-path: "-"}
etcd:
  external:
    endpoints: ["https://192.0.2.5:2379", "https://[2001:db8::5]:2379"]
    caFile: /etc/etcd/ca.crt
    certFile: /etc/etcd/client.crt
    keyFile: /etc/etcd/client.key
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: JoinConfiguration
nodeRegistration: {name: node-2, criSocket: "unix:///run/test/runtime.sock"}
discovery:
  timeout: 9m
  file: {kubeConfigPath: "https://files.example.com/cluster.conf"}
