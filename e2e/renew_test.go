//go:build lab && soak

package e2e

import (
	"crypto/rand"
	"crypto/x509"
	"io/fs"
	"maps"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

const renewAddedName = "added.example"

// renewEdit lets a test change a copy of a node's certificates, and writes that back through any links.
func renewEdit(t *testing.T, node *lab.Node, edit func(root store.Store)) {
	t.Helper()
	dir := t.TempDir()
	node.Shell("cp -rL --parents /etc/kubernetes/pki /etc/kubernetes/*.conf /var/lib/kubelet/pki/kubelet-client-current.pem " + dir)
	edit(store.Dir(dir))
	node.Shell("cd " + dir + ` && find . -type f | while read -r file; do cat "$file" >"/$file"; done`)
}

// renewExpire has every certificate of the nodes end a minute ago. The first node has the CAs' keys.
func renewExpire(t *testing.T, withCAs bool, nodes ...*lab.Node) {
	t.Helper()
	ctx, cas := t.Context(), map[string]*pki.CA{}
	past := pki.RenewOptions{Force: true, Validity: time.Minute, Now: func() time.Time { return time.Now().Add(-2 * time.Minute) }}
	done := func(_ store.Change, err error) {
		if err != nil {
			require.ErrorIs(t, err, fs.ErrNotExist)
		}
	}
	set, err := pki.ClusterSet(pki.ClusterOptions{})
	require.NoError(t, err)
	for _, node := range nodes {
		renewEdit(t, node, func(root store.Store) {
			certs := store.Sub(root, pki.DefaultDir)
			for _, authority := range set.CAs {
				name := authority.Name
				if cas[name] == nil {
					cas[name], err = pki.LoadCA(ctx, certs, name)
					require.NoError(t, err)
					if withCAs {
						renewShorten(t, cas[name])
					}
				}
				if _, err := certs.Read(ctx, pki.CertFile(name)); err == nil {
					done(store.Put(ctx, certs, pki.CertFile(name), pki.EncodeCertificates(cas[name].Cert), store.Public))
				}
			}
			for _, leaf := range set.Leaves {
				done(pki.Renew(ctx, certs, cas[leaf.CA], leaf.Name, past))
			}
			for _, name := range []string{"admin", "super-admin", "controller-manager", "scheduler", "kubelet"} {
				done(kubeconfig.Renew(ctx, root, cas[pki.ClusterCA], path.Join(kubeconfig.DefaultDir, name+".conf"), past))
			}
		})
	}
}

func renewShorten(t *testing.T, ca *pki.CA) {
	template := *ca.Cert
	template.NotAfter = time.Now().Add(-30 * time.Second)
	der, err := x509.CreateCertificate(rand.Reader, &template, &template, ca.Cert.PublicKey, ca.Signer)
	require.NoError(t, err)
	ca.Cert, err = x509.ParseCertificate(der)
	require.NoError(t, err)
}

// renewDates reads the table that either program's check-expiration prints.
func renewDates(out string) map[string]string {
	dates := map[string]string{}
	for _, row := range regexp.MustCompile(`(?m)^(\S+) +(\w{3} \d\d, \d{4} \d\d:\d\d UTC)`).FindAllStringSubmatch(out, -1) {
		dates[row[1]] = row[2]
	}
	return dates
}

// renewRestarted returns the programs that have a new process after run.
func renewRestarted(node *lab.Node, run func()) (programs []string) {
	before := slices.Collect(strings.Lines(nodeProcesses(node)))
	run()
	for line := range strings.Lines(nodeProcesses(node)) {
		if !slices.Contains(before, line) {
			programs = append(programs, strings.Fields(line)[1])
		}
	}
	return programs
}

func TestRenew(t *testing.T) {
	installer := buildInstaller(t)
	l := lab.New(t, "")
	nodes := l.Up(1, 2)
	invite := initWith(t, kubeadm, nodes[0], setup{Cluster: "certificateValidityPeriod: 2400h"})
	nodes[1].Run(invite.worker(kubeadm)...)

	// certs runs a verb, and checks its exit status.
	certs := func(t *testing.T, node *lab.Node, status int, args ...string) string {
		t.Helper()
		start := time.Now()
		out, err := node.Try(append([]string{"timeout", "90", installer, "certs"}, args...)...)
		t.Logf("%s: certs %s (%s)\n%s", node.Name, strings.Join(args, " "), time.Since(start).Round(100*time.Millisecond), out)
		if status == 0 {
			require.NoError(t, err)
			return out
		}
		var exit *exec.ExitError
		require.ErrorAs(t, err, &exit)
		require.Equal(t, status, exit.ExitCode())
		return out
	}
	// works shows each kubelet, the controller manager and the scheduler at work, and the API server reaching a kubelet.
	works := func(t *testing.T, cp *lab.Node) {
		endpointAwaitLeases(t, cp, "kube-system", "kube-controller-manager", "kube-scheduler")
		for _, node := range nodes {
			endpointAwaitLeases(t, cp, "kube-node-lease", node.Name)
			cp.Eventually("ok", lab.Kubectl("get", "--raw", "/api/v1/nodes/"+node.Name+"/proxy/healthz")...)
		}
	}
	scenario := func(name string, run func(t *testing.T, cp, worker *lab.Node)) {
		if !t.Run(name, func(t *testing.T) { run(t, nodes[0].For(t), nodes[1].For(t)) }) {
			for _, node := range nodes {
				t.Log(node.Logs())
			}
			t.FailNow()
		}
	}
	reboot := func() {
		for _, node := range nodes {
			node.PowerOff()
		}
		for _, node := range nodes {
			node.PowerOn()
		}
	}

	scenario("the list agrees with kubeadm's", func(t *testing.T, cp, worker *lab.Node) {
		ours := renewDates(certs(t, cp, 0, "check-expiration"))
		assert.Len(t, ours, 16)
		maps.DeleteFunc(ours, func(name, _ string) bool { return strings.HasPrefix(name, "kubelet") })
		assert.Equal(t, renewDates(cp.Run("env", "TZ=UTC", kubeadm, "certs", "check-expiration")), ours)
		assert.Len(t, renewDates(certs(t, worker, 0, "check-expiration")), 3)
	})
	scenario("a dry run, and a run with nothing due, change nothing", func(t *testing.T, cp, _ *lab.Node) {
		assertChangesNothing(t, cp, func() {
			assert.Contains(t, certs(t, cp, 0, "renew", "all", "--dry-run"), "restart kube-scheduler")
			certs(t, cp, 0, "renew", "--due")
		})
	})
	scenario("an added name survives, and two programs restart", func(t *testing.T, cp, _ *lab.Node) {
		renewEdit(t, cp, func(root store.Store) {
			set, err := pki.ClusterSet(pki.ClusterOptions{})
			require.NoError(t, err)
			set = set.Only(pki.ClusterCA)
			set.Leaves = []pki.Leaf{{Name: pki.APIServer, CA: pki.ClusterCA, Request: pki.Request{CommonName: "kube-apiserver", Usage: pki.ServerAuth, Names: []string{renewAddedName}}}}
			_, err = pki.Ensure(t.Context(), store.Sub(root, pki.DefaultDir), set)
			require.NoError(t, err)
		})
		restarted := renewRestarted(cp, func() { certs(t, cp, 0, "renew", "all") })
		assert.ElementsMatch(t, []string{"kube-controller", "kube-scheduler"}, restarted)
		for port, file := range map[string]string{"6443": "apiserver.crt", "2379": "etcd/server.crt", "2380": "etcd/peer.crt"} {
			onDisk := cp.Read(pki.DefaultDir + "/" + file)
			cp.Eventually(onDisk, "bash", "-c", "curl -ks -m 5 -o /dev/null -w '%{certs}' https://"+cp.IPv4+":"+port+" || true")
			chain, err := pki.ParseCertificates([]byte(onDisk))
			require.NoError(t, err)
			assert.WithinDuration(t, time.Now().Add(2400*time.Hour), chain[0].NotAfter, time.Hour, "the cluster's validity holds")
		}
		cp.Kubectl("get", "nodes", "--tls-server-name="+renewAddedName)
	})
	scenario("a killed run is finished by the next", func(t *testing.T, cp, _ *lab.Node) {
		restarted := renewRestarted(cp, func() {
			out, killed := killAt(t, cp, "restarting kube-controller-manager", installer, "certs", "renew", "all")
			require.True(t, killed, out)
			certs(t, cp, 0, "renew", "--due")
		})
		assert.ElementsMatch(t, []string{"kube-controller", "kube-scheduler"}, restarted)
	})
	scenario("a cluster that expired as it ran is rescued", func(t *testing.T, cp, worker *lab.Node) {
		renewExpire(t, false, cp, worker)
		cp.Run("systemctl", "restart", "kubelet")
		worker.Run("systemctl", "restart", "kubelet")
		fails(t, cp, lab.Kubectl("get", "nodes")...)
		assert.Contains(t, fails(t, cp, installer, "doctor"), "certs renew")
		certs(t, worker, 3, "renew", "all")
		assert.NotContains(t, renewRestarted(cp, func() { certs(t, cp, 0, "renew", "all") }), "etcd")
		certs(t, worker, 0, "renew", "all", "--token", strings.TrimSpace(cp.Run(kubeadm, "token", "create")))
		works(t, cp)
	})
	scenario("two control planes that expired while they were off are rescued", func(t *testing.T, cp, worker *lab.Node) {
		second := l.Up(3)[0]
		nodes, second = append(nodes, second), second.For(t)
		second.Run(invite.controlPlane(installer)...)
		signed := func() {
			certs(t, worker, 3, "renew", "all")
			cp.Write("/run/worker.csr", worker.Read("/etc/kubernetes/kubelet.conf.csr"))
			worker.Write("/etc/kubernetes/kubelet.conf.signed", cp.Shell(installer+" certs sign-kubelet "+worker.Name+" </run/worker.csr"))
			certs(t, worker, 0, "renew", "all")
		}
		renewExpire(t, false, cp, second, worker)
		reboot()
		assert.Contains(t, certs(t, cp, 3, "renew", "all"), "etcd has no quorum")
		signed()
		certs(t, second, 0, "renew", "all")
		certs(t, cp, 0, "renew", "--due")
		works(t, cp)

		t.Log("and so are their CAs")
		renewExpire(t, true, cp, second, worker)
		reboot()
		everything := []string{"renew", "ca", "front-proxy-ca", "etcd-ca", "all"}
		assert.Contains(t, certs(t, cp, 1, "renew", "all"), strings.Join(everything, " "))
		certs(t, cp, 3, everything...)
		certs(t, second, 0, everything...)
		certs(t, cp, 0, append(everything, "--due")...)
		certs(t, worker, 0, "renew", "all", "--token", invite.token)
		works(t, cp)
	})
	scenario("kubeadm still renews", func(t *testing.T, cp, _ *lab.Node) {
		assert.NotContains(t, cp.Run(kubeadm, "certs", "renew", "all"), "MISSING")
		assert.NotContains(t, cp.Run(kubeadm, "certs", "check-expiration"), "invalid")
		cp.Eventually(cp.Name, lab.Kubectl("get", "nodes")...)
	})
}
