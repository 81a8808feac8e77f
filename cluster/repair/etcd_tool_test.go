package repair_test

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/cluster/repair"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// etcdImage says, for each program in an image, whether it takes its arguments.
type etcdImage map[string]bool

var (
	etcd35  = etcdImage{"etcd": true, "etcdctl": true}
	etcd364 = etcdImage{"etcd": true, "etcdctl": false}
	etcd365 = etcdImage{"etcd": true, "etcdctl": false, "etcdutl": true}

	memberImage = release.Images{}.Etcd()
	fromBackup  = repair.RestoreOptions{Snapshot: "/backup.db"}
)

const etcdJournal = "/var/lib/kubelet/kubeboot-restore.json"

// etcdImages plays the kubelet and the runtime of a survivor, for the restore's own pods.
type etcdImages struct {
	*etcdSurvivor
	onNode, inRegistry map[string]etcdImage
	// crio makes no container for a missing program. containerd makes one that fails.
	crio    bool
	onCheck func()

	mu       sync.Mutex
	pods     map[string]cri.Pod
	restored string
}

func survivorWith(t *testing.T, image etcdImage) *etcdSurvivor {
	s := newEtcdSurvivor(t)
	s.images = &etcdImages{etcdSurvivor: s, onNode: map[string]etcdImage{memberImage: image}, pods: map[string]cri.Pod{}, onCheck: func() {}}
	return s
}

func (i *etcdImages) HasImage(_ context.Context, image string) (bool, error) {
	return i.onNode[image] != nil, nil
}

func (i *etcdImages) PullImage(_ context.Context, image string) error {
	if i.onNode[image] = i.inRegistry[image]; i.onNode[image] == nil {
		return errors.New("manifest unknown")
	}
	return nil
}

// tail returns the log of an etcdctl that cannot restore: its error comes first.
func (*etcdImages) tail(_ context.Context, file string, size int64) ([]byte, error) {
	if file != "/etcdctl.log" {
		return nil, os.ErrNotExist
	}
	log := []byte("2026-01-02T10:00:00Z stderr F Error: unknown flag: --data-dir\n" + strings.Repeat("2026-01-02T10:00:00Z stderr F Usage, at length\n", 200))
	return log[max(0, int64(len(log))-size):], nil
}

func (*etcdImages) StopPod(context.Context, string) error { return nil }

func (i *etcdImages) RemovePod(_ context.Context, id string) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	delete(i.pods, id)
	return nil
}

func (i *etcdImages) Pods(ctx context.Context, _ string) ([]cri.Pod, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	files, _ := filepath.Glob(i.Locate(staticpod.DefaultManifestsDir + "/etcd-*.yaml"))
	for _, file := range files {
		var pod corev1.Pod
		data, _ := os.ReadFile(file)
		if yaml.Unmarshal(data, &pod) == nil && i.pods[pod.Name].ID == "" && i.running {
			i.pods[pod.Name] = i.run(ctx, pod)
		}
	}
	return slices.Collect(maps.Values(i.pods)), nil
}

func (i *etcdImages) run(ctx context.Context, pod corev1.Pod) cri.Pod {
	sandbox := cri.Pod{ID: pod.Name, Name: pod.Name + "-cp"}
	for _, c := range pod.Spec.Containers {
		run := cri.Container{Name: c.Name, State: cri.Exited}
		switch works, there := i.onNode[c.Image][c.Command[0]]; {
		case !there && i.crio:
			continue
		case !there:
			run.ExitCode, run.Message = 128, "executable file not found in $PATH"
		case !works:
			run.ExitCode, run.LogPath = 1, "/etcdctl.log"
		case pod.Name == etcd.RestorePodName:
			i.restored = c.Command[0] + " from " + c.Image
			_ = i.Dir.Write(ctx, "/var/lib/etcd/restoring/member/snap/db", []byte("new"), store.Private)
		}
		sandbox.Containers = append(sandbox.Containers, run)
	}
	if pod.Name != etcd.RestorePodName {
		assert.Empty(i.t, pod.Spec.Volumes, "the check can reach no data")
		i.onCheck()
	}
	return sandbox
}

