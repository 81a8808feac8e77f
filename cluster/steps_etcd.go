package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/controlplane"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

// ErrStaleEtcdData reports a joining node with the data of a member that the cluster does not have.
var ErrStaleEtcdData = errors.New("this node has etcd data and is no member of the cluster; reset it, or move the data away")

func (n *Node) connectEtcd(ctx context.Context, pki store.Store, opts etcd.Options) (Etcd, error) {
	opts.Dial = n.Host.Dial
	opts.OnWait = func(reason error) { n.waitingFor("waiting for the etcd member: " + reason.Error()) }
	client, err := n.Host.ConnectEtcd(ctx, pki, opts)
	if err != nil {
		return nil, err
	}
	n.closeLater(client)
	return client, nil
}

// startLearner ends once the node's member is about to get its vote, or has it.
func startLearner(evictStuckLearner bool) stepFunc {
	return func(ctx context.Context, n *Node) error {
		opts, err := n.podOptions(ctx)
		if err != nil {
			return err
		}
		member, err := n.plannedMember(ctx)
		if err != nil {
			return err
		}

		// A learner blocks every other join, so none is added for a kubelet that cannot start it.
		if err := n.waitForHealthyKubelet(ctx); err != nil {
			return err
		}
		client, err := n.reachEtcd(ctx, member, evictStuckLearner)
		if err != nil {
			return err
		}
		if err := n.remember(ctx, func(r *record) { r.Etcd = member }); err != nil {
			return err
		}
		var change store.Change
		opts.Etcd.InitialCluster, change, err = client.AddLearner(ctx, member.name, member.PeerURL)
		if err := n.didOne(change, err); err != nil {
			return err
		}
		n.learner = &learner{client, member}
		// Once etcd has data it ignores the initial cluster, and a new one would only restart it.
		if current, _ := n.manifest(ctx, staticpod.Etcd); current == nil || !n.hasEtcdData(ctx, member) {
			pods, err := staticpod.Build(opts, staticpod.Etcd)
			if err == nil {
				err = n.writeManifests(ctx, pods...)
			}
			if err != nil {
				return errors.Join(err, n.withdrawLearner(ctx, client, member))
			}
			if change.Action == store.Created && n.hurryLearner(ctx, pods[0]) {
				return nil
			}
		}
		return promoteLearner(ctx, n)
	}
}

// learner is a member that this run has yet to promote.
type learner struct {
	client Etcd
	member *etcdRecord
}

func promoteLearner(ctx context.Context, n *Node) error {
	l := n.learner
	if l == nil {
		return nil
	}
	n.learner = nil
	// A dry run promotes too, so this is no Node.Wait.
	err := wait.Race(ctx, func(ctx context.Context) error { return n.didOne(l.client.Promote(ctx, l.member.PeerURL)) }, n.watch)
	if err != nil && ctx.Err() == nil {
		return errors.Join(err, n.withdrawLearner(ctx, l.client, l.member))
	}
	return err
}

// evictAfter is how long a learner may idle when the caller asks for its
// eviction. A healthy one starts within seconds.
const evictAfter = 15 * time.Second

// reachEtcd connects to the cluster's members, and reconciles what they know of
// this node with what is on its disk, or refuses to go on.
func (n *Node) reachEtcd(ctx context.Context, member *etcdRecord, evictStuckLearner bool) (Etcd, error) {
	api, err := n.Client(ctx)
	if err != nil {
		return nil, err
	}
	// Unless asked to, a join leaves another's learner alone until that join's deadline has passed.
	opts := etcd.Options{EvictStuckLearner: true}
	if evictStuckLearner {
		opts.StuckAfter = evictAfter
	}
	client, members, err := n.findEtcd(ctx, api, member, opts)
	if err != nil {
		return nil, err
	}
	own, known := findMember(members, member.PeerURL)
	switch hasData := n.hasEtcdData(ctx, member); {
	case hasData && !known:
		return nil, fmt.Errorf("%s: %w", member.memberDir(), ErrStaleEtcdData)
	case !hasData && own.Started():
		ctx, cancel := context.WithTimeout(ctx, n.Config.Timeouts().EtcdAPICall)
		defer cancel()
		return client, n.replaceMember(ctx, client, member, own)
	}
	return client, nil
}

// findEtcd connects to the cluster's members, and notes in member where they are.
func (n *Node) findEtcd(ctx context.Context, api kubernetes.Interface, member *etcdRecord, opts etcd.Options) (client Etcd, members []etcd.Member, err error) {
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeouts().EtcdAPICall)
	defer cancel()
	n.waitingFor("looking for the etcd members")
	reach := func(ctx context.Context, find func(context.Context, kubernetes.Interface) ([]string, error)) (err error) {
		if member.Endpoints, err = find(ctx, api); err != nil {
			return err
		}
		opts.Endpoints = member.Endpoints
		if client, err = n.connectEtcd(ctx, n.PKI(), opts); err != nil {
			return err
		}
		members, err = client.Members(ctx)
		return err
	}
	// In a new cluster, etcd's mirror pods come many seconds after its API server.
	guessCtx, cancelGuess := context.WithTimeout(ctx, 2*time.Second)
	defer cancelGuess()
	if err = reach(guessCtx, besideAPIServers); err != nil {
		err = reach(ctx, etcd.Endpoints)
	}
	return client, members, err
}

// besideAPIServers returns where stacked etcd members usually are.
func besideAPIServers(ctx context.Context, client kubernetes.Interface) (urls []string, err error) {
	servers, err := controlplane.Advertised(ctx, client)
	if err != nil {
		return nil, err
	}
	for _, server := range servers {
		urls = append(urls, endpoint.New(server.Host(), endpoint.EtcdClientPort).URL())
	}
	if len(urls) == 0 {
		return nil, etcd.ErrNoEndpoints
	}
	return urls, nil
}

func findMember(members []etcd.Member, peerURL string) (etcd.Member, bool) {
	i := slices.IndexFunc(members, func(m etcd.Member) bool { return m.HasPeerURL(peerURL) })
	if i < 0 {
		return etcd.Member{}, false
	}
	return members[i], true
}

// withdrawLearner takes back a learner that never started, so that it blocks
// no other node, and with it the manifest that names it.
func (n *Node) withdrawLearner(ctx context.Context, client Etcd, member *etcdRecord) error {
	members, err := client.Members(ctx)
	if own, _ := findMember(members, member.PeerURL); err != nil || own.Started() || n.hasEtcdData(ctx, member) {
		return err
	}
	if err := n.didOne(client.Remove(ctx, member.PeerURL)); err != nil {
		return err
	}
	return n.removeFiles(ctx, staticpod.DefaultManifestsDir, staticpod.Etcd.FileName())
}
