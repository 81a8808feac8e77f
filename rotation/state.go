package rotation

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/certshare"
)

// Stage is how far a rotation has come.
type Stage string

// The stages, in order.
const (
	// Trust has every node accept both roots. The old one signs.
	Trust Stage = "trust"
	// Sign has the new root sign whatever is issued from now on.
	Sign Stage = "sign"
	// Reissue replaces all that the old root signed.
	Reissue Stage = "reissue"
	// Drop has every node refuse the old root. There is no way back from it.
	Drop Stage = "drop"
	// Done is the end, also of a rotation that was abandoned.
	Done Stage = "done"
)

// Stages lists the four stages that lead to [Done].
func Stages() []Stage { return []Stage{Trust, Sign, Reissue, Drop} }

// The errors of this package, for [errors.Is].
var (
	// ErrUnderWay reports an attempt to begin a rotation during another.
	ErrUnderWay = errors.New("another rotation is under way")
	// ErrNotBegun reports that the cluster has no record of the rotation.
	ErrNotBegun = errors.New("no such rotation has begun")
	// ErrTooLate reports an attempt to abandon a rotation in or after [Drop].
	ErrTooLate = errors.New("it is too late to abandon: the old root is being dropped; finish, and then rotate again if need be")
	// ErrWrongKey reports a certificate key that is not the rotation's.
	ErrWrongKey = errors.New("this is not the certificate key that the rotation began with")
	// ErrUnfinished reports an attempt to leave a stage that a node has not finished.
	ErrUnfinished = errors.New("the stage is not finished")
	// ErrUnreadableRecord reports a record that is damaged, or from a newer release of this library.
	ErrUnreadableRecord = errors.New("the record of rotations cannot be read")
)

// Format is the version of the recorded state that this package reads and writes.
const Format = 1

// State is one rotation. It holds no secret, and its JSON form is what the
// cluster stores. The zero value means that there has been none.
type State struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	Root   Root   `json:"root"`
	Stage  Stage  `json:"stage"`
	// Abandoned means that the stages lead back to Old, and drop New.
	Abandoned bool   `json:"abandoned,omitempty"`
	Old       Anchor `json:"old"`
	New       Anchor `json:"new"`
	// KeyCheck recognises the certificate key, and does not reveal it.
	KeyCheck string `json:"keyCheck"`

	// ControlPlanes has each that the rotation has met, by name.
	ControlPlanes map[string]Acknowledgement `json:"controlPlanes,omitempty"`
	// Restarting is the control plane whose turn it is to restart its servers.
	Restarting string `json:"restarting,omitempty"`
	// Since is the time, by an API server's clock, after which a new pod is
	// ready for the next stage. It is zero until the nodes have finished this one.
	Since time.Time `json:"since,omitzero"`
	// Awaited names some of the nodes that were last waited for. It is for
	// workers, which may not list the others.
	Awaited []string `json:"awaited,omitempty"`
}

// Begin returns a rotation in its first stage. key is the certificate key that
// its private keys travel under: see [certshare.GenerateKey] and [Successor].
func Begin(root Root, old, next Anchor, key certshare.Key) (State, error) {
	s := State{Format: Format, ID: strings.ToLower(rand.Text()), Root: root, Stage: Trust, Old: old, New: next}
	if key.IsZero() {
		return State{}, errors.New("a rotation needs a fresh certificate key")
	}
	if err := s.check(); err != nil {
		return State{}, err
	}
	s.KeyCheck = s.keyCheck(key)
	return s, nil
}

func (s State) check() error {
	for _, anchor := range []Anchor{s.Old, s.New} {
		if anchor.pin.IsZero() || (anchor.cert == nil) != (s.Root == ServiceAccount) {
			return fmt.Errorf("a rotation of %s needs an old and a new anchor of its kind", s.Root)
		}
	}
	switch {
	case s.Old.pin == s.New.pin:
		return errors.New("the new root has the old one's key")
	case s.ID == "" || s.Stage != Done && !slices.Contains(Stages(), s.Stage):
		return fmt.Errorf("rotation %.40q has the stage %.40q", s.ID, s.Stage)
	}
	return s.Root.Validate()
}

func (s State) keyCheck(key certshare.Key) string {
	mac := hmac.New(sha256.New, []byte(key.Reveal()))
	mac.Write([]byte("rotation " + s.ID))
	return hex.EncodeToString(mac.Sum(nil))
}