func TestARestoreUsesTheToolThatTheImageHas(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		image etcdImage
		crio  bool
		want  string
	}{
		"only etcdctl":           {etcd35, false, "etcdctl"},
		"only etcdctl, on CRI-O": {etcd35, true, "etcdctl"},
		"only etcdutl restores":  {etcd365, false, "etcdutl"},
		"both restore":           {etcdImage{"etcd": true, "etcdctl": true, "etcdutl": true}, false, "etcdutl"},
		"no etcd, on CRI-O":      {etcdImage{"etcdutl": true}, true, "etcdutl"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := survivorWith(t, test.image)
			s.images.crio = test.crio
			s.images.onCheck = func() { assert.FileExists(t, s.Locate(etcdManifest), "etcd is stopped before the check") }
			_, err := s.restore(fromBackup).Run(t.Context())
			require.NoError(t, err)
			assert.Equal(t, test.want+" from "+memberImage, s.images.restored)
			s.assertRunsOn("new", "old")
		})
	}
}

func TestAnImageWithNoToolIsRefusedBeforeAnythingStops(t *testing.T) {
	t.Parallel()
	for words, crio := range map[string]bool{"executable file not found": false, "etcdutl could not be started": true} {
		t.Run(words, func(t *testing.T) {
			t.Parallel()
			s := survivorWith(t, etcd364)
			s.images.crio = crio
			_, err := s.restore(fromBackup).Run(t.Context())
			require.ErrorIs(t, err, repair.ErrNoRestoreTool)
			assert.Regexp(t, "(?s)"+words+".*unknown flag.*--image.*--etcdutl", err.Error())
			assert.NotContains(t, err.Error(), "Usage")
			assert.Equal(t, -3, s.changesLeft, "the check's manifest is written and removed, and that is all")
			assert.Empty(t, s.images.pods)
			s.assertRunsOn("old")
		})
	}
}

func TestAnotherImageRestoresOnceItCanBePulled(t *testing.T) {
	t.Parallel()
	s := survivorWith(t, etcd364)
	plan := s.restore(repair.RestoreOptions{Snapshot: "/backup.db", Image: "mirror.example/etcd:rescue"})
	_, err := plan.Run(t.Context())
	require.ErrorIs(t, err, repair.ErrNoRestoreTool)
	require.ErrorContains(t, err, "manifest unknown")
	assert.Equal(t, -1, s.changesLeft)

	s.images.inRegistry = map[string]etcdImage{"mirror.example/etcd:rescue": etcd365}
	_, err = plan.Run(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "etcdutl from mirror.example/etcd:rescue", s.images.restored)
	s.assertRunsOn("new", "old")

	_, err = s.restore(repair.RestoreOptions{Snapshot: "/backup.db", Image: "a", Etcdutl: "b"}).Run(t.Context())
	require.ErrorContains(t, err, "either with an image")
}

func TestAToolOnTheNodeIsTriedFirstEvenInADryRun(t *testing.T) {
	t.Parallel()
	s := newEtcdSurvivor(t)
	plan := s.restore(repair.RestoreOptions{Snapshot: "/backup.db", Etcdutl: "misspelt"})
	_, err := plan.Run(t.Context())
	require.ErrorIs(t, err, repair.ErrNoRestoreTool)
	_, err = plan.DryRun().Run(t.Context())
	require.ErrorIs(t, err, repair.ErrNoRestoreTool)
	assert.Equal(t, -1, s.changesLeft)
}

func TestTheOldDataStaysIfTheToolMakesNoDatabase(t *testing.T) {
	t.Parallel()
	s := newEtcdSurvivor(t)
	_, err := s.restore(repair.RestoreOptions{Snapshot: "/backup.db", Etcdutl: "true"}).Run(t.Context())
	require.ErrorContains(t, err, "made no database")
	s.assertRunsOn("old")
}

