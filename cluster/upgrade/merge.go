package upgrade

import (
	"cmp"
	"slices"
	"strings"
)

// place is where a setting lies in a tree.
type place []string

func (p place) at(key string) place { return append(slices.Clip(p), key) }

// String names a flag by itself, and leaves out the way to a pod's containers.
func (p place) String() string {
	if last := p[len(p)-1]; strings.HasPrefix(last, "--") {
		return last
	}
	if i := slices.Index(p, "containers"); i >= 0 && i+1 < len(p) {
		p = p[i+1:]
	}
	return strings.Join(p, ".")
}

// descends reports whether trees are compared key by key. An absent list counts
// as an empty one.
func descends(a, b *tree) bool {
	if a == nil || b == nil {
		return cmp.Or(a, b, &tree{}).shape == list
	}
	return a.isBranch() && a.shape == b.shape
}

// differences names the settings in which two trees differ.
func differences(a, b *tree, at place) (names []string) {
	if equal(a, b) {
		return nil
	}
	if !descends(a, b) {
		return []string{at.String()}
	}
	for _, key := range keysOf(a, b) {
		names = append(names, differences(a.child(key), b.child(key), at.at(key))...)
	}
	return names
}

// merge returns live with the changes that lead from base to next. Where live
// has changed the same setting in another way, settle chooses.
func merge(base, live, next *tree, at place, settle func(at place, live, next *tree) *tree) *tree {
	switch {
	case equal(base, next), equal(live, next):
		return live
	case equal(base, live):
		return next
	case !descends(live, next):
		return settle(at, live, next)
	}
	merged := branch(cmp.Or(live, next).shape)
	for _, key := range keysOf(live, next) {
		merged.set(key, merge(base.child(key), live.child(key), next.child(key), at.at(key), settle))
	}
	if merged.shape == list && len(merged.keys) == 0 {
		return nil
	}
	return merged
}

// edits is what a merge made of the settings in which a node differs from its
// configuration. They are names alone, since a value may be secret.
type edits struct {
	kept []string
	// replaced are those for which the caller now asks for another value.
	replaced []string
	// disputed are those for which the cluster's configuration has another value,
	// with nothing to tell whether that or the node was changed last.
	disputed []string
}

func keepLive(_ place, live, _ *tree) *tree { return live }

func (e *edits) takeNext(at place, _, next *tree) *tree {
	e.replaced = append(e.replaced, at.String())
	return next
}

// guessBase stands in for a record of what live was made from. It cannot just
// be stored, which may have been edited in the cluster since: what stored asks
// for beyond the defaults in plain, and live lacks, is taken to be new.
func (e *edits) guessBase(plain, stored, live, next *tree, at place) *tree {
	switch {
	case equal(plain, stored), equal(stored, live), reordered(stored, live):
		return stored
	case descends(stored, live):
		base := branch(cmp.Or(stored, live).shape)
		for _, key := range keysOf(stored, plain) {
			base.set(key, e.guessBase(plain.child(key), stored.child(key), live.child(key), next.child(key), at.at(key)))
		}
		return base
	case live == nil, equal(plain, live):
		return live
	case !equal(stored, next):
		return stored
	}
	e.disputed = append(e.disputed, at.String())
	return live
}

// reordered reports a flag with the same values in another order, which is how
// some releases of kubeadm write one that repeats.
func reordered(a, b *tree) bool {
	if a == nil || b == nil {
		return false
	}
	first, _ := a.value.([]string)
	second, _ := b.value.([]string)
	return len(first) > 1 && slices.Equal(slices.Sorted(slices.Values(first)), slices.Sorted(slices.Values(second)))
}

// closest returns the index of the first candidate that differs least from live.
func closest(live *tree, candidates []*tree) int {
	distances := make([]int, len(candidates))
	for i, candidate := range candidates {
		distances[i] = len(differences(candidate, live, nil))
	}
	return slices.Index(distances, slices.Min(distances))
}

// without returns the names that are not among the others.
func without(names []string, others ...string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(others, name) })
}
