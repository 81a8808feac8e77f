package cluster_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

type failingDir struct {
	store.Dir
	before *func() error
	// written is the kubelet's watch on its manifests.
	written func(ctx context.Context, name string) error
}

func (d failingDir) change(do func() error) error {
	if before := *d.before; before != nil {
		if err := before(); err != nil {
			return err
		}
	}
	return do()
}

func (d failingDir) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	if err := d.change(func() error { return d.Dir.Write(ctx, name, data, mode) }); err != nil {
		return err
	}
	return d.written(context.WithoutCancel(ctx), name)
}

func (d failingDir) Create(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	return d.change(func() error { return d.Dir.Create(ctx, name, data, mode) })
}

func (d failingDir) Link(ctx context.Context, name, target string) error {
	return d.change(func() error { return d.Dir.Link(ctx, name, target) })
}

func (d failingDir) Remove(ctx context.Context, name string) error {
	return d.change(func() error { return d.Dir.Remove(ctx, name) })
}

func (n *node) Lock(ctx context.Context, waiting func()) (func(), error) {
	if len(n.lock) > 0 {
		waiting()
	}
	select {
	case n.lock <- struct{}{}:
		return func() { <-n.lock }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (n *node) MakePrivateDir(_ context.Context, dir string) error {
	return os.MkdirAll(n.files.Locate(dir), 0o700)
}

func (n *node) Resolve(_ context.Context, name string) (string, error) {
	resolved, err := filepath.EvalSymlinks(n.files.Locate(name))
	return filepath.ToSlash(strings.TrimPrefix(resolved, string(n.files))), err
}

func (n *node) Mounts(context.Context) ([]string, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.mounts), nil
}

// Unmount moves what was mounted to /volumes, where no reset may reach it.
func (n *node) Unmount(ctx context.Context, dir string, _ []string) error {
	if dir == n.busy {
		return &os.PathError{Op: "unmount", Path: dir, Err: syscall.EBUSY}
	}
	return n.act(ctx, "unmount "+dir, func() {
		n.mounts = slices.DeleteFunc(n.mounts, func(mount string) bool { return mount == dir })
		check(os.MkdirAll(n.files.Locate("/volumes"), 0o700))
		check(os.Rename(n.files.Locate(dir), n.files.Locate("/volumes/"+filepath.Base(dir))))
	})
}

func (n *node) RemoveAll(_ context.Context, dir string) error {
	return os.RemoveAll(n.files.Locate(dir))
}

func (n *node) Rename(_ context.Context, from, to string) error {
	return os.Rename(n.files.Locate(from), n.files.Locate(to))
}

func (n *node) Open(_ context.Context, file string) (io.ReadCloser, error) {
	return os.Open(n.files.Locate(file))
}

func (n *node) WriteFrom(ctx context.Context, file string, write func(io.Writer) error) error {
	return cluster.LocalHost().Disk.WriteFrom(ctx, n.files.Locate(file), write)
}

func (*node) Status(context.Context) (cri.Status, error) {
	return cri.Status{Name: "containerd", Ready: true, CgroupDriver: cri.CgroupSystemd, TellsKubelet: true}, nil
}

func (n *node) HasImage(_ context.Context, image string) (bool, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Contains(n.images, image), nil
}

func (n *node) PullImage(ctx context.Context, image string) error {
	return n.act(ctx, "pull "+image, func() { n.images = append(n.images, image) })
}

func (n *node) Pods(_ context.Context, namespace string) ([]cri.Pod, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(n.pods), func(pod cri.Pod) bool { return namespace != "" && pod.Namespace != namespace }), nil
}

func (*node) StopPod(context.Context, string) error { return nil }

func (*node) StopContainer(context.Context, string, time.Duration) error { return nil }

func (*node) RemoveContainer(context.Context, string) error { return nil }

func (n *node) RemovePod(ctx context.Context, id string) error {
	return n.act(ctx, "remove pod "+id, func() {
		n.pods = slices.DeleteFunc(n.pods, func(pod cri.Pod) bool { return pod.ID == id })
	})
}