func TestADryRestoreStartsNoPodAndListsTheCheck(t *testing.T) {
	t.Parallel()
	s := survivorWith(t, etcd364)
	result, err := s.restore(fromBackup).DryRun().Run(t.Context())
	require.NoError(t, err)
	assert.Contains(t, strings.Join(result.DryRun.Actions, "\n"), "check that "+memberImage)
	assert.Equal(t, -1, s.changesLeft)
}

func TestTheCheckDoesNotStartAnEtcdThatWasStopped(t *testing.T) {
	t.Parallel()
	s := survivorWith(t, etcd364)
	s.running = false
	s.images.onCheck = func() { assert.NoFileExists(t, s.Locate(etcdManifest)) }
	_, err := s.restore(fromBackup).Run(t.Context())
	require.ErrorIs(t, err, repair.ErrNoRestoreTool)
	assert.False(t, s.running)
	assert.FileExists(t, s.Locate(etcdManifest))

	s.images.onNode[memberImage] = etcd365
	_, err = s.restore(fromBackup).Run(t.Context())
	require.NoError(t, err)
	s.assertRunsOn("new", "old")
}

func TestAnEtcdThatWasStoppedStaysSoAfterAnInterruptedCheck(t *testing.T) {
	t.Parallel()
	s := survivorWith(t, etcd364)
	s.running = false
	ctx, interrupt := context.WithCancel(t.Context())
	s.images.onCheck = interrupt
	_, err := s.restore(fromBackup).Run(ctx)
	require.Error(t, err)
	require.True(t, s.running)

	_, err = s.restore(fromBackup).Run(t.Context())
	require.ErrorIs(t, err, repair.ErrNoRestoreTool)
	assert.False(t, s.running)
	assert.FileExists(t, s.Locate(etcdManifest))
}

func TestAKubeletThatCouldNotBeStartedAgainIsNotStopped(t *testing.T) {
	t.Parallel()
	s := survivorWith(t, etcd365)
	unit := []byte("[Service]\nExecStart=/usr/bin/kubelet --kubeconfig=/other")
	require.NoError(t, s.Dir.Write(t.Context(), "/etc/systemd/system/kubelet.service", unit, store.Public))
	_, err := s.restore(fromBackup).Run(t.Context())
	require.ErrorIs(t, err, kubelet.ErrUnitConflict)
	assert.Equal(t, -1, s.changesLeft)
	s.assertRunsOn("old")
}

func TestAQuorumThatReturnsDuringTheCheckIsKept(t *testing.T) {
	t.Parallel()
	s := survivorWith(t, etcd35)
	s.images.onCheck = func() { s.quorum = true }
	_, err := s.restore(fromBackup).Run(t.Context())
	require.ErrorIs(t, err, repair.ErrEtcdHasQuorum)
	s.assertRunsOn("old")
}

func TestARestoreThatTheFirstReleaseLeftHaltedIsFinishedOrUndone(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		image etcdImage
		err   error
		want  []string
	}{
		"finished": {etcd35, nil, []string{"new", "old"}},
		"undone":   {etcd364, repair.ErrNoRestoreTool, []string{"old"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := survivorWith(t, test.image)
			s.running = false
			require.NoError(t, os.Rename(s.Locate(etcdManifest), s.Locate(staticpod.DefaultManifestsDir+"/"+etcd.ParkedName(staticpod.Etcd))))
			require.NoError(t, s.Dir.Write(t.Context(), etcdJournal,
				[]byte(`{"format": 1, "phase": "begun", "source": "surviving data", "began": "2026-01-02T03:04:05Z", "revisionBump": 1000000000}`), store.Private))
			_, err := s.restore(repair.RestoreOptions{SurvivingData: true}).Run(t.Context())
			require.ErrorIs(t, err, test.err)
			s.assertRunsOn(test.want...)
		})
	}
}
