// Package faultytest puts outages, overload, races and lost replies between a
// client and a real server, for tests.
//
//	var faults faultytest.Faults
//	client := kubernetes.NewForConfigOrDie(faults.Wrap(config))
//	faults.Add(faultytest.Rule{Method: "POST", Path: "/secrets", Times: 1, Fault: faultytest.LoseReply()})
package faultytest

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// Fault answers a request in place of the server, which it reaches through next.
type Fault func(request *http.Request, next http.RoundTripper) (*http.Response, error)

// Rule says which requests meet a fault.
type Rule struct {
	// Method is an HTTP method. Empty matches all.
	Method string
	// Path is any part of the URL's path and query. Empty matches all.
	Path string
	// Times is how many requests meet the fault. Zero means all, until [Faults.Clear].
	Times int
	Fault Fault
}

// Faults is a list of rules, of which the first that matches a request
// applies. The zero value has none. It is safe for concurrent use.
type Faults struct {
	mu       sync.Mutex
	rules    []Rule
	requests []string
	hits     int
}

// Add appends rules.
func (f *Faults) Add(rules ...Rule) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rules = append(f.rules, rules...)
}

// Clear drops all rules.
func (f *Faults) Clear() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rules = nil
}

// Requests returns all requests so far, each like "GET /api/v1/nodes/a".
func (f *Faults) Requests() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.requests)
}

// Hits returns how many requests have met a fault.
func (f *Faults) Hits() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.hits
}

// Wrap returns a copy of config whose requests meet the faults.
func (f *Faults) Wrap(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(f.Transport)
	return config
}

// Transport returns a transport whose requests meet the faults on their way to next.
func (f *Faults) Transport(next http.RoundTripper) http.RoundTripper { return transport{f, next} }

type transport struct {
	faults *Faults
	next   http.RoundTripper
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	// A real transport would not send it, so it must not count or use up a rule.
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	if fault := t.faults.match(request); fault != nil {
		return fault(request, t.next)
	}
	return t.next.RoundTrip(request)
}

// WrappedRoundTripper lets client-go find the connections to close.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (f *Faults) match(request *http.Request) Fault {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests = append(f.requests, request.Method+" "+request.URL.Path)
	i := slices.IndexFunc(f.rules, func(rule Rule) bool {
		return (rule.Method == "" || rule.Method == request.Method) && strings.Contains(request.URL.RequestURI(), rule.Path)
	})
	if i < 0 {
		return nil
	}
	f.hits++
	fault := f.rules[i].Fault
	if f.rules[i].Times--; f.rules[i].Times == 0 {
		f.rules = slices.Delete(f.rules, i, i+1)
	}
	return fault
}

// Refuse fails as a dial does while the server is down.
func Refuse() Fault {
	return func(*http.Request, http.RoundTripper) (*http.Response, error) {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
}

// Status answers with an API error, and with Retry-After unless retryAfterSeconds is zero.
func Status(code, retryAfterSeconds int) Fault {
	return func(request *http.Request, _ http.RoundTripper) (*http.Response, error) {
		reply := httptest.NewRecorder()
		reply.Header().Set("Content-Type", "application/json")
		if retryAfterSeconds > 0 {
			reply.Header().Set("Retry-After", strconv.Itoa(retryAfterSeconds))
		}
		reply.WriteHeader(code)
		err := json.NewEncoder(reply).Encode(metav1.Status{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
			Status:   metav1.StatusFailure,
			Code:     int32(code),
			Message:  http.StatusText(code),
			Details:  &metav1.StatusDetails{RetryAfterSeconds: int32(retryAfterSeconds)},
		})
		response := reply.Result()
		response.Request = request
		return response, err
	}
}

// LoseReply lets the server act on the request, and then breaks the connection.
func LoseReply() Fault {
	return func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		_ = response.Body.Close()
		return nil, io.ErrUnexpectedEOF
	}
}

// Hang never answers.
func Hang() Fault {
	return func(request *http.Request, _ http.RoundTripper) (*http.Response, error) {
		<-request.Context().Done()
		return nil, request.Context().Err()
	}
}

// Before calls do and then sends the request, so that another writer can get in first.
func Before(do func()) Fault {
	return func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		do()
		return next.RoundTrip(request)
	}
}
