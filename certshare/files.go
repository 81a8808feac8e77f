package certshare

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

// DefaultTTL is how long an upload lasts unless told otherwise.
const DefaultTTL = 2 * time.Hour

// Options says what is shared. The zero value suits a cluster with stacked etcd.
type Options struct {
	// ExternalEtcd, if set, shares the API server's credentials for an external
	// etcd in place of the etcd CA.
	ExternalEtcd *ExternalEtcd
	// TTL is how long an upload lasts. Zero means [DefaultTTL].
	TTL time.Duration
	// Now is the clock. Nil means [time.Now].
	Now func() time.Time `json:"-"`
}

// ExternalEtcd names the API server's files for an external etcd. A file with
// an empty name is not shared.
type ExternalEtcd struct {
	// Store holds the files. With a store of the node's root folder, the names
	// are the absolute paths of the cluster's configuration. Nil means the PKI store.
	Store                     store.Store
	CAFile, CertFile, KeyFile string
}

type kind int

// The kinds of file, in the order in which they are written: a certificate
// whose key has not arrived would pass for an external CA.
const (
	privateKey kind = iota
	publicKey
	certificates
)

// file is one value of the Secret, and its place on a node.
type file struct {
	entry string
	store store.Store
	name  string
	kind  kind
	// optional is set for a CA's key, which an external CA keeps elsewhere.
	optional bool
	// personal is set for a client's pair, of which a node may have its own.
	personal bool
}

func (f file) String() string { return store.Locate(f.store, f.name) }

func (o Options) files(pkiStore store.Store) []file {
	in := func(name string, kind kind, optional bool) file {
		return file{entry: strings.ReplaceAll(name, "/", "-"), store: pkiStore, name: name, kind: kind, optional: optional}
	}
	files := []file{in(pki.KeyFile(pki.ServiceAccount), privateKey, false), in(pki.PublicKeyFile(pki.ServiceAccount), publicKey, false)}
	cas := []string{pki.ClusterCA, pki.FrontProxyCA}
	if o.ExternalEtcd == nil {
		cas = append(cas, pki.EtcdCA)
	}
	for _, ca := range cas {
		files = append(files, in(pki.KeyFile(ca), privateKey, true), in(pki.CertFile(ca), certificates, false))
	}
	if etcd := o.ExternalEtcd; etcd != nil {
		s := etcd.Store
		if s == nil {
			s = pkiStore
		}
		files = append(files,
			file{entry: "external-etcd-ca.crt", store: s, name: etcd.CAFile, kind: certificates},
			file{entry: "external-etcd.key", store: s, name: etcd.KeyFile, kind: privateKey, personal: true},
			file{entry: "external-etcd.crt", store: s, name: etcd.CertFile, kind: certificates, personal: true},
		)
	}
	return files
}

// contents holds files in the clear, by their entry in the Secret.
type contents map[string][]byte

func readAll(ctx context.Context, files []file) (contents, error) {
	all := contents{}
	for _, f := range files {
		all[f.entry] = nil
		if f.name == "" {
			continue
		}
		data, err := f.store.Read(ctx, f.name)
		if errors.Is(err, fs.ErrNotExist) && f.optional {
			continue
		}
		if err == nil {
			data, err = pki.Normalize(data) // kubeadm may be the reader
		}
		if err == nil {
			err = f.check(data)
		}
		if err != nil {
			return nil, fmt.Errorf("share %s: %w", f, err)
		}
		all[f.entry] = data
	}
	return all, nil
}

func (f file) check(data []byte) (err error) {
	switch f.kind {
	case privateKey:
		_, err = pki.ParseKey(data)
	case certificates:
		_, err = pki.ParseCertificates(data)
	case publicKey:
		_, err = pki.ParsePublicKeys(data)
	}
	return err
}

// blocks returns the content of each PEM block: a file's meaning, without its spelling.
func blocks(data []byte) (ders []string) {
	data, _ = pki.Normalize(data) // what cannot be decoded has no blocks
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		ders = append(ders, string(block.Bytes))
	}
	return ders
}

func (c contents) seal(key Key) (sealed map[string][]byte, err error) {
	sealed = map[string][]byte{}
	for entry, content := range c {
		if sealed[entry], err = Seal(key, content); err != nil {
			return nil, err
		}
	}
	return sealed, nil
}

func openAll(key Key, sealed map[string][]byte, files []file) (all contents, err error) {
	all = contents{}
	for _, f := range files {
		value, ok := sealed[f.entry]
		if !ok {
			return nil, fmt.Errorf("%s is missing: %w", f.entry, ErrIncomplete)
		}
		if all[f.entry], err = Open(key, value); err != nil {
			return nil, err
		}
	}
	return all, nil
}
