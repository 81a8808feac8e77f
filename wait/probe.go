package wait

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
	"unicode"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
)

const (
	// maxReply is ten times the longest list of checks that an API server gives.
	maxReply   = 64 << 10
	maxExcerpt = 400
	// probeTimeout is how long a server may take over a probe.
	probeTimeout = 10 * time.Second
)

// ProbeError is what a health endpoint did instead of reporting good health.
type ProbeError struct {
	// URL is what was contacted.
	URL string
	// Code is the HTTP status, or 0 if there was no reply.
	Code int
	// Detail is the checks that the reply lists as failing, or else its start.
	Detail string
	// Err says why there was no reply.
	Err error
}

func (e *ProbeError) Error() string {
	if e.Code == 0 {
		return fmt.Sprintf("%s: %v", e.URL, e.Err)
	}
	message := strings.TrimSuffix(fmt.Sprintf("%s answered %d: %s", e.URL, e.Code, e.Detail), ": ")
	if e.Code == http.StatusUnauthorized {
		message += " (with anonymous requests off, the probe needs a client certificate that the server trusts)"
	}
	return message
}

// Unwrap returns Err.
func (e *ProbeError) Unwrap() error { return e.Err }

// getOK holds when address answers a GET with success. Each look has a
// connection of its own, so a Condition needs no closing.
func getOK(dial endpoint.Dialer, address string, header http.Header, config *tls.Config) Condition {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
		if err != nil {
			return Fatal(err)
		}
		if header != nil {
			request.Header, request.Host = header, header.Get("Host")
		}
		transport := &http.Transport{TLSClientConfig: config, DisableKeepAlives: true, MaxResponseHeaderBytes: maxReply,
			// The transport's own context outlives the request.
			DialContext: func(_ context.Context, _, address string) (net.Conn, error) { return connect(ctx, dial, address) }}
		defer transport.CloseIdleConnections()
		response, err := transport.RoundTrip(request)
		if err != nil {
			return &ProbeError{URL: address, Err: err}
		}
		defer response.Body.Close()
		if response.StatusCode >= http.StatusOK && response.StatusCode < http.StatusMultipleChoices {
			return nil
		}
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxReply)) // part of a reply still explains it
		return &ProbeError{URL: address, Code: response.StatusCode, Detail: excerpt(string(body))}
	}
}

// accepts holds when address takes a connection.
func accepts(dial endpoint.Dialer, address string) Condition {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		if _, err := connect(ctx, dial, address); err != nil {
			return &ProbeError{URL: "tcp://" + address, Err: err}
		}
		return nil
	}
}

// excerpt makes one short printable line of a health reply.
func excerpt(body string) string {
	var failing []string
	for line := range strings.Lines(body) {
		if strings.HasPrefix(line, "[-]") {
			failing = append(failing, strings.TrimSpace(line))
		}
	}
	if len(failing) > 0 {
		body = strings.Join(failing, ", ")
	}
	words := strings.FieldsFunc(body, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	line := []rune(strings.Join(words, " "))
	if len(line) > maxExcerpt {
		return string(line[:maxExcerpt]) + "..."
	}
	return string(line)
}

// unverified is for servers whose certificate nothing vouches for. No secret is sent to them.
func unverified() *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS12} //nolint:gosec // See above.
}

func (o Options) apiServerTLS() *tls.Config {
	config := unverified()
	if len(o.CA) > 0 {
		config.InsecureSkipVerify, config.RootCAs = false, pki.PoolOf(o.CA...)
	}
	if o.ClientCertificate != nil {
		config.Certificates = []tls.Certificate{*o.ClientCertificate}
	}
	return config
}

// timedOut tells a server that is slow from one that is absent.
func timedOut(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout() || errors.Is(err, context.DeadlineExceeded)
}
