// Package controlplane compares what the API servers of one cluster must agree
// on, whichever tools made them.
//
// A server with another service-account issuer than the rest is healthy by
// every probe, and logs "invalid bearer token" for ever. [Compare] names such
// differences. It takes plain [Settings], so it also works for a server that
// does not exist yet. Settings come from:
//
//   - a struct literal, or a file for [Parse];
//   - [FromArgs], for a command line;
//   - [Read], for a node's manifest and the files that it names;
//   - [Inspect], for every API server of a running cluster.
//
// An issuer is changed in two stages: every server first [Settings.Accepting]
// both, and only then [Settings.SigningAs] the new one. Package cluster/repair
// has that as a flow.
package controlplane

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/yamldoc"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
)

const (
	issuerFlag     = "service-account-issuer"
	audiencesFlag  = "api-audiences"
	encryptionFlag = "encryption-provider-config"

	// fileVersion is the version of the format that Marshal writes.
	fileVersion = 1
)

// Settings is what one API server must agree on with the others. A field that
// is not set is not known, and is not compared. It holds no secret.
type Settings struct {
	// Name says which server this is.
	Name string `json:"name"`
	// Issuers are those of the tokens that it accepts. It signs as the first.
	Issuers []string `json:"issuers,omitempty"`
	// Audiences are those that it accepts. As with the flag, the default is Issuers.
	Audiences []string `json:"audiences,omitempty"`
	// SigningKey signs its tokens, and Keys verify them. See [KeyPin].
	SigningKey pki.Pin   `json:"signingKey,omitzero"`
	Keys       []pki.Pin `json:"keys,omitempty"`
	// These are the CAs that it trusts for clients, the front proxy and etcd.
	CA           []pki.Pin `json:"ca,omitempty"`
	FrontProxyCA []pki.Pin `json:"frontProxyCA,omitempty"`
	EtcdCA       []pki.Pin `json:"etcdCA,omitempty"`
	// Encryption is empty, and not nil, for a server that encrypts nothing.
	Encryption *Encryption      `json:"encryption,omitempty"`
	Services   endpoint.Subnets `json:"services,omitzero"`
}

// AcceptedAudiences returns Audiences, or their default.
func (s Settings) AcceptedAudiences() []string {
	if len(s.Audiences) == 0 {
		return s.Issuers
	}
	return s.Audiences
}

// FromArgs returns what an API server's command line says, which leaves out
// the contents of its files.
func FromArgs(name string, args staticpod.Args) (Settings, error) {
	s := Settings{Name: name, Issuers: args.All(issuerFlag), Encryption: &Encryption{}}
	for _, list := range args.All(audiencesFlag) {
		s.Audiences = append(s.Audiences, strings.FieldsFunc(list, func(r rune) bool { return r == ',' })...)
	}
	file, _ := args.Get(encryptionFlag)
	s.Encryption.Unread = file != ""
	services, _ := args.Get("service-cluster-ip-range")
	if err := s.Services.UnmarshalText([]byte(services)); err != nil {
		return s, fmt.Errorf("--service-cluster-ip-range of %s: %w", name, err)
	}
	return s, nil
}

// settingsFile is Settings as a document.
type settingsFile struct {
	Version int `json:"version,omitempty"`
	Settings
}

// Marshal writes the settings as YAML, for [Parse].
func (s Settings) Marshal() ([]byte, error) { return yaml.Marshal(settingsFile{fileVersion, s}) }

// Parse reads YAML or JSON with the settings of one server in each document.
func Parse(data []byte) ([]Settings, error) {
	documents, err := yamldoc.Split(data)
	if err != nil {
		return nil, err
	}
	if len(documents) == 0 {
		return nil, errors.New("it holds no settings")
	}
	var all []Settings
	for _, document := range documents {
		var file settingsFile
		switch err = yamldoc.Decode(document.JSON, &file); {
		case file.Version != 0 && file.Version != fileVersion:
			err = fmt.Errorf("their format has version %d, and this program reads %d", file.Version, fileVersion)
		case err != nil:
		case file.Name == "" || slices.ContainsFunc(all, func(s Settings) bool { return s.Name == file.Name }):
			err = errors.New("they need a name of their own")
		}
		if err != nil {
			return nil, fmt.Errorf("the settings at line %d: %w", document.Line, err)
		}
		all = append(all, file.Settings)
	}
	return all, nil
}

// union returns each value once, in the order of first appearance.
func union[T comparable](lists ...[]T) (all []T) {
	for _, value := range slices.Concat(lists...) {
		if !slices.Contains(all, value) {
			all = append(all, value)
		}
	}
	return all
}

// lacking returns the values of want that have lacks.
func lacking[T comparable](have, want []T) []T {
	return slices.DeleteFunc(union(want), func(value T) bool { return slices.Contains(have, value) })
}
