package controlplane

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/staticpod"
)

// CheckIssuer refuses an issuer that an API server could not publish for
// discovery. Tokens are matched with it letter for letter.
func CheckIssuer(issuer string) error {
	u, err := url.Parse(issuer)
	if err != nil || !strings.HasPrefix(issuer, "https://") || u.Hostname() == "" || u.User != nil || strings.ContainsAny(issuer, "?#,\"$ ") {
		return fmt.Errorf("the issuer must be an https URL with no user, query, fragment, comma or space, such as %q", "https://api.example.com:6443")
	}
	return nil
}

// Accepting returns settings that also accept the issuers and audiences of
// others, and sign as before. It is the first stage of changing an issuer, and
// is safe on any server at any time.
func (s Settings) Accepting(others ...Settings) Settings {
	issuers, audiences := s.Issuers, s.AcceptedAudiences()
	for _, other := range others {
		issuers, audiences = union(issuers, other.Issuers), union(audiences, other.AcceptedAudiences())
	}
	if len(s.Audiences) > 0 || len(lacking(issuers, audiences))+len(lacking(audiences, issuers)) > 0 {
		s.Audiences = audiences
	}
	s.Issuers = issuers
	return s
}

// SigningAs returns settings that sign as issuer, and still accept the earlier
// ones. It is the second stage, and is safe once every server accepts issuer.
func (s Settings) SigningAs(issuer string) Settings {
	s = s.Accepting(Settings{Issuers: []string{issuer}})
	s.Issuers = union([]string{issuer}, s.Issuers)
	return s
}

// IssuerArgs returns the API server's flags for the issuers and audiences.
func (s Settings) IssuerArgs() (args staticpod.Args) {
	for _, issuer := range s.Issuers {
		args = append(args, staticpod.Arg{Name: issuerFlag, Value: issuer})
	}
	if len(s.Audiences) > 0 {
		args = append(args, staticpod.Arg{Name: audiencesFlag, Value: strings.Join(s.Audiences, ",")})
	}
	return slices.Clip(args)
}
