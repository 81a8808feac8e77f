package repair_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/repair"
	"github.com/kubeboot/kubeboot/serving"
)

func ExampleSetIssuer() {
	plan := repair.SetIssuer(cluster.LocalHost(), "https://api.example.com:6443")
	// Run it on each control plane in turn, until none gives a WaitingError.
	for _, step := range plan.Steps() {
		fmt.Println(step.Name)
	}
	// Output:
	// apiserver
	// upload-config
	// other-control-planes
}

func TestABadIssuerOrNoPolicyIsRefusedBeforeTheNodeIsTouched(t *testing.T) {
	_, err := repair.SetIssuer(cluster.Host{}, "api.example.com:6443").Run(t.Context())
	require.ErrorContains(t, err, "https URL")
	_, err = repair.ApproveServing(cluster.Host{}, serving.Policy{}).Run(t.Context())
	require.ErrorIs(t, err, serving.ErrNoPolicy)
}
