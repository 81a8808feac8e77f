package kubeadmconfig

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// ErrInvalid is matched by every [*Error].
var ErrInvalid = errors.New("invalid configuration")

// Error lists all that is wrong with a configuration. It holds no secrets.
type Error struct {
	Problems []Problem
}

// Problem is one thing that is wrong.
type Problem struct {
	// Field is a document's kind and a path in it, such as
	// "InitConfiguration.bootstrapTokens[0].ttl". It is empty if the problem
	// lies with the file as a whole.
	Field string
	// Message says what is wrong and what to do.
	Message string
}

// String returns "field: message".
func (p Problem) String() string {
	if p.Field == "" {
		return p.Message
	}
	return p.Field + ": " + p.Message
}

// Error returns one line for each problem.
func (e *Error) Error() string {
	if len(e.Problems) == 1 {
		return fmt.Sprintf("%v: %v", ErrInvalid, e.Problems[0])
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%v:", ErrInvalid)
	for _, problem := range e.Problems {
		fmt.Fprintf(&text, "\n  %v", problem)
	}
	return text.String()
}

// Unwrap returns [ErrInvalid].
func (e *Error) Unwrap() error { return ErrInvalid }

// mostProblems keeps the wrong file from filling a log.
const mostProblems = 100

// report collects problems.
type report struct{ problems []Problem }

func (r *report) add(at field, format string, args ...any) {
	switch {
	case len(r.problems) < mostProblems:
		r.problems = append(r.problems, Problem{string(at), scrub(fmt.Sprintf(format, args...))})
	case len(r.problems) == mostProblems:
		r.problems = append(r.problems, Problem{Message: "further problems are left out"})
	}
}

// addError adds err, or each of the errors that it joins.
func (r *report) addError(at field, err error) {
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			r.add(at, "%s", strings.TrimSpace(line))
		}
	}
}

func (r *report) err() error {
	if len(r.problems) == 0 {
		return nil
	}
	return &Error{r.problems}
}

func problem(at field, format string, args ...any) error {
	var r report
	r.add(at, format, args...)
	return r.err()
}

var secretLike = regexp.MustCompile(`\b([a-z0-9]{6}\.)[a-z0-9]{15,}\b|\b([A-Z0-9]{6}\.)[A-Z0-9]{15,}\b|[0-9A-Fa-f]{40,}`)

// scrub hides a token or key that was pasted into a field whose value is quoted.
func scrub(message string) string { return secretLike.ReplaceAllString(message, "$1$2***") }

// field is the path of a value, starting with its document's kind.
type field string

func (f field) child(name string) field {
	if len(name) > 100 || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
		name = fmt.Sprintf("%+.100q", name)
	}
	return f + "." + field(scrub(name))
}

func (f field) index(i int) field { return field(fmt.Sprintf("%s[%d]", f, i)) }

// holds reports whether other is f or lies inside it.
func (f field) holds(other string) bool {
	rest, ok := strings.CutPrefix(other, string(f))
	return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
}
