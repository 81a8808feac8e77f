package controlplane

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// ErrRefused reports a server that answers a token with 401.
var ErrRefused = errors.New("it refuses tokens")

// Options says how [Inspect] reaches a node. The zero value is this machine.
type Options struct {
	// Dial opens every connection. Proxy variables are never read.
	Dial endpoint.Dialer
	// KubernetesDir holds admin.conf. The default is /etc/kubernetes.
	KubernetesDir string
	// ManifestsDir defaults to the folder "manifests" in KubernetesDir.
	ManifestsDir string
}

// Survey is a cluster's API servers, as one of its control planes sees them.
type Survey struct {
	// Local is that control plane's, with all that its files say.
	Local Server
	// Others have what mirror pods and the servers themselves show, which leaves
	// out their CAs and encryption keys. [Read] on each node has those.
	Others []Server

	// These hold the credentials, where nothing prints them.
	ask func(ctx context.Context, server *Server) error
	try func(ctx context.Context, server endpoint.Endpoint, issuer string, audiences []string) error
}

// Inspect asks a control plane's own API server for the others, and then asks
// each of them, over verified TLS. root is the node's root folder. It changes
// nothing, and waits for the node's API server until ctx ends. Another server
// that does not answer is no error: see [Server].Err.
func Inspect(ctx context.Context, root store.Store, opts Options) (*Survey, error) {
	dir := cmp.Or(opts.KubernetesDir, kubeconfig.DefaultDir)
	pod, err := staticpod.Read(ctx, store.Sub(root, cmp.Or(opts.ManifestsDir, path.Join(dir, "manifests"))), staticpod.APIServer)
	if err != nil {
		return nil, fmt.Errorf("read the API server's manifest, which only a control plane has: %w", err)
	}
	s := &Survey{Local: Server{Endpoint: podEndpoint(pod, endpoint.FromAddr(endpoint.Loopback(netip.IPv4Unspecified()), endpoint.APIServerPort))}}
	if s.Local.Settings, err = readPod(ctx, root, s.Local.Endpoint.Host().String(), pod); err != nil {
		return nil, err
	}
	if len(s.Local.Issuers) == 0 {
		return nil, errors.New("the API server's manifest has no --" + issuerFlag)
	}
	credentials, err := kubeconfig.Load(ctx, root, path.Join(dir, kubeconfig.AdminFile))
	if err != nil {
		return nil, err
	}
	config, err := credentials.REST()
	if err != nil {
		return nil, err
	}
	config.Host = s.Local.Endpoint.URL()
	admin, adminErr := httpClient(config, opts.Dial)
	nobody, nobodyErr := httpClient(rest.AnonymousClientConfig(config), opts.Dial)
	if err := cmp.Or(adminErr, nobodyErr); err != nil {
		return nil, err
	}
	client, err := kubernetes.NewForConfigAndClient(config, admin)
	if err != nil {
		return nil, err
	}
	s.ask = func(ctx context.Context, server *Server) error { return server.ask(ctx, admin) }
	s.try = trier(root, pod, client, nobody)
	if s.Others, err = List(ctx, client); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(s.Others, func(other Server) bool { return other.Endpoint == s.Local.Endpoint }); i >= 0 {
		s.Local.Name = s.Others[i].Name
		s.Others = slices.Delete(s.Others, i, i+1)
	}

	var group sync.WaitGroup
	group.Go(func() { s.Local.Err = s.Local.ask(ctx, admin) })
	for i := range s.Others {
		group.Go(func() { s.Others[i].Err = s.Others[i].ask(ctx, admin) })
	}
	group.Wait()
	for i, other := range s.Others {
		if other.Err == nil && other.Signer != "" && len(other.Issuers) == 0 {
			s.Others[i].Issuers, s.Others[i].Audiences = s.findAccepted(ctx, other)
		}
	}
	return s, nil
}

// trier signs with the node's key, for an account that has no rights.
func trier(root store.Store, pod *corev1.Pod, client kubernetes.Interface, nobody *http.Client) func(context.Context, endpoint.Endpoint, string, []string) error {
	return func(ctx context.Context, server endpoint.Endpoint, issuer string, audiences []string) error {
		file, _ := staticpod.ArgsOf(pod).Get(signingKeyFlag)
		data, err := readInPod(ctx, root, pod, file)
		if err != nil {
			return fmt.Errorf("read the key of --%s: %w", signingKeyFlag, err)
		}
		key, err := pki.ParseKey(data)
		if err != nil {
			return err
		}
		account, err := retry.Value(ctx, func(ctx context.Context) (*corev1.ServiceAccount, error) {
			return client.CoreV1().ServiceAccounts(metav1.NamespacePublic).Get(ctx, "default", metav1.GetOptions{})
		})
		if err != nil {
			return fmt.Errorf("read the ServiceAccount kube-public/default, to try a token for it: %w", err)
		}
		bearer, err := trialToken(key, account, issuer, audiences)
		if err != nil {
			return err
		}
		switch code, err := get(ctx, nobody, server, "/version", bearer, nil); {
		case err != nil, code == http.StatusOK, code == http.StatusForbidden:
			return err
		case code == http.StatusUnauthorized:
			return ErrRefused
		default:
			return fmt.Errorf("%s answers %d %s", server, code, http.StatusText(code))
		}
	}
}

