//go:build lab && soak

package releasetest

import "github.com/kubeboot/kubeboot/release"

func isChosen(release.Version) bool { return true }
