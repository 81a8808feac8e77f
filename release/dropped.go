package release

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// removedFlags lists, by program and minor, the flags that are no longer defined.
func removedFlags() map[string]map[int]string {
	return map[string]map[int]string{
		"kube-apiserver":          {33: "cloud-config cloud-provider"},
		"kube-controller-manager": {37: "concurrent-service-syncs"},
		"kubelet": {
			34: "cloud-config register-schedulable",
			35: "pod-infra-container-image",
			37: `application-metrics-count-limit boot-id-file container-hints containerd containerd-namespace
				enable-load-reader event-storage-age-limit event-storage-event-limit global-housekeeping-interval
				log-cadvisor-usage machine-id-file storage-driver-buffer-duration storage-driver-db storage-driver-host
				storage-driver-password storage-driver-secure storage-driver-table storage-driver-user`,
		},
	}
}

// listedSince returns the minor, up to last, under which a table has a word.
func listedSince(table map[int]string, last int, word string) (minor int, found bool) {
	for minor, words := range table {
		if minor <= last && slices.Contains(strings.Fields(words), word) {
			return minor, true
		}
	}
	return 0, false
}

// RefusesFlag says why a program of this release, such as "kube-apiserver" or
// "kubelet", does not start with a flag that an earlier release took. It looks
// into --feature-gates too, and quotes no other value.
//
// It knows what was dropped after [Oldest] and up to [Newest]. A flag that no
// release ever had gives no reason.
func (v Version) RefusesFlag(program, name, value string) (reasons []string) {
	name = strings.ReplaceAll(name, "_", "-")
	if minor, gone := listedSince(removedFlags()[program], v.Minor(), name); gone {
		return []string{fmt.Sprintf("--%s was removed in 1.%d", name, minor)}
	}
	if name != "feature-gates" {
		return nil
	}
	for pair := range strings.SplitSeq(value, ",") {
		gate, setting, _ := strings.Cut(pair, "=")
		on, _ := strconv.ParseBool(strings.TrimSpace(setting))
		if reason := v.RefusesGate(strings.TrimPrefix(strings.TrimSpace(gate), "kube:"), on); reason != "" {
			reasons = append(reasons, reason)
		}
	}
	return reasons
}

// RefusesGate says why this release's components do not start with one of their
// feature gates so set, or returns "".
func (v Version) RefusesGate(name string, on bool) string {
	if minor, gone := listedSince(removedGates(), v.Minor(), name); gone {
		return fmt.Sprintf("the feature gate %s was removed in 1.%d", name, minor)
	}
	if minor, locked := listedSince(lockedGates(), v.Minor(), fmt.Sprint(name, "=", !on)); locked {
		return fmt.Sprintf("the feature gate %s is locked to %t from 1.%d", name, !on, minor)
	}
	return ""
}
