package kubeconfig

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// Ensure makes a store hold the files, and reports on each.
//
//   - A client certificate is kept while it is good for its user, and else
//     reissued with the same key.
//   - With [Options.RenewBefore], it is also reissued that long before its end,
//     and [store.Changes.Due] says when to call again.
//   - The server and the embedded CA are brought in line. The rest of an
//     existing file stays.
//   - A store with a method ClusterName(ctx, file string) string, such as one in
//     Cluster API's layout, decides the name of the cluster's entry, unless it
//     returns "". An existing entry is renamed, here and by [Renew].
//   - Credentials that live elsewhere are kept: the kubelet's rotating
//     certificate, a token, an exec plugin. Such a file that trusts another CA
//     is an error matching [ErrForeignCA].
//   - A file with several entries that has been switched to another user or
//     cluster is an error matching [ErrOtherContext].
//   - With an external CA the files are only checked, and what is lacking
//     comes back as a [*pki.ExternalCAError].
//
// All files are judged before any is written. Keys are generated on all cores.
func Ensure(ctx context.Context, s store.Store, ca *pki.CA, opts Options, files ...File) (store.Changes, error) {
	plans, err := opts.planAll(ctx, s, ca, files)
	if err != nil {
		return nil, err
	}
	var problems []pki.Problem
	for _, p := range plans {
		if p.lacks != nil && ca.External() {
			problems = append(problems, pki.Problem{File: p.Name, Err: p.lacks})
		}
	}
	if problems != nil {
		return nil, &pki.ExternalCAError{CA: ca.Cert.Subject.CommonName, Problems: problems}
	}
	return opts.applyAll(ctx, plans, func(ctx context.Context, p *plan) (store.Changes, error) {
		changes, err := opts.apply(ctx, s, ca, p)
		if !errors.Is(err, fs.ErrExist) {
			return changes, err
		}
		// A concurrent call came first, so its file is judged like any other.
		again, err := opts.plan(ctx, s, ca, p.File)
		if err != nil {
			return nil, err
		}
		again.key = p.key
		return opts.apply(ctx, s, ca, again)
	})
}

// EnsureCSRs is for an external CA. For each file that lacks a good
// certificate, it writes the kubeconfig with a key, and a CSR beside it as
// NAME.csr. Existing keys are kept. Put the signed certificate in with
// [Install], or as client-certificate-data.
func EnsureCSRs(ctx context.Context, s store.Store, ca *pki.CA, opts Options, files ...File) (store.Changes, error) {
	plans, err := opts.planAll(ctx, s, ca, files)
	if err != nil {
		return nil, err
	}
	plans = slices.DeleteFunc(plans, func(p *plan) bool { return p.lacks == nil })
	return opts.applyAll(ctx, plans, func(ctx context.Context, p *plan) (store.Changes, error) {
		changes := store.Changes{{Name: p.Name, Action: store.Unchanged}}
		if _, err := p.cfg.Key(); err != nil || p.cfg.keyField().external() != "" || p.cfg.checkTrust(ca) != nil {
			key, err := pki.EncodeKey(p.key)
			if err != nil {
				return nil, err
			}
			cfg := p.cfg.WithCA(ca.Bundle()...).withUser(p.User.Name)
			cfg.certField().embed(nil)
			cfg.keyField().embed(key)
			if changes, err = p.write(ctx, s, cfg, p.lacks.Error()); err != nil {
				return nil, err
			}
		}
		req := opts.request(p.User)
		req.Key = p.key
		change, err := pki.PutCSR(ctx, s, p.Name+".csr", req)
		if err != nil {
			return changes, err
		}
		return append(changes, change), nil
	})
}

// StartKeys begins to generate a key for each of the files that is absent, so
// that they are made while [pki.Ensure] makes the CA. Hand the pool to [Ensure]
// as [Options.Keys], and close it afterwards.
func StartKeys(ctx context.Context, s store.Store, keyType pki.KeyType, files ...File) *pki.KeyPool {
	var types []pki.KeyType
	for _, file := range files {
		// Ensure reports any other error.
		if _, err := s.Read(ctx, file.Name); errors.Is(err, fs.ErrNotExist) {
			types = append(types, keyType)
		}
	}
	return pki.NewKeyPool(types...)
}

func (o Options) planAll(ctx context.Context, s store.Store, ca *pki.CA, files []File) ([]*plan, error) {
	if err := o.KeyType.Validate(); err != nil {
		return nil, err
	}
	plans, errs := make([]*plan, len(files)), make([]error, len(files))
	for i, file := range files {
		if file.Name == "" || slices.ContainsFunc(files[:i], func(f File) bool { return f.Name == file.Name }) {
			return nil, fmt.Errorf("%w: each file needs a name of its own, and %q is not one", ErrInvalid, file.Name)
		}
		plans[i], errs[i] = o.plan(ctx, s, ca, file)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return plans, errors.Join(errs...)
}

// applyAll gives each plan the key that it needs, and runs do on all together.
func (o Options) applyAll(ctx context.Context, plans []*plan, do func(context.Context, *plan) (store.Changes, error)) (store.Changes, error) {
	keys := o.Keys
	if keys == nil {
		var types []pki.KeyType
		for _, p := range plans {
			if p.needsKey() {
				types = append(types, o.KeyType)
			}
		}
		keys = pki.NewKeyPool(types...)
		defer keys.Close()
	}
	changes := make([]store.Changes, len(plans))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxInFlight)
	for i, p := range plans {
		group.Go(func() (err error) {
			if p.needsKey() {
				if p.key, err = keys.Take(ctx, o.KeyType); err != nil {
					return err
				}
			}
			changes[i], err = do(ctx, p)
			return err
		})
	}
	err := group.Wait()
	return slices.Concat(changes...), err
}

// maxInFlight covers a node's files at once, and spares a store that is given hundreds.
const maxInFlight = 8

func (p *plan) needsKey() bool { return p.lacks != nil && p.key == nil }

func (o Options) apply(ctx context.Context, s store.Store, ca *pki.CA, p *plan) (_ store.Changes, err error) {
	cfg, reasons := p.cfg, p.edits
	if p.lacks != nil {
		if cfg, err = o.issue(cfg, ca, p.User, p.key); err != nil {
			return nil, fmt.Errorf("issue %s: %w", store.Locate(s, p.Name), err)
		}
		reasons = append(reasons, p.lacks.Error())
	}
	changes := store.Changes{{Name: p.Name, Action: store.Unchanged, Reason: p.note}}
	if len(reasons) > 0 {
		if changes, err = p.write(ctx, s, cfg, strings.Join(reasons, "; ")); err != nil {
			return nil, err
		}
	}
	changes[0].Due, _ = o.due(cfg, ca)
	return changes, nil
}

func (p *plan) write(ctx context.Context, s store.Store, cfg *Config, reason string) (store.Changes, error) {
	data, err := cfg.Marshal()
	if err != nil {
		return nil, err
	}
	put, change := s.Create, store.Change{Name: p.Name, Action: store.Created}
	if p.exists {
		put, change = s.Write, store.Change{Name: p.Name, Action: store.Updated, Reason: reason}
	}
	if err := put(ctx, p.Name, data, store.Private); err != nil {
		return nil, err
	}
	return store.Changes{change}, nil
}
