//go:build lab && soak

package e2e

import (
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/e2e/lab"
	"github.com/kubeboot/kubeboot/pki"
)

const doctorToken = "doctor.0123456789abcdef"

const doctorConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
- token: ` + doctorToken + `
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v` + lab.DefaultVersion + `
controlPlaneEndpoint: 198.18.0.1:6443
networking:
  podSubnet: 10.244.0.0/16
etcd:
  local:
    extraArgs:
    - {name: quota-backend-bytes, value: "16777216"}
`

// TestDoctorNamesEachFault breaks a cluster that stock kubeadm made in one way
// after another. Each time the doctor must name that fault and no other.
func TestDoctorNamesEachFault(t *testing.T) {
	installer := lab.Build(t, "examples/installer")
	nodes := lab.New(t, "").Up(1, 2)
	stage := func(name string, node *lab.Node, fault func(p patient)) {
		t.Run(name, func(t *testing.T) { fault(patient{node.For(t), t, []string{installer, "doctor"}}) })
	}
	first, worker := nodes[0], nodes[1]

	stage("a node that is not set up", worker, func(p patient) { p.expect("NotSetUp: node") })
	first.Write("/run/kubeadm.yaml", doctorConfig)
	first.Run("kubeadm", "init", "--config=/run/kubeadm.yaml", "--skip-phases=addon", lab.IgnoredChecks)
	first.Shell("cp -a /etc/kubernetes /run/pristine")
	worker.Run("kubeadm", "join", "198.18.0.1:6443", "--token", doctorToken, "--discovery-token-unsafe-skip-ca-verification", lab.IgnoredChecks)
	stage("a healthy control plane", first, func(p patient) { p.expect() })
	stage("a healthy worker", worker, func(p patient) { p.expect() })

	stage("kubelet", worker, kubeletFaults)
	stage("runtime", worker, runtimeFaults)
	stage("endpoint", first, endpointFaults)
	stage("certificates", first, certificateFaults)
	stage("an expired token", worker, func(p patient) {
		p.Shell("systemctl stop kubelet; rm -r /etc/kubernetes/kubelet.conf /var/lib/kubelet/pki")
		expired := strings.TrimSpace(first.For(p.t).Run("kubeadm", "token", "create", "--ttl=1s"))
		// A kubelet can trade a token for a certificate within that second.
		first.For(p.t).Kubectl("wait", "--for=delete", "--timeout=60s", "-n", "kube-system", "secret/bootstrap-token-"+expired[:6])
		p.Shell(`config="kubectl config --kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf"
			$config set-cluster c --server=https://198.18.0.1:6443 --certificate-authority=/etc/kubernetes/pki/ca.crt
			$config set-credentials u --token=` + expired + `
			$config set-context c --cluster=c --user=u; $config use-context c
			systemctl start kubelet`)
		assert.NotContains(p.t, p.expect("TokenUnknown: /etc/kubernetes/bootstrap-kubelet.conf"), expired)
	})
	worker.Destroy()
	stage("components", first, componentFaults)
	stage("etcd", first, etcdFaults)
}

func kubeletFaults(p patient) {
	p.Shell("systemctl stop kubelet")
	p.expect("KubeletStopped: kubelet")

	p.Shell("echo 'maxPods: many' >>/var/lib/kubelet/config.yaml; systemctl start kubelet")
	assert.Contains(p.t, p.expect("KubeletExits: kubelet"), "KubeletConfiguration.maxPods")

	p.Shell("sed -i /^maxPods/d /var/lib/kubelet/config.yaml; systemctl restart kubelet")
	p.expect()

	p.Shell("systemctl disable kubelet")
	p.expect("KubeletDisabled: kubelet")
	p.Shell("systemctl enable kubelet")
}

func runtimeFaults(p patient) {
	p.Shell("systemctl stop containerd")
	assert.Contains(p.t, p.expect("RuntimeDown: container runtime"), "containerd.sock")
	p.Shell("systemctl start containerd")
	p.expect()
}

func endpointFaults(p patient) {
	for server, want := range map[string]string{
		"api.lab.invalid:6443": "EndpointUnresolved",
		"198.18.0.2:6443":      "EndpointRefuses",
		"198.18.0.99:6443":     "EndpointUnreachable",
		"127.0.0.1:6443":       "CertificateLacksName",
	} {
		p.edit("admin.conf", "198.18.0.1:6443", server)
		assert.Contains(p.t, p.expect(want+": "+server), "this node's own API server is ready")
	}
	p.restore("admin.conf")

	p.doctor = append([]string{"env", "HTTPS_PROXY=http://me:hunter2@198.18.0.2:3128"}, p.doctor...)
	assert.NotContains(p.t, p.expect("EndpointProxied: 198.18.0.1:6443"), "hunter2")
	p.doctor = append([]string{"env", "NO_PROXY=198.18.0.0/24"}, p.doctor...)
	p.expect()
}

// certificateFaults swaps the API server's certificate, which it reloads as it runs.
func certificateFaults(p patient) {
	const file = "/etc/kubernetes/pki/apiserver.crt"
	reissue := func(ca string, from, until time.Duration) {
		certs, err := pki.ParseCertificates([]byte(p.Read("/run/pristine/pki/apiserver.crt") + p.Read("/run/pristine/pki/"+ca+".crt")))
		require.NoError(p.t, err)
		key, err := pki.ParseKey([]byte(p.Read("/run/pristine/pki/" + ca + ".key")))
		require.NoError(p.t, err)
		leaf := certs[0]
		leaf.NotBefore, leaf.NotAfter = time.Now().Add(from), time.Now().Add(until)
		leaf.Raw, err = x509.CreateCertificate(rand.Reader, leaf, certs[1], leaf.PublicKey, key)
		require.NoError(p.t, err)
		p.replace("pki/apiserver.crt", string(pki.EncodeCertificates(leaf)))
	}
	reissue("ca", -time.Hour, -time.Minute)
	p.expect("CertificateExpired: " + file)
	reissue("ca", time.Hour, 2*time.Hour)
	p.expect("CertificateNotYetValid: " + file)
	reissue("front-proxy-ca", -time.Minute, time.Hour)
	p.expect("CertificateUntrusted: " + file)
	p.restore("pki/apiserver.crt")
	p.expect()
}

func componentFaults(p patient) {
	const scheduler, manager = "manifests/kube-scheduler.yaml", "manifests/kube-controller-manager.yaml"
	p.addFlag("kube-scheduler", "--no-such-flag=1")
	p.edit(manager, "--kubeconfig=/etc/kubernetes/controller-manager.conf", "--kubeconfig=/etc/kubernetes/absent.conf")
	report := p.expect("FileMissing: kube-controller-manager", "UnknownFlag: kube-scheduler")
	assert.Contains(p.t, report, "unknown flag: --no-such-flag")
	assert.Contains(p.t, report, "absent.conf")

	p.addFlag("kube-scheduler", "--secure-port=10248") // the kubelet's
	p.addFlag("kube-controller-manager", "--node-monitor-period=soon")
	report = p.expect("BadValue: kube-controller-manager", "PortTaken: kube-scheduler")
	assert.Contains(p.t, report, "127.0.0.1:10248")
	assert.Contains(p.t, report, `"soon"`)

	// No rule knows this cause, so only the quotation can name it.
	p.addFlag("kube-controller-manager", "--controllers=nonesuch")
	p.edit(scheduler, "kube-scheduler:v", "kube-scheduler:absent-v")
	report = p.expect("ComponentExits: kube-controller-manager", "ImageMissing: registry.k8s.io/kube-scheduler:absent-v"+lab.DefaultVersion)
	assert.Contains(p.t, report, "is not in the list of known controllers")

	// etcd is broken last, since an API server without it is slow to stop.
	p.restore(scheduler, manager)
	p.addFlag("kube-apiserver", "--insecure-port=0") // removed in 1.24
	assert.Contains(p.t, p.expect("UnknownFlag: kube-apiserver"), "--insecure-port")
	p.addFlag("etcd", "--heartbeat-interval=often")
	assert.Contains(p.t, p.expect("BadValue: etcd", "UnknownFlag: kube-apiserver"), `"often"`)

	p.restore("manifests/kube-apiserver.yaml")
	p.expect("BadValue: etcd")
	p.restore("manifests/etcd.yaml")
	p.Shell("systemctl restart kubelet") // which ends its back-off
	p.expect()

	p.Shell("cd /etc/kubernetes; cp " + scheduler + " " + scheduler + ".bak")
	assert.Contains(p.t, p.expect("DuplicateManifest: kube-scheduler"), "kube-scheduler.yaml.bak")
	p.Shell("rm /etc/kubernetes/" + scheduler + ".bak; systemctl restart kubelet")
	p.expect()
}

func etcdFaults(p patient) {
	const call = `cd /etc/kubernetes/pki/etcd; call() { curl -sS --cacert ca.crt --cert peer.crt --key peer.key https://127.0.0.1:2379/v3/$1 -d @-; };`
	p.Shell(call + `value=$(head -c 900000 /dev/zero | base64 -w0)
		for i in $(seq 30); do echo "{\"key\": \"ZmlsbA==\", \"value\": \"$value\"}" | call kv/put; done`)
	assert.Contains(p.t, p.expect("EtcdNoSpace: etcd"), "NOSPACE")

	// A second voter that never starts leaves one of two, which is no majority.
	p.Shell(call + `echo '{"peerURLs": ["https://198.18.0.2:2380"]}' | call cluster/member/add`)
	assert.Contains(p.t, p.expect("EtcdNoSpace: etcd", "EtcdNoQuorum: etcd"), "198.18.0.2:2380")
}

