package repair_test

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/repair"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

const (
	etcdManifest = staticpod.DefaultManifestsDir + "/etcd.yaml"
	etcdDatabase = "/var/lib/etcd/member/snap/db"
)

// etcdSurvivor is a folder that plays the last of three members. The lab's
// tests run the real etcd and etcdutl; this one can die at any change.
type etcdSurvivor struct {
	store.Dir
	cluster.Disk
	cri.Runtime
	kubelet.ServiceManager

	t       *testing.T
	probes  *httptest.Server
	running bool
	quorum  bool
	// changesLeft counts down to the kill.
	changesLeft int
	kill        context.CancelFunc
	afterRename func()
	etcdutlErr  error
	// images, if set, has the restore run in a pod.
	images *etcdImages
}

func newEtcdSurvivor(t *testing.T) *etcdSurvivor {
	s := &etcdSurvivor{Dir: store.Dir(t.TempDir()), t: t, running: true, changesLeft: -1}
	s.probes = httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(s.probes.Close)
	pods, err := staticpod.Build(staticpod.Options{NodeName: "cp", Address: netip.MustParseAddr("192.0.2.1")}, staticpod.Etcd)
	require.NoError(t, err)
	_, err = staticpod.Ensure(t.Context(), store.Sub(s.Dir, staticpod.DefaultManifestsDir), pods...)
	require.NoError(t, err)
	config, err := kubelet.NewConfig(kubelet.ConfigOptions{})
	require.NoError(t, err)
	_, err = kubelet.Ensure(t.Context(), s.Dir, config, kubelet.NodeOptions{Name: "cp"})
	require.NoError(t, err)

	database := make([]byte, 512)
	binary.LittleEndian.PutUint32(database[16:], 0xED0CDAED)
	sum := sha256.Sum256(database)
	for name, data := range map[string][]byte{etcdDatabase: []byte("old"), "/backup.db": slices.Concat(database, sum[:]), "/cut.db": database[:400]} {
		require.NoError(t, s.Dir.Write(t.Context(), name, data, store.Private))
	}
	return s
}

func (s *etcdSurvivor) restore(opts repair.RestoreOptions) cluster.Plan {
	host := cluster.LocalHost()
	host.Files, host.Disk, host.Services, host.Run = s, s, s, s.etcdutl
	host.Hostname = func() (string, error) { return "cp", nil }
	host.Tail = func(context.Context, string, int64) ([]byte, error) { return nil, fs.ErrNotExist }
	host.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", s.probes.Listener.Addr().String())
	}
	host.ConnectRuntime = func(string, endpoint.Dialer) (cri.Runtime, error) { return s, nil }
	host.ConnectEtcd = func(context.Context, store.Store, etcd.Options) (cluster.Etcd, error) {
		return etcdOfSurvivor{s: s}, nil
	}
	if s.images != nil {
		host.Tail = s.images.tail
		host.ConnectRuntime = func(string, endpoint.Dialer) (cri.Runtime, error) { return s.images, nil }
	} else {
		opts.Etcdutl = cmp.Or(opts.Etcdutl, "etcdutl")
	}
	return repair.RestoreEtcd(host, opts)
}

func (s *etcdSurvivor) change(do func() error) error {
	if s.changesLeft == 0 {
		s.kill()
		return context.Canceled
	}
	s.changesLeft--
	return do()
}

func (s *etcdSurvivor) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	return s.change(func() error { return s.Dir.Write(ctx, name, data, mode) })
}

func (s *etcdSurvivor) Remove(ctx context.Context, name string) error {
	return s.change(func() error { return s.Dir.Remove(ctx, name) })
}

func (s *etcdSurvivor) RemoveAll(_ context.Context, dir string) error {
	return s.change(func() error { return os.RemoveAll(s.Locate(dir)) })
}

func (s *etcdSurvivor) Rename(_ context.Context, from, to string) error {
	assert.False(s.t, s.running, "the kubelet runs while the data moves")
	assert.NoFileExists(s.t, s.Locate(etcdManifest), "a reboot would start etcd")
	if s.afterRename != nil {
		defer s.afterRename()
	}
	return s.change(func() error { return os.Rename(s.Locate(from), s.Locate(to)) })
}

func (s *etcdSurvivor) Open(_ context.Context, file string) (io.ReadCloser, error) {
	return os.Open(s.Locate(file))
}

func (s *etcdSurvivor) Start(context.Context, string) error {
	return s.change(func() error { s.running = true; return nil })
}

func (s *etcdSurvivor) Stop(context.Context, string) error {
	return s.change(func() error { s.running = false; return nil })
}

func (s *etcdSurvivor) Active(context.Context, string) (bool, error)  { return s.running, nil }
func (*etcdSurvivor) Lock(context.Context, func()) (func(), error)    { return func() {}, nil }
func (*etcdSurvivor) MakePrivateDir(context.Context, string) error    { return nil }
func (*etcdSurvivor) Pods(context.Context, string) ([]cri.Pod, error) { return nil, nil }
func (*etcdSurvivor) HasImage(context.Context, string) (bool, error)  { return true, nil }
func (*etcdSurvivor) Status(context.Context) (cri.Status, error)      { return cri.Status{Ready: true}, nil }

func (s *etcdSurvivor) etcdutl(ctx context.Context, program string, args ...string) ([]byte, error) {
	if program == "true" || program == "etcdutl" && slices.Contains(args, "--help") {
		return nil, nil
	}
	if program != "etcdutl" || s.etcdutlErr != nil {
		return []byte("its last words"), errors.Join(errors.New("exit status 1"), s.etcdutlErr)
	}
	target := strings.TrimPrefix(args[3], "--data-dir=")
	assert.NoDirExists(s.t, s.Locate(target))
	return nil, s.Write(ctx, target+"/member/snap/db", []byte("new"), store.Private)
}

