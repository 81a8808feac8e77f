package selfhosted_test

import (
	"crypto"
	"crypto/ed25519"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/selfhosted"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

func TestEachComponentMountsOnlyWhatItReads(t *testing.T) {
	opts := options()
	all := deployments(t, filled(t, nil, opts), opts)
	for c, files := range map[staticpod.Component]string{
		etcd: "etcd/ca.crt etcd/peer.crt etcd/peer.key etcd/server.crt etcd/server.key",
		apiServer: `apiserver.crt apiserver.key apiserver-etcd-client.crt apiserver-etcd-client.key apiserver-kubelet-client.crt
			apiserver-kubelet-client.key ca.crt etcd/ca.crt front-proxy-ca.crt front-proxy-client.crt front-proxy-client.key sa.key sa.pub`,
		manager:   "ca.crt ca.key controller-manager.conf front-proxy-ca.crt sa.key",
		scheduler: "scheduler.conf",
	} {
		assert.ElementsMatch(t, strings.Fields(files), mounted(all[c]), c)
		definition, err := selfhosted.Define(opts, c)
		require.NoError(t, err)
		assert.ElementsMatch(t, strings.Fields(files), definition.Files, c)
		assert.Equal(t, all[c].Spec.Template.Spec.Containers[0], definition.Container, c)
		assert.Equal(t, definition.Container.Command[1:], definition.Args.Strings(), c)
	}
}

func TestAComponentRollsExactlyWhenItsInputsChange(t *testing.T) {
	type roll = []staticpod.Component
	for name, c := range map[string]struct {
		file  string
		edit  func(*selfhosted.Options)
		rolls roll
	}{
		"nothing":               {},
		"the admin's file":      {file: "admin.conf"},
		"a key that none reads": {file: "etcd/ca.key"},
		"the CA's key":          {file: "ca.key", rolls: roll{manager}},
		"the CA":                {file: "ca.crt", rolls: roll{apiServer, manager}},
		"etcd's CA":             {file: "etcd/ca.crt", rolls: roll{etcd, apiServer}},
		"a kubeconfig":          {file: "scheduler.conf", rolls: roll{scheduler}},
		"replicas and storage":  {edit: func(o *selfhosted.Options) { o.Replicas, o.StorageSize = 3, resource.MustParse("9Gi") }},
		"a flag":                {edit: func(o *selfhosted.Options) { o.Components.Scheduler.Args = []staticpod.Arg{{Name: "v", Value: "2"}} }, rolls: roll{scheduler}},
		"a further name":        {edit: func(o *selfhosted.Options) { o.Certificates.APIServerNames = []string{"a.example.com"} }, rolls: roll{apiServer}},
		"the address":           {edit: func(o *selfhosted.Options) { o.Endpoint = endpoint.MustParse("192.0.2.2:30443") }, rolls: roll{apiServer}},
		"a day":                 {edit: func(o *selfhosted.Options) { o.Certificates.Now = in(24 * time.Hour) }},
		"nine months":           {edit: func(o *selfhosted.Options) { o.Certificates.Now = in(270 * 24 * time.Hour) }, rolls: staticpod.Components()},
	} {
		t.Run(name, func(t *testing.T) {
			opts := options()
			secrets := filled(t, nil, opts)
			before := deployments(t, secrets, opts)
			if c.file != "" {
				require.NoError(t, secrets.Write(t.Context(), c.file, []byte("other"), store.Private))
			}
			if c.edit != nil {
				c.edit(&opts)
				_, err := selfhosted.EnsureCredentials(t.Context(), secrets, opts)
				require.NoError(t, err)
			}
			var rolled roll
			for component, d := range deployments(t, secrets, opts) {
				old := before[component].Spec.Template
				if old.Annotations[selfhosted.ChecksumAnnotation] == d.Spec.Template.Annotations[selfhosted.ChecksumAnnotation] {
					assert.Equal(t, old, d.Spec.Template)
				} else {
					rolled = append(rolled, component)
				}
			}
			assert.ElementsMatch(t, c.rolls, rolled)
		})
	}
}

func in(d time.Duration) func() time.Time { return func() time.Time { return time.Now().Add(d) } }

func TestTheFlagsAreTheStaticPodsButForWhereTheyListen(t *testing.T) {
	opts := options()
	pods := opts.Components
	pods.NodeName, pods.KubeconfigDir, pods.BindPort = opts.Name, pki.DefaultDir, opts.Endpoint.Port()
	pods.Address, _ = opts.Endpoint.Host().Addr()
	for c, moved := range map[staticpod.Component]string{
		etcd:      "advertise-client-urls listen-client-urls listen-metrics-urls listen-peer-urls initial-advertise-peer-urls initial-cluster",
		apiServer: "etcd-servers", manager: "bind-address", scheduler: "bind-address",
	} {
		static, err := staticpod.Flags(pods, c)
		require.NoError(t, err)
		definition, err := selfhosted.Define(opts, c)
		require.NoError(t, err)
		for name := range strings.FieldsSeq(moved) {
			value, _ := definition.Args.Get(name)
			static = static.With(staticpod.Arg{Name: name, Value: value})
		}
		assert.ElementsMatch(t, static, definition.Args, c)
	}
}

func TestAFileThatAPatchedFlagNamesIsMountedFromTheStore(t *testing.T) {
	opts := options()
	secrets := filled(t, nil, opts)
	opts.Components.Patches = []staticpod.Patch{{Target: apiServer, Data: []byte(`
spec:
  containers:
  - {name: sidecar, image: example.com/sidecar}
  - {name: kube-apiserver, args: ["--tls-sni-cert-key=/etc/kubernetes/pki/sni.crt,/etc/kubernetes/pki/sni.key:example.com"]}`)}}
	_, err := selfhosted.Objects(t.Context(), secrets, opts)
	require.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, "sni.crt (Secret tenants/blue-certs")

	for _, file := range []string{"sni.crt", "sni.key"} {
		require.NoError(t, secrets.Write(t.Context(), file, []byte("content"), store.Private))
	}
	d := deployments(t, secrets, opts)[apiServer]
	assert.Subset(t, mounted(d), []string{"sni.crt", "sni.key"})
	assert.Equal(t, "sidecar", d.Spec.Template.Spec.Containers[1].Name)
}

