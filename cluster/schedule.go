package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// order returns, for each step, the indexes of the steps that it waits for.
func (p Plan) order() ([][]int, error) {
	waitsFor := make([][]int, len(p.steps))
	for i, step := range p.steps {
		if err := p.checkNames(step.After); err != nil {
			return nil, fmt.Errorf("step %s: %w", step.Name, err)
		}
		for j, earlier := range p.steps {
			if j != i && slices.ContainsFunc(step.After, earlier.named) {
				waitsFor[i] = append(waitsFor[i], j)
			}
		}
	}
	// Running steps that do nothing shows up any that could never start.
	progress := schedule(context.Background(), p.steps, waitsFor, func(context.Context, Step) error { return nil })
	var stuck []string
	for i, done := range progress.done {
		if !done {
			stuck = append(stuck, p.steps[i].Name)
		}
	}
	if len(stuck) > 0 {
		return nil, fmt.Errorf("these steps wait for each other, or for steps that do: %s", strings.Join(stuck, ", "))
	}
	return waitsFor, nil
}

var errOtherStepFailed = errors.New("stopped, because another step failed")

type outcome struct {
	done []bool
	err  error
}

// schedule runs each step as soon as those that it waits for have finished.
// A failure stops the other phases at once. Its own phase runs on, so that one
// run names, say, every certificate that is missing.
func schedule(ctx context.Context, steps []Step, waitsFor [][]int, run func(context.Context, Step) error) outcome {
	type ending struct {
		index int
		err   error
	}
	var (
		result      = outcome{done: make([]bool, len(steps))}
		stop        = make([]context.CancelCauseFunc, len(steps))
		endings     = make(chan ending)
		running     int
		failedPhase string
	)
	wanted := func(i int) bool { return failedPhase == "" || steps[i].phase() == failedPhase }
	for {
		for i, step := range steps {
			waiting := slices.ContainsFunc(waitsFor[i], func(j int) bool { return !result.done[j] })
			if stop[i] != nil || waiting || !wanted(i) || ctx.Err() != nil {
				continue
			}
			stepCtx, cancel := context.WithCancelCause(ctx)
			defer cancel(nil)
			stop[i] = cancel
			running++
			go func() { endings <- ending{i, run(stepCtx, step)} }()
		}
		if running == 0 {
			if result.err == nil && slices.Contains(result.done, false) {
				result.err = ctx.Err()
			}
			return result
		}
		ended := <-endings
		running--
		result.done[ended.index] = ended.err == nil
		if ended.err == nil || !wanted(ended.index) {
			continue
		}
		result.err = errors.Join(result.err, ended.err)
		failedPhase = steps[ended.index].phase()
		for i, cancel := range stop {
			if cancel != nil && !wanted(i) {
				cancel(errOtherStepFailed)
			}
		}
	}
}
