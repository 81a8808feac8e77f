apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
dryRun: true
caCertPath: /srv/pki/ca.crt
nodeRegistration:
  name: cp-2
  criSocket: unix:///run/test/runtime.sock
  taints: []
  imagePullSerial: true
discovery:
  bootstrapToken:
    token: abcdef.0123456789abcdef
    apiServerEndpoint: api.example.com:8443
    caCertHashes: ["sha256:aa11bb22cc33dd44ee55ff66aa11bb22cc33dd44ee55ff66aa11bb22cc33dd44"]
    unsafeSkipCAVerification: true
  tlsBootstrapToken: ghijkl.0123456789abcdef
controlPlane:
  localAPIEndpoint:
    advertiseAddress: 192.0.2.11
    bindPort: 9443
  certificateKey: 00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff
skipPhases: [preflight]
patches:
  directory: /etc/kubernetes/patches
timeouts:
  discovery: 30s
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ResetConfiguration
cleanupTmpDir: true
certificatesDir: /srv/pki
criSocket: unix:///run/test/runtime.sock
dryRun: true
force: true
ignorePreflightErrors: [IsPrivilegedUser]
skipPhases: [remove-etcd-member]
unmountFlags: [MNT_DETACH]
timeouts:
  etcdAPICall: 20s
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: UpgradeConfiguration
apply:
  kubernetesVersion: v1.32.3
  allowExperimentalUpgrades: true
  allowRCUpgrades: true
  certificateRenewal: false
  dryRun: true
  etcdUpgrade: false
  forceUpgrade: true
  ignorePreflightErrors: [CreateJob]
  patches: {directory: /etc/kubernetes/patches}
  printConfig: true
  imagePullPolicy: Always
  imagePullSerial: false
diff:
  kubernetesVersion: v1.32.3
  contextLines: 5
node:
  certificateRenewal: false
  dryRun: true
  etcdUpgrade: false
  ignorePreflightErrors: [Swap]
  skipPhases: [preflight]
  patches: {directory: /etc/kubernetes/patches}
  imagePullPolicy: Never
  imagePullSerial: false
plan:
  kubernetesVersion: v1.32.3
  allowExperimentalUpgrades: true
  allowRCUpgrades: true
  dryRun: true
  ignorePreflightErrors: [Swap]
  printConfig: true
