package pki

import (
	"context"
	"crypto"
	"io/fs"
	"slices"

	"github.com/kubeboot/kubeboot/store"
)

type keyPairState struct {
	KeyPair
	pairState
	// publicKeys may be several: during a rotation, old tokens stay valid.
	publicKeys []crypto.PublicKey
}

func (p *keyPairState) read(ctx context.Context, s store.Store) (err error) {
	p.pairState = newPairState(s, p.Name, PublicKeyFile(p.Name), store.Private, p.KeyType)
	if p.publicKeys, err = load(ctx, &p.public, ParsePublicKeys); err != nil {
		return err
	}
	return p.readKey(ctx)
}

func (p *keyPairState) judge(set Set) error {
	switch {
	case p.key == nil && set.Joining:
		return errorf(fs.ErrNotExist, "%s is absent, and a joining node never makes it: copy it from a control-plane node", p.private.locate())
	case !p.public.exists:
		return nil
	case p.key == nil:
		return errorf(fs.ErrNotExist, "%s is absent, but %s is there: restore the key, or remove both to void all that it signed",
			p.private.locate(), p.public.locate())
	case !slices.ContainsFunc(p.publicKeys, func(public crypto.PublicKey) bool { return owns(p.key, public) }):
		return errorf(ErrKeyMismatch, "%s lacks the public half of %s: restore the matching file, or remove it to have it derived again",
			p.public.locate(), p.private.locate())
	}
	return nil
}

func (p *keyPairState) ensure(ctx context.Context, keys *KeyPool) (store.Changes, error) {
	changes, err := p.ensureKey(ctx, keys)
	if err != nil {
		return nil, err
	}
	if p.public.exists {
		kept, err := p.public.keep(ctx)
		return append(changes, kept...), err
	}
	data, err := EncodePublicKeys(p.key.Public())
	if err != nil {
		return changes, err
	}
	change, err := store.Put(ctx, p.public.store, p.public.name, data, p.public.mode)
	if err != nil {
		return changes, err
	}
	return append(changes, change), nil
}
