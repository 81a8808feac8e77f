package kubelet

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// Service is the name of the kubelet's service.
const Service = "kubelet"

// ErrNoService reports a service that is not installed.
var ErrNoService = errors.New("no such service: install its package")

// ServiceManager starts and stops a node's services. [Systemd] is one; write
// your own for another init system. If that also has the method Enable, as
// [Systemd] does, flows use it to have the kubelet start at boot.
type ServiceManager interface {
	// Start starts a service, unless it runs already.
	Start(ctx context.Context, name string) error
	// Stop stops a service. One that is stopped or not installed is no error.
	Stop(ctx context.Context, name string) error
	// Restart starts a service afresh, whether or not it ran.
	Restart(ctx context.Context, name string) error
	// Active reports whether a service runs now. One that waits to be
	// restarted after a crash does not.
	Active(ctx context.Context, name string) (bool, error)
	// Enabled reports whether a service starts at boot. If it is not
	// installed, the error matches [ErrNoService].
	Enabled(ctx context.Context, name string) (bool, error)
}

// Systemd manages services with systemctl. The zero value runs it on this machine.
type Systemd struct {
	// Run runs a program and returns all that it printed, with an error if it
	// did not exit with 0. Set it to reach a node through SSH.
	Run func(ctx context.Context, program string, args ...string) ([]byte, error)
}

// Start implements [ServiceManager]. It has systemd read changed unit files first.
func (s Systemd) Start(ctx context.Context, name string) error { return s.launch(ctx, "start", name) }

// Restart implements [ServiceManager]. It has systemd read changed unit files first.
func (s Systemd) Restart(ctx context.Context, name string) error {
	return s.launch(ctx, "restart", name)
}

func (s Systemd) launch(ctx context.Context, verb, name string) error {
	if _, err := s.systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	_, err := s.systemctl(ctx, verb, name)
	return err
}

// Enable has a service start at boot. It does not start it now.
func (s Systemd) Enable(ctx context.Context, name string) error {
	// A reload takes a while, and the next start makes one.
	_, err := s.systemctl(ctx, "enable --no-reload", name)
	return err
}

// Stop implements [ServiceManager].
func (s Systemd) Stop(ctx context.Context, name string) error {
	if _, err := s.systemctl(ctx, "stop", name); !errors.Is(err, ErrNoService) {
		return err
	}
	return nil
}

// Active implements [ServiceManager].
func (s Systemd) Active(ctx context.Context, name string) (bool, error) {
	return s.ask(ctx, "is-active", name, "inactive", "failed", "activating", "deactivating", "maintenance", "unknown")
}

// Enabled implements [ServiceManager].
func (s Systemd) Enabled(ctx context.Context, name string) (bool, error) {
	return s.ask(ctx, "is-enabled", name, "disabled", "enabled-runtime", "masked", "masked-runtime", "linked", "linked-runtime")
}

// ask tells a "no" from a failure to answer: both exit with an error.
func (s Systemd) ask(ctx context.Context, verb, name string, noes ...string) (bool, error) {
	output, err := s.systemctl(ctx, verb, name)
	for line := range strings.Lines(output) {
		if slices.Contains(noes, strings.TrimSpace(line)) {
			return false, nil
		}
	}
	return err == nil, err
}

func (s Systemd) systemctl(ctx context.Context, verb string, names ...string) (string, error) {
	for _, name := range names {
		// Over SSH, the name passes through a shell.
		if name == "" || name[0] == '-' || strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789:._@-") != "" {
			return "", fmt.Errorf("%q is not the name of a service", name)
		}
	}
	run := s.Run
	if run == nil {
		run = runLocally
	}
	args := append(strings.Fields(verb), names...)
	printed, err := run(ctx, "systemctl", args...)
	output, command := strings.TrimSpace(string(printed)), "systemctl "+strings.Join(args, " ")
	switch {
	case err == nil:
		return output, nil
	case ctx.Err() != nil:
		return "", fmt.Errorf("%s: %w", command, ctx.Err())
	case errors.Is(err, exec.ErrNotFound):
		return "", fmt.Errorf("%s: %w; a node without systemd needs a ServiceManager of its own", command, err)
	case unitIsMissing(output):
		return output, fmt.Errorf("%s: %w", command, ErrNoService)
	}
	return output, fmt.Errorf("%s: %w: %s", command, err, output)
}

// unitIsMissing knows how the verbs and releases of systemctl say so. A bus
// that cannot be reached is "No such file or directory" too, but names no unit.
func unitIsMissing(output string) bool {
	output = strings.ToLower(output)
	return output == "not-found" || strings.Contains(output, "unit ") &&
		slices.ContainsFunc([]string{"not found", "not be found", "not loaded", "no such file"}, func(phrase string) bool {
			return strings.Contains(output, phrase)
		})
}

func runLocally(ctx context.Context, program string, args ...string) ([]byte, error) {
	command := exec.CommandContext(ctx, program, args...)
	// A child that outlives the program may hold its output open.
	command.WaitDelay = 500 * time.Millisecond
	output, err := command.CombinedOutput()
	if errors.Is(err, exec.ErrWaitDelay) {
		err = nil // the program itself succeeded
	}
	return output, err
}
