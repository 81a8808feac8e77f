package cluster

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

// Node is what a [Step] works on. In a dry run, its files, services, runtime
// and clients keep their changes to themselves, so a step that acts through
// them has a dry run too.
type Node struct {
	Host Host
	// Config has its defaults filled in and, in a join, the cluster's
	// configuration. Steps share it, so do not change it.
	Config *kubeadmconfig.Config

	*run
	step *stepState
}

// run is what the steps of one run share.
type run struct {
	plan Plan
	reporter
	// await runs something that depends on the node's programs. A dry run
	// starts none, and so swaps it, and nodeClient, for edges that do not wait.
	await      func(n *Node, ctx context.Context, wait func(context.Context) error) error
	nodeClient func(n *Node, ctx context.Context) (kubernetes.Interface, error)
	perform    func(ctx context.Context, what string, do func(context.Context) error) error

	// These are settled before the first step.
	finished      bool
	patches       []staticpod.Patch
	joined        *discovery.Cluster
	joiner        kubernetes.Interface
	sharedKubelet *kubelet.Config
	watch         wait.Condition
	prepared      any

	// learner passes from one step of etcd-join to the next.
	learner *learner

	client  lazy[kubernetes.Interface]
	runtime lazy[cri.Runtime]
	// resolved is whether systemd-resolved runs, and cgroupDriver is the runtime's.
	resolved     lazy[bool]
	cgroupDriver lazy[string]

	mu           sync.Mutex
	record       record
	recordChange store.Change
	closers      []io.Closer
}

// stepState is what one step has said and done so far.
type stepState struct {
	name  string
	start time.Time

	mu      sync.Mutex
	changes store.Changes
	note    string
	waiting string
}

// Format prints the node's name, and none of the secrets that a run holds.
func (n Node) Format(w fmt.State, _ rune) {
	_, _ = io.WriteString(w, "node "+n.Config.Registration().Name)
}

// LogValue logs what [Node.Format] prints.
func (n Node) LogValue() slog.Value { return slog.StringValue(fmt.Sprint(n)) }

// PKI returns the node's folder of certificates and keys.
func (n *Node) PKI() store.Store { return store.Sub(n.Host.Files, n.Config.CertificatesDir()) }

// Manifests returns the node's folder of static pods.
func (n *Node) Manifests() store.Store { return store.Sub(n.Host.Files, staticpod.DefaultManifestsDir) }

// Runtime returns the node's container runtime.
func (n *Node) Runtime() (cri.Runtime, error) {
	return n.runtime.get(func() (cri.Runtime, error) {
		runtime, err := n.Host.ConnectRuntime(n.Config.Registration().CRISocket, n.Host.Dial)
		if err != nil {
			return nil, err
		}
		n.closeLater(runtime)
		return runtime, nil
	})
}

// Wait runs a wait, such as one from package wait, and ends it early if the
// node has a fault that will not heal. In a dry run it returns at once.
func (n *Node) Wait(ctx context.Context, timeout time.Duration, until func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return n.await(n, ctx, until)
}

// Do runs a change that goes past the node's edges, such as a program started
// with Host.Run. A dry run lists what in its place, unless that is empty.
func (n *Node) Do(ctx context.Context, what string, do func(context.Context) error) error {
	return n.perform(ctx, what, do)
}

func performNow(ctx context.Context, _ string, do func(context.Context) error) error { return do(ctx) }

// Report adds to what the step has done.
func (n *Node) Report(changes ...store.Change) {
	n.step.mu.Lock()
	defer n.step.mu.Unlock()
	for _, change := range changes {
		if change.Action != "" {
			n.step.changes = append(n.step.changes, change)
		}
	}
}

// Progress sends a [Progress] event.
func (n *Node) Progress(format string, args ...any) { n.say(Progress, fmt.Sprintf(format, args...)) }

// Warn sends a [Warning] event, and adds it to the result.
func (n *Node) Warn(format string, args ...any) { n.say(Warning, fmt.Sprintf(format, args...)) }

func (n *Node) say(kind EventKind, message string) {
	n.send(Event{Step: n.step.name, Kind: kind, Message: message, Elapsed: time.Since(n.step.start)})
}

// note sets what the step says on finishing, ahead of its changes.
func (n *Node) note(format string, args ...any) {
	n.step.mu.Lock()
	defer n.step.mu.Unlock()
	n.step.note = fmt.Sprintf(format, args...)
}

// waitingFor sets what the next sign of life says.
func (n *Node) waitingFor(reason string) {
	n.step.mu.Lock()
	defer n.step.mu.Unlock()
	n.step.waiting = reason
}

// did reports the outcome of an Ensure, and passes its error on.
func (n *Node) did(changes store.Changes, err error) error {
	n.Report(changes...)
	return err
}

func (n *Node) didOne(change store.Change, err error) error { return n.did(store.Changes{change}, err) }

func (r *run) closeLater(client any) {
	if closer, ok := client.(io.Closer); ok {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.closers = append(r.closers, closer)
	}
}

// lazy makes a value once. A failure is not kept: what was missing for one step
// may be there for a later one.
type lazy[T any] struct {
	mu    sync.Mutex
	value T
	made  bool
}

func (l *lazy[T]) get(build func() (T, error)) (T, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.made {
		return l.value, nil
	}
	value, err := build()
	l.value, l.made = value, err == nil
	return value, err
}
