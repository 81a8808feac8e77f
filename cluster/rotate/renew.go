package rotate

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/rotation"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/wait"
)

// All stands, in [RenewOptions].Names, for every certificate but the CAs. Of
// the kubelet's, and an external etcd's client certificate, it takes only those
// that are due.
const All = "all"

// ErrUnknownCertificate reports a name that no certificate of the node has.
var ErrUnknownCertificate = errors.New("no such certificate")

// RenewOptions says what is renewed. The zero value is "kubeadm certs renew
// all", followed by the restarts that this calls for.
type RenewOptions struct {
	// Names are those of [Certificates], or [All], which is the default. A CA
	// that is named is extended: its key and its pin stay.
	Names []string
	// Due leaves alone what is not due.
	Due bool
	// Validity is how long the new certificates last, but for CAs. Zero means the
	// cluster's certificateValidityPeriod or, if that cannot be read, a year.
	Validity time.Duration
	// Before, NewKey and Now are those of [pki.RenewOptions].
	Before time.Duration
	NewKey bool
	Now    func() time.Time `json:"-"`
	// CAs take the place of those on the node, by names such as
	// [pki.ClusterCA]. This is how a key in a [crypto.Signer] is given.
	CAs map[string]*pki.CA `json:"-"`
	// Token is a bootstrap token, with which a worker whose certificate has
	// expired asks for a new one.
	Token token.Token
	// NoRestart only reports the programs that must restart. A later run restarts them.
	NoRestart bool
}

// Renew returns the plan that renews a node's certificates from the old ones,
// and restarts just the programs that would not notice. It needs no API server,
// so it also rescues a node whose certificates have expired: first the control
// planes, and then the workers, with a token or [SignKubeletRequest].
//
// For what the node cannot sign, it writes NAME.csr and ends with an
// [*UnsignedError]; the next run takes in NAME.signed. It ends with a
// [*cluster.WaitingError] if etcd has no quorum until other nodes are rescued.
//
// It may run between the runs of [Root]. After one of those that was killed among
// its writes, it fails with [rotation.ErrUnderWay].
func Renew(host cluster.Host, opts RenewOptions) cluster.Plan {
	// Each step reads the files anew, so that it can run alone.
	later := func(run func(*certSurvey, context.Context) error) func(context.Context, *cluster.Node) error {
		return func(ctx context.Context, n *cluster.Node) error {
			s, err := readCertificates(ctx, n, opts)
			if err != nil {
				return err
			}
			return run(s, ctx)
		}
	}
	return cluster.NewPlan("certs", host,
		cluster.Step{Name: "renew", Run: func(ctx context.Context, n *cluster.Node) error { return renewFiles(ctx, n, opts, true) }},
		cluster.Step{Name: "restart", After: []string{"renew"}, Run: func(ctx context.Context, n *cluster.Node) error {
			return restartRenewed(ctx, n, opts)
		}},
		cluster.Step{Name: "cluster-info", After: []string{"restart"}, Run: later((*certSurvey).publishCA)},
		cluster.Step{Name: "signing-requests", After: []string{"cluster-info"}, Run: later((*certSurvey).unsigned)},
	)
}

// RenewNode is the first step of [Renew], for use inside a step of another
// flow. It returns the programs that now owe a restart, which the node
// remembers. It restarts nothing and writes no CSR: a certificate that is due
// and that the node cannot sign gives a warning. So that a flow can give every
// node the same names, one that this node has no certificate for is no error.
func RenewNode(ctx context.Context, n *cluster.Node, opts RenewOptions) ([]staticpod.Component, error) {
	if err := renewFiles(ctx, n, opts, false); err != nil {
		return nil, err
	}
	return restart.Owed(ctx, n)
}

// rotationAtRest returns the node's journal. It refuses files that a killed
// rotation has half replaced, which no program should be restarted with.
func rotationAtRest(ctx context.Context, n *cluster.Node) (journal, error) {
	j, err := readJournal(ctx, n)
	if err == nil && len(j.Writes) > 0 {
		err = fmt.Errorf(`%w, and was cut short on this node: run "rotate" again first, which needs no API server to finish its writes`, rotation.ErrUnderWay)
	}
	return j, err
}

