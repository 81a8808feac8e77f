package repair

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// etcdElection outlasts an election, which looks like a lost quorum.
const etcdElection = 3 * time.Second

// lookForQuorum returns the zero Health if no member answers. This node's
// member may be the only one that is down, so it asks wherever another may be.
func (r *etcdRestore) lookForQuorum(ctx context.Context) (etcd.Health, error) {
	health, err := r.healthAt(ctx, slices.Concat(r.member.Endpoints, r.firstPeers()))
	if err != nil || len(health.Members) > 0 {
		return health, err
	}
	if advertised := r.advertised(ctx); len(advertised) > 0 {
		return r.healthAt(ctx, advertised)
	}
	return health, ctx.Err()
}

func (r *etcdRestore) healthAt(ctx context.Context, endpoints []string) (health etcd.Health, err error) {
	client, err := r.Host.ConnectEtcd(ctx, store.Sub(r.Host.Files, r.member.PKIDir), etcd.Options{Endpoints: endpoints, Dial: r.Host.Dial})
	if err != nil {
		return health, err
	}
	defer etcdClose(client)
	start := time.Now()
	err = retry.Do(ctx, func(ctx context.Context) (err error) {
		patient := time.Since(start) < etcdElection
		switch health, err = client.Health(ctx); {
		case err != nil && (retry.Over(ctx) || errors.Is(err, etcd.ErrUntrusted)):
			return retry.Stop(err) // a member that refuses our certificate may be working
		case !health.Quorum && patient:
			return retry.Again(errors.New("etcd has no quorum"))
		}
		return nil
	})
	return health, err
}

// firstPeers returns where the members were when this one joined.
func (r *etcdRestore) firstPeers() (endpoints []string) {
	peers, _ := staticpod.ArgsOf(r.pod).Get("initial-cluster")
	for peer := range strings.SplitSeq(peers, ",") {
		_, peerURL, _ := strings.Cut(peer, "=")
		if parsed, err := url.Parse(peerURL); err == nil && peerURL != r.member.PeerURL {
			if at, err := endpoint.ParseDefault(parsed.Hostname(), endpoint.EtcdClientPort); err == nil {
				endpoints = append(endpoints, at.URL())
			}
		}
	}
	return endpoints
}

// advertised asks the control-plane endpoint for the members, if it answers.
// The node's own client would ask the API server beside the member that is down.
func (r *etcdRestore) advertised(ctx context.Context) []string {
	admin, err := kubeconfig.Load(ctx, r.Host.Files, kubeconfig.DefaultDir+"/"+kubeconfig.AdminFile)
	if err != nil {
		return nil
	}
	config, err := admin.REST()
	if err != nil {
		return nil
	}
	if config.Dial, config.Proxy = r.Host.Dial, r.Host.Proxy; config.Proxy == nil {
		config.Proxy = http.ProxyURL(nil) // client-go would otherwise read the environment
	}
	client, err := r.Host.ConnectAPI(ctx, config)
	if err != nil {
		return nil
	}
	defer etcdClose(client)
	ctx, cancel := context.WithTimeout(ctx, etcdElection)
	defer cancel()
	endpoints, _ := etcd.Endpoints(ctx, client)
	return endpoints
}

func etcdClose(client any) {
	if closer, ok := client.(io.Closer); ok {
		_ = closer.Close() // nothing is left to send
	}
}
