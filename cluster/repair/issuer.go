package repair

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/controlplane"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

// SetIssuer returns this control plane's part in changing the service-account
// issuer, such that no token is ever refused that was accepted before. Run it on
// each control plane in turn, until none ends with a [*cluster.WaitingError].
//
// A run makes this API server accept the new issuer, and all that the others
// accept. It also makes it sign as the new one, but only once each of the others
// has been shown such a token and has taken it. Old issuers stay accepted. A run
// restarts the API server at most once, and not while another one is down.
//
// A run that was cut short is simply repeated, and first finishes its restart.
func SetIssuer(host cluster.Host, issuer string) cluster.Plan {
	change := issuerChange(strings.TrimSpace(issuer))
	step := func(name string, run func(context.Context, *cluster.Node) error, after ...string) cluster.Step {
		return cluster.Step{Name: name, After: after, Run: func(ctx context.Context, n *cluster.Node) error {
			if !n.Config.IsControlPlane() {
				n.Progress("a worker has no part in this: run it on the control planes")
				return nil
			}
			ctx, cancel := context.WithTimeout(ctx, 2*wait.DefaultTimeout)
			defer cancel()
			return run(ctx, n)
		}}
	}
	return cluster.NewPlan("issuer", host,
		step("apiserver", change.reconfigure),
		step("upload-config", change.upload, "apiserver"),
		step("other-control-planes", change.checkOthers, "upload-config"),
	).Refuse(controlplane.CheckIssuer(string(change)))
}

// issuerChange is the new issuer.
type issuerChange string

func issuerSurvey(ctx context.Context, n *cluster.Node) (*controlplane.Survey, error) {
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeouts().KubernetesAPICall)
	defer cancel()
	return controlplane.Inspect(ctx, n.Host.Files, controlplane.Options{Dial: n.Host.Dial})
}

// issuerInEffect waits until the running API server is the one in the manifest.
func issuerInEffect(ctx context.Context, n *cluster.Node) error {
	// A file that cannot be read is not worth waiting for.
	if _, err := controlplane.Read(ctx, n.Host.Files, n.Config.Registration().Name); err != nil {
		return err
	}
	var survey *controlplane.Survey
	return n.Wait(ctx, wait.DefaultTimeout, func(ctx context.Context) error {
		return wait.For(ctx, func(ctx context.Context) (err error) {
			if survey == nil {
				if survey, err = issuerSurvey(ctx, n); err != nil {
					return err
				}
			}
			return survey.Serves(ctx, survey.Local, survey.Local.Settings)
		})
	})
}

func (c issuerChange) reconfigure(ctx context.Context, n *cluster.Node) error {
	if err := restart.Settle(ctx, n); err != nil {
		return err
	}
	if err := issuerInEffect(ctx, n); err != nil {
		return err
	}
	survey, err := issuerSurvey(ctx, n)
	if err != nil {
		return err
	}
	only := controlplane.Settings{Issuers: []string{string(c)}}
	down, acceptedEverywhere := map[string]string{}, true
	for _, other := range survey.Others {
		if other.Err == nil {
			other.Err = survey.Accepts(ctx, other, only)
		}
		if errors.Is(other.Err, controlplane.ErrRefused) {
			acceptedEverywhere = false
		} else if other.Err != nil {
			down[other.Name] = "bring its API server back, or remove the node: " + other.Err.Error()
		}
	}
	if len(down) > 0 {
		return cluster.WaitingFor(down)
	}
	want := survey.Union(ctx).Accepting(only)
	if acceptedEverywhere {
		want = want.SigningAs(string(c))
	}
	draft := store.NewOverlay(n.Manifests())
	changes, err := staticpod.SetFlags(ctx, draft, staticpod.APIServer, want.IssuerArgs()...)
	if err != nil || len(changes.Changed()) == 0 {
		return err
	}
	pod, err := staticpod.Read(ctx, draft, staticpod.APIServer)
	if err != nil {
		return err
	}
	n.Progress("restarting the API server, to sign as %s and accept %s", want.Issuers[0], strings.Join(want.Issuers, ", "))
	if err := restart.Replace(ctx, n, pod); err != nil {
		return err
	}
	return issuerInEffect(ctx, n)
}

// upload gives the same flags to control planes that join or are upgraded later.
func (c issuerChange) upload(ctx context.Context, n *cluster.Node) error {
	local, err := controlplane.Read(ctx, n.Host.Files, n.Config.Registration().Name)
	if err != nil {
		return err
	}
	client, err := n.Client(ctx)
	if err != nil {
		return err
	}
	stored, err := kubeadmconfig.Download(ctx, client)
	if errors.Is(err, kubeadmconfig.ErrNotUploaded) {
		return nil
	} else if err != nil {
		return err
	}
	var args staticpod.Args
	for _, arg := range stored.APIServer.ExtraArgs {
		args = append(args, staticpod.Arg(arg))
	}
	// Starting from what is stored keeps nodes from overwriting each other's order.
	want, err := controlplane.FromArgs(kubeadmconfig.ConfigMapName, args)
	if err != nil {
		return err
	}
	if want = want.Accepting(local); local.Issuers[0] == string(c) {
		want = want.SigningAs(string(c))
	}
	flags := want.IssuerArgs()
	if !slices.ContainsFunc(flags, func(a staticpod.Arg) bool { return !slices.Equal(args.All(a.Name), flags.All(a.Name)) }) {
		return nil
	}
	stored.APIServer.ExtraArgs = nil
	for _, arg := range args.With(flags...) {
		stored.APIServer.ExtraArgs = append(stored.APIServer.ExtraArgs, kubeadmconfig.Arg(arg))
	}
	if first := slices.Min(want.Issuers); first != want.Issuers[0] {
		n.Warn("a kubeadm that sorts its extra arguments will sign as %s when it next writes a manifest: run this again after it", first)
	}
	changes, err := kubeadmconfig.Upload(ctx, client, stored)
	n.Report(changes...)
	return err
}

func (c issuerChange) checkOthers(ctx context.Context, n *cluster.Node) error {
	survey, err := issuerSurvey(ctx, n)
	if err != nil {
		return err
	}
	want, reasons := survey.Union(ctx).SigningAs(string(c)), map[string]string{}
	for _, other := range survey.Others {
		if err := survey.Serves(ctx, other, want); err != nil {
			reasons[other.Name] = err.Error()
		}
	}
	if len(reasons) == 0 && survey.Local.Issuers[0] != string(c) {
		reasons[survey.Local.Name] = "the others are ready now: run this again"
	}
	return cluster.WaitingFor(reasons)
}
