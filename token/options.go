package token

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	bootstraputil "k8s.io/cluster-bootstrap/token/util"
)

const (
	// DefaultTTL is how long a token lives unless told otherwise.
	DefaultTTL = 24 * time.Hour
	// Never is the TTL of a token that does not expire. It is what kubeadm's
	// "ttl: 0s" and "--ttl 0" mean.
	Never time.Duration = math.MinInt64
)

// Usage is something that a token may be used for.
type Usage string

// The usages.
const (
	// Authentication lets the bearer call the API server.
	Authentication Usage = "authentication"
	// Signing has cluster-info signed for the token, so that its bearer can
	// discover the cluster.
	Signing Usage = "signing"
)

func allUsages() []Usage { return []Usage{Authentication, Signing} }

// Options describes a token. The zero value is a token that joins nodes for
// 24 hours.
type Options struct {
	// Token is your own token. [Create] generates one if it is not set.
	Token Token
	// TTL is how long the token lives: zero means [DefaultTTL], and [Never]
	// means for ever.
	TTL time.Duration
	// Expires gives the end as a time. It cannot be combined with TTL.
	Expires time.Time
	// Usages is both usages if nil, and none if empty.
	Usages []Usage
	// Groups are the bearer's extra groups, each starting with
	// "system:bootstrappers:". Nil means [DefaultGroup], and empty means none.
	// A list replaces the default: name DefaultGroup in it too if the token is
	// to join nodes.
	Groups []string
	// Description is free text for people.
	Description string
	// Now is the clock. Nil means [time.Now].
	Now func() time.Time `json:"-"`
}

// Validate reports all that is wrong with the options, whether or not they
// hold a token yet. The error matches [ErrInvalid].
func (o Options) Validate() error {
	var errs []error
	if o.TTL < 0 && o.TTL != Never {
		errs = append(errs, fmt.Errorf("%w: the TTL %s is negative", ErrInvalid, o.TTL))
	}
	if o.TTL != 0 && !o.Expires.IsZero() {
		errs = append(errs, fmt.Errorf("%w: give a TTL or an expiry time, not both", ErrInvalid))
	}
	return errors.Join(append(errs, o.withDefaults(time.Time{}).validate())...)
}

func (o Options) now() time.Time {
	if o.Now == nil {
		return time.Now()
	}
	return o.Now()
}

func (o Options) info() (Info, error) {
	if o.Token.IsZero() {
		return Info{}, fmt.Errorf("%w: none is given; set Options.Token, from Generate or Parse", ErrInvalid)
	}
	return o.withDefaults(o.now()), o.Validate()
}

func (o Options) withDefaults(now time.Time) Info {
	info := Info{Token: o.Token, Expires: o.Expires, Usages: o.Usages, Groups: o.Groups, Description: o.Description}
	if info.Expires.IsZero() {
		info.Expires = expiry(now, o.TTL)
	}
	if info.Usages == nil {
		info.Usages = allUsages()
	}
	if info.Groups == nil && info.Allows(Authentication) {
		info.Groups = []string{DefaultGroup}
	}
	return info
}

// expiry returns when a life of ttl ends, or the zero time for never.
func expiry(now time.Time, ttl time.Duration) time.Time {
	switch ttl {
	case Never:
		return time.Time{}
	case 0:
		ttl = DefaultTTL
	}
	return now.Add(ttl).Truncate(time.Second) // as the Secret holds it
}

// Info is what a token's Secret holds. It is safe to print.
type Info struct {
	Token Token
	// Expires is zero for a token that never does.
	Expires     time.Time
	Usages      []Usage
	Groups      []string
	Description string
}

// Allows reports whether the token has a usage.
func (i Info) Allows(usage Usage) bool { return slices.Contains(i.Usages, usage) }

// Expired reports whether the token's life is over at a given time.
func (i Info) Expired(now time.Time) bool { return !i.Expires.IsZero() && now.After(i.Expires) }

func (i Info) checkLive(now time.Time) error {
	if i.Expired(now) {
		return fmt.Errorf("%w at %s: create a new token", ErrExpired, i.Expires.UTC().Format(time.RFC3339))
	}
	return nil
}

func (i Info) validate() error {
	var errs []error
	for _, usage := range i.Usages {
		if !slices.Contains(allUsages(), usage) {
			errs = append(errs, fmt.Errorf("%w: the usage %.100q is neither %s nor %s", ErrInvalid, usage, Authentication, Signing))
		}
	}
	for _, group := range i.Groups {
		if bootstraputil.ValidateBootstrapGroupName(group) != nil {
			errs = append(errs, fmt.Errorf("%w: the group %.100q must be \"system:bootstrappers:\" and then lower-case letters, digits, colons and dashes, ending in a letter or digit", ErrInvalid, group))
		}
	}
	if len(i.Groups) > 0 && !i.Allows(Authentication) {
		errs = append(errs, fmt.Errorf("%w: groups have no effect without the usage %s", ErrInvalid, Authentication))
	}
	return errors.Join(errs...)
}
