package yamldoc

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	libraryError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	// For these the library counts lines from 0, and for all others from 1.
	countedFromZero = regexp.MustCompile(`^did not find expected (key|node content|'-' indicator|',' or|<document start>)|^found (undefined tag handle|duplicate %|incompatible YAML)`)
	unknownAnchor   = regexp.MustCompile(`^unknown anchor '(.*)' referenced$`)
	unprintable     = regexp.MustCompile(`[^\t\r\n -~\x{85}\x{a0}-\x{fffd}\x{10000}-\x{10ffff}]`)
)

var pastingSlips = []struct {
	pattern *regexp.Regexp
	remedy  string
}{
	{regexp.MustCompile("(?m)^```"), "is a Markdown fence; remove it"},
	{regexp.MustCompile(`(?m)^ *\t`), "is indented with a tab; use spaces"},
	{regexp.MustCompile(`(?m)(^[ -]*|:)\x{a0}`), "has a non-breaking space; use a plain one"},
	{regexp.MustCompile(`(?m)^\s*//`), "is a // comment; start it with #"},
}

// explain gives a syntax error its line and a likely cause, which the library seldom names.
func explain(err error, data []byte) error {
	lineAt := func(offset int) int { return 1 + bytes.Count(data[:max(offset, 0)], []byte("\n")) }
	parts := libraryError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // left out for the first line
	problem := parts[2]
	if anchor := unknownAnchor.FindStringSubmatch(problem); anchor != nil {
		// The name is not quoted: it may be a password that starts with a star.
		line = lineAt(bytes.Index(data, []byte("*"+anchor[1])))
		problem = "an alias has no anchor; put a value that starts with * in quotes"
	} else if at := unprintable.FindIndex(data); at != nil && strings.HasPrefix(problem, "control characters") {
		line = lineAt(at[0])
	} else if countedFromZero.MatchString(problem) {
		line = min(line+1, lineAt(len(data)-1))
	}
	for _, slip := range pastingSlips {
		if at := slip.pattern.FindIndex(data); at != nil {
			problem += fmt.Sprintf(" (line %d %s)", lineAt(at[1]), slip.remedy)
			break
		}
	}
	return fmt.Errorf("line %d: %s", cmp.Or(line, 1), problem)
}
