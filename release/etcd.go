package release

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// Etcd is a release of etcd 3. The zero value is one that is not known.
type Etcd struct{ Minor, Patch int }

var etcdPattern = regexp.MustCompile(`^v?3\.(\d{1,4})(?:\.(\d{1,4}))?`)

// ParseEtcd reads a version or an image tag, such as "3.6.5-0". Anything else,
// such as "latest", gives the zero value.
func ParseEtcd(tag string) (e Etcd) {
	if match := etcdPattern.FindStringSubmatch(tag); match != nil {
		e.Minor, _ = strconv.Atoi(match[1])
		e.Patch, _ = strconv.Atoi(match[2])
	}
	return e
}

// IsZero reports whether the release is not known.
func (e Etcd) IsZero() bool { return e == Etcd{} }

// String returns the form "3.6.5".
func (e Etcd) String() string { return fmt.Sprintf("3.%d.%d", e.Minor, e.Patch) }

// Floor returns the release that etcd's guide wants on every member before the
// move to the next minor, and whether e is below it.
func (e Etcd) Floor() (floor Etcd, below bool) {
	floor = Etcd{e.Minor, map[int]int{5: 32, 6: 11}[e.Minor]}
	return floor, e.Patch < floor.Patch
}

// RefusesFlags says why this etcd does not start with flags, given by name,
// that an earlier one took. It knows what was dropped in 3.6 and 3.7.
func (e Etcd) RefusesFlags(flags map[string]string) (reasons []string) {
	removed := map[int]string{
		6: "enable-v2 experimental-enable-v2v3 proxy proxy-dial-timeout proxy-failure-wait proxy-read-timeout proxy-refresh-interval proxy-write-timeout",
		7: "discovery discovery-proxy",
	}
	gates := map[string]string{
		"compact-hash-check-enabled":        "CompactHashCheck",
		"enable-lease-checkpoint":           "LeaseCheckpoint",
		"enable-lease-checkpoint-persist":   "LeaseCheckpointPersist",
		"initial-corrupt-check":             "InitialCorruptCheck",
		"stop-grpc-service-on-defrag":       "StopGRPCServiceOnDefrag",
		"txn-mode-write-with-shared-buffer": "TxnModeWriteWithSharedBuffer",
	}
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		minor, gone := listedSince(removed, e.Minor, name)
		stable, experimental := strings.CutPrefix(name, "experimental-")
		_, doubled := flags[stable]
		switch gate := gates[stable]; {
		case gone:
			reasons = append(reasons, fmt.Sprintf("--%s was removed in etcd 3.%d", name, minor))
		case !experimental || e.Minor < 6:
		case e.Minor > 6:
			reasons = append(reasons, fmt.Sprintf("--%s was removed in etcd 3.7", name))
		case doubled:
			reasons = append(reasons, fmt.Sprintf("--%s cannot stand beside --%s, its name from etcd 3.6", name, stable))
		case gate != "" && strings.Contains(flags["feature-gates"], gate):
			reasons = append(reasons, fmt.Sprintf("--%s cannot stand beside the feature gate %s, which replaces it in etcd 3.6", name, gate))
		}
	}
	return reasons
}

// TagIsNewer reports whether both image tags are versions, and the first is the later.
func TagIsNewer(tag, than string) bool {
	a, errA := version.ParseGeneric(tag)
	b, errB := version.ParseGeneric(than)
	return errA == nil && errB == nil && b.LessThan(a)
}
