package releasetest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/internal/releasetest"
	"github.com/kubeboot/kubeboot/release"
)

func TestEverySupportedMinorIsListed(t *testing.T) {
	all := releasetest.All()
	require.Len(t, all, release.Newest().Minor()-release.Oldest().Minor()+1)
	for i, v := range all {
		assert.Equal(t, release.Oldest().Minor()+i, v.Minor())
	}
}

func TestTheDefaultIsAlwaysChosen(t *testing.T) {
	assert.Contains(t, releasetest.Chosen(), release.MustParse(clustertest.DefaultVersion))
}