func TestWithTheCAsKeyInASignerTheControllerManagerSignsNothing(t *testing.T) {
	key, err := pki.GenerateKey(pki.ECDSAP256)
	require.NoError(t, err)
	opts := options()
	opts.Certificates.Signers = map[string]crypto.Signer{pki.ClusterCA: struct{ crypto.Signer }{key}}
	secrets := filled(t, nil, opts)
	for _, opts := range []selfhosted.Options{opts, options()} {
		d := deployments(t, secrets, opts)[manager]
		assert.NotContains(t, mounted(d), "ca.key")
		assert.Contains(t, d.Spec.Template.Spec.Containers[0].Command, "--cluster-signing-key-file=")
	}
}

func TestWithABundleTheControllerManagerSignsWithOneCertificate(t *testing.T) {
	opts := options()
	secrets := filled(t, nil, opts)
	ours, err := pki.LoadCA(t.Context(), secrets, pki.ClusterCA)
	require.NoError(t, err)
	other, err := pki.NewCA(pki.CAOptions{Name: "other", KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	require.NoError(t, secrets.Write(t.Context(), "ca.crt", pki.EncodeCertificates(ours.Cert, other.Cert), store.Public))
	_, err = selfhosted.EnsureCredentials(t.Context(), secrets, opts)
	require.NoError(t, err)
	assert.Contains(t, mounted(deployments(t, secrets, opts)[manager]), pki.SignerCertFile)
}

func TestOptionsThatCannotWorkAreRefused(t *testing.T) {
	external := func(e staticpod.ExternalEtcd) func(*selfhosted.Options) {
		return func(o *selfhosted.Options) { o.Components.Etcd.External = &e }
	}
	for message, edit := range map[string]func(*selfhosted.Options){
		"start with a letter":       func(o *selfhosted.Options) { o.Name = "1st" },
		"at most 39":                func(o *selfhosted.Options) { o.Name = strings.Repeat("a", 40) },
		"name of a namespace":       func(o *selfhosted.Options) { o.Namespace = "" },
		"give the host and port":    func(o *selfhosted.Options) { o.Endpoint = endpoint.Endpoint{} },
		"is a name, so give the IP": func(o *selfhosted.Options) { o.Endpoint = endpoint.MustParse("example.com:6443") },
		"Replicas":                  func(o *selfhosted.Options) { o.Replicas = -1 },
		"folders of a node":         func(o *selfhosted.Options) { o.Components.APIServer.Volumes = make([]staticpod.Volume, 1) },
		"one member":                func(o *selfhosted.Options) { o.Components.Etcd.InitialCluster = make([]staticpod.Peer, 2) },
		"first container": func(o *selfhosted.Options) {
			o.Edit = func(_ staticpod.Component, p *corev1.Pod) { p.Spec.Containers = nil }
		},
		"one folder of its own": external(staticpod.ExternalEtcd{Endpoints: []string{"unix://kine.sock"}}),
		"on no volume":          external(staticpod.ExternalEtcd{Endpoints: []string{"https://192.0.2.9:2379"}, CAFile: "/opt/ca.crt"}),
	} {
		opts := options()
		edit(&opts)
		_, err := selfhosted.Define(opts, apiServer)
		assert.ErrorIs(t, err, selfhosted.ErrInvalid, message)
		assert.ErrorContains(t, err, message)
	}
	opts := options()
	opts.Components.Version = release.Version{}
	_, err := selfhosted.EnsureCredentials(t.Context(), &store.Memory{}, opts)
	assert.ErrorContains(t, err, "version")
}

func TestOptionsPrintNoKey(t *testing.T) {
	opts := options()
	opts.Certificates.Signers = map[string]crypto.Signer{pki.ClusterCA: ed25519.PrivateKey(strings.Repeat("Z", ed25519.PrivateKeySize))}
	var out strings.Builder
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%x"} {
		fmt.Fprintf(&out, verb, opts)
	}
	for _, handler := range []slog.Handler{slog.NewTextHandler(&out, nil), slog.NewJSONHandler(&out, nil)} {
		slog.New(handler).Info("", "options", opts, "certificates", opts.Certificates)
	}
	assert.NotRegexp(t, `ZZZ|90 90|5a5a|0x5a, 0x5a|Wlpa`, out.String())
}

func BenchmarkObjects(b *testing.B) {
	opts := options()
	secrets := filled(b, nil, opts)
	for b.Loop() {
		deployments(b, secrets, opts)
	}
}
