apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
  - token: abcdef.0123456789abcdef
    description: for the first rack
    ttl: 90m
    usages: [authentication, signing]
    groups: ["system:bootstrappers:rack-1"]
  - token: ghijkl.0123456789abcdef
    ttl: 0s
dryRun: true
nodeRegistration:
  name: cp-1
  criSocket: unix:///run/test/runtime.sock
  taints:
    - {key: example.com/dedicated, value: infra, effect: NoExecute}
  kubeletExtraArgs:
    - {name: cloud-provider, value: external}
  ignorePreflightErrors: [Swap]
  imagePullPolicy: Never
  imagePullSerial: false
localAPIEndpoint:
  advertiseAddress: 192.0.2.10
  bindPort: 8443
certificateKey: 00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff
skipPhases: [mark-control-plane]
patches:
  directory: /etc/kubernetes/patches
timeouts:
  controlPlaneComponentHealthCheck: 11s
  kubeletHealthCheck: 12s
  kubernetesAPICall: 13s
  etcdAPICall: 14s
  tlsBootstrap: 15s
  discovery: 16s
  upgradeManifests: 17s
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: 1.31.4
clusterName: harbour
controlPlaneEndpoint: api.example.com
certificatesDir: /srv/pki
imageRepository: registry.example.com:5000/k8s
encryptionAlgorithm: ECDSA-P256
certificateValidityPeriod: 1000h
caCertificateValidityPeriod: 2000h
featureGates:
  ControlPlaneKubeletLocalMode: true
networking:
  serviceSubnet: 198.51.100.0/24,2001:db8:1::/112
  podSubnet: 10.244.0.0/16,2001:db8:2::/56
  dnsDomain: harbour.internal
apiServer:
  certSANs: ["*.apps.example.com", 203.0.113.7]
  extraArgs:
    - {name: service-account-issuer, value: "https://b.example.com"}
    - {name: service-account-issuer, value: "https://a.example.com"}
    - {name: audit-log-path, value: ""}
  extraVolumes:
    - {name: audit, hostPath: /var/log/audit, mountPath: /audit, readOnly: true, pathType: DirectoryOrCreate}
  extraEnvs:
    - {name: GOGC, value: "50"}
    - name: POD_IP
      valueFrom: {fieldRef: {fieldPath: status.podIP}}
    - name: GOMAXPROCS
      valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: "1"}}
controllerManager:
  extraArgs:
    - {name: node-cidr-mask-size-ipv4, value: "25"}
scheduler:
  extraArgs:
    - {name: v, value: "2"}
etcd:
  local:
    imageRepository: registry.example.com/storage
    imageTag: 3.5.21-0
    dataDir: /srv/etcd
    extraArgs:
      - {name: quota-backend-bytes, value: "8589934592"}
    extraEnvs:
      - {name: GOGC, value: "60"}
    serverCertSANs: [etcd.example.com]
    peerCertSANs: [peer.example.com]
dns:
  imageRepository: registry.example.com/names
  imageTag: v1.12.0
proxy:
  disabled: true
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
maxPods: 200
failSwapOn: false
evictionHard:
  memory.available: 200Mi
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
