package pki

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/kubeboot/kubeboot/store"
)

// SignerCertFile holds the cluster CA's signing certificate alone. The
// controller manager's signer refuses a bundle, so [Ensure] keeps this file
// for it when ca.crt holds more than one certificate.
const SignerCertFile = "ca-signer.crt"

// RotationFile holds private keys and unfinished writes while a root is being replaced.
const RotationFile = "kubeboot-rotation-secrets.json"

// CertFile returns the file of the named certificate, such as "etcd/ca.crt".
func CertFile(name string) string { return name + ".crt" }

// KeyFile returns the file of the named private key, such as "etcd/ca.key".
func KeyFile(name string) string { return name + ".key" }

// PublicKeyFile returns the file of the named public key, such as "sa.pub".
func PublicKeyFile(name string) string { return name + ".pub" }

// LoadCA reads a CA from a store. With its key absent, the CA is external. A
// key that is present but unusable is an error. For a CA whose key is in a
// signer, use [Set.LoadCA].
func LoadCA(ctx context.Context, s store.Store, name string) (*CA, error) {
	return Authority{Name: name}.load(ctx, s)
}

// LoadCA reads one of the set's CAs from a store, with the signer that
// [Set.WithSigner] gave it, if any.
func (s Set) LoadCA(ctx context.Context, from store.Store, name string) (*CA, error) {
	if s.err != nil {
		return nil, s.err
	}
	at := slices.IndexFunc(s.CAs, func(ca Authority) bool { return ca.Name == name })
	if at < 0 {
		return nil, errorf(ErrInvalid, "%q is not a CA of the certificate set: choose from %q", name, s.Names()[:len(s.CAs)])
	}
	return s.CAs[at].load(ctx, from)
}

func (a Authority) load(ctx context.Context, s store.Store) (*CA, error) {
	state := authorityState{Authority: a}
	if err := state.read(ctx, s); err != nil {
		return nil, err
	}
	if state.ca == nil {
		return nil, absent(s, CertFile(a.Name))
	}
	return state.ca, nil
}

// LoadCertificates reads the named certificate and those that follow it in its file.
func LoadCertificates(ctx context.Context, s store.Store, name string) ([]*x509.Certificate, error) {
	return mustLoad(ctx, s, CertFile(name), ParseCertificates)
}

// LoadKey reads the named private key, such as [ServiceAccount].
func LoadKey(ctx context.Context, s store.Store, name string) (crypto.Signer, error) {
	return mustLoad(ctx, s, KeyFile(name), ParseKey)
}

// LoadPair reads a leaf certificate and its key, and checks that they belong together.
func LoadPair(ctx context.Context, s store.Store, name string) (*Pair, error) {
	certs, err := LoadCertificates(ctx, s, name)
	if err != nil {
		return nil, err
	}
	key, err := LoadKey(ctx, s, name)
	if err != nil {
		return nil, err
	}
	if !owns(key, certs[0].PublicKey) {
		return nil, errorf(ErrKeyMismatch, "%s does not belong to %s", store.Locate(s, KeyFile(name)), store.Locate(s, CertFile(name)))
	}
	return &Pair{Cert: certs[0], Chain: certs[1:], Key: key}, nil
}

// Save writes the CA's key, unless it is external or cannot leave its signer,
// and then its bundle. It never replaces a CA: other content under that name is
// an error that matches [fs.ErrExist].
func (ca *CA) Save(ctx context.Context, s store.Store, name string) (store.Changes, error) {
	have := authorityState{Authority: Authority{Name: name}}
	if err := have.read(ctx, s); err != nil {
		return nil, err
	}
	if have.ca != nil && !slices.ContainsFunc(have.ca.Bundle(), ca.Cert.Equal) || have.key != nil && !owns(have.key, ca.Cert.PublicKey) {
		return nil, errorf(fs.ErrExist, "%s belongs to another CA, which is never replaced", store.Locate(s, name+".*"))
	}
	var changes store.Changes
	save := func(file string, exists bool, data []byte, mode fs.FileMode) error {
		change := store.Change{Name: file, Action: store.Unchanged}
		if !exists {
			if err := s.Create(ctx, file, data, mode); err != nil {
				return err
			}
			change.Action = store.Created
		}
		changes = append(changes, change)
		return nil
	}
	switch ca.Signer.(type) {
	// An Ed25519 key cannot be encoded, and to pass over it would lose it.
	case *rsa.PrivateKey, *ecdsa.PrivateKey, ed25519.PrivateKey:
		key, err := EncodeKey(ca.Signer)
		if err != nil {
			return nil, err
		}
		if err := save(KeyFile(name), have.key != nil, key, store.Private); err != nil {
			return nil, err
		}
	}
	err := save(CertFile(name), have.ca != nil, EncodeCertificates(ca.Bundle()...), store.Public)
	return changes, err
}

