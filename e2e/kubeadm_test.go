//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/e2e/lab"
	"github.com/kubeboot/kubeboot/release"
)

func TestBothWaysWithKubeadm(t *testing.T) {
	for _, version := range lab.Versions() {
		t.Run(version, func(t *testing.T) { bothWaysWithKubeadm(t, version) })
	}
}

// nextPatch returns a version to plan an upgrade to.
func nextPatch(version string) string {
	v := release.MustParse(version)
	return fmt.Sprintf("v1.%d.%d", v.Minor(), v.Patch()+1)
}

func bothWaysWithKubeadm(t *testing.T, version string) {
	installer := buildInstaller(t)
	objects := map[string]map[string]string{}
	for _, way := range []struct{ name, founder, joiner string }{
		{"kubeadm joins ours", installer, kubeadm},
		{"we join kubeadm's", kubeadm, installer},
	} {
		t.Run(way.name, func(t *testing.T) {
			l := lab.New(t, version)
			if release.MustParse(version).Minor() < 35 {
				l.Containerd = "1"
			}
			nodes := l.Up(1, 2, 3)
			lab.LogOnFailure(t, nodes...)
			first, second, worker := nodes[0], nodes[1], nodes[2]
			invite := initWith(t, way.founder, first, setup{Version: version, Init: givenSecrets})
			waitReady(first, first)
			// The controller manager's marks come in their own time.
			first.Eventually("deployment.kubernetes.io/revision", lab.Kubectl("get", "deployment", "coredns", "-n", "kube-system", "-o", "yaml")...)
			first.Eventually("jws-kubeconfig-abcdef", lab.Kubectl("get", "configmap", "cluster-info", "-n", "kube-public", "-o", "yaml")...)
			objects[way.founder] = clusterObjects(t, first)

			t.Log(second.Run(invite.controlPlane(way.joiner)...))
			t.Log(worker.Run(invite.worker(way.joiner)...))
			waitReady(first, nodes...)
			assert.Equal(t, []string{"node1", "node2"}, etcdMembers(t, first))
			if !release.MustParse(version).NodeLocalCRISocket() {
				assert.Equal(t, 3, strings.Count(first.Kubectl("get", "nodes", "-o", "yaml"), "kubeadm.alpha.kubernetes.io/cri-socket"))
			}

			ours, theirs := first, second
			if way.founder == kubeadm {
				ours, theirs = second, first
			}
			assert.Contains(t, ours.Run(kubeadm, "token", "list"), givenToken)
			assert.Regexp(t, `abcdef +\d{4}-\S+ +\S*signing\S* +system:bootstrappers:kubeadm:default-node-token`, theirs.Run(installer, "token", "list"))
			expiration := ours.Run(kubeadm, "certs", "check-expiration")
			assert.Regexp(t, `apiserver-etcd-client .* 364d +etcd-ca +no`, expiration)
			assert.NotContains(t, strings.ReplaceAll(expiration, "!MISSING! super-admin.conf", ""), "MISSING")
			ours.Eventually("kube-apiserver            node2", kubeadm, "upgrade", "plan", nextPatch(version), "--ignore-preflight-errors=CreateJob,SystemVerification")

			if way.founder == kubeadm {
				assertChangesNothing(t, first, func() {
					assert.Contains(t, first.Run(initCommand(installer)...), "has finished init")
				})
			} else {
				assertChangesNothing(t, second, func() {
					assert.Contains(t, second.Run(invite.controlPlane(installer)...), "has joined the cluster already")
				})
			}

			// Each node is reset by the program that did not make it.
			worker.Run(way.founder, "reset", "--force")
			second.Run(way.founder, "reset", "--force")
			assert.Equal(t, []string{"node1"}, etcdMembers(t, first))
			first.Run(way.joiner, "reset", "--force")
			for _, node := range nodes {
				assertClean(t, node)
			}
		})
	}

	t.Run("the objects are kubeadm's", func(t *testing.T) {
		want, got := objects[kubeadm], objects[installer]
		require.Greater(t, len(want), 30)
		for name, object := range want {
			assert.Equal(t, object, got[name], name)
		}
		for name := range got {
			assert.Contains(t, want, name)
		}
	})
}

// listedDifferences are what docs/kubeadm.md lists, and what differs between
// any two clusters, each with what stands for it on both sides.
var listedDifferences = [][2]string{
	{`(component-config.hash: )sha256:\w+`, "${1}DIGEST"},
	{`(certificate-authority-data: )\S+`, "${1}CA"},
	{`(jws-kubeconfig-abcdef: \S+\.\.)\S+`, "${1}SIGNATURE"},
	{`bootstrap-token-[a-z0-9]{6}`, "bootstrap-token-ID"},
	{`(?m)^ +preferences: \{\}\n`, ""},
	{`(uid: )\S+`, "${1}UID"},
}

// clusterObjects returns, as YAML by name, what init put into a cluster.
func clusterObjects(t *testing.T, admin *lab.Node) map[string]string {
	t.Helper()
	var list unstructured.UnstructuredList
	require.NoError(t, json.Unmarshal([]byte(admin.Kubectl("get", "-A", "-o", "json", "-l", "!kubernetes.io/bootstrapping",
		"configmaps,secrets,serviceaccounts,services,deployments,daemonsets,roles,rolebindings,clusterroles,clusterrolebindings,nodes")), &list))
	objects := map[string]string{}
	for _, object := range list.Items {
		name := object.GetName()
		// Kubernetes makes these itself, each in its own time.
		if name == "kube-root-ca.crt" || name == "extension-apiserver-authentication" || name == "kube-apiserver-legacy-service-account-token-tracking" ||
			object.GetKind() == "ServiceAccount" && name != "coredns" && name != "kube-proxy" {
			continue
		}
		for _, field := range []string{"status", "metadata.creationTimestamp", "metadata.resourceVersion"} {
			unstructured.RemoveNestedField(object.Object, strings.Split(field, ".")...)
		}
		if data, isSecret := object.Object["data"].(map[string]any); isSecret && object.GetKind() == "Secret" {
			for key := range data {
				if !strings.HasPrefix(key, "usage-") && key != "auth-extra-groups" {
					data[key] = "VALUE"
				}
			}
		}
		if object.GetKind() == "Node" {
			object.Object = map[string]any{"labels": object.GetLabels(), "taints": admin.Kubectl("get", "node", name, "-o",
				`jsonpath={.spec.taints[?(@.key=="node-role.kubernetes.io/control-plane")]}`)}
		}
		data, err := yaml.Marshal(object.Object)
		require.NoError(t, err)
		text := string(data)
		for _, difference := range listedDifferences {
			text = regexp.MustCompile(difference[0]).ReplaceAllString(text, difference[1])
		}
		if strings.HasPrefix(name, "bootstrap-token-") && name != "bootstrap-token-abcdef" {
			name = "the token that owns the shared certificates"
		}
		objects[object.GetKind()+" "+object.GetNamespace()+"/"+name] = text
	}
	return objects
}
