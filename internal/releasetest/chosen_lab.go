//go:build lab && !soak

package releasetest

import "github.com/kubeboot/kubeboot/release"

// conda-forge has the minors up to 1.34. CI has time to build one more.
func isChosen(v release.Version) bool {
	return v.Minor() <= 34 || v.Minor() == release.Newest().Minor()
}
