package clustertest

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

// Cluster is a running control plane. It holds only the objects that Kubernetes
// makes by itself: no tokens, no cluster-info and none of kubeadm's bindings.
type Cluster struct {
	// Client has every right, as a member of system:masters, and is not throttled.
	Client kubernetes.Interface
	// Kubeconfig is the path of a file with Client's identity.
	Kubeconfig string
	// CA is the cluster's CA, with its key.
	CA *pki.CA
	// PKI holds all certificates and keys.
	PKI store.Store
	// Dir is laid out as /etc/kubernetes is.
	Dir      string
	Programs Programs
	// Layout gives the addresses, and the pods whose commands run.
	Layout

	config    *rest.Config
	probe     wait.Options
	log       io.Writer
	removeDir func() error

	mu        sync.Mutex
	processes map[staticpod.Component]*Process // nil once stopped
}

// New starts a control plane that is stopped when the test ends. Any failure
// fails the test.
func New(t testing.TB, opts Options) *Cluster {
	t.Helper()
	if opts.OnProgress == nil {
		opts.OnProgress = func(message string) { t.Log(message) }
	}
	cluster, err := Start(t.Context(), opts)
	if err != nil {
		t.Fatalf("start a control plane: %v", err)
	}
	t.Cleanup(func() {
		for _, component := range staticpod.Components() {
			if process := cluster.Process(component); t.Failed() && process != nil && process.Err() != nil {
				t.Log(process.Err())
			}
		}
		if err := cluster.Stop(); err != nil {
			t.Errorf("stop the control plane: %v", err)
		}
	})
	return cluster
}

// Start starts a control plane, and returns when each component passes its
// probe. If one exits instead, the error is an [*ExitError] with its last words.
//
// ctx bounds only the start. The control plane runs until [Cluster.Stop], or
// until this process dies.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	c := &Cluster{processes: map[staticpod.Component]*Process{}}
	if opts.Log != nil {
		c.log = &lockedWriter{writer: opts.Log}
	}
	find := ProgramOptions{Version: opts.Version, Dir: opts.ProgramsDir, OnProgress: opts.OnProgress}
	for _, component := range opts.Components {
		find.Names = append(find.Names, string(component))
	}
	if c.Programs, err = FindPrograms(ctx, find); err != nil {
		return nil, err
	}
	if c.Dir, c.removeDir, err = TempDir(); err != nil {
		return nil, err
	}
	if err := c.start(ctx, opts); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, opts Options) (err error) {
	if c.Layout, err = NewLayout(c.Dir, opts); err != nil {
		return err
	}
	if err := c.writeFiles(ctx, opts.KeyType); err != nil {
		return err
	}
	if err := c.connect(ctx); err != nil {
		return err
	}
	// A component that starts before what it needs is ready backs off for seconds.
	for now := range stage(staticpod.Scheduler) + 1 {
		together := slices.DeleteFunc(slices.Clone(opts.Components), func(other staticpod.Component) bool { return stage(other) != now })
		if err := c.StartComponents(ctx, together...); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) writeFiles(ctx context.Context, keyType pki.KeyType) (err error) {
	files := store.Dir(c.Dir)
	c.PKI = store.Dir(files.Locate(PKIDir))
	if _, err := pki.Ensure(ctx, c.PKI, c.Certificates); err != nil {
		return err
	}
	if c.CA, err = pki.LoadCA(ctx, c.PKI, pki.ClusterCA); err != nil {
		return err
	}
	if _, err := kubeconfig.Ensure(ctx, files, c.CA, kubeconfig.Options{KeyType: keyType}, c.Kubeconfigs...); err != nil {
		return err
	}
	_, err = staticpod.Ensure(ctx, store.Sub(files, ManifestsDir), c.Pods...)
	return err
}

func (c *Cluster) connect(ctx context.Context) error {
	c.Kubeconfig = filepath.Join(c.Dir, kubeconfig.SuperAdminFile)
	admin, err := kubeconfig.Load(ctx, store.Dir(c.Dir), kubeconfig.SuperAdminFile)
	if err != nil {
		return err
	}
	if c.config, err = admin.REST(); err != nil {
		return err
	}
	identity, err := tls.X509KeyPair(c.config.CertData, c.config.KeyData)
	if err != nil {
		return err
	}
	c.probe = wait.Options{CA: c.CA.Bundle(), ClientCertificate: &identity}
	c.Client, err = kubernetes.NewForConfig(c.config)
	return err
}

// RESTConfig returns a new copy of the configuration behind Client.
func (c *Cluster) RESTConfig() *rest.Config { return rest.CopyConfig(c.config) }

// Process returns a component's latest process, or nil if it has none. Stop it
// to stage an outage, and end that with [Cluster.StartComponents].
func (c *Cluster) Process(component staticpod.Component) *Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.processes[component]
}

// StartComponents starts those of the components that are not running, on the
// ports and data that they had, and waits until all of them are ready.
func (c *Cluster) StartComponents(ctx context.Context, components ...staticpod.Component) error {
	var started []*Process
	for _, component := range components {
		process, err := c.run(context.WithoutCancel(ctx), component)
		if err != nil {
			return err
		}
		started = append(started, process)
	}
	for _, process := range started {
		if err := process.Ready(ctx, c.probe); err != nil {
			return err
		}
	}
	if !slices.Contains(components, staticpod.APIServer) {
		return nil
	}
	// The API server reports ready without waiting for its own namespaces.
	return wait.For(ctx, func(ctx context.Context) error {
		for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease} {
			if _, err := c.Client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *Cluster) run(ctx context.Context, component staticpod.Component) (*Process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.Pods, func(pod *corev1.Pod) bool { return pod.Name == string(component) })
	switch process := c.processes[component]; {
	case c.processes == nil:
		return nil, fmt.Errorf("start %s: the control plane has been stopped", component)
	case i < 0:
		return nil, fmt.Errorf("start %s: it is not among Options.Components", component)
	case process != nil && process.Err() == nil:
		return process, nil
	}
	process, err := Run(ctx, c.Programs, c.Pods[i], RunOptions{Log: c.log})
	c.processes[component] = process
	return process, err
}

// Stop kills the components and deletes Dir. It is safe to call twice.
func (c *Cluster) Stop() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, component := range slices.Backward(staticpod.Components()) {
		if process := c.processes[component]; process != nil {
			process.Stop()
		}
	}
	c.processes = nil
	return c.removeDir()
}

// Format prints the address and the folder, and no credentials.
func (c *Cluster) Format(w fmt.State, _ rune) {
	_, _ = fmt.Fprintf(w, "control plane at %s in %s", c.Endpoint, c.Dir)
}

type lockedWriter struct {
	mu     sync.Mutex
	writer io.Writer
}

func (w *lockedWriter) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writer.Write(data)
}
