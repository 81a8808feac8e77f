package diagnose

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/staticpod"
)

// outlook is whether starting a component again can end otherwise.
type outlook int

const (
	// hopeless: its command line is refused, and will be every time.
	hopeless outlook = iota
	// doubtful: something is wrong that once may be chance, but not twice.
	doubtful
	// passing: it was killed, or tired of waiting for something else.
	passing
)

// exitRules sort last words. The first that matches counts.
var exitRules = []struct {
	pattern *regexp.Regexp
	cause   Cause
	outlook outlook
	remedy  string // %s is the manifest
}{
	{
		regexp.MustCompile(`unknown (shorthand )?flag|flag provided but not defined|is not a valid flag|does not take any arguments`), UnknownFlag, hopeless,
		"this version does not have the flag: remove or correct it in the component's extra arguments, or in %s",
	},
	{
		regexp.MustCompile(`invalid argument .* for .* flag|invalid (boolean )?value .* for (flag )?-|flag needs an argument|bad flag syntax`), BadValue, hopeless,
		"correct the flag's value in the component's extra arguments, or in %s",
	},
	{
		regexp.MustCompile(`address already in use`), PortTaken, doubtful,
		`stop what holds the port ("ss -ltnp" names it), or give the component another in %s`,
	},
	{
		regexp.MustCompile(`no such file or directory|executable file not found`), FileMissing, doubtful,
		"put the file in place; a component sees only the folders that are mounted in %s, so it may need an extra volume",
	},
	{
		regexp.MustCompile(`deadline exceeded|connection (refused|reset)|i/o timeout|timed out|Timeout exceeded|handshake timeout|no route to host|network is unreachable|` +
			`(?i:leader ?election lost|PostStartHook|too many requests)|is forbidden|unable to handle the request|cannot fetch cluster info|etcdserver: (no )?leader|\bEOF\b`),
		ComponentExits, passing,
		"it could not reach etcd or the API server in time, and the kubelet starts it again; if that goes on, check the addresses in %s",
	},
	{
		regexp.MustCompile(`(^|[\s"\[(])--[a-z][a-z0-9-]+|unrecognized feature gate|(?i:invalid value)|invalid CIDR|is not a valid`), BadValue, doubtful,
		"correct the setting that it names in the component's extra arguments, or in %s",
	},
}

// The exit codes of a process that was ended by SIGKILL and by SIGTERM.
const exitKilled, exitTerminated = 137, 143

// explainExit says why a container ended, in its own words.
func (l *look) explainExit(ctx context.Context, c staticpod.Component, run cri.Container) (Finding, outlook) {
	words, announced := lastWords(l.containerLog(ctx, run))
	words = strings.TrimSpace(words + "\n" + run.Message)
	finding := func(cause Cause, remedy string) Finding {
		return newFinding(cause, string(c), fmt.Sprintf(remedy, l.manifestFile(c)),
			words, fmt.Sprintf("run %d exited with code %d; its log is %s", run.Attempt+1, run.ExitCode, run.LogPath))
	}
	switch {
	case run.Reason == "OOMKilled":
		return finding(OutOfMemory, "give the machine more memory, or raise the limit in %s"), passing
	case !announced && (run.ExitCode == 0 || run.ExitCode == exitKilled || run.ExitCode == exitTerminated || run.Reason == "Unknown"):
		return finding(ComponentExits, "it was stopped from outside, as on failing a probe in %s; the kubelet's log says why"), passing
	case words == "":
		return finding(ComponentExits, "it left no log; check the image and command in %s"), passing
	}
	for _, rule := range exitRules {
		if rule.pattern.MatchString(words) {
			return finding(rule.cause, rule.remedy), rule.outlook
		}
	}
	return finding(ComponentExits, "correct what its last words name, in the component's settings or in %s"), doubtful
}

// runsOf returns the runs of a manifest's main container, oldest first, and the
// first sandbox that is left of its pod. The kubelet gives each version of a
// manifest its own UID, so only the newest UID can be the current one, and it
// is not if its command is another.
func (l *look) runsOf(manifest *corev1.Pod) (runs []cri.Container, first cri.Pod) {
	main := mainContainer(manifest)
	for _, pod := range slices.Backward(l.pods) {
		// A static pod is named for its manifest and its node. Its UID, a hash, has no hyphens.
		if !strings.HasPrefix(pod.Name, manifest.Name+"-") || strings.Contains(pod.UID, "-") || first.UID != "" && first.UID != pod.UID {
			continue
		}
		first = pod
		for _, run := range slices.Backward(pod.Containers) {
			if run.Name == main.Name && run.State != cri.Unknown && ranAs(run, main) {
				runs = append(runs, run)
			}
		}
	}
	slices.Reverse(runs)
	return runs, first
}

// ranAs reports whether nothing shows that a run had another command than the manifest's.
func ranAs(run cri.Container, spec corev1.Container) bool {
	if run.Command == nil || spec.Command == nil {
		return true
	}
	// The kubelet expands $(NAME) and $$ in a command.
	return slices.EqualFunc(commandOf(spec), run.Command, func(want, got string) bool { return want == got || strings.Contains(want, "$") })
}

// lastExit returns the newest run that has ended.
func lastExit(runs []cri.Container) (cri.Container, bool) {
	for _, run := range slices.Backward(runs) {
		if run.State == cri.Exited {
			return run, true
		}
	}
	return cri.Container{}, false
}
