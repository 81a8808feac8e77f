package clustertest_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/release"
)

const (
	kubernetesFolder = "v1.34.3/bin/linux/" + runtime.GOARCH + "/"
	etcdFolder       = "etcd-v3.6.17-linux-" + runtime.GOARCH
)

func script(body string) []byte { return []byte("#!/bin/sh\n" + body + "\n") }

// mirror lays files out as the official downloads do.
type mirror struct {
	files    fstest.MapFS
	requests atomic.Int32
	opts     clustertest.ProgramOptions
}

// newMirror also empties the PATH, so that neither micromamba nor Go is found.
func newMirror(t *testing.T) *mirror {
	t.Setenv("PATH", t.TempDir())
	m := &mirror{files: fstest.MapFS{}}
	m.publish("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubeadm", "kubectl")
	m.publishEtcd(t, fstest.MapFS{etcdFolder + "/README.md": {}, etcdFolder + "/etcd": {Data: script("echo etcd")}})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.requests.Add(1)
		http.FileServerFS(m.files).ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	m.opts = clustertest.ProgramOptions{CacheDir: t.TempDir(), KubernetesURL: server.URL, EtcdURL: server.URL + "/"}
	return m
}

func (m *mirror) publish(names ...string) {
	for _, name := range names {
		program := script("echo " + name)
		m.files[kubernetesFolder+name] = &fstest.MapFile{Data: program}
		m.files[kubernetesFolder+name+".sha256"] = &fstest.MapFile{Data: fmt.Appendf(nil, "%x", sha256.Sum256(program))}
	}
}

func (m *mirror) publishEtcd(t *testing.T, content fstest.MapFS) {
	var archive bytes.Buffer
	zipper := gzip.NewWriter(&archive)
	packer := tar.NewWriter(zipper)
	require.NoError(t, packer.AddFS(content))
	require.NoError(t, packer.Close())
	require.NoError(t, zipper.Close())
	m.files["v3.6.17/"+etcdFolder+".tar.gz"] = &fstest.MapFile{Data: archive.Bytes()}
	m.files["v3.6.17/SHA256SUMS"] = &fstest.MapFile{
		Data: fmt.Appendf(nil, "%x  etcd-v3.6.17-darwin-amd64.zip\r\n%X  %s.tar.gz\r\n", sha256.Sum256(nil), sha256.Sum256(archive.Bytes()), etcdFolder),
	}
}

func TestDownloadsOnceHoweverManyAsk(t *testing.T) {
	m := newMirror(t)
	said := make(chan string, 100)
	m.opts.OnProgress = func(message string) { said <- message }
	var group errgroup.Group
	for range 6 {
		group.Go(func() error {
			_, err := clustertest.FindPrograms(t.Context(), m.opts)
			return err
		})
	}
	require.NoError(t, group.Wait())
	close(said)
	var messages string
	for message := range said {
		messages += message + "\n"
	}
	assert.Regexp(t, `installing kubernetes v1.34.3 from http.* \(once only: .*minute`, messages)

	m.opts.OnProgress = func(message string) { t.Error("nothing is left to install, but: ", message) }
	programs, err := clustertest.FindPrograms(t.Context(), m.opts)
	require.NoError(t, err)
	assert.Len(t, m.files, int(m.requests.Load()))
	for _, name := range []string{"etcd", "kubectl"} {
		out, err := exec.Command(programs.Path(name)).Output()
		require.NoError(t, err)
		assert.Equal(t, name+"\n", string(out))
	}
}

func TestBadDownloadIsNeverInstalled(t *testing.T) {
	for want, spoil := range map[string]func(*testing.T, *mirror){
		"kubeadm has checksum":         func(_ *testing.T, m *mirror) { m.files[kubernetesFolder+"kubeadm"].Data = script("exit 1") },
		"kubectl.sha256: 404":          func(_ *testing.T, m *mirror) { delete(m.files, kubernetesFolder+"kubectl.sha256") },
		"holds no checksum for etcd":   func(_ *testing.T, m *mirror) { m.files["v3.6.17/SHA256SUMS"].Data = []byte("<html>Sign in</html>") },
		"larger than the limit":        func(_ *testing.T, m *mirror) { m.files["v3.6.17/SHA256SUMS"].Data = make([]byte, 5<<20) },
		"the archive does not hold it": func(t *testing.T, m *mirror) { m.publishEtcd(t, fstest.MapFS{"etcdctl": {}}) },
	} {
		t.Run(want, func(t *testing.T) {
			m := newMirror(t)
			spoil(t, m)
			for range 2 {
				_, err := clustertest.FindPrograms(t.Context(), m.opts)
				require.ErrorIs(t, err, clustertest.ErrMissingProgram)
				assert.ErrorContains(t, err, want)
				assert.ErrorContains(t, err, "install Go, or name a folder")
			}
		})
	}
}

