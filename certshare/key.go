// Package certshare carries a cluster's CAs and service-account keys to a
// joining control-plane node, through the cluster itself.
//
// [Upload] encrypts the files under a [Key] into the Secret kubeadm-certs, which
// any bearer of a join token may read. [Download] decrypts them on the new node.
// The format is kubeadm's, so either side may be kubeadm. The Secret is owned by
// a token that is good for nothing and expires after two hours, and the cluster
// then deletes both.
//
// A join token and the key together give the CAs' keys, and so the cluster. A
// Key prints as nothing but a placeholder; only [Key.Reveal] gives it out.
//
// [Objects], [Seal] and [Open] do the same work with no client.
package certshare

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"unique"

	"github.com/kubeboot/kubeboot/internal/text"
)

// The errors of this package, for [errors.Is].
var (
	// ErrInvalid reports a malformed key or option.
	ErrInvalid = errors.New("cannot share certificates")
	// ErrExpired reports that the cluster holds no shared certificates.
	ErrExpired = errors.New("the shared certificates have expired, or were never uploaded: upload them on a control-plane node, and join with the key that it gives")
	// ErrNotShared reports that the client may not read the shared certificates.
	// A join token gets this, not ErrExpired, if there has never been an upload.
	ErrNotShared = errors.New("the certificates were never uploaded, or this token lacks the default group: upload them on a control-plane node, and join with the key that it gives")
	// ErrWrongKey reports a key that does not open the shared certificates.
	ErrWrongKey = errors.New("wrong certificate key: it is mistyped, or a later upload has replaced it; use the key of the latest upload")
	// ErrIncomplete reports an upload that lacks a file that this node needs.
	ErrIncomplete = errors.New("the upload is incomplete, or disagrees with this node on whether etcd is external: upload again with the cluster's configuration")
	// ErrConflict reports a file on this node that differs from the cluster's.
	ErrConflict = errors.New("differs from the cluster's and is left as it is: this node may belong to another cluster; reset it, or move the file away")
)

const keySize = 32

// Key is the certificate key: 32 bytes for AES-256-GCM. Keys compare with ==,
// and the zero value means "not set".
type Key struct {
	// A handle compares by value, yet is a pointer that fmt never follows.
	raw unique.Handle[string]
}

// GenerateKey returns a new random key.
func GenerateKey() Key {
	raw := make([]byte, keySize)
	_, _ = rand.Read(raw) // documented never to fail
	return Key{unique.Make(string(raw))}
}

// ParseKey reads a key from 64 hex digits, forgiving upper case and space
// around them. Its errors never quote the input.
func ParseKey(s string) (Key, error) {
	decoded, decodeErr := text.Decode([]byte(s))
	raw, err := hex.DecodeString(strings.TrimSpace(string(decoded)))
	if decodeErr != nil || err != nil || len(raw) != keySize {
		return Key{}, fmt.Errorf("%w: a certificate key is %d hex digits", ErrInvalid, 2*keySize)
	}
	return Key{unique.Make(string(raw))}, nil
}

// IsZero reports whether the key is not set.
func (k Key) IsZero() bool { return k == Key{} }

// Reveal returns the key in hex, or "" if it is not set.
func (k Key) Reveal() string {
	if k.IsZero() {
		return ""
	}
	return hex.EncodeToString([]byte(k.raw.Value()))
}

// String returns "[hidden]", or "" if the key is not set.
func (k Key) String() string {
	if k.IsZero() {
		return ""
	}
	return "[hidden]"
}

// Format prints [Key.String], whatever the verb.
func (k Key) Format(w fmt.State, _ rune) { _, _ = io.WriteString(w, k.String()) }

// LogValue logs [Key.String].
func (k Key) LogValue() slog.Value { return slog.StringValue(k.String()) }

// MarshalText writes [Key.String], because structured loggers marshal what they
// are given. To save a key, save what [Key.Reveal] returns.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads what [ParseKey] reads. Empty text gives the zero value.
func (k *Key) UnmarshalText(data []byte) (err error) {
	var parsed Key
	if len(data) > 0 {
		if parsed, err = ParseKey(string(data)); err != nil {
			return err
		}
	}
	*k = parsed
	return nil
}

var errNoKey = fmt.Errorf("%w: the certificate key is not set", ErrInvalid)

func (k Key) cipher() (cipher.AEAD, error) {
	if k.IsZero() {
		return nil, errNoKey
	}
	block, err := aes.NewCipher([]byte(k.raw.Value()))
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Seal encrypts one file as the Secret holds it: a random 12-byte nonce, the
// ciphertext and the tag. No content gives an empty value, which readers skip.
func Seal(key Key, content []byte) ([]byte, error) {
	aead, err := key.cipher()
	if err != nil || len(content) == 0 {
		return []byte{}, err
	}
	return aead.Seal(nil, nil, content, nil), nil
}

// Open reverses [Seal]. Another key, or a damaged value, gives [ErrWrongKey].
func Open(key Key, sealed []byte) ([]byte, error) {
	aead, err := key.cipher()
	if err != nil || len(sealed) == 0 {
		return nil, err
	}
	content, err := aead.Open(nil, nil, sealed, nil)
	if err != nil {
		return nil, ErrWrongKey
	}
	return content, nil
}