// patient is a node to break and examine. Files are named from /etc/kubernetes.
type patient struct {
	*lab.Node
	t      *testing.T
	doctor []string
}

var doctorHeadline = regexp.MustCompile(`(?m)^[A-Z][A-Za-z]+: .*$`)

// expect runs the doctor until its findings are exactly those given, and returns its report.
func (p patient) expect(want ...string) (report string) {
	p.t.Helper()
	start := time.Now()
	require.EventuallyWithT(p.t, func(t *assert.CollectT) {
		var err error
		report, err = p.Try(p.doctor...)
		require.ElementsMatch(t, want, doctorHeadline.FindAllString(report, -1), report)
		if len(want) == 0 {
			require.NoError(t, err, report)
			return
		}
		var exit *exec.ExitError
		require.ErrorAs(t, err, &exit)
		require.Equal(t, 1, exit.ExitCode())
	}, 2*time.Minute, 500*time.Millisecond)
	p.t.Logf("after %s:\n%s", time.Since(start).Round(time.Second), report)
	assert.Equal(p.t, report, diagnose.Scrub(report))
	return report
}

// replace writes a file in one step, so that the kubelet never sees a part.
func (p patient) replace(file, content string) {
	p.t.Helper()
	p.Write("/etc/kubernetes/staged", content)
	p.Run("mv", "/etc/kubernetes/staged", "/etc/kubernetes/"+file)
}

func (p patient) restore(files ...string) {
	p.t.Helper()
	for _, file := range files {
		p.replace(file, p.Read("/run/pristine/"+file))
	}
}

// edit makes a file what kubeadm wrote, with one change.
func (p patient) edit(file, from, to string) {
	p.t.Helper()
	pristine := p.Read("/run/pristine/" + file)
	require.Contains(p.t, pristine, from)
	p.replace(file, strings.Replace(pristine, from, to, 1))
}

func (p patient) addFlag(component, flag string) {
	p.t.Helper()
	p.edit("manifests/"+component+".yaml", "\n    image: ", fmt.Sprintf("\n    - %s\n    image: ", flag))
}
