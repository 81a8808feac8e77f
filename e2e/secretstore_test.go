//go:build lab && soak

package e2e

import (
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/e2e/lab"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/secretstore"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

func TestKubeadmsPKIInSecretsIsAdoptedWithNoWrite(t *testing.T) {
	version := release.MustParse(lab.DefaultVersion)
	node := lab.New(t, lab.DefaultVersion).Up(1)[0]
	client := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}}).Client
	for i, in := range pkiInputs {
		in.opts.Version = version
		dir, name := t.TempDir(), "cluster-"+string(rune('a'+i))
		in.runKubeadm(t, node, dir)
		for _, layout := range []secretstore.Layout{secretstore.ClusterAPI(name), secretstore.OneSecret(name)} {
			open := func() store.Store {
				s, err := secretstore.New(client, "default", layout, secretstore.Options{})
				require.NoError(t, err)
				return s
			}
			require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(file string, entry fs.DirEntry, err error) error {
				if err != nil || entry.IsDir() {
					return err
				}
				data, err := store.Dir(dir).Read(t.Context(), file)
				if err != nil {
					return err
				}
				return open().Create(t.Context(), strings.TrimPrefix(file, "pki/"), data, store.Private)
			}))
			watched := store.NewOverlay(open())
			assert.Empty(t, in.ensureIn(t, watched, watched).Changed(), in.name)
			edits, err := watched.Edits(t.Context())
			require.NoError(t, err)
			assert.Empty(t, edits, in.name)
		}
	}
}
