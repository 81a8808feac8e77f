package kubeadmconfig

import (
	"encoding/json"
	"errors"
	"iter"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/token"
)

// object is a YAML mapping, as JSON decodes it.
type object = map[string]any

// decoder fills typed values from decoded JSON. encoding/json would stop at the
// first bad value, and would not say which list entry holds it.
type decoder struct {
	*report
	v1beta3 bool
	// lenient keeps unknown fields instead of reporting them.
	lenient bool
	// defaultPort completes an endpoint that has none.
	defaultPort uint16
}

// decode sets into from value, and returns the unknown fields if it is lenient.
func (d decoder) decode(at field, value any, into reflect.Value) *leftovers {
	if value == nil || d.parsed(at, value, into) {
		return nil
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return d.decode(at, value, into.Elem())
	case reflect.Struct:
		return d.structure(at, value, into)
	case reflect.Slice:
		return d.list(at, value, into)
	case reflect.Map:
		d.mapping(at, value, into)
	case reflect.Interface:
		into.Set(reflect.ValueOf(value))
	case reflect.String:
		text, _ := expect[string](d, at, value)
		into.SetString(text)
	case reflect.Bool:
		truth, _ := expect[bool](d, at, value)
		into.SetBool(truth)
	case reflect.Uint16:
		if port, _ := expect[int64](d, at, value); port < 0 || into.OverflowUint(uint64(port)) {
			d.add(at, "%d is not a port: give a number from 1 to 65535", port)
		} else {
			into.SetUint(uint64(port))
		}
	default:
		number, _ := expect[int64](d, at, value)
		into.SetInt(number)
	}
	return nil
}

// parsed handles the types that are written as text, and reports whether into is one.
func (d decoder) parsed(at field, value any, into reflect.Value) bool {
	switch target := into.Addr().Interface().(type) {
	case *token.Token:
		parseInto(d, at, value, target, token.Parse)
	case *certshare.Key:
		parseInto(d, at, value, target, certshare.ParseKey)
	case *pki.Pin:
		parseInto(d, at, value, target, pki.ParsePin)
	case *endpoint.Subnets:
		parseInto(d, at, value, target, endpoint.ParseSubnets)
	case *endpoint.Endpoint:
		parseInto(d, at, value, target, func(s string) (endpoint.Endpoint, error) { return endpoint.ParseDefault(s, d.defaultPort) })
	case *netip.Addr:
		parseInto(d, at, value, target, parseAddr)
	case *time.Time:
		parseInto(d, at, value, target, parseTime)
	case *time.Duration:
		// kubeadm config migrate writes 0s for a time-out that it has no value for.
		if isTimeout := strings.Contains(string(at), ".timeouts."); !isTimeout || value != "0s" {
			parseInto(d, at, value, target, parsePeriod)
		}
	case **time.Duration:
		parseInto(d, at, value, target, parseTTL)
	case json.Unmarshaler:
		data, err := json.Marshal(value)
		d.addError(at, errors.Join(err, target.UnmarshalJSON(data)))
	default:
		return false
	}
	return true
}

func parseInto[T any](d decoder, at field, value any, into *T, parse func(string) (T, error)) {
	if text, _ := expect[string](d, at, value); strings.TrimSpace(text) != "" {
		parsed, err := parse(strings.TrimSpace(text))
		if d.addError(at, err); err == nil {
			*into = parsed
		}
	}
}

func parseAddr(s string) (netip.Addr, error) {
	host, err := endpoint.ParseHost(s)
	addr, isAddr := host.Addr()
	if err == nil && !isAddr {
		err = errors.New("must be an IP address; a name belongs in controlPlaneEndpoint")
	}
	return addr, err
}

func parseTime(s string) (time.Time, error) {
	moment, err := time.Parse(time.RFC3339, s)
	if year := moment.UTC().Year(); err != nil || year < 1 || year > 9999 {
		return time.Time{}, errors.New("must be a time such as 2030-01-31T12:00:00Z")
	}
	return moment.UTC().Truncate(time.Second), nil
}

func parseTTL(s string) (*time.Duration, error) {
	duration, err := time.ParseDuration(s)
	if err != nil {
		return nil, errors.New("must be a duration such as 90s, 5m or 24h; the longest unit is the hour")
	}
	return &duration, nil
}