// fakeEtcd is a membership and no more. Package etcd tests its client on real members.
type fakeEtcd struct {
	mu      sync.Mutex
	members []etcd.Member
	// noQuorum refuses removals, and stillborn keeps learners from starting.
	noQuorum, stillborn bool
	// down names the members that do not answer, until they start again.
	down []string
}

func (e *fakeEtcd) index(peerURL string) int {
	return slices.IndexFunc(e.members, func(m etcd.Member) bool { return m.HasPeerURL(peerURL) })
}

func (e *fakeEtcd) started(n *node) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.members) == 0 {
		e.members = []etcd.Member{{PeerURLs: []string{etcd.PeerURL(n.address)}}}
	}
	if i := e.index(etcd.PeerURL(n.address)); i >= 0 {
		e.members[i].Name, e.members[i].ClientURLs = n.name, []string{"https://" + n.address.String() + ":2379"}
		e.down = slices.DeleteFunc(e.down, func(name string) bool { return name == n.name })
	}
}

// roster names the members, and marks those with no vote.
func (e *fakeEtcd) roster() (names []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, member := range e.members {
		if member.Learner {
			member.Name += " (learner)"
		}
		names = append(names, member.Name)
	}
	return names
}

type etcdClient struct {
	*fakeEtcd
	from *node
}

func memberChange(peerURL string, action store.Action) store.Change {
	return store.Change{Name: "etcd member " + peerURL, Action: action}
}

func (c etcdClient) Members(ctx context.Context) ([]etcd.Member, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.members), ctx.Err()
}

func (c etcdClient) Health(ctx context.Context) (etcd.Health, error) {
	members, err := c.Members(ctx)
	health := etcd.Health{Quorum: !c.noQuorum}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, member := range members {
		state := etcd.MemberHealth{Member: member, Reachable: !slices.Contains(c.down, member.Name)}
		if !state.Reachable {
			state.Err = syscall.ECONNREFUSED
		}
		health.Members = append(health.Members, state)
	}
	return health, err
}

func (etcdClient) Snapshot(context.Context, io.Writer) (etcd.Snapshot, error) {
	return etcd.Snapshot{}, errors.ErrUnsupported
}

func (c etcdClient) AddLearner(ctx context.Context, name, peerURL string) (peers []staticpod.Peer, _ store.Change, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	action := store.Unchanged
	if c.index(peerURL) < 0 {
		c.members, action = append(c.members, etcd.Member{PeerURLs: []string{peerURL}, Learner: true}), store.Created
	}
	for _, member := range c.members {
		if member.HasPeerURL(peerURL) {
			member.Name = name
		}
		if member.Name != "" {
			peers = append(peers, staticpod.Peer{Name: member.Name, URL: member.PeerURLs[0]})
		}
	}
	return peers, memberChange(peerURL, action), ctx.Err()
}

func (c etcdClient) Promote(ctx context.Context, peerURL string) (store.Change, error) {
	if c.stillborn {
		return store.Change{}, etcd.ErrNeverStarted
	}
	if err := errors.Join(ctx.Err(), c.from.startEtcd(context.WithoutCancel(ctx))); err != nil {
		return store.Change{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch i := c.index(peerURL); {
	case i < 0:
		return store.Change{}, etcd.ErrNotMember
	case !c.members[i].Started():
		return store.Change{}, etcd.ErrNeverStarted
	case c.members[i].Learner:
		c.members[i].Learner = false
		return memberChange(peerURL, store.Updated), nil
	}
	return memberChange(peerURL, store.Unchanged), nil
}

func (c etcdClient) Remove(ctx context.Context, peerURL string) (store.Change, error) {
	health, err := c.Health(ctx)
	if err == nil {
		err = health.CheckRemove(peerURL)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := c.index(peerURL); err == nil && i >= 0 {
		c.members = slices.Delete(c.members, i, i+1)
		return memberChange(peerURL, store.Deleted), nil
	}
	return memberChange(peerURL, store.Unchanged), err
}

func (etcdClient) HandOver(context.Context, string) error { return nil }
