package release_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/internal/releasetest"
	"github.com/kubeboot/kubeboot/release"
)

func TestImagesAreThoseThatKubeadmListsOnEachRelease(t *testing.T) {
	for _, version := range releasetest.Chosen() {
		t.Run(version.String(), func(t *testing.T) {
			programs, err := clustertest.FindPrograms(t.Context(), clustertest.ProgramOptions{Version: version, Names: []string{"kubeadm"}})
			require.NoError(t, err)
			listed, err := exec.CommandContext(t.Context(), programs.Path("kubeadm"), "config", "images", "list", "--kubernetes-version", version.String()).Output()
			require.NoError(t, err)
			assert.Equal(t, strings.Fields(string(listed)), release.Images{Version: version}.All())
		})
	}
}
