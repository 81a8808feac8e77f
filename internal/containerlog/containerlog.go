// Package containerlog reads the files in which container runtimes keep what a container printed.
package containerlog

import (
	"encoding/json"
	"regexp"
	"strings"
)

// criLine is "time stream P|F text", where P marks a part of a line.
var criLine = regexp.MustCompile(`^\S+ std(?:out|err) ([PF])\S*(?: (.*))?$`)

// Text returns what the container printed, from the CRI's format or Docker's.
// It drops other lines, such as a first one that was cut short.
func Text(file []byte) string {
	var text strings.Builder
	for line := range strings.Lines(string(file)) {
		// Docker keeps the newline in the text, so a part of a line has none.
		var docker struct{ Log string }
		if strings.HasPrefix(line, "{") && json.Unmarshal([]byte(line), &docker) == nil {
			text.WriteString(docker.Log)
		} else if match := criLine.FindStringSubmatch(strings.TrimRight(line, "\r\n")); match != nil {
			text.WriteString(match[2])
			if match[1] == "F" {
				text.WriteByte('\n')
			}
		}
	}
	return text.String()
}