func absent(s store.Store, file string) error {
	return &fs.PathError{Op: "read", Path: store.Locate(s, file), Err: fs.ErrNotExist}
}

func mustLoad[T any](ctx context.Context, s store.Store, name string, parse func([]byte) (T, error)) (T, error) {
	f := file{store: s, name: name}
	value, err := load(ctx, &f, parse)
	if err == nil && !f.exists {
		err = absent(s, name)
	}
	return value, err
}

// file is one PEM file as it was last read.
type file struct {
	store  store.Store
	name   string
	mode   fs.FileMode
	exists bool
	data   []byte
}

func (f *file) locate() string { return store.Locate(f.store, f.name) }

// load reads and parses f. An absent file gives the zero value and no error.
func load[T any](ctx context.Context, f *file, parse func([]byte) (T, error)) (value T, err error) {
	f.data, err = f.store.Read(ctx, f.name)
	if f.exists = err == nil; errors.Is(err, fs.ErrNotExist) {
		return value, nil
	}
	if err == nil {
		value, err = parse(f.data)
	}
	if err != nil {
		return value, fmt.Errorf("load %s: %w", f.locate(), err)
	}
	return value, nil
}

// create writes f unless somebody else has meanwhile, and reports who won.
func (f *file) create(ctx context.Context, data []byte) (won bool, err error) {
	if err = f.store.Create(ctx, f.name, data, f.mode); errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	return err == nil, err
}

func (f *file) created() store.Changes { return store.Changes{{Name: f.name, Action: store.Created}} }

func (f *file) update(ctx context.Context, data []byte, reason string) (store.Changes, error) {
	if err := f.store.Write(ctx, f.name, data, f.mode); err != nil {
		return nil, err
	}
	return store.Changes{{Name: f.name, Action: store.Updated, Reason: reason}}, nil
}

// keep leaves the content of f as it is, in a form that the components can read.
func (f *file) keep(ctx context.Context) (store.Changes, error) {
	if !f.exists {
		return nil, fmt.Errorf("%s vanished while it was being made: call again", f.locate())
	}
	plain, err := Normalize(f.data)
	if err != nil {
		return nil, err
	}
	if bytes.Equal(plain, f.data) {
		return store.Changes{{Name: f.name, Action: store.Unchanged}}, nil
	}
	return f.update(ctx, plain, "saved again as plain PEM, the only form that Kubernetes reads")
}

// pairState is a key file and the public file that goes with it.
type pairState struct {
	public, private file
	key             crypto.Signer
	// A new key is newKey if that is set, and else generated.
	newKey  crypto.Signer
	keyType KeyType
}

func newPairState(s store.Store, name, publicFile string, publicMode fs.FileMode, keyType KeyType) pairState {
	return pairState{
		public:  file{store: s, name: publicFile, mode: publicMode},
		private: file{store: s, name: KeyFile(name), mode: store.Private},
		keyType: keyType,
	}
}

// readKey is called after the public file is read. Writers go the other way
// round, so a pair that is being made never looks like one without a key.
func (p *pairState) readKey(ctx context.Context) (err error) {
	if p.key, err = load(ctx, &p.private, ParseKey); errors.Is(err, ErrInvalid) {
		return fmt.Errorf("%w; a key is never replaced, so restore or remove it", err)
	}
	return err
}

// order adds the key that has to be generated, if any.
func (p *pairState) order(types []KeyType) []KeyType {
	if p.key == nil && p.newKey == nil {
		return append(types, p.keyType)
	}
	return types
}

// ensureKey settles on the one key that all concurrent callers will use.
func (p *pairState) ensureKey(ctx context.Context, keys *KeyPool) (_ store.Changes, err error) {
	if p.key != nil {
		return p.private.keep(ctx)
	}
	if p.key = p.newKey; p.key == nil {
		if p.key, err = keys.Take(ctx, p.keyType); err != nil {
			return nil, err
		}
	}
	data, err := EncodeKey(p.key)
	if err != nil {
		return nil, fmt.Errorf("write %s: %w", p.private.locate(), err)
	}
	switch won, err := p.private.create(ctx, data); {
	case err != nil:
		return nil, err
	case won:
		return p.private.created(), nil
	}
	if err := p.readKey(ctx); err != nil {
		return nil, err
	}
	return p.private.keep(ctx)
}