type etcdOfSurvivor struct {
	cluster.Etcd
	s *etcdSurvivor
}

func (e etcdOfSurvivor) Health(context.Context) (etcd.Health, error) {
	s := e.s
	member := func(name, address string) etcd.MemberHealth {
		return etcd.MemberHealth{Member: etcd.Member{Name: name, PeerURLs: []string{"https://" + address + ":2380"}}}
	}
	members := []etcd.MemberHealth{member("cp", "192.0.2.1"), member("b", "192.0.2.2"), member("c", "192.0.2.3")}
	if data, _ := os.ReadFile(s.Locate(etcdDatabase)); string(data) == "new" {
		return etcd.Health{Quorum: s.running, Members: members[:1]}, nil
	}
	return etcd.Health{Quorum: s.quorum, Members: members}, nil
}

// assertRunsOn checks the live database, and then those that are moved aside.
func (s *etcdSurvivor) assertRunsOn(want ...string) {
	s.t.Helper()
	files, err := filepath.Glob(s.Locate("/var/lib/etcd/*"))
	require.NoError(s.t, err)
	var got []string
	for _, dir := range files {
		data, _ := os.ReadFile(filepath.Join(dir, "snap", "db"))
		got = append(got, string(data))
	}
	assert.Equal(s.t, want, got)
	manifests, err := s.List(s.t.Context(), staticpod.DefaultManifestsDir)
	require.NoError(s.t, err)
	assert.Equal(s.t, []string{"etcd.yaml"}, manifests)
	assert.True(s.t, s.running)
}

func TestARestoreThatIsKilledAtAnyChangeIsFinishedByTheNext(t *testing.T) {
	t.Parallel()
	for name, survivor := range map[string]func(*testing.T) *etcdSurvivor{
		"with a tool on the node": newEtcdSurvivor,
		"with a tool in a pod":    func(t *testing.T) *etcdSurvivor { return survivorWith(t, etcd35) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			killAtEachChange(t, survivor)
		})
	}
}

func killAtEachChange(t *testing.T, survivor func(*testing.T) *etcdSurvivor) {
	whole := survivor(t)
	_, err := whole.restore(repair.RestoreOptions{SurvivingData: true}).Run(t.Context())
	require.NoError(t, err)

	// Each run sits out an election, so they all go at once.
	var runs sync.WaitGroup
	for changes := range -1 - whole.changesLeft {
		for _, opts := range []repair.RestoreOptions{{Snapshot: "/backup.db"}, {SurvivingData: true}} {
			s := survivor(t)
			runs.Go(func() {
				var ctx context.Context
				ctx, s.kill = context.WithCancel(t.Context())
				s.changesLeft = changes
				_, err := s.restore(opts).Run(ctx)
				assert.ErrorIs(t, err, context.Canceled)
				s.changesLeft = -1
				for range 2 {
					_, err = s.restore(opts).Run(t.Context())
					assert.NoError(t, err, "killed after %d changes", changes)
				}
			})
			defer s.assertRunsOn("new", "old")
		}
	}
	runs.Wait()
}

func TestARestoreThatIsRefusedOrDryTouchesNothing(t *testing.T) {
	t.Parallel()
	s := newEtcdSurvivor(t)
	_, err := s.restore(repair.RestoreOptions{Snapshot: "/cut.db"}).Run(t.Context())
	require.ErrorIs(t, err, etcd.ErrBadSnapshot)
	_, err = s.restore(repair.RestoreOptions{}).Run(t.Context())
	require.ErrorContains(t, err, "either")
	result, err := s.restore(repair.RestoreOptions{Snapshot: "/backup.db"}).DryRun().Run(t.Context())
	require.NoError(t, err)
	assert.Contains(t, result.DryRun.Actions, "move /var/lib/etcd/restoring/member to /var/lib/etcd/member")
	s.quorum = true
	_, err = s.restore(repair.RestoreOptions{Snapshot: "/backup.db"}).Run(t.Context())
	require.ErrorIs(t, err, repair.ErrEtcdHasQuorum)
	assert.Equal(t, -1, s.changesLeft)
}

func TestTheOldDataIsUsedAgainIfEtcdutlFails(t *testing.T) {
	t.Parallel()
	s := newEtcdSurvivor(t)
	plan := s.restore(repair.RestoreOptions{Snapshot: "/backup.db"})
	s.etcdutlErr = errors.New("no space left")
	_, err := plan.Run(t.Context())
	require.ErrorContains(t, err, "its last words")
	s.assertRunsOn("old")

	s.etcdutlErr = nil
	_, err = plan.Run(t.Context())
	require.NoError(t, err)
	_, err = s.restore(repair.RestoreOptions{Snapshot: "/backup.db", Again: true}).Run(t.Context())
	require.NoError(t, err)
	s.assertRunsOn("new", "old", "new")
}

func TestAnotherRestoreFindsTheDataThatAKilledOneMovedAside(t *testing.T) {
	t.Parallel()
	s := newEtcdSurvivor(t)
	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	s.kill, s.afterRename = kill, func() { s.changesLeft = 0 }
	_, err := s.restore(repair.RestoreOptions{Snapshot: "/backup.db"}).Run(ctx)
	require.ErrorIs(t, err, context.Canceled)
	require.NoFileExists(t, s.Locate(etcdDatabase))

	s.changesLeft, s.afterRename, s.etcdutlErr = -1, nil, errors.New("no space left")
	_, err = s.restore(repair.RestoreOptions{SurvivingData: true}).Run(t.Context())
	require.ErrorContains(t, err, "its last words")
	s.assertRunsOn("old")
}