// BeganWith reports whether key is this rotation's certificate key.
func (s State) BeganWith(key certshare.Key) bool {
	return !key.IsZero() && hmac.Equal([]byte(s.KeyCheck), []byte(s.keyCheck(key)))
}

// IsZero reports whether there is no rotation.
func (s State) IsZero() bool { return s.ID == "" }

// UnderWay reports whether the rotation has begun and not ended.
func (s State) UnderWay() bool { return !s.IsZero() && s.Stage != Done }

// String reads like "the rotation of ca is in the stage sign".
func (s State) String() string {
	what := "the rotation of " + string(s.Root)
	switch {
	case s.IsZero():
		return "there has been no rotation"
	case s.Stage == Done && s.Abandoned:
		return what + " was abandoned"
	case s.Stage == Done:
		return what + " is complete"
	case s.Abandoned:
		return what + " is being abandoned, in the stage " + string(s.Stage)
	}
	return what + " is in the stage " + string(s.Stage)
}

// Step is what a node acknowledges. No other stage, direction or rotation has the same.
func (s State) Step() string {
	if s.Abandoned {
		return s.ID + "/back/" + string(s.Stage)
	}
	return s.ID + "/" + string(s.Stage)
}

// Staying returns the root that is left at the end.
func (s State) Staying() Anchor {
	if s.Abandoned {
		return s.Old
	}
	return s.New
}

// Leaving returns the root that is refused at the end.
func (s State) Leaving() Anchor {
	if s.Abandoned {
		return s.New
	}
	return s.Old
}

// Signer returns the root that a control plane signs with in this stage.
func (s State) Signer() Anchor {
	if s.Stage == Trust {
		return s.Leaving()
	}
	return s.Staying()
}

// Dropped reports whether the stage refuses the root that is leaving.
func (s State) Dropped() bool { return s.Stage == Drop || s.Stage == Done }

// Bundle returns what to trust in this stage, given what is trusted now. The
// signer comes first, where kubeadm looks for it. Anchors that the rotation is
// not about are kept, and so is a later certificate for one of its keys.
func (s State) Bundle(have Bundle) Bundle {
	ours := Bundle{s.Signer()}
	switch {
	case s.Stage == Trust:
		ours = append(ours, s.Staying())
	case !s.Dropped():
		ours = append(ours, s.Leaving())
	}
	var others Bundle
	for _, anchor := range have {
		i := slices.IndexFunc(ours, func(own Anchor) bool { return own.pin == anchor.pin })
		if i >= 0 && anchor.cert != nil && anchor.cert.NotAfter.After(ours[i].cert.NotAfter) {
			ours[i] = anchor
		} else if i < 0 && anchor.pin != s.Leaving().pin {
			others = append(others, anchor)
		}
	}
	return append(ours, others...)
}

// Concerns reports whether a bundle trusts either root. One that does not
// belongs to something else, and is to be left alone.
func (s State) Concerns(have Bundle) bool { return have.Has(s.Old) || have.Has(s.New) }

// Replaces reports whether a certificate is to be reissued in this stage.
func (s State) Replaces(cert *x509.Certificate) bool {
	leaving := s.Leaving().cert
	return (s.Stage == Reissue || s.Dropped()) && leaving != nil && !cert.IsCA && cert.CheckSignatureFrom(leaving) == nil
}

// Advance enters the next stage, or fails with [ErrUnfinished]. It judges the
// nodes alone: see first that [State.AwaitsPod] and [State.Revokes] name nothing.
func (s *State) Advance(census Census) error {
	if !s.UnderWay() {
		return ErrNotBegun
	}
	if waiting := s.Waiting(census); len(waiting) > 0 {
		return fmt.Errorf("%w: %s", ErrUnfinished, waiting[0])
	}
	s.enter(append(Stages(), Done)[slices.Index(Stages(), s.Stage)+1])
	return nil
}

// Abandon turns the rotation round, so that its stages lead back to the old
// root. From [Drop] on it fails with [ErrTooLate]. A second call changes nothing.
func (s *State) Abandon() error {
	switch {
	case s.IsZero():
		return ErrNotBegun
	case s.Abandoned:
		return nil
	case s.Dropped():
		return ErrTooLate
	case s.Stage == Trust:
		s.enter(Drop) // the new root has signed nothing
	default:
		s.enter(Sign)
	}
	s.Abandoned = true
	return nil
}

func (s *State) enter(stage Stage) { s.Stage, s.Since, s.Awaited = stage, time.Time{}, nil }
