package cluster

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

const (
	// signOfLife is the longest that a step stays silent.
	signOfLife = 5 * time.Second
	// examineTimeout bounds the search for a cause after a step has run out of time.
	examineTimeout = 20 * time.Second
)

// StepError is the failure of one step.
type StepError struct {
	Step string
	Err  error
}

func (e *StepError) Error() string { return "[" + e.Step + "] " + e.Err.Error() }

// Unwrap returns Err.
func (e *StepError) Unwrap() error { return e.Err }

// Run runs the plan. The result is never nil: after an error it holds what was
// done so far. Running again is always safe, and finishes the job.
//
// Before the first step, Run takes the node's lock and looks the node over. That
// part cannot be skipped, and its events carry the flow's name, such as "init".
func (p Plan) Run(ctx context.Context) (*Result, error) {
	r := &run{plan: p, await: raceDiagnosis, nodeClient: (*Node).Client, perform: performNow}
	r.onEvent, r.logger = p.onEvent, p.logger
	if p.config == nil {
		return &r.result, errors.New("the plan is empty: get one from Init, Join or Reset")
	}
	_, err := p.order()
	if err := errors.Join(p.err, err, p.host.check()); err != nil {
		return &r.result, err
	}
	node := &Node{Host: p.host, Config: p.config.DeepCopy(), run: r}
	var dry *dryEdges
	if p.dryRun || p.config.DryRun() {
		dry = swapEdges(node)
	}
	err = node.runSteps(ctx)
	if r.recordChange.Action != "" {
		r.result.Changes = append(r.result.Changes, r.recordChange)
	}
	if dry != nil {
		var planErr error
		r.result.DryRun, planErr = dry.collect(context.WithoutCancel(ctx))
		err = errors.Join(err, planErr)
	}
	for _, closer := range r.closers {
		_ = closer.Close() // nothing is left to send
	}
	result := r.result
	return &result, err
}

func (n *Node) runSteps(ctx context.Context) error {
	flow, unlock := n.plan.flow, func() {}
	defer func() { unlock() }()
	err := n.runStep(ctx, Step{Name: flow.name, Run: func(ctx context.Context, first *Node) error {
		release, err := first.Host.Disk.Lock(ctx, func() { first.Progress("waiting for another run on this node to end") })
		if err != nil {
			return err
		}
		unlock = release
		if err := first.loadRecord(ctx); errors.Is(err, ErrUnreadableRecord) && flow.name == resetFlow {
			first.Warn("%s cannot be read, so the node is judged by its other files", recordFile)
		} else if err != nil {
			return err
		}
		defer func() { n.Config = first.Config }()
		return flow.examine(ctx, first)
	}})
	if err != nil {
		return err
	}
	if flow.pace != nil {
		n.plan.steps = flow.pace(ctx, n)
	}
	waitsFor, err := n.plan.order()
	if err != nil {
		return err
	}
	n.startWatching()
	if err := schedule(ctx, n.plan.steps, waitsFor, n.runStep).err; err != nil || n.plan.picked || flow.conclude == nil {
		return err
	}
	return flow.conclude(ctx, n)
}

// runStep runs one step on a Node of its own, and sends its events.
func (n *Node) runStep(ctx context.Context, step Step) error {
	if reason := n.reasonToSkip(step); reason != "" {
		n.send(Event{Step: step.Name, Kind: Skipped, Message: "skipped: " + reason})
		return nil
	}
	state := &stepState{name: step.Name, start: time.Now()}
	own := &Node{Host: n.Host, Config: n.Config, run: n.run, step: state}
	own.Host.Services = guardedServices{n.Host.Services, own}
	own.say(Started, "started")
	stop := own.showSignsOfLife()
	err := step.Run(ctx, own)
	if err != nil && ctx.Err() == nil {
		err = own.stopUnconfiguredKubelet(ctx, own.findCause(ctx, err))
	}
	stop()

	event := Event{Step: step.Name, Kind: Finished, Changes: state.changes, Elapsed: time.Since(state.start)}
	event.Message = summary(state.note, state.changes)
	if err != nil {
		event.Kind, event.Message = Failed, err.Error()
		if errors.Is(context.Cause(ctx), errOtherStepFailed) {
			event.Kind, event.Message = Stopped, errOtherStepFailed.Error()
		}
		err = &StepError{step.Name, err}
	}
	n.send(event)
	return err
}

func (n *Node) reasonToSkip(step Step) string {
	switch {
	case step.skip:
		return "not asked for"
	case step.changes && n.finished && !n.plan.picked:
		return "the node is finished"
	case step.unless != nil:
		return step.unless(n)
	}
	return ""
}

func (n *Node) showSignsOfLife() (stop func()) {
	done, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		ticker := time.NewTicker(signOfLife)
		defer ticker.Stop()
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
				n.step.mu.Lock()
				reason := n.step.waiting
				n.step.mu.Unlock()
				if reason == "" {
					reason = "still working"
				}
				n.Progress("%s (%s)", reason, time.Since(n.step.start).Round(time.Second))
			}
		}
	}()
	return func() { close(done); <-stopped }
}

func (n *Node) subject() diagnose.Node {
	runtime, _ := n.Runtime() // with none, diagnose finds the kubelet's, or says why not
	return diagnose.Node{Machine: n.Host.Machine, Runtime: runtime}
}

// startWatching must come before any manifest is written: what failed before
// then may have been corrected, and is not held against this run.
func (n *Node) startWatching() {
	if n.watch == nil {
		n.watch = diagnose.Watch(n.subject())
	}
}

func raceDiagnosis(n *Node, ctx context.Context, until func(context.Context) error) error {
	return wait.Race(ctx, until, n.watch)
}

// findCause adds the cause to an error that names only a symptom.
func (n *Node) findCause(ctx context.Context, err error) error {
	if _, named := errors.AsType[diagnose.Finding](err); named {
		return err
	}
	stalled := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, wait.ErrKubeletDown)
	if kubeletStarted := n.finished || n.recorded().Settings != nil; stalled && kubeletStarted {
		n.waitingFor("looking for the cause")
		ctx, cancel := context.WithTimeout(ctx, examineTimeout)
		defer cancel()
		if findings, _ := diagnose.Examine(ctx, n.subject()); len(findings) > 0 {
			return fmt.Errorf("%w\n%w", err, findings.Err())
		}
	}
	return diagnose.Explained(err)
}

// under gives the changes to a store's files their paths on the node.
func under(dir string, changes store.Changes) store.Changes {
	for i := range changes {
		if !path.IsAbs(changes[i].Name) {
			changes[i].Name = path.Join(dir, changes[i].Name)
		}
	}
	return changes
}