// findAccepted tries the cluster's issuers and audiences on a server whose
// flags cannot be seen. It returns nil if that settles nothing.
func (s *Survey) findAccepted(ctx context.Context, server Server) (issuers, audiences []string) {
	all, settled := s.union(func(Server) bool { return true }), true
	refuses := func(issuer string, audiences ...string) bool {
		err := s.try(ctx, server.Endpoint, issuer, audiences)
		settled = settled && (err == nil || errors.Is(err, ErrRefused))
		return err != nil
	}
	audiences = slices.DeleteFunc(union(all.AcceptedAudiences()), func(audience string) bool { return refuses(server.Signer, audience) })
	issuers = slices.DeleteFunc(union([]string{server.Signer}, all.Issuers), func(issuer string) bool { return refuses(issuer, audiences...) })
	if !settled || len(audiences) == 0 {
		return nil, nil
	}
	return issuers, audiences
}

// Union returns the local settings, accepting all that any server accepts or signs as.
// A node can write its own mirror pod, so what that shows counts only if the
// running server bears it out by taking trial tokens.
func (s *Survey) Union(ctx context.Context) Settings {
	return s.union(func(other Server) bool {
		return len(other.Issuers) > 0 && other.Err == nil && s.Accepts(ctx, other, other.Settings) == nil
	})
}

func (s *Survey) union(believe func(Server) bool) Settings {
	all := s.Local.Settings
	for _, other := range s.Others {
		if believe(other) {
			all = all.Accepting(other.Settings)
		}
		if other.Signer != "" && !slices.Contains(all.Issuers, other.Signer) {
			all = all.Accepting(Settings{Issuers: []string{other.Signer}})
		}
	}
	return all
}

// Accepts shows a running server a token for each issuer and audience of want,
// signed with the local key. If it refuses one, the error matches [ErrRefused].
func (s *Survey) Accepts(ctx context.Context, server Server, want Settings) error {
	audiences := want.AcceptedAudiences()
	for _, issuer := range want.Issuers {
		if err := s.try(ctx, server.Endpoint, issuer, audiences); err != nil {
			return refusal(err, "from "+issuer)
		}
		if issuer != want.Issuers[0] {
			continue
		}
		for _, audience := range audiences {
			if err := s.try(ctx, server.Endpoint, issuer, []string{audience}); err != nil {
				return refusal(err, "for "+audience)
			}
		}
	}
	return nil
}

// Serves asks a server anew whether it is ready, signs as the first issuer of
// want, and [Survey.Accepts] all of it.
func (s *Survey) Serves(ctx context.Context, server Server, want Settings) error {
	if err := s.ask(ctx, &server); err != nil {
		return err
	}
	if err := s.Accepts(ctx, server, want); err != nil || len(want.Issuers) == 0 {
		return err
	}
	// Only a server that signs as an https URL says so.
	if issuer := want.Issuers[0]; server.Signer != issuer && (server.Signer != "" || CheckIssuer(issuer) == nil) {
		return fmt.Errorf("it signs as %s", cmp.Or(server.Signer, "another issuer"))
	}
	return nil
}

func refusal(err error, which string) error {
	if errors.Is(err, ErrRefused) {
		return fmt.Errorf("%w %s", err, which)
	}
	return err
}

// Settings returns those of every server, and then more. Settings in more take
// the place of those with the same name.
func (s *Survey) Settings(more ...Settings) (all []Settings) {
	for _, server := range append([]Server{s.Local}, s.Others...) {
		if !slices.ContainsFunc(more, func(given Settings) bool { return given.Name == server.Name }) {
			all = append(all, server.Settings)
		}
	}
	return append(all, more...)
}

// Differences compares [Survey.Settings], and adds the servers whose
// certificates come from another CA.
func (s *Survey) Differences(more ...Settings) []Difference {
	found := Compare(s.Settings(more...)...)
	for _, other := range s.Others {
		if _, foreign := errors.AsType[x509.UnknownAuthorityError](other.Err); foreign {
			found = append(found, Difference{CA, fmt.Sprintf("%s serves a certificate from a CA that %s does not trust", other.Name, s.Local.Name)})
		}
	}
	return found
}
