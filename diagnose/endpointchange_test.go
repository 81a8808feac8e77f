package diagnose_test

import (
	"crypto/tls"
	"encoding/json"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/diagnose"
)

func TestExamineNamesAnUnfinishedEndpointChange(t *testing.T) {
	for record, want := range map[string]string{
		`{"format": 1, "to": "new.example:6443", "waiting": ["node2"]}`:                         "waiting for node2",
		`{"format": 1, "to": "new.example:6443", "from": ["` + server + `"], "complete": true}`: "kubelet.conf still names " + server,
		`{"format": 1, "to": "` + server + `", "from": ["old.example:6443"], "complete": true}`: "",
	} {
		n := healthy(t)
		pair, err := tls.X509KeyPair(n.read(pkiDir+"apiserver.crt"), n.read(pkiDir+"apiserver.key"))
		require.NoError(t, err)
		n.serve(server, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			assert.NoError(t, json.NewEncoder(w).Encode(corev1.ConfigMap{Data: map[string]string{"change.json": record}}))
		}, pair)
		findings, err := diagnose.Examine(t.Context(), n.edge())
		require.NoError(t, err)
		if want == "" {
			assert.Empty(t, findings)
			continue
		}
		require.ErrorIs(t, findings.Err(), diagnose.EndpointChangeUnfinished)
		assert.ErrorContains(t, findings.Err(), want)
	}
}
