package cluster_test

import (
	"fmt"
	"strings"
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

func TestWaitingForThousandsNamesTheFirstHundred(t *testing.T) {
	details := map[string]string{}
	for i := range 5000 {
		details[fmt.Sprintf("n%04d", i)] = "it is down"
	}
	lines := strings.Split(cluster.WaitingFor(details).Error(), "\n")
	assert.Len(t, lines, 101)
	assert.True(t, strings.HasSuffix(lines[0], "n0099 and 4900 more"), lines[0])
}
