package controlplane

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	_ "crypto/sha512" // for the larger curves
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
)

const (
	// askTimeout keeps one dead server from holding up the rest.
	askTimeout = 6 * time.Second
	maxReply   = 1 << 20
)

// httpClient keeps no connection, so that there is nothing to close. It
// verifies the one name that every API server's certificate has.
func httpClient(config *rest.Config, dial endpoint.Dialer) (*http.Client, error) {
	config = rest.CopyConfig(config)
	config.ServerName = "kubernetes"
	secure, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	transport, err := rest.HTTPWrappersForConfig(config, &http.Transport{TLSClientConfig: secure, DialContext: dial, DisableKeepAlives: true})
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}, err
}

// get returns the reply's status, and decodes a successful one unless into is nil.
func get(ctx context.Context, client *http.Client, server endpoint.Endpoint, path, bearer string, into any) (int, error) {
	if server.IsZero() {
		return 0, errors.New("its address is not known")
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL()+path, nil)
	if err != nil {
		return 0, err
	}
	if bearer != "" {
		request.Header.Set("Authorization", "Bearer "+bearer)
	}
	reply, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusOK && into != nil {
		err = json.NewDecoder(io.LimitReader(reply.Body, maxReply)).Decode(into)
	}
	return reply.StatusCode, err
}

// ask adds what a running server publishes: its signer and its keys. One whose
// issuer is no https URL publishes neither.
func (s *Server) ask(ctx context.Context, client *http.Client) error {
	var published struct {
		Issuer string
		Keys   []struct{ Kid string }
	}
	for _, path := range []string{"/readyz", "/.well-known/openid-configuration", "/openid/v1/jwks"} {
		var into any
		if path != "/readyz" {
			into = &published
		}
		code, err := get(ctx, client, s.Endpoint, path, "", into)
		if err != nil {
			return err
		}
		if code != http.StatusOK && code != http.StatusNotFound {
			return fmt.Errorf("%s%s answers %d %s", s.Endpoint.URL(), path, code, http.StatusText(code))
		}
	}
	var keys []pki.Pin
	for _, key := range published.Keys {
		// Kubernetes names a key by the digest that a pin holds.
		digest, _ := base64.RawURLEncoding.DecodeString(key.Kid)
		if pin, err := pki.ParsePin(fmt.Sprintf("sha256:%x", digest)); err == nil {
			keys = append(keys, pin)
		}
	}
	if s.Signer = published.Issuer; len(s.Keys) == 0 {
		s.Keys = keys
	}
	return nil
}

// trialToken signs a short-lived token as an API server with this issuer would.
func trialToken(key crypto.Signer, account *corev1.ServiceAccount, issuer string, audiences []string) (string, error) {
	algorithm, hash, size := "RS256", crypto.SHA256, 0
	if public, ok := key.Public().(*ecdsa.PublicKey); ok {
		bits := public.Params().BitSize
		hash, size = map[int]crypto.Hash{256: crypto.SHA256, 384: crypto.SHA384, 521: crypto.SHA512}[bits], (bits+7)/8
		algorithm = fmt.Sprint("ES", min(bits, 512))
	}
	claims, err := json.Marshal(map[string]any{
		"iss": issuer, "aud": audiences, "exp": time.Now().Add(10 * time.Minute).Unix(),
		"sub": "system:serviceaccount:" + account.Namespace + ":" + account.Name,
		"kubernetes.io": map[string]any{
			"namespace": account.Namespace, "serviceaccount": map[string]any{"name": account.Name, "uid": account.UID},
		},
	})
	if err != nil || !hash.Available() {
		return "", errors.Join(errors.New("no token can be made with this key"), err)
	}
	encode := base64.RawURLEncoding.EncodeToString
	signed := encode(fmt.Appendf(nil, `{"alg":%q}`, algorithm)) + "." + encode(claims)
	digest := hash.New()
	digest.Write([]byte(signed))
	switch key := key.(type) {
	case *rsa.PrivateKey:
		signature, err := key.Sign(rand.Reader, digest.Sum(nil), hash)
		return signed + "." + encode(signature), err
	case *ecdsa.PrivateKey:
		r, s, err := ecdsa.Sign(rand.Reader, key, digest.Sum(nil))
		if err != nil {
			return "", err
		}
		return signed + "." + encode(slices.Concat(r.FillBytes(make([]byte, size)), s.FillBytes(make([]byte, size)))), nil
	}
	return "", fmt.Errorf("a key of type %T signs no tokens", key)
}
