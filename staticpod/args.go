package staticpod

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
)

// Arg is one flag. Its name has no leading dashes.
type Arg struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// String returns "--name=value".
func (a Arg) String() string { return "--" + a.Name + "=" + a.Value }

// is compares names as Kubernetes' programs do, to which "_" is "-".
func (a Arg) is(name string) bool {
	return strings.ReplaceAll(a.Name, "_", "-") == strings.ReplaceAll(name, "_", "-")
}

// Args is a command line, without the program.
type Args []Arg

func sortedArgs(values map[string]string) Args {
	args := make(Args, 0, len(values))
	for _, name := range slices.Sorted(maps.Keys(values)) {
		args = append(args, Arg{name, values[name]})
	}
	return args
}

// Get returns the last value of a flag, and whether the flag is there.
func (args Args) Get(name string) (value string, found bool) {
	for _, arg := range slices.Backward(args) {
		if arg.is(name) {
			return arg.Value, true
		}
	}
	return "", false
}

// All returns every value of a flag, in order.
func (args Args) All(name string) []string {
	var values []string
	for _, arg := range args {
		if arg.is(name) {
			values = append(values, arg.Value)
		}
	}
	return values
}

// With returns the flags that extra does not name, followed by extra.
func (args Args) With(extra ...Arg) Args {
	kept := slices.DeleteFunc(slices.Clone(args), func(arg Arg) bool {
		_, replaced := Args(extra).Get(arg.Name)
		return replaced
	})
	return append(kept, extra...)
}

// Strings returns one "--name=value" for each flag. They are not quoted: pass
// them to a program as they are, not through a shell.
func (args Args) Strings() []string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = arg.String()
	}
	return words
}

var flagName = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9._]*$`)

// Validate reports every flag that would not reach a program as one flag with
// that value. It quotes no value, since one may be secret.
func (args Args) Validate() error {
	var problems []error
	for _, arg := range args {
		name := arg.Name
		if i := strings.IndexAny(name, "= "); i > 0 {
			name = name[:i+1] + "..."
		}
		what := fmt.Sprintf("argument %.80q", name)
		if !flagName.MatchString(arg.Name) {
			problems = append(problems, invalid(what, `give the flag's name alone, as in "audit-log-path": no leading dashes, spaces or value`))
		} else if !isText(arg.Value) {
			problems = append(problems, invalid(what, "its value holds a NUL byte or is not UTF-8"))
		}
	}
	return errors.Join(problems...)
}

// isText reports whether s survives both a manifest and a command line.
func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// ArgsOf returns the flags of a component's pod, whoever wrote it. It reads
// "--name=value" and "--name value"; a flag with no value is "true".
func ArgsOf(pod *corev1.Pod) Args {
	container := mainContainer(pod)
	if container == nil {
		return nil
	}
	var args Args
	wantsValue := false
	for _, word := range slices.Concat(container.Command, container.Args) {
		if strings.HasPrefix(word, "-") {
			name, value, hasValue := strings.Cut(strings.TrimLeft(word, "-"), "=")
			if wantsValue = !hasValue; wantsValue {
				value = "true"
			}
			args = append(args, Arg{name, value})
		} else if wantsValue {
			args[len(args)-1].Value, wantsValue = word, false
		}
	}
	return args
}

// mainContainer finds the component among the containers: a patch may have put
// a sidecar before it.
func mainContainer(pod *corev1.Pod) *corev1.Container {
	containers := pod.Spec.Containers
	if len(containers) == 0 {
		return nil
	}
	i := slices.IndexFunc(containers, func(c corev1.Container) bool {
		return c.Name == pod.Name || c.Name == pod.Labels[ComponentLabel]
	})
	return &containers[max(i, 0)]
}
