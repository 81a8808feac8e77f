package selfhosted

import (
	"context"
	"crypto"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/lru"

	"github.com/kubeboot/kubeboot/store"
)

// Memo remembers credentials that were found in order, so that a reconciler
// does not check every key and signature each time. It keeps only digests and
// dates, and is safe for concurrent use.
type Memo struct{ sound *lru.Cache }

type finding struct {
	at      time.Time
	changes store.Changes
}

// NewMemo returns a memo for that many control planes. Each takes about 3 KiB.
func NewMemo(size int) *Memo { return &Memo{lru.New(max(size, 1))} }

// EnsureCredentials is the function [EnsureCredentials]. It only reads while the
// options and all the store's files are as they were, and nothing is due.
func (m *Memo) EnsureCredentials(ctx context.Context, s store.Store, opts Options) (store.Changes, error) {
	before, err := digest(ctx, s, opts)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	if opts.Certificates.Now != nil {
		now = opts.Certificates.Now()
	}
	if value, found := m.sound.Get(before); found {
		if last := value.(finding); !now.Before(last.at) && now.Before(last.changes.Due()) {
			return slices.Clone(last.changes), nil
		}
	}
	changes, err := EnsureCredentials(ctx, s, opts)
	if err != nil || len(changes.Changed()) > 0 {
		return changes, err
	}
	// What was checked is not what was summed if the store has caught up meanwhile.
	if after, err := digest(ctx, s, opts); err == nil && after == before {
		m.sound.Add(before, finding{now, slices.Clone(changes)})
	}
	return changes, nil
}

func digest(ctx context.Context, s store.Store, opts Options) (string, error) {
	set, files, err := Credentials(opts)
	if err != nil {
		return "", err
	}
	// Those that the set refuses count too.
	signers := map[string]crypto.PublicKey{}
	for name, signer := range opts.Certificates.Signers {
		if signers[name] = nil; signer != nil {
			signers[name] = signer.Public()
		}
	}
	inputs := []any{set, files, opts.Components.ClusterName, signers}
	sum := sha256.New()
	if err := json.NewEncoder(sum).Encode(inputs); err != nil {
		return "", err
	}
	err = sumFolder(ctx, sum, s, ".")
	return string(sum.Sum(nil)), err
}

func sumFolder(ctx context.Context, sum hash.Hash, s store.Store, dir string) error {
	names, err := s.List(ctx, dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if file := path.Join(dir, name); strings.HasSuffix(name, "/") {
			err = sumFolder(ctx, sum, s, file)
		} else {
			err = sumFile(ctx, sum, s, file)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func sumFile(ctx context.Context, sum hash.Hash, s store.Store, name string) error {
	data, err := s.Read(ctx, name)
	_, _ = fmt.Fprintf(sum, "%q %d %s", name, len(data), data)
	return err
}
