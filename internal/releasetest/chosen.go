//go:build !lab

package releasetest

import (
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/release"
)

func isChosen(v release.Version) bool { return v.String() == clustertest.DefaultVersion }
