package endpointchange_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/dryrun"
	"github.com/kubeboot/kubeboot/internal/endpointchange"
)

func TestTheRecordFitsAConfigMapHoweverManyNodesAreWaitedFor(t *testing.T) {
	client := dryrun.NewCluster()
	_, err := endpointchange.Edit(t.Context(), client, func(record *endpointchange.Record) error {
		record.Waiting = nil
		for i := range 5000 {
			record.Waiting = append(record.Waiting, fmt.Sprintf("%0253d", i))
		}
		return nil
	})
	require.NoError(t, err)
	record, err := endpointchange.Read(t.Context(), client)
	require.NoError(t, err)
	require.NotEmpty(t, record.Waiting)
	data, err := json.Marshal(record)
	require.NoError(t, err)
	require.Less(t, len(data), corev1.MaxSecretSize/10)
}
