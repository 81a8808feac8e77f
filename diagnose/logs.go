package diagnose

import (
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/internal/containerlog"
)

const (
	// dockerRuntime is the name that cri-dockerd gives.
	dockerRuntime = "docker"
	// logTail is room for a program's whole usage text after its complaint.
	logTail = 256 << 10
	// quotedLines is how much of a log is quoted where no one line stands out.
	quotedLines = 3
	// afterwords is how many ordinary entries may follow a program's last words,
	// as its other goroutines end. With more, it went on living.
	afterwords = 8
)

var (
	// entry starts an ordinary line of klog or of a JSON log.
	entry = regexp.MustCompile(`^(?:[IWE]\d{4} |\{")`)
	// dying is how Go, klog, cobra, the flag package and zap announce an exit.
	dying = regexp.MustCompile(`^(?:Error: |error: |panic: |fatal error: |exec .*: |F\d{4} |flag provided but not defined|invalid (?:boolean )?value )|"command failed"|"level":"(?:fatal|panic)"`)
)

// containerLog returns the last lines that a container wrote.
func (l *look) containerLog(ctx context.Context, run cri.Container) []string {
	data, err := l.Machine.Tail(ctx, run.LogPath, logTail)
	if err != nil && l.status.Name == dockerRuntime {
		// Of Docker's log drivers, only json-file leaves a file there.
		if output, err := l.Machine.Run(ctx, "docker", "logs", "--tail=2000", run.ID); err == nil {
			return splitLines(string(output))
		}
	}
	return splitLines(containerlog.Text(data))
}

func splitLines(text string) []string {
	return slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
}

// lastWords returns what a program gave as its reason for exiting, and true.
// If it gave none, it returns the end of the log.
func lastWords(lines []string) (string, bool) {
	later := 0
	for i := len(lines) - 1; i >= 0 && later <= afterwords; i-- {
		if dying.MatchString(lines[i]) {
			words := plain(lines[i])
			// klog indents the lines of a value that has several.
			for j := i + 1; j < len(lines) && strings.HasSuffix(lines[i], "=<") && strings.HasPrefix(lines[j], "\t"); j++ {
				words += "\n" + lines[j]
			}
			return words, true
		}
		if entry.MatchString(lines[i]) {
			later++
		}
	}
	var end []string
	for _, line := range lines[max(0, len(lines)-quotedLines):] {
		end = append(end, plain(line))
	}
	return strings.Join(end, "\n"), false
}

// plain reduces an entry of a JSON log to its message and error.
func plain(line string) string {
	var fields struct{ Msg, Error, Err string }
	if json.Unmarshal([]byte(line), &fields) != nil || fields.Msg == "" {
		return line
	}
	return strings.TrimSuffix(fields.Msg+": "+fields.Error+fields.Err, ": ")
}

// lastComplaint returns the last warning or error that holds all the words, or "".
func lastComplaint(lines []string, words ...string) string {
	for _, line := range slices.Backward(lines) {
		complains := strings.HasPrefix(line, "E") || strings.HasPrefix(line, "W") || strings.Contains(line, `"err":`)
		if complains && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) }) {
			return line
		}
	}
	return ""
}
