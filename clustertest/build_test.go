package clustertest_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/release"
)

// withGoAlone returns options for Kubernetes 1.37.2 that no download satisfies.
// The real go command is on the PATH, with a proxy of tiny stand-in modules.
func withGoAlone(t *testing.T) clustertest.ProgramOptions {
	goCommand, err := exec.LookPath("go")
	require.NoError(t, err)
	m := newMirror(t)
	require.NoError(t, os.Symlink(goCommand, filepath.Join(os.Getenv("PATH"), "go")))

	proxy, modules := t.TempDir(), t.TempDir()
	for name, value := range map[string]string{"GOPROXY": "file://" + proxy, "GOMODCACHE": modules, "GOSUMDB": "off", "GONOPROXY": "none"} {
		t.Setenv(name, value)
	}
	// Go makes the folders of its module cache read-only.
	t.Cleanup(func() {
		assert.NoError(t, filepath.WalkDir(modules, func(path string, _ fs.DirEntry, _ error) error { return os.Chmod(path, 0o700) }))
	})

	kubernetes := map[string]string{"go.mod": "module k8s.io/kubernetes\nrequire k8s.io/component-base v0.0.0\nreplace k8s.io/component-base => ./staging\n"}
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubeadm", "kubectl", "kubelet", "kube-proxy"} {
		kubernetes["cmd/"+name+"/main.go"] = fmt.Sprintf(`package main; import "k8s.io/component-base/version"; func main() { print(%q, " ", version.Get()) }`, name)
	}
	publishModule(t, proxy, "k8s.io/kubernetes", "v1.37.2", kubernetes)
	publishModule(t, proxy, "k8s.io/component-base", "v0.37.2", map[string]string{
		"go.mod":             "module k8s.io/component-base\n",
		"version/version.go": `package version; var gitVersion, gitMajor, gitMinor string; func Get() string { return gitVersion + " " + gitMajor + "." + gitMinor }`,
	})
	publishModule(t, proxy, "go.etcd.io/etcd/server/v3", "v3.7.4", map[string]string{
		"go.mod":  "module go.etcd.io/etcd/server/v3\nreplace go.etcd.io/etcd/api/v3 => ../api\n",
		"main.go": `package main; func main() { print("etcd") }`,
	})
	m.opts.Version = release.MustParse("1.37.2")
	return m.opts
}

func publishModule(t *testing.T, proxy, module, version string, files map[string]string) {
	var archive bytes.Buffer
	zipper := zip.NewWriter(&archive)
	for name, content := range files {
		file, err := zipper.Create(module + "@" + version + "/" + name)
		require.NoError(t, err)
		_, err = file.Write([]byte(content))
		require.NoError(t, err)
	}
	require.NoError(t, zipper.Close())
	require.NoError(t, os.CopyFS(filepath.Join(proxy, module, "@v"), fstest.MapFS{
		version + ".info": {Data: fmt.Appendf(nil, `{"Version": %q}`, version)},
		version + ".mod":  {Data: []byte(files["go.mod"])},
		version + ".zip":  {Data: archive.Bytes()},
	}))
}

func TestBuildsWhatItCannotDownload(t *testing.T) {
	opts := withGoAlone(t)
	var said string
	opts.OnProgress = func(message string) { said += message + "\n" }
	outputOf := func(name string) string {
		opts.Names = []string{name}
		programs, err := clustertest.FindPrograms(t.Context(), opts)
		require.NoError(t, err)
		output, err := exec.Command(programs.Path(name)).CombinedOutput()
		require.NoError(t, err)
		return string(output)
	}

	assert.Equal(t, "etcd", outputOf("etcd"))
	assert.Equal(t, "kube-apiserver v1.37.2 1.37", outputOf("kube-apiserver"))
	assert.Regexp(t, `installing kubernetes v1.37.2 from its Go module .*minutes to build`, said)
	kubelets, err := filepath.Glob(filepath.Join(opts.CacheDir, "*", "bin", "kubelet"))
	require.NoError(t, err)
	assert.Empty(t, kubelets, "a control plane needs no kubelet")

	assert.Equal(t, "kubelet v1.37.2 1.37", outputOf("kubelet"))
	said = ""
	assert.Equal(t, "kubeadm v1.37.2 1.37", outputOf("kubeadm"))
	assert.Equal(t, "kube-proxy v1.37.2 1.37", outputOf("kube-proxy"))
	assert.Empty(t, said, "nothing is left to install")
}

func TestReleaseThatNoSourceHasGivesEachReason(t *testing.T) {
	opts := withGoAlone(t)
	opts.Version = release.MustParse("1.37.99")
	_, err := clustertest.FindPrograms(t.Context(), opts)
	require.ErrorIs(t, err, clustertest.ErrMissingProgram)
	assert.Regexp(t, `(?s)404 Not Found.*from its Go module: .*k8s.io/kubernetes@v1.37.99`, err.Error())
}
