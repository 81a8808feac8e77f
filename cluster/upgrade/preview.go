package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/dryrun"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// Report is what [Apply] would do from this control plane.
type Report struct {
	// From is the version that the cluster has stored.
	From, To release.Version
	Moves    []Move
	// Files are the diffs of this node's manifests and kubelet files, with secrets hidden.
	Files []dryrun.FileChange
	// Notes are worth reading, and Warnings are worth acting on.
	Notes, Warnings []string
	// Problems are what Apply would refuse for: a skipped minor, a kubelet out of
	// skew, an unhealthy cluster, an argument that the target no longer accepts.
	Problems []preflight.Problem
}

// Move is the version that a program has on some nodes, and the one that it is to have.
type Move struct {
	Program string
	// Nodes is empty for an add-on.
	Nodes    []string
	From, To string
}

// Preview looks at the cluster as "kubeadm upgrade plan" does, and changes
// nothing. It reads the plan section of cfg.Upgrade and, so that it shows what
// [Apply] would do with the same cfg, the documents and the patches that Apply reads.
//
// With no version, it takes that of an upgrade that has begun, else that of a
// newer installed kubelet, else the last known release of the next minor.
// An upgrade that would be refused is no error: see [Report].Problems.
func Preview(ctx context.Context, cfg *kubeadmconfig.Config, host cluster.Host) (*Report, error) {
	r, err := newRequest(cfg)
	if err != nil {
		return nil, err
	}
	plan, apply, diff := r.given.Upgrade.Plan, r.given.Upgrade.Apply, r.given.Upgrade.Diff
	if usual := 3; diff.DiffContextLines != 0 && diff.DiffContextLines != usual {
		return nil, noEffect("diff.contextLines")
	}
	r.report = &Report{}
	r.UpgradeApplyConfiguration = kubeadmconfig.UpgradeApplyConfiguration{
		KubernetesVersion:         cmp.Or(plan.KubernetesVersion, diff.KubernetesVersion, apply.KubernetesVersion),
		AllowExperimentalUpgrades: cmp.Or(plan.AllowExperimentalUpgrades, apply.AllowExperimentalUpgrades),
		AllowRCUpgrades:           cmp.Or(plan.AllowRCUpgrades, apply.AllowRCUpgrades),
		EtcdUpgrade:               cmp.Or(plan.EtcdUpgrade, apply.EtcdUpgrade),
		IgnorePreflightErrors:     slices.Concat(plan.IgnorePreflightErrors, apply.IgnorePreflightErrors),
		PrintConfig:               plan.PrintConfig,
		ForceUpgrade:              apply.ForceUpgrade,
		Patches:                   apply.Patches,
	}
	result, err := r.plan(host).Only("preflight").DryRun().OnEvent(func(event cluster.Event) {
		// Checks that take long give signs of life, which are no news afterwards.
		if event.Kind == cluster.Progress && !strings.HasPrefix(event.Message, "still working") {
			r.report.Notes = append(r.report.Notes, event.Message)
		}
	}).Run(ctx)
	if err != nil {
		return nil, err
	}
	r.report.Warnings = result.Warnings
	return r.report, nil
}

// describe says where the run is headed.
func (u *run) describe(n *cluster.Node) {
	if u.report == nil {
		n.Progress("bringing %s to %s", n.Config.Registration().Name, u.version)
	}
}

// survey fills in the report of a preview.
func (u *run) survey(ctx context.Context, n *cluster.Node, checks []preflight.Check) error {
	report := u.report
	report.From, _ = release.Parse(u.stored.KubernetesVersion)
	report.To = u.version
	err := n.Preflight(ctx, checks...)
	if failed, is := errors.AsType[*preflight.Error](err); is {
		report.Problems = append(report.Problems, failed.Failures...)
	} else if err != nil {
		return err
	}
	files := store.NewOverlay(n.Host.Files)
	write := slices.Clone(u.kubelet.files)
	for _, change := range u.pods {
		change.tell(n, string(change.component))
		data, err := staticpod.Marshal(change.next)
		if err != nil {
			return err
		}
		if change.changes() {
			write = append(write, store.File{Name: path.Join(staticpod.DefaultManifestsDir, change.component.FileName()), Data: data, Mode: store.Private})
		}
	}
	u.kubelet.tell(n, kubelet.Service)
	for _, file := range write {
		if err := files.Write(ctx, file.Name, file.Data, file.Mode); err != nil {
			return err
		}
	}
	var diffs dryrun.Plan
	err = errors.Join(diffs.AddFiles(ctx, files), u.listMoves(ctx, n))
	report.Files = diffs.Files
	return err
}

func (u *run) listMoves(ctx context.Context, n *cluster.Node) error {
	add := func(program, from, to string, nodes ...string) {
		u.report.Moves = append(u.report.Moves, Move{program, nodes, cmp.Or(from, "unknown"), to})
	}
	for _, change := range u.pods {
		add(string(change.component), tagOf(imageOf(change.live)), tagOf(imageOf(change.next)), n.Config.Registration().Name)
	}
	for _, server := range u.others {
		add(string(staticpod.APIServer), server.version.String(), u.version.String(), server.name)
	}
	addons, addonsErr := u.planAddons(ctx, n)
	for _, change := range addons {
		add(change.name, tagOf(change.from), tagOf(change.to))
	}
	nodes, err := listNodes(ctx, n, "")
	kubelets := map[string][]string{}
	for _, node := range nodes {
		kubelets[node.kubelet.String()] = append(kubelets[node.kubelet.String()], node.name)
	}
	for _, version := range slices.Sorted(maps.Keys(kubelets)) {
		add(kubelet.Service, version, u.version.String(), kubelets[version]...)
	}
	return errors.Join(addonsErr, err)
}

// String returns the report for a person to read, with its problems last.
func (r *Report) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "From %s to %s:\n\n", r.From, r.To)
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PROGRAM\tNOW\tTHEN\tON")
	for _, move := range r.Moves {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", move.Program, move.From, move.To, cmp.Or(someOf(move.Nodes), "the cluster"))
	}
	_ = table.Flush() // it writes to memory
	fmt.Fprintf(&out, "\nOn this node:\n\n%s\n", &dryrun.Plan{Files: r.Files})
	var problems []string
	for _, problem := range r.Problems {
		problems = append(problems, problem.String())
	}
	section := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(&out, "\n%s:\n", title)
		}
		for _, line := range lines {
			fmt.Fprintf(&out, "  %s\n", strings.ReplaceAll(strings.TrimSpace(line), "\n", "\n    "))
		}
	}
	section("Notes", r.Notes)
	section("Warnings", r.Warnings)
	section("The upgrade would be refused", problems)
	return strings.TrimSuffix(out.String(), "\n")
}
