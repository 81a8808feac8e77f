package main

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/dryrun"
)

func TestOnlyARealRunThatWaitsExitsThree(t *testing.T) {
	waiting := &cluster.StepError{Err: &cluster.WaitingError{Nodes: []string{"a", "b"}}}
	for _, c := range []struct {
		result    cluster.Result
		err, want error
		prints    string
	}{
		{cluster.Result{}, waiting, exitCode(3), "Not complete: waiting for a, b\n"},
		{cluster.Result{DryRun: &dryrun.Plan{}}, waiting, nil, "It would end waiting for a, b\n"},
		{cluster.Result{}, fs.ErrPermission, fs.ErrPermission, ""},
	} {
		var out strings.Builder
		cmd := &cobra.Command{}
		cmd.SetOut(&out)
		assert.Equal(t, c.want, exitIfWaiting(cmd, &c.result, c.err))
		assert.Contains(t, out.String(), c.prints)
	}
}
