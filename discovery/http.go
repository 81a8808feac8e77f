package discovery

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/internal/text"
)

// DefaultTimeout bounds a discovery whose context has no deadline.
const DefaultTimeout = 5 * time.Minute

const (
	handshakeTimeout = 15 * time.Second
	mostHeaderBytes  = 64 << 10
	// longestRetryAfter, in seconds, is above what an API server ever asks for.
	longestRetryAfter = 60
)

// await retries attempt, and tells onWait each new reason for doing so.
func await[T any](ctx context.Context, onWait func(error), attempt func(context.Context) (T, error)) (T, error) {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, DefaultTimeout)
		defer cancel()
	}
	var told string
	return retry.Value(ctx, func(attemptCtx context.Context) (T, error) {
		value, err := attempt(attemptCtx)
		if onWait != nil && err != nil && ctx.Err() == nil && retry.Temporary(err) && err.Error() != told {
			told = err.Error()
			onWait(err)
		}
		return value, err
	})
}

// network makes plain HTTP clients. client-go's read replies without a bound,
// and follow redirects.
type network struct {
	dial  endpoint.Dialer
	proxy func(*http.Request) (*url.URL, error)
}

func (n network) client(config *tls.Config) *http.Client {
	return &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := n.dial.DialContext(ctx, network, address)
				return conn, retry.Again(err) // a tunnel has error types of its own
			},
			Proxy:                  n.proxy,
			TLSClientConfig:        config,
			TLSHandshakeTimeout:    handshakeTimeout,
			MaxResponseHeaderBytes: mostHeaderBytes,
		},
	}
}

// get returns a reply's body. Its errors hold neither the URL, which may carry
// a secret, nor the server's words, which nothing vouches for.
func get(ctx context.Context, client *http.Client, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, withoutURL(err)
	}
	request.Header.Set("Accept", "application/json, */*")
	response, err := client.Do(request)
	if err != nil {
		return nil, withoutURL(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, &apierrors.StatusError{ErrStatus: metav1.Status{
			Status:  metav1.StatusFailure,
			Code:    int32(response.StatusCode),
			Message: fmt.Sprintf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode)),
			Details: &metav1.StatusDetails{RetryAfterSeconds: retryAfter(response.Header.Get("Retry-After"))},
		}}
	}
	body, err := text.ReadAll(response.Body)
	if err != nil {
		return nil, fmt.Errorf("read the reply: %w", err)
	}
	return body, nil
}

func retryAfter(header string) int32 {
	seconds, _ := strconv.Atoi(header)
	if at, err := http.ParseTime(header); err == nil {
		seconds = int(time.Until(at).Seconds())
	}
	return int32(min(max(seconds, 0), longestRetryAfter))
}

func withoutURL(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}
