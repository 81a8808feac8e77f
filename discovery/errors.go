package discovery

import (
	"errors"
	"fmt"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/token"
)

// Errors that end a discovery at once.
var (
	// ErrNoPins reports [Options] with neither pins nor the unsafe mode.
	ErrNoPins = errors.New("no CA pin is given, so anyone who knows the token could pose as the cluster: give one (--discovery-token-ca-cert-hash), or choose the unsafe mode")
	// ErrWrongPin is matched by a [*PinError].
	ErrWrongPin = errors.New("the cluster's CA matches no pin")
	// ErrWrongSecret reports a signature for the token's id that its secret
	// does not reproduce. It is the token package's error of the same name.
	ErrWrongSecret = token.ErrWrongSecret
	// ErrUntrusted reports a server that could not prove that it belongs to the
	// expected CA. It wraps the TLS error, if there is one.
	ErrUntrusted = errors.New("the server did not prove that it belongs to the cluster's CA")
	// ErrAnonymousRefused reports an API server that takes no anonymous requests.
	ErrAnonymousRefused = errors.New("the API server refuses anonymous requests, which discovery by token needs: use a discovery file")
	// ErrNoCredentials reports a discovery file that leaves the joiner with no identity.
	ErrNoCredentials = errors.New("the kubeconfig holds no credentials: give a token (--tls-bootstrap-token)")
	// ErrInvalid reports a malformed argument, cluster-info or discovery file.
	ErrInvalid = errors.New("invalid discovery data")
)

// Errors that [Fetch] reports to Options.OnWait, waits on, and returns only
// when its time is up.
var (
	// ErrUnsigned reports a cluster-info with no signature for the token. A
	// joiner cannot tell the causes apart; [token.Check] can, on the cluster.
	ErrUnsigned = errors.New("cluster-info holds no signature for it: the token is unknown, has expired, or is not signed for yet; list the cluster's tokens, or create a new one")
	// ErrNotPublished reports a cluster-info that is absent or not readable.
	ErrNotPublished = errors.New("cluster-info is not published: finish the cluster's init, or call discovery.Publish")
)

// PinError reports a CA that matches none of the pins.
type PinError struct {
	// Want are the caller's pins.
	Want []pki.Pin
	// Got are the pins of what the server offered, which nothing vouches for.
	Got []pki.Pin
}

func (e *PinError) Error() string {
	return fmt.Sprintf("%v: want %v, but the server offers %v; check the address, and take the pin from a control-plane node, not from this message",
		ErrWrongPin, e.Want, e.Got[:min(len(e.Got), 4)])
}

// Unwrap returns [ErrWrongPin].
func (e *PinError) Unwrap() error { return ErrWrongPin }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}
