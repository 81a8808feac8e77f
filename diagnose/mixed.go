package diagnose

import (
	"context"
	"slices"

	"github.com/kubeboot/kubeboot/controlplane"
	"github.com/kubeboot/kubeboot/staticpod"
)

// ControlPlanesDiffer is the cause when API servers disagree on a setting that they must share.
const ControlPlanesDiffer Cause = "ControlPlanesDiffer"

// mixedFindings compares a control plane with the others. What keeps it from
// looking is for the other findings to name.
func (l *look) mixedFindings(ctx context.Context) (found Findings) {
	if l.manifests[staticpod.APIServer] == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	survey, err := controlplane.Inspect(ctx, l.Machine.Files, controlplane.Options{
		Dial: l.Machine.Dial, KubernetesDir: l.KubernetesDir, ManifestsDir: l.settings.StaticPodPath,
	})
	if err != nil {
		return nil
	}
	var settings []controlplane.Setting
	evidence := map[controlplane.Setting][]string{}
	for _, difference := range survey.Differences() {
		if !slices.Contains(settings, difference.Setting) {
			settings = append(settings, difference.Setting)
		}
		evidence[difference.Setting] = append(evidence[difference.Setting], difference.Detail)
	}
	for _, setting := range settings {
		remedy := `give every control plane the same; "installer control-plane compare" (controlplane.Compare) lists what differs`
		if setting == controlplane.Issuers || setting == controlplane.Audiences {
			remedy = `run "installer issuer set URL" (repair.SetIssuer) on each control plane in turn, until all exit 0`
		}
		found = append(found, newFinding(ControlPlanesDiffer, string(setting), remedy, evidence[setting]...))
	}
	return found
}
