// Package release knows what differs between Kubernetes versions.
//
// A [Version] is parsed once and then asked: for the images that belong to it
// ([Images]), or whether it has some behaviour, through predicates such as
// [Version.KubeletLocalMode]. No other package compares version numbers.
//
// Minors from [Oldest] to [Newest] are known. An older one fails
// [Version.Validate]; a newer one gets the newest rules and a [Version.Warning].
//
// Before an upgrade, [Version.RefusesFlag] and [Etcd.RefusesFlags] say which
// settings would keep a program from starting.
//
// Only [Resolve] uses the network, and only for a label such as "stable".
package release

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

var (
	// ErrInvalid is matched by the error for a malformed version or label.
	ErrInvalid = errors.New("invalid Kubernetes version")
	// ErrUnsupported is matched by the error for a version that is too old.
	ErrUnsupported = errors.New("unsupported Kubernetes version")
)

// Version is a Kubernetes release. The zero value means "not set": it prints
// as nothing, and answers every question as [Newest] does.
type Version struct {
	minor, patch int
	// suffix is the pre-release and build parts with their signs: "-rc.1+abc".
	suffix string
}

// Oldest returns the first release that is supported.
func Oldest() Version { return Version{minor: oldestMinor} }

// Newest returns the last release whose rules are known.
func Newest() Version { return Version{minor: newestMinor} }

// Parse reads a full version such as "v1.34.3", "1.34.3" or "v1.35.0-rc.1".
// For a label such as "stable", see [Resolve].
func Parse(s string) (Version, error) {
	const maxLength, maxNumber = 100, 1 << 20
	trimmed := strings.TrimSpace(s)
	if rest, ok := strings.CutPrefix(trimmed, "V"); ok {
		trimmed = "v" + rest
	}
	parsed, err := version.ParseSemantic(trimmed)
	if err != nil || len(trimmed) > maxLength || parsed.Major() != 1 || parsed.Minor() == 0 ||
		max(parsed.Minor(), parsed.Patch()) > maxNumber {
		return Version{}, fmt.Errorf("%w %.60q: give all three numbers, as in v1.34.3", ErrInvalid, s)
	}
	v := Version{minor: int(parsed.Minor()), patch: int(parsed.Patch())}
	if i := strings.IndexAny(trimmed, "-+"); i >= 0 {
		v.suffix = trimmed[i:]
	}
	return v, nil
}

// MustParse is [Parse] for literals. It panics on an error.
func MustParse(s string) Version {
	v, err := Parse(s)
	if err != nil {
		panic(err)
	}
	return v
}

// IsZero reports whether the version is not set.
func (v Version) IsZero() bool { return v == Version{} }

// OrNewest returns v, or [Newest] if v is not set.
func (v Version) OrNewest() Version { return cmp.Or(v, Newest()) }

// Minor returns 34 for v1.34.3.
func (v Version) Minor() int { return v.OrNewest().minor }

// Patch returns 3 for v1.34.3.
func (v Version) Patch() int { return v.OrNewest().patch }

// String returns the form "v1.34.3", or "" if the version is not set.
func (v Version) String() string {
	if v.IsZero() {
		return ""
	}
	return fmt.Sprintf("v1.%d.%d%s", v.minor, v.patch, v.suffix)
}

// Compare returns -1, 0 or +1 as v is older than, as old as, or newer than
// other. A pre-release comes before its release; build metadata does not count.
func (v Version) Compare(other Version) int {
	a, b := version.MustParseSemantic(v.OrNewest().String()), version.MustParseSemantic(other.OrNewest().String())
	switch {
	case a.LessThan(b):
		return -1
	case b.LessThan(a):
		return +1
	}
	return 0
}

// Prerelease returns "rc.1" for v1.35.0-rc.1, and "" for a release.
func (v Version) Prerelease() string {
	return version.MustParseSemantic(v.OrNewest().String()).PreRelease()
}

// Validate returns an error if the version is too old to be set up.
func (v Version) Validate() error {
	if v.Minor() < oldestMinor {
		return fmt.Errorf("%w %s: use %s or later", ErrUnsupported, v, Oldest())
	}
	return nil
}

// Warning returns what to tell the user about a minor that is newer than any
// known, and "" for every other version.
func (v Version) Warning() string {
	if v.Minor() <= newestMinor {
		return ""
	}
	return fmt.Sprintf("Kubernetes %s is newer than this library knows; it gets the flags and add-on versions of 1.%d", v, newestMinor)
}

// MarshalText writes [Version.String].
func (v Version) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText reads what [Parse] reads. Empty text gives the zero value.
func (v *Version) UnmarshalText(text []byte) (err error) {
	var parsed Version
	if len(text) > 0 {
		if parsed, err = Parse(string(text)); err != nil {
			return err
		}
	}
	*v = parsed
	return nil
}
