package cluster_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeboot/kubeboot/cluster"
)

func TestWaitingErrorNamesTheNodesAndWhatIsLeft(t *testing.T) {
	for want, err := range map[string]*cluster.WaitingError{
		"waiting for a control plane to begin":   {Reason: "to begin"},
		"waiting for a, b to restart kube-proxy": {Nodes: []string{"a", "b"}, Reason: "to restart kube-proxy"},
		"waiting for a, b\n  b: it is down":      {Nodes: []string{"a", "b"}, Details: map[string]string{"b": "it is down"}},
	} {
		assert.Equal(t, want, err.Error())
	}
}
