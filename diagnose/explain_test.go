package diagnose_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/wait"
)

var errRefused = &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}

func TestExplainNamesTheCauseAndKeepsTheError(t *testing.T) {
	get := func(err error) error { return &url.Error{Op: "Get", URL: "https://api.example.com:6443/api", Err: err} }
	for want, cause := range map[diagnose.Cause]error{
		diagnose.TokenExpired:        token.ErrExpired,
		diagnose.TokenUnknown:        errors.Join(context.DeadlineExceeded, discovery.ErrUnsigned),
		diagnose.TokenWrongSecret:    discovery.ErrWrongSecret,
		diagnose.WrongPin:            discovery.ErrWrongPin,
		diagnose.SharedCertsExpired:  certshare.ErrExpired,
		diagnose.WrongCertificateKey: certshare.ErrWrongKey,
		diagnose.EtcdNoQuorum:        &etcd.QuorumError{Voters: 3, Healthy: 1, Needed: 2, Lost: true},
		diagnose.EtcdMemberDown:      &etcd.QuorumError{Voters: 2, Healthy: 1, Needed: 2},
		diagnose.EtcdLearnerStuck:    &etcd.BlockedError{},
		diagnose.EtcdUnreachable:     errors.Join(etcd.ErrUnreachable, errRefused),
		diagnose.EtcdNoSpace:         errors.New("etcdserver: mvcc: database space exceeded"),
		diagnose.EndpointRefuses:     get(errRefused),
		diagnose.EndpointUnresolved:  get(&net.OpError{Op: "dial", Err: &net.DNSError{Err: "no such host"}}),
		diagnose.EndpointProxied:     get(&net.OpError{Op: "proxyconnect", Err: errRefused}),
	} {
		err := diagnose.Explained(fmt.Errorf("join: %w", cause))
		assert.ErrorIs(t, err, want)
		assert.ErrorIs(t, err, cause)
		assert.NotErrorIs(t, err, diagnose.PortTaken)

		wrapped := fmt.Errorf("step: %w", err)
		assert.Same(t, wrapped, diagnose.Explained(wrapped), "a finding is not explained twice")
	}
}

func TestExplainDoesNotGuess(t *testing.T) {
	for _, err := range []error{
		nil,
		errors.New("something else"),
		errors.Join(context.Canceled, errRefused),
		&wait.ProbeError{URL: "https://127.0.0.1:10259/readyz", Err: errRefused},
		&preflight.Error{Failures: []preflight.Problem{{Check: "CRI", Err: cri.ErrUnavailable}}},
	} {
		assert.Equal(t, err, diagnose.Explained(err))
	}
}

func TestScrub(t *testing.T) {
	key := strings.Repeat("5e", 32)
	for text, want := range map[string]string{
		"join --token abcdef.0123456789abcdef now":                             "join --token abcdef.<hidden> now",
		"--certificate-key=" + key:                                             "--certificate-key=<hidden>",
		"certificateKey:" + key:                                                "certificateKey:<hidden>",
		"a\n-----BEGIN EC PRIVATE KEY-----\nMHc\n-----END EC PRIVATE KEY-----": "a\n<hidden>",
		`key="-----BEGIN PRIVATE KEY-----\nMIIE`:                               `key="<hidden>`,
		"client-key-data: LS0tLS1CRUdJTiBSU0E=":                                "client-key-data: <hidden>",
		"got eyJhbGciOi.eyJzdWIi.c2ln-_ back":                                  "got <hidden> back",
		"Authorization: Bearer 0a1b2c3d4e5f6g7h":                               "Authorization: Bearer <hidden>",
		"proxy http://me:p@ss@proxy:3128/ failed":                              "proxy http://<hidden>@proxy:3128/ failed",
		`--oidc-client-secret="a b" --v=2`:                                     "--oidc-client-secret=<hidden> --v=2",
		`{"token": xyz, "api token": "x"}`:                                     `{"token": <hidden>, "api token": <hidden>}`,
		`{"password": "x y"}`:                                                  `{"password": <hidden>}`,
	} {
		assert.Equal(t, want, diagnose.Scrub(text))
		assert.Equal(t, want, diagnose.Scrub(want))
	}
	for _, harmless := range []string{
		"sha256:" + key, "invalid bootstrap token: expired", "--token-auth-file=/etc/tokens.csv", "kubernetes.default.svc", "https://registry/etcd@sha256:" + key,
		`it logs "invalid bearer token": compare them`,
	} {
		assert.Equal(t, harmless, diagnose.Scrub(harmless))
	}
}

func TestEveryCauseIsInTheManual(t *testing.T) {
	source, err := os.ReadFile("finding.go")
	require.NoError(t, err)
	manual, err := os.ReadFile("../docs/troubleshooting.md")
	require.NoError(t, err)
	causes := regexp.MustCompile(`Cause = "(\w+)"`).FindAllStringSubmatch(string(source), -1)
	require.NotEmpty(t, causes)
	for _, cause := range causes {
		assert.Contains(t, string(manual), "\n| `"+cause[1]+"` |")
	}
}
