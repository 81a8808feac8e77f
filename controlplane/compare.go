package controlplane

import (
	"fmt"
	"slices"

	"github.com/kubeboot/kubeboot/pki"
)

// Setting is one of the things that are compared.
type Setting string

// The settings, as a [Difference] names them.
const (
	Issuers          Setting = "service-account issuers"
	Audiences        Setting = "service-account audiences"
	Keys             Setting = "service-account keys"
	CA               Setting = "cluster CA"
	FrontProxyCA     Setting = "front-proxy CA"
	EtcdCA           Setting = "etcd CA"
	EncryptionAtRest Setting = "encryption at rest"
	ServiceRange     Setting = "service range"
)

// Difference is something that works on one server and not on another.
type Difference struct {
	Setting Setting
	// Detail names both servers, and the value.
	Detail string
}

// String reads like "service range: node1 has 10.96.0.0/12, and node2 has 10.0.0.0/24".
func (d Difference) String() string { return string(d.Setting) + ": " + d.Detail }

// Compare returns the differences between each two servers. Order alone is no
// difference: servers may sign or encrypt differently while each accepts what
// the others make. [Settings.Unknown] says what could not be compared.
func Compare(servers ...Settings) (found []Difference) {
	for i, a := range servers {
		for j, b := range servers {
			if i != j {
				found = append(found, refusedBy(a, b, i < j)...)
			}
		}
	}
	order := Settings{}.Unknown()
	slices.SortStableFunc(found, func(a, b Difference) int { return slices.Index(order, a.Setting) - slices.Index(order, b.Setting) })
	return found
}

// refusedBy returns what works on a and not on b. A difference that has no
// direction is told only by the first of the two calls for a pair.
func refusedBy(a, b Settings, first bool) (found []Difference) {
	add := func(setting Setting, format string, value any) {
		found = append(found, Difference{setting, fmt.Sprintf(format, a.Name, value, b.Name)})
	}
	for _, issuer := range lackingIfKnown(b.Issuers, a.Issuers) {
		if issuer == a.Issuers[0] {
			add(Issuers, "%s signs tokens as %s, which %s refuses", issuer)
		} else {
			add(Issuers, "%s also accepts tokens from %s, which %s refuses", issuer)
		}
	}
	for _, audience := range lackingIfKnown(b.AcceptedAudiences(), a.AcceptedAudiences()) {
		add(Audiences, "%s accepts tokens for %s, which %s refuses", audience)
	}
	for _, key := range lackingIfKnown(b.Keys, append([]pki.Pin{a.SigningKey}, a.Keys...)) {
		switch key {
		case pki.Pin{}:
		case a.SigningKey:
			add(Keys, "%s signs tokens with the key %s, which %s lacks", key)
		default:
			add(Keys, "%s accepts tokens signed with the key %s, which %s lacks", key)
		}
	}
	for _, ca := range []struct {
		setting      Setting
		ours, theirs []pki.Pin
	}{{CA, a.CA, b.CA}, {FrontProxyCA, a.FrontProxyCA, b.FrontProxyCA}, {EtcdCA, a.EtcdCA, b.EtcdCA}} {
		for _, pin := range lackingIfKnown(ca.theirs, ca.ours) {
			add(ca.setting, "%s trusts %s, and %s does not", pin)
		}
	}
	for _, detail := range unreadable(a, b) {
		found = append(found, Difference{EncryptionAtRest, detail})
	}
	if first && !a.Services.IsZero() && !b.Services.IsZero() && !slices.Equal(a.Services.All(), b.Services.All()) {
		found = append(found, Difference{ServiceRange, fmt.Sprintf("%s has %s, and %s has %s", a.Name, a.Services, b.Name, b.Services)})
	}
	return found
}

func lackingIfKnown[T comparable](have, want []T) []T {
	if len(have) == 0 {
		return nil
	}
	return lacking(have, want)
}

// Unknown returns the settings that [Compare] has to pass over for this server.
func (s Settings) Unknown() (unknown []Setting) {
	add := func(setting Setting, absent bool) {
		if absent {
			unknown = append(unknown, setting)
		}
	}
	add(Issuers, len(s.Issuers) == 0)
	add(Audiences, len(s.AcceptedAudiences()) == 0)
	add(Keys, len(s.Keys) == 0)
	add(CA, len(s.CA) == 0)
	add(FrontProxyCA, len(s.FrontProxyCA) == 0)
	add(EtcdCA, len(s.EtcdCA) == 0)
	add(EncryptionAtRest, s.Encryption == nil || s.Encryption.Unread)
	add(ServiceRange, s.Services.IsZero())
	return unknown
}
