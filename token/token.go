// Package token manages bootstrap tokens: the short shared secrets with which
// a new machine and a cluster first come to trust each other.
//
// A token reads "abcdef.0123456789abcdef": a public id, a dot and a secret.
// The cluster keeps it in a Secret in kube-system. Its bearer is the user
// "system:bootstrap:<id>", whom [RBAC] allows to ask for a node's certificate.
// Whoever holds a token can become any node, so give it a short life.
//
// [Create] mints a token and [Ensure] brings your own. [ToSecret] and
// [FromSecret] do the same work with no client. To get all that a joiner needs
// in one call, use the discovery package's Invite.
//
// A [Token] prints, logs and marshals as its id alone. Only [Token.Reveal] and
// [ToSecret] give out the secret.
//
// Calls to a cluster ride out outages, overload and lost replies until the
// context ends or, if it has no deadline, for two minutes.
package token

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"unique"

	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/kubeboot/kubeboot/internal/text"
)

// The errors of this package, for [errors.Is].
var (
	// ErrInvalid reports a malformed token, id, option or Secret.
	ErrInvalid = errors.New("invalid bootstrap token")
	// ErrNotFound reports a token that the cluster does not hold. Clusters
	// delete tokens as they expire, so an expired one soon reads this way too.
	ErrNotFound = errors.New("unknown to the cluster: it is mistyped, was deleted, or has expired; create a new token")
	// ErrExpired reports a token that the cluster holds and no longer accepts.
	ErrExpired = errors.New("expired")
	// ErrExists reports an id that is taken.
	ErrExists = errors.New("its id is taken: delete the token that has it, or choose another")
	// ErrWrongSecret reports a token whose id is known, with another secret.
	ErrWrongSecret = errors.New("the part after the dot is not the one that the cluster holds: copy the token again")
)

// Token is a bootstrap token. Tokens compare with ==, and the zero value means
// "not set".
type Token struct {
	id string
	// A handle compares by value, yet is a pointer that fmt never follows, even
	// in an unexported field, where it cannot call Format.
	secret unique.Handle[string]
}

// Generate returns a new random token.
func Generate() Token {
	generated, err := bootstraputil.GenerateBootstrapToken()
	if err != nil {
		panic(err) // crypto/rand is documented never to fail
	}
	return MustParse(generated)
}

// Parse reads a token, forgiving upper case and space around it. Its errors
// never quote the input.
func Parse(s string) (Token, error) {
	s = clean(s)
	if bootstraputil.IsValidBootstrapTokenID(s) {
		return Token{}, fmt.Errorf("%w: this is only an id; a whole token goes on with a dot and 16 letters or digits", ErrInvalid)
	}
	if !bootstraputil.IsValidBootstrapToken(s) {
		return Token{}, fmt.Errorf("%w: want 6 letters or digits, a dot and 16 more", ErrInvalid)
	}
	id, secret, _ := strings.Cut(s, ".")
	return Token{id, unique.Make(secret)}, nil
}

// MustParse is [Parse] for literals. It panics on an error.
func MustParse(s string) Token {
	t, err := Parse(s)
	if err != nil {
		panic(err)
	}
	return t
}

// parseID returns the id from an id or from a whole token. Its errors never
// quote the input.
func parseID(idOrToken string) (string, error) {
	if id := clean(idOrToken); bootstraputil.IsValidBootstrapTokenID(id) {
		return id, nil
	}
	t, err := Parse(idOrToken)
	if err != nil {
		return "", fmt.Errorf("%w, or the first 6 alone", err)
	}
	return t.id, nil
}

// clean undoes what pasting and saving do. What cannot be decoded is empty.
func clean(s string) string {
	decoded, err := text.Decode([]byte(s))
	if err != nil {
		return ""
	}
	return strings.ToLower(strings.TrimSpace(string(decoded)))
}

// ID returns the public part, before the dot.
func (t Token) ID() string { return t.id }

// IsZero reports whether the token is not set.
func (t Token) IsZero() bool { return t.id == "" }

// Reveal returns the whole token, secret included, or "" if it is not set.
func (t Token) Reveal() string {
	if t.IsZero() {
		return ""
	}
	return t.id + "." + t.secret.Value()
}

// User returns the name under which the API server knows the bearer.
func (t Token) User() string { return userPrefix + t.id }

// String returns the id.
func (t Token) String() string { return t.id }

// Format prints the id, whatever the verb.
func (t Token) Format(w fmt.State, verb rune) {
	if verb == 'q' || verb == 's' {
		_, _ = fmt.Fprintf(w, fmt.FormatString(w, verb), t.id)
		return
	}
	_, _ = io.WriteString(w, t.id)
}

// LogValue logs the id.
func (t Token) LogValue() slog.Value { return slog.StringValue(t.id) }

// MarshalText writes the id alone, because structured loggers marshal what
// they are given. To save a token, save what [Token.Reveal] returns.
func (t Token) MarshalText() ([]byte, error) { return []byte(t.id), nil }

// UnmarshalText reads what [Parse] reads. Empty text gives the zero value.
func (t *Token) UnmarshalText(data []byte) (err error) {
	var parsed Token
	if len(data) > 0 {
		if parsed, err = Parse(string(data)); err != nil {
			return err
		}
	}
	*t = parsed
	return nil
}
