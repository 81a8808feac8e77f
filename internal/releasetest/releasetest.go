// Package releasetest lists the Kubernetes releases that the tests run.
//
// A test that runs the programs of several releases ranges over [Chosen], and its
// name ends in OnEachRelease, by which e2e/run finds it.
package releasetest

import (
	"slices"

	"github.com/kubeboot/kubeboot/release"
)

// All returns one release of each supported minor, oldest first.
func All() []release.Version {
	var all []release.Version
	for _, version := range []string{"1.31.4", "1.32.3", "1.33.4", "1.34.3", "1.35.4", "1.36.3", "1.37.2"} {
		all = append(all, release.MustParse(version))
	}
	return all
}

// Chosen returns those of [All] that the build tags choose, oldest first. With no
// tag it is clustertest's default, since each other release may cost a long build.
// The tag lab chooses those that CI runs, and lab with soak chooses all.
func Chosen() []release.Version {
	return slices.DeleteFunc(All(), func(v release.Version) bool { return !isChosen(v) })
}
