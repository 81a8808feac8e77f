package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeboot/kubeboot/store"
)

func TestASummaryOfThousandsOfChangesCountsMostOfThem(t *testing.T) {
	var changes store.Changes
	for i := range 5000 {
		changes = append(changes, store.Change{Name: fmt.Sprint("Node ", i), Action: store.Updated})
	}
	line := summary("", changes)
	assert.True(t, strings.HasSuffix(line, "Node 7 updated; and 4992 more"), line)
}
