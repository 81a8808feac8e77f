//go:build lab && soak

package release_test

import (
	"os/exec"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/internal/releasetest"
	"github.com/kubeboot/kubeboot/release"
)

// This compares each release with those before it, so it needs all of them.
func TestDroppedFlagsAndGatesAreThoseOfTheRealProgramsOnEachRelease(t *testing.T) {
	flagInHelp, gateInHelp := regexp.MustCompile(`(?m)^\s+(?:-\w, )?--([-\w]+)`), regexp.MustCompile(`\b([A-Z]\w+)=true\|false`)
	// A gate can also be refused because another depends on it, which turning both off cures.
	unknownFlag, refusedGate := regexp.MustCompile(`unknown flag|not defined`), regexp.MustCompile(`unrecognized feature gate|is locked to`)
	listed := func(pattern *regexp.Regexp, help string) (names []string) {
		for _, match := range pattern.FindAllStringSubmatch(help, -1) {
			names = append(names, match[1])
		}
		return names
	}
	// Deprecated flags work long after they have left the help.
	earlier := map[string][]string{"kube-apiserver": {"cloud-config", "cloud-provider"}}
	var earlierGates []string
	names := []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"}
	for _, version := range releasetest.Chosen() {
		programs, err := clustertest.FindPrograms(t.Context(), clustertest.ProgramOptions{Version: version, Names: names})
		require.NoError(t, err)
		for _, program := range names {
			run := func(args ...string) string {
				out, _ := exec.CommandContext(t.Context(), programs.Path(program), args...).CombinedOutput()
				return string(out)
			}
			help := run("--help")
			flags := listed(flagInHelp, help)
			require.NotEmpty(t, flags, help)
			for _, flag := range earlier[program] {
				refusals := version.RefusesFlag(program, flag, "")
				if program == "etcd" {
					refusals = release.ParseEtcd(version.EtcdTag()).RefusesFlags(map[string]string{flag: ""})
				}
				gone := false
				// etcd's help can outlive a flag.
				if !slices.Contains(flags, flag) || len(refusals) > 0 {
					gone = unknownFlag.MatchString(run("--version", "--"+flag+"=1"))
				}
				assert.Equal(t, gone, len(refusals) > 0, "%s %s --%s", version, program, flag)
			}
			earlier[program] = slices.Compact(slices.Sorted(slices.Values(append(earlier[program], flags...))))
			if program != "kube-scheduler" {
				continue
			}
			// All components share their gates. One that has left the help is stable, locked or gone.
			gates := listed(gateInHelp, help)
			for _, gate := range earlierGates {
				for value, on := range map[string]bool{"=true": true, "=false": false} {
					starts := slices.Contains(gates, gate) && version.RefusesGate(gate, on) == ""
					if !starts {
						starts = !refusedGate.MatchString(run("--version", "--feature-gates="+gate+value))
					}
					assert.Equal(t, starts, version.RefusesGate(gate, on) == "", "%s %s%s", version, gate, value)
				}
			}
			earlierGates = slices.Compact(slices.Sorted(slices.Values(append(earlierGates, gates...))))
		}
	}
}
