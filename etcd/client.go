// Package etcd changes the membership of an etcd cluster without endangering it.
//
// A control plane joins in three steps, and leaves in one:
//
//	peers, _, err := client.AddLearner(ctx, "cp-2", peerURL) // a member with no vote
//	// start etcd with peers as its --initial-cluster
//	_, err = client.Promote(ctx, peerURL)                    // a vote, once it has caught up
//
//	_, err = client.Remove(ctx, peerURL)
//
// Members are known by peer URL, in any spelling, because a member has no name
// until it has started. Each call looks at the cluster before every change
// that it makes, so it is safe to repeat after a crash or a lost reply, and
// several nodes may join at once. None gives a vote to a member that does not
// answer, or takes one that the quorum needs.
//
// [Connect] takes its credentials from the cluster's PKI, and [Endpoints] finds
// the addresses. [Client.Health] works even where the quorum is lost, and so
// does [Client.Snapshot]. [Restore] has etcd's own tool make a new cluster of one.
package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

const (
	// DefaultStartTimeout is the default of [Options].StartTimeout.
	DefaultStartTimeout = 2 * time.Minute
	// DefaultStuckAfter is the default of [Options].StuckAfter. It leaves the
	// node that added a learner the time to take it back.
	DefaultStuckAfter = DefaultStartTimeout + 15*time.Second
	// DefaultJoinTimeout bounds [Client.AddLearner] and [Client.Promote] if their
	// context has no deadline. For other calls the bound is two minutes.
	DefaultJoinTimeout = 10 * time.Minute
)

// Options says how to reach a cluster, and how patient to be with its learners.
type Options struct {
	// Endpoints are client URLs. One that works is enough: the others are
	// learned from the cluster. The default is https://127.0.0.1:2379.
	Endpoints []string
	// Dial opens every connection. Proxy variables are never read.
	Dial endpoint.Dialer
	// CAFile, CertFile and KeyFile are names in the store, for an external etcd.
	// The defaults are etcd/ca.crt and the etcd/healthcheck-client pair.
	CAFile, CertFile, KeyFile string

	// StartTimeout is how long [Client.Promote] waits for a learner to start.
	// Keep it shorter than the deadline of that call.
	StartTimeout time.Duration
	// StuckAfter is how long [Client.AddLearner] waits behind another node's
	// learner that makes no progress.
	StuckAfter time.Duration
	// EvictStuckLearner has [Client.AddLearner] remove such a learner and go on.
	EvictStuckLearner bool

	// OnWait is told why a call has to wait, whenever the reason changes.
	OnWait func(reason error)
}

// Client talks to one etcd cluster. It is safe for concurrent use.
type Client struct {
	opts        Options
	credentials credentials.TransportCredentials
	scheme      string
	seeds       []endpoint.Endpoint

	mu        sync.Mutex
	clusterID uint64
	learned   []endpoint.Endpoint
	conns     map[endpoint.Endpoint]*grpc.ClientConn // nil once closed
}

// Connect returns a client with the credentials in files, the store of
// /etc/kubernetes/pki. A nil store is for an etcd that serves plain HTTP.
// Connections are opened as calls need them.
func Connect(ctx context.Context, files store.Store, opts Options) (*Client, error) {
	c := &Client{opts: opts, scheme: "http", credentials: insecure.NewCredentials(),
		conns: map[endpoint.Endpoint]*grpc.ClientConn{}}
	if files != nil {
		config, err := loadTLS(ctx, files, opts)
		if err != nil {
			return nil, fmt.Errorf("load the etcd client's credentials: %w", err)
		}
		c.scheme, c.credentials = "https", credentials.NewTLS(config)
	}
	if len(opts.Endpoints) == 0 {
		opts.Endpoints = []string{"127.0.0.1"}
	}
	for _, url := range opts.Endpoints {
		at, err := parseURL(url, c.scheme, endpoint.EtcdClientPort)
		if err != nil {
			return nil, fmt.Errorf("etcd endpoint: %w", err)
		}
		if at.scheme != c.scheme {
			return nil, fmt.Errorf("etcd endpoint %s: %w: https takes a store with credentials, and http takes none", at, endpoint.ErrInvalid)
		}
		if !slices.Contains(c.seeds, at.Endpoint) {
			c.seeds = append(c.seeds, at.Endpoint)
		}
	}
	return c, nil
}

// Close ends the client's connections. Calls then fail with [ErrClosed].
func (c *Client) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, conn := range c.conns {
		errs = append(errs, conn.Close())
	}
	c.conns = nil
	return errors.Join(errs...)
}

func loadTLS(ctx context.Context, files store.Store, opts Options) (*tls.Config, error) {
	names := [...]string{
		cmp.Or(opts.CAFile, pki.CertFile(pki.EtcdCA)),
		cmp.Or(opts.CertFile, pki.CertFile(pki.EtcdHealthcheckClient)),
		cmp.Or(opts.KeyFile, pki.KeyFile(pki.EtcdHealthcheckClient)),
	}
	var pems [len(names)][]byte
	for i, name := range names {
		data, err := files.Read(ctx, name)
		if err != nil {
			return nil, err
		}
		if pems[i], err = pki.Normalize(data); err != nil {
			return nil, fmt.Errorf("%s: %w", store.Locate(files, name), err)
		}
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pems[0]) {
		return nil, fmt.Errorf("%s holds no certificate", store.Locate(files, names[0]))
	}
	pair, err := tls.X509KeyPair(pems[1], pems[2])
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", store.Locate(files, names[1]), store.Locate(files, names[2]), err)
	}
	// Behind a function, the key is out of the reach of fmt.
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }}, nil
}
