package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/preflight"
)

// Step is one named part of a flow.
type Step struct {
	// Name is kubeadm's name for the phase, such as "certs/apiserver".
	Name string
	// After names the steps, or whole phases such as "certs", that must finish
	// first. Steps that do not wait for each other run together.
	After []string
	// Run does the work. It must be safe to call again after it was cut short.
	Run func(ctx context.Context, node *Node) error

	// alias is the name that other releases of kubeadm have for the step.
	alias string
	// changes marks our steps that a finished node leaves out.
	changes bool
	// unless returns why the step does not apply to a node, or "".
	unless         func(*Node) string
	skip, replaced bool
}

// Skipped reports whether the plan leaves the step out.
func (s Step) Skipped() bool { return s.skip }

// named reports whether name is the step, or the phase that it is part of.
func (s Step) named(name string) bool {
	name = strings.TrimSuffix(strings.TrimSpace(name), "/all")
	return slices.ContainsFunc([]string{s.Name, s.alias}, func(own string) bool {
		return own != "" && (own == name || strings.HasPrefix(own, name+"/"))
	})
}

func (s Step) phase() string {
	phase, _, _ := strings.Cut(s.Name, "/")
	return phase
}

// ErrUnknownStep reports a name that is no step or phase of the plan.
var ErrUnknownStep = errors.New("no such step")

// Plan is a flow that has not run yet, such as [Init]. Its methods return a
// changed copy, and a mistake in any of them is returned by [Plan.Run] before
// anything is done. A plan can be run any number of times.
type Plan struct {
	flow   flow
	config *kubeadmconfig.Config
	host   Host
	steps  []Step
	checks []preflight.Check

	picked bool
	// customised says that steps of the caller's may supply what the node lacks.
	customised bool
	dryRun     bool
	onEvent    func(Event)
	logger     *slog.Logger
	err        error
}

// flow is what surrounds the steps, and cannot be skipped.
type flow struct {
	name string
	// examine reads the node and settles its configuration, or refuses it. It changes
	// nothing, but for mending the kubelet's service on a finished node.
	examine func(context.Context, *Node) error
	// conclude runs after the last step of a run that was not narrowed by Only.
	conclude func(context.Context, *Node) error
	// pace, if set, returns the steps in an order that suits the examined node.
	pace func(context.Context, *Node) []Step
}

// Steps returns the steps, in kubeadm's order.
func (p Plan) Steps() []Step { return slices.Clone(p.steps) }

// Skip leaves out steps, or whole phases such as "addon". The rest keep their order.
func (p Plan) Skip(names ...string) Plan {
	return p.edit(names, func(step *Step, named bool) { step.skip = step.skip || named })
}

// Only leaves out all other steps, as "kubeadm init phase" does. It is also
// the way to repeat a step, such as "upload-certs", on a finished node.
func (p Plan) Only(names ...string) Plan {
	p.picked = true
	return p.edit(names, func(step *Step, named bool) { step.skip = !named })
}

// Replace runs your function in the place of a step. Given a phase, it runs
// once, in the place of all its steps.
func (p Plan) Replace(name string, run func(context.Context, *Node) error) Plan {
	if run == nil {
		p.err = errors.Join(p.err, fmt.Errorf("replace step %q: it needs a function; to leave it out, use Skip", name))
		return p
	}
	p.customised = true
	var first *Step
	return p.edit([]string{name}, func(step *Step, named bool) {
		switch {
		case named && first == nil:
			first, step.Run, step.unless, step.replaced = step, run, nil, true
		case named:
			for _, earlier := range step.After {
				if !p.waitsFor(earlier, name) {
					first.After = append(slices.Clip(first.After), earlier)
				}
			}
			step.After = append(slices.Clip(step.After), first.Name)
			step.unless = func(*Node) string { return "replaced, with all of " + name }
		}
	})
}

// waitsFor reports whether what is named later is, or in the end waits for, what is named earlier.
func (p Plan) waitsFor(later, earlier string) bool {
	seen := map[string]bool{}
	var search func(name string) bool
	search = func(name string) bool {
		if seen[name] {
			return false
		}
		seen[name] = true
		return slices.ContainsFunc(p.steps, func(s Step) bool {
			return s.named(name) && (s.named(earlier) || slices.ContainsFunc(s.After, search))
		})
	}
	return search(later)
}

// Add puts a step of your own into the plan. It starts once its After steps
// have finished, and the steps named in before wait for it.
func (p Plan) Add(step Step, before ...string) Plan {
	if step.Name == "" || step.Run == nil || slices.ContainsFunc(p.steps, func(s Step) bool { return s.Name == step.Name }) {
		p.err = errors.Join(p.err, fmt.Errorf("add step %q: it needs a name of its own and a Run function", step.Name))
		return p
	}
	p = p.edit(before, func(later *Step, named bool) {
		if named {
			later.After = append(slices.Clip(later.After), step.Name)
		}
	})
	p.steps, p.customised = append(p.steps, step), true
	return p
}

// DryRun makes Run change nothing, on the node or in the cluster, and return
// what it would have changed in [Result.DryRun]. dryRun in the configuration
// does the same.
func (p Plan) DryRun() Plan {
	p.dryRun = true
	return p
}

// OnEvent has Run report its progress. Calls come one at a time.
func (p Plan) OnEvent(report func(Event)) Plan {
	p.onEvent = report
	return p
}

// WithLogger has Run log each event.
func (p Plan) WithLogger(logger *slog.Logger) Plan {
	p.logger = logger
	return p
}

func (p Plan) edit(names []string, change func(step *Step, named bool)) Plan {
	p.err = errors.Join(p.err, p.checkNames(names))
	p.steps = slices.Clone(p.steps)
	for i := range p.steps {
		change(&p.steps[i], slices.ContainsFunc(names, p.steps[i].named))
	}
	return p
}

func (p Plan) checkNames(names []string) error {
	for _, name := range names {
		if slices.ContainsFunc(p.steps, func(s Step) bool { return s.named(name) }) {
			continue
		}
		var known []string
		for _, step := range p.steps {
			known = append(known, step.Name)
		}
		return fmt.Errorf("%w %q: %s has %s", ErrUnknownStep, name, p.flow.name, strings.Join(known, ", "))
	}
	return nil
}

// skips reports whether the plan leaves out one of its steps.
func (p Plan) skips(name string) bool {
	return slices.ContainsFunc(p.steps, func(s Step) bool { return s.Name == name && s.skip })
}

// changing returns one of our steps that a finished node leaves out.
func changing(name string, run func(context.Context, *Node) error, after ...string) Step {
	return Step{Name: name, Run: run, After: after, changes: true}
}

func (s Step) except(reason func(*Node) string) Step {
	s.unless = reason
	return s
}

func (s Step) alsoCalled(alias string) Step {
	s.alias = alias
	return s
}
