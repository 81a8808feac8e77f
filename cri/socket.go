package cri

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/retry"
)

// The sockets that runtimes listen on unless told otherwise.
const (
	ContainerdSocket = "unix:///var/run/containerd/containerd.sock"
	CRIOSocket       = "unix:///var/run/crio/crio.sock"
	DockerSocket     = "unix:///var/run/cri-dockerd.sock"
)

// ErrSeveral reports a node with more than one runtime, where the caller must choose.
var ErrSeveral = errors.New("several container runtimes are running")

const detectTimeout = 5 * time.Second

// Detect returns the one well-known socket that accepts a connection. With
// none it returns [ContainerdSocket], as kubeadm does, and leaves it to the
// first call to say that nothing answers. A nil dial means this machine.
func Detect(ctx context.Context, dial endpoint.Dialer) (string, error) {
	var found []string
	for _, socket := range []string{ContainerdSocket, CRIOSocket, DockerSocket} {
		attempt, cancel := context.WithTimeout(ctx, detectTimeout)
		conn, err := dial.DialContext(attempt, "unix", strings.TrimPrefix(socket, "unix://"))
		cancel()
		if err == nil {
			conn.Close()
			found = append(found, socket)
		}
	}
	switch {
	case ctx.Err() != nil:
		return "", retry.Ended(ctx)
	case len(found) == 0:
		return ContainerdSocket, nil
	case len(found) > 1:
		return "", fmt.Errorf("%w (%s): name one as the CRI socket", ErrSeveral, strings.Join(found, ", "))
	}
	return found[0], nil
}

// socketPath returns the file that "unix:///path" or a bare "/path" names.
func socketPath(socket string) (string, error) {
	file := strings.TrimSpace(socket)
	if scheme, rest, ok := strings.Cut(file, "://"); ok && strings.EqualFold(scheme, "unix") {
		file = rest
	}
	if !path.IsAbs(file) {
		return "", fmt.Errorf("the CRI socket %.300q is not of the form unix:///absolute/path", socket)
	}
	return path.Clean(file), nil
}
