package kubeconfig

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"github.com/kubeboot/kubeboot/internal/text"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// Load reads a kubeconfig from a store, and then the files that it names, as
// [Config.Resolve] does. Only an absent kubeconfig gives [io/fs.ErrNotExist].
func Load(ctx context.Context, s store.Store, name string) (*Config, error) {
	data, err := s.Read(ctx, name)
	if err != nil {
		return nil, err
	}
	cfg, err := parseAt(data, store.Locate(s, name))
	if err != nil {
		return nil, err
	}
	return cfg.Resolve(ctx, s, path.Dir(name))
}

// LoadFile is [Load] for a file on this machine, whose paths may lead anywhere on it.
func LoadFile(ctx context.Context, file string) (*Config, error) {
	file, err := filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	data, err := text.ReadFile(file)
	if err != nil {
		return nil, err
	}
	cfg, err := parseAt(data, file)
	if err != nil {
		return nil, err
	}
	return cfg.readPaths(ctx, func(name string) ([]byte, error) { return text.ReadFile(cfg.local(name)) })
}

func parseAt(data []byte, origin string) (*Config, error) {
	cfg, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", origin, err)
	}
	cfg.origin = origin
	return cfg, nil
}

// local returns what a path in the kubeconfig means on this machine.
func (c *Config) local(name string) string {
	if filepath.IsAbs(name) || c.origin == "" {
		return name
	}
	return filepath.Join(filepath.Dir(c.origin), name)
}

// Resolve returns a copy that has read its CA, certificate, key and token
// files through s, and nowhere else. Relative paths start at dir. Absolute
// paths need a store of the node's root, or of a folder that holds them.
//
// A file that cannot be read fails only the methods that need it, with
// [ErrUnreadPath].
func (c *Config) Resolve(ctx context.Context, s store.Store, dir string) (*Config, error) {
	return c.readPaths(ctx, func(name string) ([]byte, error) { return s.Read(ctx, nameIn(s, dir, name)) })
}

func nameIn(s store.Store, dir, name string) string {
	if !path.IsAbs(name) && !filepath.IsAbs(name) {
		return path.Join(dir, name)
	}
	name = path.Clean(filepath.ToSlash(name))
	folder := path.Clean(filepath.ToSlash(store.Locate(s, ".")))
	if below, ok := strings.CutPrefix(name, folder+"/"); ok {
		return below
	}
	return name
}

type pathContent struct {
	// data is behind a pointer, which fmt does not follow.
	data *[]byte
	err  error
}

func (c *Config) readPaths(ctx context.Context, read func(name string) ([]byte, error)) (*Config, error) {
	copied := c.clone()
	copied.files = map[string]*pathContent{}
	for _, f := range append(c.fields(), c.tokenField()) {
		// A file with both certificate and key is read once, so that they match.
		if name := f.external(); name != "" && copied.files[name] == nil {
			data, err := read(name)
			copied.files[name] = &pathContent{&data, err}
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return copied, nil
}

// field is a value that a kubeconfig holds or names by path.
type field struct {
	name string
	path *string
	data *[]byte
}

func (c *Config) caField() field {
	return field{"certificate-authority", &c.cluster().CertificateAuthority, &c.cluster().CertificateAuthorityData}
}

func (c *Config) certField() field {
	return field{"client-certificate", &c.user().ClientCertificate, &c.user().ClientCertificateData}
}

func (c *Config) keyField() field {
	return field{"client-key", &c.user().ClientKey, &c.user().ClientKeyData}
}

// tokenField has no data: to client-go, a token file overrides the token.
func (c *Config) tokenField() field { return field{"tokenFile", &c.user().TokenFile, new([]byte)} }

// fields returns the fields that hold PEM.
func (c *Config) fields() []field { return []field{c.caField(), c.certField(), c.keyField()} }

func (f field) isSet() bool { return *f.path != "" || len(*f.data) > 0 }

func (f field) external() string {
	if len(*f.data) > 0 {
		return ""
	}
	return *f.path
}

func (f field) embed(data []byte) { *f.path, *f.data = "", data }

// pathError keeps its cause out of [errors.Is]. See [ErrUnreadPath].
type pathError struct {
	field, path string
	cause       error
}

func (e *pathError) Error() string {
	return fmt.Sprintf("cannot read %s %s: %v", e.field, e.path, e.cause)
}
func (e *pathError) Unwrap() error { return ErrUnreadPath }

var errNoStore = errors.New("the kubeconfig was only parsed: use Load, LoadFile or Resolve")

func (c *Config) content(f field) ([]byte, error) {
	name := f.external()
	switch file := c.files[name]; {
	case name == "":
		return *f.data, nil
	case file == nil:
		return nil, &pathError{f.name, name, errNoStore}
	case file.err != nil:
		return nil, &pathError{f.name, name, file.err}
	default:
		return *file.data, nil
	}
}

// Key returns the client's private key.
func (c *Config) Key() (crypto.Signer, error) {
	data, err := c.content(c.keyField())
	if err != nil {
		return nil, err
	}
	key, err := pki.ParseKey(data)
	if err != nil {
		return nil, fmt.Errorf("%w: client-key: %w", ErrInvalid, err)
	}
	return key, nil
}
