package diagnose_test

import (
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/diagnose"
)

func TestAKubeletWithNoServingCertificateIsNamed(t *testing.T) {
	for _, waiting := range []bool{false, true} {
		kubelet := httptest.NewUnstartedServer(nil)
		kubelet.Config.ErrorLog = log.New(io.Discard, "", 0)
		if waiting {
			kubelet.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
				return nil, errors.New("no serving certificate available")
			}}
		}
		kubelet.StartTLS()
		t.Cleanup(kubelet.Close)
		n := healthy(t)
		n.servers["127.0.0.1:10250"] = kubelet.Listener.Addr().String()
		found, err := diagnose.Examine(t.Context(), n.edge())
		require.NoError(t, err)
		assert.Equal(t, waiting, found.Has(diagnose.KubeletCannotServe), found)
	}
}