func (r *renewal) checkOptions() error {
	if r.opts.Validity < 0 || r.opts.Before < 0 {
		return fmt.Errorf("%w: a period is negative", pki.ErrInvalid)
	}
	known := []string{All}
	for _, c := range r.certs {
		known = append(known, c.Name)
	}
	for _, name := range r.opts.Names {
		if !slices.Contains(known, name) && (r.byRequest || !slices.Contains(r.lacks, name)) {
			return fmt.Errorf("%w %.100q: this node has %s", ErrUnknownCertificate, name, strings.Join(known, ", "))
		}
	}
	return nil
}

func (s *certSurvey) named(c *nodeCert) bool { return slices.Contains(s.opts.Names, c.Name) }

// chosen reports whether the options cover a certificate, due or not.
func (s *certSurvey) chosen(c *nodeCert) bool {
	return s.named(c) || !c.IsCA && (len(s.opts.Names) == 0 || slices.Contains(s.opts.Names, All))
}

// wanted reports whether a certificate is to be renewed now.
func (s *certSurvey) wanted(c *nodeCert) bool {
	return s.chosen(c) && (c.Due != "" || c.Err != nil || !s.opts.Due && (s.named(c) || !c.onlyIfDue))
}

func restartRenewed(ctx context.Context, n *cluster.Node, opts RenewOptions) error {
	owed, err := restart.Owed(ctx, n)
	if err != nil || len(owed) == 0 {
		return err
	}
	names := make([]string, len(owed))
	for i, program := range owed {
		names[i] = string(program)
	}
	if opts.NoRestart {
		n.Warn("these use their old certificates until they restart: %s", strings.Join(names, ", "))
		return nil
	}
	n.Progress("these must restart: %s", strings.Join(names, ", "))
	// A rotation that was killed may have left the controller manager a bundle to sign with.
	j, err := rotationAtRest(ctx, n)
	if err == nil && len(j.Keys) > 0 && slices.Contains(owed, staticpod.ControllerManager) {
		err = alignSigner(ctx, n)
	}
	if err != nil {
		return err
	}
	// An etcd that has loaded an expired CA cannot even be asked whether it may restart.
	if slices.Contains(owed, staticpod.Etcd) && slices.Contains(opts.Names, certName(pki.EtcdCA)) && !hasQuorum(ctx, n) {
		return restart.Settle(ctx, n, restart.IgnoreQuorum)
	}
	var checks []wait.Condition
	if etcd, _ := readManifest(ctx, n, staticpod.Etcd); etcd != nil && slices.Contains(owed, staticpod.APIServer) {
		checks = append(checks, keepsQuorum(n, etcd))
	}
	return wait.Race(ctx, func(ctx context.Context) error { return restart.Settle(ctx, n) }, checks...)
}

func hasQuorum(ctx context.Context, n *cluster.Node) bool {
	client, err := n.Etcd(ctx)
	if err != nil {
		return false
	}
	health, err := client.Health(ctx)
	return err == nil && health.Quorum
}

// keepsQuorum ends the wait for an API server that cannot come up, because the
// other members of etcd are still to be rescued. It goes by etcd's probe: a
// member that has started without a quorum answers no client, and so names no peer.
func keepsQuorum(n *cluster.Node, etcd *corev1.Pod) wait.Condition {
	ready, since := wait.ComponentReady(etcd, wait.Options{Dial: n.Host.Dial}), time.Now()
	return func(ctx context.Context) error {
		// One that takes no connection is starting, or has another fault.
		err := ready(ctx)
		if failure, ok := errors.AsType[*net.OpError](err); err == nil || errors.Is(err, wait.ErrNoProbe) || ok && failure.Op == "dial" {
			since = time.Now()
		}
		if time.Since(since) < restart.QuorumPatience {
			return nil
		}
		return &cluster.WaitingError{Reason: "to be renewed or to come back, as etcd has no quorum"}
	}
}
