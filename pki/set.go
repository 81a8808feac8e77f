package pki

import (
	"cmp"
	"crypto"
	"errors"
	"fmt"
	"slices"
)

// Set describes the files that a PKI folder should hold. It is plain data:
// change or extend what [ClusterSet] returns, or write your own.
type Set struct {
	CAs      []Authority
	Leaves   []Leaf
	KeyPairs []KeyPair
	// Joining makes an absent CA or key pair an error. A node that joins a
	// cluster must be given those, and never make its own.
	Joining bool

	// leftOut remembers dropped leaves, whose files show that a CA was lost.
	leftOut []Leaf
	err     error
}

// Authority is a CA, kept as NAME.crt and NAME.key.
type Authority struct {
	Name string
	// Options makes the CA if it is absent. With a Signer, NAME.key is
	// neither read nor written.
	Options CAOptions
}

// Leaf is a certificate, kept as NAME.crt and NAME.key.
type Leaf struct {
	Name string
	// CA is the Name of its [Authority].
	CA      string
	Request Request

	// lacks names the options that the leaf needs and was not given.
	lacks string
}

// KeyPair is a bare pair, kept as NAME.key and NAME.pub.
type KeyPair struct {
	Name    string
	KeyType KeyType
}

// Names lists the CAs, the leaves and the key pairs, in that order.
func (s Set) Names() []string {
	var names []string
	for _, ca := range s.CAs {
		names = append(names, ca.Name)
	}
	for _, leaf := range s.Leaves {
		names = append(names, leaf.Name)
	}
	for _, pair := range s.KeyPairs {
		names = append(names, pair.Name)
	}
	return names
}

// Only returns the named parts of the set, with the CAs that they need. A name
// that is not in the set makes [Ensure] fail.
func (s Set) Only(names ...string) Set {
	s = s.expect(names, s.Names())
	names = slices.Clone(names)
	for _, leaf := range s.Leaves {
		if slices.Contains(names, leaf.Name) {
			names = append(names, leaf.CA)
		}
	}
	return s.drop(func(name string) bool { return !slices.Contains(names, name) })
}

// Without returns the set less the named parts. A CA takes its leaves with it.
// A name that is not in the set makes [Ensure] fail.
func (s Set) Without(names ...string) Set {
	return s.expect(names, s.Names()).drop(func(name string) bool { return slices.Contains(names, name) })
}

// WithSigner returns the set with the named CA's key held by signer, such as
// one in hardware or a key service. No key file is written for that CA. A nil
// signer, or a name that is no CA of the set, makes [Ensure] fail.
func (s Set) WithSigner(name string, signer crypto.Signer) Set {
	if signer == nil {
		s.err = errors.Join(s.err, errorf(ErrInvalid, "the signer for %q is nil: supply it, or leave out WithSigner to have a key made and stored", name))
	}
	s.CAs = slices.Clone(s.CAs)
	var known []string
	for i, ca := range s.CAs {
		if known = append(known, ca.Name); ca.Name == name {
			s.CAs[i].Options.Signer = signer
		}
	}
	return s.expect([]string{name}, known)
}

func (s Set) expect(names, known []string) Set {
	for _, name := range names {
		if !slices.Contains(known, name) {
			s.err = errors.Join(s.err, errorf(ErrInvalid, "%q is not in the certificate set: choose from %q", name, known))
		}
	}
	return s
}

func (s Set) drop(unwanted func(name string) bool) Set {
	s.CAs = slices.DeleteFunc(slices.Clone(s.CAs), func(ca Authority) bool { return unwanted(ca.Name) })
	s.KeyPairs = slices.DeleteFunc(slices.Clone(s.KeyPairs), func(pair KeyPair) bool { return unwanted(pair.Name) })
	leaves := s.Leaves
	s.Leaves, s.leftOut = nil, slices.Clone(s.leftOut)
	for _, leaf := range leaves {
		if unwanted(leaf.Name) || unwanted(leaf.CA) {
			s.leftOut = append(s.leftOut, leaf)
		} else {
			s.Leaves = append(s.Leaves, leaf)
		}
	}
	return s
}

// check returns all that is wrong with the description itself.
func (s Set) check() error {
	errs := []error{s.err}
	note := func(name string, err error) {
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	}
	names := s.Names()
	for i, name := range names {
		if name == "" || slices.Index(names, name) < i {
			errs = append(errs, errorf(ErrInvalid, "each part of a set needs a name of its own, and %q is not one", name))
		}
	}
	for _, ca := range s.CAs {
		note(ca.Name, ca.Options.check())
	}
	for _, leaf := range s.Leaves {
		_, err := leaf.Request.template()
		if leaf.lacks != "" {
			err = errorf(ErrInvalid, "this certificate needs %s", leaf.lacks)
		}
		if !slices.Contains(names[:len(s.CAs)], leaf.CA) {
			err = cmp.Or(err, errorf(ErrInvalid, "its CA %q is not in the set", leaf.CA))
		}
		note(leaf.Name, err)
	}
	for _, pair := range s.KeyPairs {
		note(pair.Name, pair.KeyType.Validate())
	}
	return errors.Join(errs...)
}