// parsePeriod refuses zero, which would otherwise be taken for "not set".
func parsePeriod(s string) (time.Duration, error) {
	duration, err := parseTTL(s)
	if err != nil {
		return 0, err
	}
	if *duration <= 0 {
		return 0, errors.New(mustBePositive)
	}
	return *duration, nil
}

const mustBePositive = "must be longer than zero; leave it out for the default"

func (d decoder) structure(at field, value any, into reflect.Value) *leftovers {
	given, _ := expect[object](d, at, value)
	known := map[string]member{}
	for m := range members(into) {
		known[m.name] = m
	}
	var rest *leftovers
	for _, key := range slices.Sorted(maps.Keys(given)) {
		m, ok := known[key]
		tooNew := ok && d.v1beta3 && m.tag.Get("v1beta3") == "-"
		switch {
		case ok && !tooNew:
			rest = rest.below(key, d.decode(at.child(key), given[key], m.value))
		case d.lenient:
			rest = rest.with(key, given[key])
		case tooNew:
			d.add(at.child(key), "unknown field in v1beta3: it needs apiVersion %s", APIVersion)
		default:
			d.add(at.child(key), "unknown field%s", suggest(key, maps.Keys(known)))
		}
	}
	return rest
}

func (d decoder) list(at field, value any, into reflect.Value) *leftovers {
	if args, ok := into.Addr().Interface().(*[]Arg); ok {
		if d.v1beta3 {
			*args = d.oldArgs(at, value)
			return nil
		}
		if _, isMapping := value.(object); isMapping {
			d.add(at, "must be a list of {name, value} in v1beta4; a mapping is the form of v1beta3")
			return nil
		}
	}
	entries, ok := expect[[]any](d, at, value)
	if !ok {
		return nil
	}
	into.Set(reflect.MakeSlice(into.Type(), len(entries), len(entries)))
	var rest *leftovers
	for i, key := range entryKeys(entries) {
		if entries[i] == nil {
			d.add(at.index(i), "the entry is empty")
		}
		rest = rest.below(key, d.decode(at.index(i), entries[i], into.Index(i)))
	}
	return rest
}

func (d decoder) mapping(at field, value any, into reflect.Value) {
	given, _ := expect[object](d, at, value)
	into.Set(reflect.MakeMap(into.Type()))
	for _, key := range slices.Sorted(maps.Keys(given)) {
		entry := reflect.New(into.Type().Elem()).Elem()
		d.decode(at.child(key), given[key], entry)
		into.SetMapIndex(reflect.ValueOf(key), entry)
	}
}

// expect returns value as a T, or reports what it is instead. It never quotes
// the value, which may be a secret.
func expect[T any](d decoder, at field, value any) (T, bool) {
	typed, ok := value.(T)
	if ok {
		return typed, true
	}
	hint := ""
	switch value.(type) {
	case bool, int64, float64:
		if _, wantsText := any(typed).(string); wantsText {
			hint = "; put it in quotes"
		}
	}
	d.add(at, "must be %s, not %s%s", describe(typed), describe(value), hint)
	return typed, false
}

func describe(value any) string {
	switch value.(type) {
	case object:
		return "a mapping"
	case []any:
		return "a list"
	case string:
		return "text"
	case bool:
		return "true or false"
	case int64:
		return "a whole number"
	case float64:
		return "a decimal number"
	}
	return "empty"
}

// suggest names the candidate that differs from word in case or by one letter.
func suggest(word string, candidates iter.Seq[string]) string {
	for _, candidate := range slices.Sorted(candidates) {
		a, b := strings.ToLower(word), strings.ToLower(candidate)
		for a != "" && b != "" && a[0] == b[0] {
			a, b = a[1:], b[1:]
		}
		for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
			a, b = a[:len(a)-1], b[:len(b)-1]
		}
		if swapped := len(a) == 2 && b == a[1:]+a[:1]; swapped || len(a) <= 1 && len(b) <= 1 {
			return "; did you mean " + candidate + "?"
		}
	}
	return ""
}

// member is one field of a struct, under its name in a file.
type member struct {
	name, options string
	tag           reflect.StructTag
	value         reflect.Value
}

// members lists the exported fields of a struct and of those that it embeds.
func members(v reflect.Value) iter.Seq[member] {
	return func(yield func(member) bool) {
		for _, f := range reflect.VisibleFields(v.Type()) {
			name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
			if name != "" && !yield(member{name, options, f.Tag, v.FieldByIndex(f.Index)}) {
				return
			}
		}
	}
}
