// Package discoverytest is a small server for unit tests of discovery. It runs
// in the test's process, on loopback, and needs no programs.
//
// It serves cluster-info over TLS as an API server does, and nothing else. Its
// [Options] also stage what goes wrong: a token not signed for yet, a CA in
// rotation, an outage, an impostor.
package discoverytest

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/token"
)

// Options shapes a server. The zero value is an honest cluster with a new CA
// and a new token.
type Options struct {
	// CA issues the server's certificate. Nil makes a new one.
	CA *pki.CA
	// Bundle is the CA data to publish. Nil means CA's own. A bundle without CA
	// makes an impostor.
	Bundle []*x509.Certificate
	// Endpoint is the address to publish. Zero means the server's own.
	Endpoint endpoint.Endpoint
	// Token is the token to sign for. Zero generates one.
	Token token.Token
	// Wrap, if set, stands between the network and the server's handler.
	Wrap func(http.Handler) http.Handler
}

// Server serves cluster-info. Its methods are safe for concurrent use.
type Server struct {
	// Invitation holds the server's own address, its token, and the pins of
	// the published bundle.
	discovery.Invitation
	// CA issued the server's certificate, which is for 127.0.0.1 and ::1.
	CA *pki.CA

	http     *httptest.Server
	mu       sync.Mutex
	info     *corev1.ConfigMap
	requests []string
}

// New starts a server that stops when the test ends.
func New(t testing.TB, opts Options) *Server {
	t.Helper()
	s, err := Start(opts)
	if err != nil {
		t.Fatalf("start a discovery server: %v", err)
	}
	t.Cleanup(s.Close)
	return s
}

// Start starts a server, which the caller must close.
func Start(opts Options) (_ *Server, err error) {
	s := &Server{CA: opts.CA}
	if s.CA == nil {
		if s.CA, err = pki.NewCA(pki.CAOptions{Name: "kubernetes", KeyType: pki.ECDSAP256}); err != nil {
			return nil, err
		}
	}
	pair, err := s.CA.Issue(pki.Request{
		CommonName: "kube-apiserver", Names: []string{"127.0.0.1", "::1"}, Usage: pki.ServerAuth, KeyType: pki.ECDSAP256,
	})
	if err != nil {
		return nil, err
	}
	certificate := tls.Certificate{PrivateKey: pair.Key}
	for _, cert := range pair.Certificates() {
		certificate.Certificate = append(certificate.Certificate, cert.Raw)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1/namespaces/"+discovery.Namespace+"/configmaps/"+discovery.ConfigMapName, s.serve)
	var handler http.Handler = mux
	if opts.Wrap != nil {
		handler = opts.Wrap(mux)
	}
	s.http = httptest.NewUnstartedServer(s.record(handler))
	s.http.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	s.http.Config.ErrorLog = log.New(io.Discard, "", 0) // clients are meant to refuse some handshakes
	if err := s.publish(opts); err != nil {
		s.Close()
		return nil, err
	}
	s.http.StartTLS()
	return s, nil
}

func (s *Server) publish(opts Options) (err error) {
	if s.Endpoint, err = endpoint.Parse(s.http.Listener.Addr().String()); err != nil {
		return err
	}
	if opts.Bundle == nil {
		opts.Bundle = s.CA.Bundle()
	}
	s.Token = cmp.Or(opts.Token, token.Generate())
	objects, err := discovery.Objects(cmp.Or(opts.Endpoint, s.Endpoint), opts.Bundle, s.Token)
	if err != nil {
		return err
	}
	s.info, s.Pins = objects[0].(*corev1.ConfigMap), (&discovery.Cluster{CA: opts.Bundle}).Pins()
	return nil
}

func (s *Server) record(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		dump, _ := httputil.DumpRequest(r, true) // a broken request is recorded as empty
		s.mu.Lock()
		s.requests = append(s.requests, string(dump))
		s.mu.Unlock()
		next.ServeHTTP(w, r)
	})
}

func (s *Server) serve(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(s.ClusterInfo()) // fails only if the client has left
}

// ClusterInfo returns a copy of what the server serves.
func (s *Server) ClusterInfo() *corev1.ConfigMap {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.info.DeepCopy()
}

// Edit changes what the server serves.
func (s *Server) Edit(edit func(info *corev1.ConfigMap)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit(s.info)
}

// Sign adds a token's signature.
func (s *Server) Sign(t token.Token) {
	s.Edit(func(info *corev1.ConfigMap) {
		info.Data[discovery.SignaturePrefix+t.ID()] = discovery.Sign(info.Data[discovery.KubeconfigKey], t)
	})
}

// Revoke removes a token's signature, as a cluster does when the token expires.
func (s *Server) Revoke(t token.Token) {
	s.Edit(func(info *corev1.ConfigMap) { delete(info.Data, discovery.SignaturePrefix+t.ID()) })
}

// Requests returns each request received so far, with its headers and body.
func (s *Server) Requests() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Close stops the server.
func (s *Server) Close() {
	s.http.CloseClientConnections()
	s.http.Close()
}
