package pki

import (
	"errors"
	"fmt"
	"strings"
)

// The kinds of failure, for [errors.Is]. An absent file matches [io/fs.ErrNotExist].
var (
	// ErrInvalid is a malformed key, certificate, pin, name or option.
	ErrInvalid = errors.New("invalid")
	// ErrExpired is a certificate past its end.
	ErrExpired = errors.New("expired")
	// ErrNotYetValid is a certificate before its start, often a sign of a wrong clock.
	ErrNotYetValid = errors.New("not yet valid")
	// ErrUntrusted is a certificate that does not chain to the CA.
	ErrUntrusted = errors.New("not issued by the CA")
	// ErrKeyMismatch is a key that does not belong to its certificate.
	ErrKeyMismatch = errors.New("wrong key")
	// ErrDrifted is a certificate that lacks a wanted name, subject or usage.
	ErrDrifted = errors.New("not as wanted")
	// ErrExternalCA is a need to sign with a CA whose key is not at hand.
	ErrExternalCA = errors.New("external CA")
)

// kindError matches a kind without having the kind's words in its message.
type kindError struct{ kind, err error }

func (e kindError) Error() string   { return e.err.Error() }
func (e kindError) Unwrap() []error { return []error{e.kind, e.err} }

func errorf(kind error, format string, args ...any) error {
	return kindError{kind, fmt.Errorf(format, args...)}
}

// Problem is what is wrong with one file.
type Problem struct {
	// File is the name in the store.
	File string
	Err  error
}

// ExternalCAError lists the files that only the holder of a CA's key can
// supply. It matches [ErrExternalCA] and the error of each problem.
type ExternalCAError struct {
	// CA is the common name of the CA.
	CA       string
	Problems []Problem
}

func (e *ExternalCAError) Error() string {
	parts := make([]string, len(e.Problems))
	for i, problem := range e.Problems {
		parts[i] = problem.File + ": " + problem.Err.Error()
	}
	return fmt.Sprintf("CA %q is external, as its key is absent, and cannot sign what is lacking (%s): have the CA issue these, or supply its key",
		e.CA, strings.Join(parts, "; "))
}

// Unwrap returns [ErrExternalCA] and the error of each problem.
func (e *ExternalCAError) Unwrap() []error {
	errs := []error{ErrExternalCA}
	for _, problem := range e.Problems {
		errs = append(errs, problem.Err)
	}
	return errs
}
