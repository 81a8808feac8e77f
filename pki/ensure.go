package pki

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kubeboot/kubeboot/store"
)

// Ensure makes a store hold the set, and reports on each file.
//
//   - A CA, a key pair and every private key is made once and never replaced.
//   - A leaf is kept while [CA.Check] passes. Otherwise it is reissued, with
//     the key and the names that it had, and its change says why.
//   - With [Request.RenewBefore], a leaf is also reissued that long before its
//     end, and [store.Changes.Due] says when to call again.
//   - The leaves of an external CA are only checked. What is lacking comes
//     back as an [*ExternalCAError] for each such CA.
//
// All files are read and judged before any is written, and the problems are
// reported together. Keys are generated on all cores, and none is when nothing
// is missing. Concurrent calls on one store, from any number of processes, end
// with one CA and leaves that match it. After an error, the changes are those
// made so far, and calling again goes on from there.
func Ensure(ctx context.Context, s store.Store, set Set) (store.Changes, error) {
	found, err := survey(ctx, s, set)
	if err != nil {
		return nil, err
	}
	var (
		errs  []error
		types []KeyType
		rest  []part
	)
	for _, a := range found.cas {
		errs = append(errs, a.judge(ctx, set), a.lacking(found.leaves))
		if a.ca == nil {
			types = a.order(types)
		}
	}
	for _, l := range found.leaves {
		types, rest = l.order(types), append(rest, l)
	}
	for _, p := range found.pairs {
		errs = append(errs, p.judge(set))
		types, rest = p.order(types), append(rest, p)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}

	keys := NewKeyPool(types...)
	defer keys.Close()
	changes, err := each(ctx, found.cas, func(ctx context.Context, a *authorityState) (store.Changes, error) { return a.ensure(ctx, keys) })
	if err != nil {
		return changes, err
	}
	more, err := each(ctx, rest, func(ctx context.Context, p part) (store.Changes, error) { return p.ensure(ctx, keys) })
	return append(changes, more...), err
}

// part is a member of a set, together with what the store holds for it.
type part interface {
	read(ctx context.Context, s store.Store) error
	ensure(ctx context.Context, keys *KeyPool) (store.Changes, error)
}

type state struct {
	cas    []*authorityState
	leaves []*leafState
	pairs  []*keyPairState
}

// survey reads all the files of a set at once, since a store may be far away.
func survey(ctx context.Context, s store.Store, set Set) (*state, error) {
	if err := set.check(); err != nil {
		return nil, err
	}
	var (
		found   state
		parts   []part
		issuers = map[string]*authorityState{}
	)
	for _, ca := range set.CAs {
		a := &authorityState{Authority: ca}
		found.cas, parts, issuers[ca.Name] = append(found.cas, a), append(parts, a), a
	}
	for _, leaf := range set.Leaves {
		l := &leafState{Leaf: leaf, issuer: issuers[leaf.CA]}
		found.leaves, parts = append(found.leaves, l), append(parts, l)
	}
	for _, pair := range set.KeyPairs {
		p := &keyPairState{KeyPair: pair}
		found.pairs, parts = append(found.pairs, p), append(parts, p)
	}
	errs := make([]error, len(parts))
	var group errgroup.Group
	group.SetLimit(maxInFlight)
	for i, p := range parts {
		group.Go(func() error {
			errs[i] = p.read(ctx, s)
			return nil
		})
	}
	_ = group.Wait()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return &found, errors.Join(errs...)
}

// maxInFlight stays under the ten sessions that an SSH server allows by default.
const maxInFlight = 8

// each runs do on all items together, and returns their changes in the items' order.
func each[T any](ctx context.Context, items []T, do func(context.Context, T) (store.Changes, error)) (store.Changes, error) {
	changes := make([]store.Changes, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxInFlight)
	for i, item := range items {
		group.Go(func() (err error) {
			changes[i], err = do(ctx, item)
			return err
		})
	}
	err := group.Wait()
	return slices.Concat(changes...), err
}
