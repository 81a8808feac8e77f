package diagnose

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/kubelet"
)

// openRCLog is where OpenRC's service, as Alpine packages it, sends the kubelet's output.
const openRCLog = "/var/log/kubelet/kubelet.log"

var (
	// invocationID is systemd's name for one start of a unit.
	invocationID = regexp.MustCompile(`(?m)^[0-9a-f]{32}$`)
	// klogPID finds the process in the header of a klog line.
	klogPID = regexp.MustCompile(`^[IWEF]\d{4} \S+ +(\d+) `)
)

// runningKubeletLog returns the last lines of one process, and none of an earlier kubelet.
func (n Node) runningKubeletLog(ctx context.Context, pid string) []string {
	match := "_PID=" + pid
	environ, _ := n.Machine.Files.Read(ctx, path.Join("/proc", pid, "environ"))
	for variable := range strings.SplitSeq(string(environ), "\x00") {
		if id, ok := strings.CutPrefix(variable, "INVOCATION_ID="); ok {
			match = "_SYSTEMD_INVOCATION_ID=" + id
		}
	}
	if lines := n.journal(ctx, match); len(lines) > 0 {
		return lines
	}
	// A JSON log names no process, but whatever came before an exit is not this one's.
	return linesAfter(n.logFile(ctx), func(line string) bool { return otherProcess(line, pid) || dying.MatchString(line) })
}

// lastKubeletLog returns the last lines of the kubelet that was started last,
// and the ID of that start if it was systemd's.
func (n Node) lastKubeletLog(ctx context.Context) (lines []string, invocation string) {
	output, _ := n.Machine.Run(ctx, "systemctl", "show", "--property=InvocationID", "--value", kubelet.Service)
	if invocation = invocationID.FindString(string(output)); invocation != "" {
		return n.journal(ctx, "_SYSTEMD_INVOCATION_ID="+invocation), invocation
	}
	lines = n.logFile(ctx)
	for _, line := range slices.Backward(lines) {
		if header := klogPID.FindStringSubmatch(line); header != nil {
			return linesAfter(lines, func(line string) bool { return otherProcess(line, header[1]) }), ""
		}
	}
	return lines, ""
}

// systemdRemarks returns what systemd said of one start, such as that the program is missing.
func (n Node) systemdRemarks(ctx context.Context, invocation string) string {
	if invocation == "" {
		return ""
	}
	lines := n.journal(ctx, "INVOCATION_ID="+invocation)
	return strings.Join(lines[max(0, len(lines)-2*quotedLines):], "\n")
}

func (n Node) journal(ctx context.Context, match string) []string {
	output, err := n.Machine.Run(ctx, "journalctl", match, "--boot", "--lines=1000", "--output=cat", "--no-pager", "--quiet")
	if err != nil {
		return nil
	}
	return splitLines(string(output))
}

func (n Node) logFile(ctx context.Context) []string {
	data, _ := n.Machine.Tail(ctx, openRCLog, logTail)
	return splitLines(string(data))
}

func otherProcess(line, pid string) bool {
	header := klogPID.FindStringSubmatch(line)
	return header != nil && header[1] != pid
}

// linesAfter returns the lines that follow the last old one.
func linesAfter(lines []string, old func(string) bool) []string {
	for i, line := range slices.Backward(lines) {
		if old(line) {
			return lines[i+1:]
		}
	}
	return lines
}