func TestFailedMicromambaFallsBackToTheDownloads(t *testing.T) {
	m := newMirror(t)
	micromamba := filepath.Join(os.Getenv("PATH"), "micromamba")
	require.NoError(t, os.WriteFile(micromamba, script(`echo "$@" >"$0.args"; exit 1`), 0o755))
	m.opts.Names = []string{"kubeadm"}
	programs, err := clustertest.FindPrograms(t.Context(), m.opts)
	require.NoError(t, err)
	assert.FileExists(t, programs.Path("kubeadm"))
	assert.Empty(t, programs.Path("etcd"))
	args, err := os.ReadFile(micromamba + ".args")
	require.NoError(t, err)
	assert.Contains(t, string(args), "--override-channels -c conda-forge kubernetes-server=1.34.3 kubernetes-client=1.34.3")
}

func TestCondaForgeIsAskedOnceForAllPrograms(t *testing.T) {
	path := os.Getenv("PATH")
	m := newMirror(t)
	require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("PATH"), "micromamba"), script(`PATH='`+path+`'
		mkdir "$0.ran" "$5" "$5/bin" || exit
		for name in kube-apiserver kube-controller-manager kube-scheduler kubeadm kubectl kubelet kube-proxy; do cp "$0" "$5/bin/$name"; done`), 0o755))
	for _, name := range []string{"kubeadm", "kubelet", "kube-proxy"} {
		m.opts.Names = []string{name}
		programs, err := clustertest.FindPrograms(t.Context(), m.opts)
		require.NoError(t, err)
		assert.FileExists(t, programs.Path(name))
	}
	assert.Zero(t, m.requests.Load())
}

func TestNodeProgramsAreDownloadedOnlyWhenNamed(t *testing.T) {
	m := newMirror(t)
	_, err := clustertest.FindPrograms(t.Context(), m.opts)
	require.NoError(t, err)

	m.publish("kubelet", "kube-proxy")
	m.opts.Names = []string{"kubeadm", "kubelet", "kube-proxy"}
	programs, err := clustertest.FindPrograms(t.Context(), m.opts)
	require.NoError(t, err)
	assert.FileExists(t, programs.Path("kubelet"))
	assert.Len(t, m.files, int(m.requests.Load()), "each file is fetched once")
}

func TestDamagedOrUnfinishedInstallationIsRedone(t *testing.T) {
	m := newMirror(t)
	programs, err := clustertest.FindPrograms(t.Context(), m.opts)
	require.NoError(t, err)
	prefix := filepath.Dir(filepath.Dir(programs.Path("kubectl")))
	require.NoError(t, os.CopyFS(prefix+".partial", os.DirFS(prefix)))
	require.NoError(t, os.Remove(programs.Path("kubectl")))
	_, err = clustertest.FindPrograms(t.Context(), m.opts)
	require.NoError(t, err)
	assert.FileExists(t, programs.Path("kubectl"))
	assert.NoDirExists(t, prefix+".partial")
}

func TestCancellingEndsADownload(t *testing.T) {
	m := newMirror(t)
	ctx, cancel := context.WithCancel(t.Context())
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	}))
	defer silent.Close()
	m.opts.KubernetesURL = silent.URL
	_, err := clustertest.FindPrograms(ctx, m.opts)
	require.ErrorIs(t, err, context.Canceled)
}

func TestNamedFolderIsNeverFilled(t *testing.T) {
	m := newMirror(t)
	m.opts.Dir, m.opts.Names = t.TempDir(), []string{"etcd", "kubeadm", "kubectl"}
	require.NoError(t, os.WriteFile(filepath.Join(m.opts.Dir, "etcd"), script(""), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(m.opts.Dir, "kubeadm"), script(""), 0o644))
	_, err := clustertest.FindPrograms(t.Context(), m.opts)
	require.ErrorIs(t, err, clustertest.ErrMissingProgram)
	assert.ErrorContains(t, err, m.opts.Dir+" has no executable kubeadm, kubectl")
	assert.Zero(t, m.requests.Load())
}

func TestUnknownProgramAndOldVersionAreRefused(t *testing.T) {
	m := newMirror(t)
	m.opts.Names = []string{"helm"}
	_, err := clustertest.FindPrograms(t.Context(), m.opts)
	assert.ErrorContains(t, err, `cannot install "helm"`)
	m.opts.Names, m.opts.Version = nil, release.MustParse("1.20.0")
	_, err = clustertest.FindPrograms(t.Context(), m.opts)
	assert.ErrorContains(t, err, "1.20")
	assert.Zero(t, m.requests.Load())
}

func TestFindsTheRealPrograms(t *testing.T) {
	programs, err := clustertest.FindPrograms(t.Context(), clustertest.ProgramOptions{OnProgress: func(message string) { t.Log(message) }})
	require.NoError(t, err)
	for name, want := range map[string]string{"kube-apiserver": clustertest.DefaultVersion, "etcd": "3.6."} {
		out, err := exec.Command(programs.Path(name), "--version").Output()
		require.NoError(t, err)
		assert.Contains(t, string(out), want)
	}
}
