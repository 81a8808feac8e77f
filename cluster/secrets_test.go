package cluster_test

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/internal/faultytest"
	"github.com/kubeboot/kubeboot/internal/secrettest"
	"github.com/kubeboot/kubeboot/token"
)

var keyMaterial = regexp.MustCompile(`(?:PRIVATE KEY-----\n|client-key-data: \S{48})(\S{60})`)

func TestNothingThatTheFlowsSayHoldsASecret(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	first, second, worker := w.node("first"), w.node("second"), w.node("worker")
	given, key, wrongKey := token.Generate(), certshare.GenerateKey(), certshare.GenerateKey()
	wrongToken := token.MustParse(given.ID() + ".0123456789zzzzzz")
	secrets := []string{given.Reveal()[7:], wrongToken.Reveal()[7:], key.Reveal(), wrongKey.Reveal()}
	said := map[string]string{}

	overhear := func(name string, plan cluster.Plan) (*cluster.Result, error) {
		var events, text, json strings.Builder
		var lent *cluster.Node
		debug := &slog.HandlerOptions{Level: slog.LevelDebug}
		result, err := try(t, plan.
			Add(cluster.Step{Name: "own", Run: func(_ context.Context, node *cluster.Node) error { lent = node; return nil }}).
			WithLogger(slog.New(slog.NewMultiHandler(slog.NewTextHandler(&text, debug), slog.NewJSONHandler(&json, debug)))).
			OnEvent(func(event cluster.Event) { fmt.Fprintf(&events, "%v %#v\n", event, event) }))
		assert.NotEmpty(t, text.String())
		said[name+": events and logs"] = events.String() + text.String() + json.String()
		said[name+": result"] = secrettest.Printed(*result) + secrettest.Printed(result.ControlPlaneJoinCommand("kubeadm"))
		said[name+": error"], said[name+": plan"] = secrettest.Printed(err), secrettest.Printed(plan)
		said[name+": node"] = fmt.Sprintf("%v %+v %#v %s", lent, lent, lent, any(lent))
		if result.DryRun != nil {
			said[name+": diff"] = result.DryRun.String()
		}
		for _, n := range w.all() {
			for _, content := range n.disk() {
				for _, match := range keyMaterial.FindAllStringSubmatch(content, -1) {
					secrets = append(secrets, match[1])
				}
			}
		}
		return result, err
	}
	dryAndReal := func(name string, plan cluster.Plan) *cluster.Result {
		must(overhear("dry "+name, plan.DryRun()))
		return must(overhear(name, plan))
	}

	plan := first.init(initHeader + "certificateKey: " + key.Reveal() + "\nbootstrapTokens: [{token: " + given.Reveal() + "}]\n")
	w.faults.Add(faultytest.Rule{Method: "POST", Path: "/secrets", Fault: faultytest.Status(403, 0)})
	must(overhear("first dry init", plan.DryRun()))
	_, err := overhear("failed init", plan)
	require.Error(t, err)
	w.faults.Clear()
	made := dryAndReal("init", plan)

	wrong := *made
	wrong.CertificateKey = wrongKey
	_, err = overhear("wrong key", second.joinControlPlane(&wrong))
	require.ErrorIs(t, err, certshare.ErrWrongKey)
	wrong.Invitation.Token = wrongToken
	_, err = overhear("wrong token", worker.joinWorker(&wrong))
	require.Error(t, err)
	must(overhear("dry bootstrap", worker.joinWorker(made).Only("kubelet-start").DryRun()))
	dryAndReal("control plane", second.joinControlPlane(made))
	dryAndReal("worker", worker.joinWorker(made))
	dryAndReal("second's reset", second.reset())
	dryAndReal("first's reset", first.reset())

	forms := map[string]bool{"PRIVATE KEY-----": true}
	for _, secret := range secrets {
		forms[secret], forms[hex.EncodeToString([]byte(secret))] = true, true
		forms[base64.StdEncoding.EncodeToString([]byte(secret[:15]))] = true
	}
	require.Greater(t, len(forms), 40, "the keys were found on the nodes")
	for where, text := range said {
		for form := range forms {
			if at := strings.Index(text, form); at >= 0 {
				t.Errorf("%s: a secret follows %q", where, text[max(0, at-120):at])
			}
		}
	}
}
