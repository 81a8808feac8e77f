package controlplane

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/internal/yamldoc"
)

// Encryption is how a server encrypts what it stores in etcd.
type Encryption struct {
	// Resources gives the keys for each resource, such as "secrets" or "*.*".
	// The first key writes, and all of them read.
	Resources map[string][]EncryptionKey `json:"resources,omitempty"`
	// Unread says that the server has a configuration whose contents are not known.
	Unread bool `json:"unread,omitempty"`
}

// EncryptionKey identifies one key, and does not hold it.
type EncryptionKey struct {
	// Provider is "aescbc", "aesgcm", "secretbox", "kms", or "identity" for none.
	Provider string `json:"provider"`
	// Name is stored with the data, so it must match as the secret must.
	Name string `json:"name,omitempty"`
	// Digest stands for the secret. Without one, only names are compared.
	Digest string `json:"digest,omitempty"`
}

const identity = "identity"

// String reads like "the secretbox key key2".
func (k EncryptionKey) String() string {
	if k.Provider == identity {
		return "no encryption"
	}
	return "the " + k.Provider + " key " + k.Name
}

func (k EncryptionKey) sameName(other EncryptionKey) bool {
	return k.Provider == other.Provider && k.Name == other.Name
}

func (k EncryptionKey) reads(other EncryptionKey) bool {
	return k.sameName(other) && (k.Digest == other.Digest || k.Digest == "" || other.Digest == "")
}

// ParseEncryption reads an EncryptionConfiguration, and keeps none of its secrets.
func ParseEncryption(data []byte) (*Encryption, error) {
	document, err := yamldoc.One(data)
	if err != nil {
		return nil, err
	}
	type key struct {
		Name   string `json:"name"`
		Secret string `json:"secret"`
	}
	var file struct {
		Kind      string `json:"kind"`
		Resources []struct {
			Resources []string `json:"resources"`
			Providers []map[string]*struct {
				Name string `json:"name"`
				Keys []key  `json:"keys"`
			} `json:"providers"`
		} `json:"resources"`
	}
	if _, err := yamldoc.DecodeKnown(document, &file); err != nil {
		return nil, err
	}
	if file.Kind != "EncryptionConfiguration" && file.Kind != "EncryptionConfig" {
		return nil, errors.New("it holds no EncryptionConfiguration")
	}
	e := &Encryption{Resources: map[string][]EncryptionKey{}}
	for _, rule := range file.Resources {
		var keys []EncryptionKey
		for _, provider := range rule.Providers {
			for _, kind := range slices.Sorted(maps.Keys(provider)) {
				config := provider[kind]
				if config == nil {
					continue
				}
				if len(config.Keys) == 0 {
					keys = append(keys, EncryptionKey{Provider: kind, Name: config.Name})
				}
				for _, k := range config.Keys {
					digest := sha256.Sum256([]byte("encryption key " + strings.TrimSpace(k.Secret)))
					keys = append(keys, EncryptionKey{kind, k.Name, fmt.Sprintf("%.8x", digest)})
				}
			}
		}
		for _, resource := range rule.Resources {
			e.Resources[resource] = append(e.Resources[resource], keys...)
		}
	}
	return e, nil
}

// keysFor returns the keys of the most specific rule for a resource.
func (e *Encryption) keysFor(resource string) []EncryptionKey {
	_, group, _ := strings.Cut(resource, ".")
	for _, rule := range []string{resource, "*." + group, "*.*"} {
		if keys := e.Resources[rule]; len(keys) > 0 {
			return keys
		}
	}
	return []EncryptionKey{{Provider: identity}}
}

// unreadable says what b cannot read of that which a stores.
func unreadable(a, b Settings) (details []string) {
	switch {
	case a.Encryption == nil || b.Encryption == nil || b.Encryption.Unread:
		return nil
	case a.Encryption.Unread && len(b.Encryption.Resources) == 0:
		return []string{fmt.Sprintf("%s has an encryption configuration, and %s has none, so it cannot read what %[1]s encrypts", a.Name, b.Name)}
	case a.Encryption.Unread:
		return nil
	}
	for _, resource := range union(slices.Sorted(maps.Keys(a.Encryption.Resources)), slices.Sorted(maps.Keys(b.Encryption.Resources))) {
		theirs := b.Encryption.keysFor(resource)
		for i, key := range a.Encryption.keysFor(resource) {
			if slices.ContainsFunc(theirs, key.reads) {
				continue
			}
			verb, fault := "writes", "cannot read"
			if i > 0 {
				verb = "also reads"
			}
			if slices.ContainsFunc(theirs, key.sameName) {
				fault = "has with another secret"
			}
			details = append(details, fmt.Sprintf("%s %s %s with %s, which %s %s", a.Name, verb, resource, key, b.Name, fault))
		}
	}
	return details
}
