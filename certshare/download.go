package certshare

import (
	"cmp"
	"context"
	"crypto"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// Download decrypts the shared files into pkiStore. The client may be a join
// token's. Of opts it reads only ExternalEtcd.
//
// It checks everything before it writes anything, and never replaces a key or
// a different CA: that is [ErrConflict]. A bundle that only lacks some of the
// cluster's certificates is completed, and a node's own client pair for an
// external etcd is kept. Keys are written before certificates, so a download
// that is cut short never looks like an external CA, and can be run again.
func Download(ctx context.Context, client kubernetes.Interface, pkiStore store.Store, key Key, opts Options) (store.Changes, error) {
	if key.IsZero() {
		return nil, errNoKey
	}
	changes, err := download(ctx, client, key, opts.files(pkiStore))
	if err != nil {
		return changes, fmt.Errorf("download the shared certificates: %w", err)
	}
	return changes, nil
}

func download(ctx context.Context, client kubernetes.Interface, key Key, files []file) (store.Changes, error) {
	secret, err := find(ctx, client.CoreV1().Secrets(Namespace), SecretName)
	switch {
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("%w (%w)", ErrNotShared, err)
	case err != nil:
		return nil, err
	case secret == nil:
		return nil, ErrExpired
	}
	shared, err := openAll(key, secret.Data, files)
	if err != nil {
		return nil, err
	}
	files = slices.DeleteFunc(files, func(f file) bool { return f.name == "" || len(shared[f.entry]) == 0 })
	slices.SortStableFunc(files, func(a, b file) int { return cmp.Compare(a.kind, b.kind) })
	changes, err := plan(ctx, files, shared)
	if err != nil {
		return nil, err
	}
	for i, f := range files {
		if err := f.write(ctx, changes[i].Action, shared[f.entry]); err != nil {
			return changes[:i], err
		}
	}
	return changes, nil
}

// plan returns the change that each file needs, or every conflict.
func plan(ctx context.Context, files []file, shared contents) (store.Changes, error) {
	local, ownPair := contents{}, true
	for _, f := range files {
		if err := f.check(shared[f.entry]); err != nil {
			return nil, fmt.Errorf("%s is unusable (%w): %w", f.entry, err, ErrIncomplete)
		}
		switch data, err := f.store.Read(ctx, f.name); {
		case err == nil:
			local[f.entry] = data
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		case f.personal:
			ownPair = false
		}
	}
	changes := make(store.Changes, len(files))
	var conflicts []error
	for i, f := range files {
		have, exists := local[f.entry]
		changes[i] = store.Change{Name: f.name, Action: store.Unchanged}
		switch {
		case !exists:
			changes[i].Action = store.Created
		case f.agrees(have, shared[f.entry]):
		case f.personal && ownPair:
			changes[i].Reason = "this node has its own"
		case f.kind != privateKey && within(blocks(have), blocks(shared[f.entry])):
			changes[i].Action, changes[i].Reason = store.Updated, "it held only a part of the cluster's bundle, or held it in another order"
		default:
			conflicts = append(conflicts, fmt.Errorf("%s %w", f, ErrConflict))
		}
	}
	return changes, errors.Join(conflicts...)
}

// agrees reports whether have is the same key as want, or a bundle that starts
// as want does and lacks none of it.
func (f file) agrees(have, want []byte) bool {
	if f.kind != privateKey {
		have, want := blocks(have), blocks(want)
		return within(want, have) && have[0] == want[0]
	}
	haveKey, haveErr := pki.ParseKey(have)
	wantKey, wantErr := pki.ParseKey(want)
	if haveErr != nil || wantErr != nil {
		return false
	}
	public, ok := haveKey.Public().(interface{ Equal(crypto.PublicKey) bool })
	return ok && public.Equal(wantKey.Public())
}

// within reports whether part has blocks, and whole has them all.
func within(part, whole []string) bool {
	return len(part) > 0 && !slices.ContainsFunc(part, func(der string) bool { return !slices.Contains(whole, der) })
}

func (f file) write(ctx context.Context, action store.Action, data []byte) error {
	mode := store.Private
	if f.kind == certificates {
		mode = store.Public
	}
	if action == store.Updated {
		return f.store.Write(ctx, f.name, data, mode)
	}
	if action != store.Created {
		return nil
	}
	err := f.store.Create(ctx, f.name, data, mode)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	// Another writer came first, or two entries name one file.
	have, err := f.store.Read(ctx, f.name)
	if err == nil && !f.agrees(have, data) {
		err = fmt.Errorf("%s %w", f, ErrConflict)
	}
	return err
}
