// Package secrettest prints a value in every way that a program might, for
// tests that search the result for secrets.
package secrettest

import (
	"fmt"
	"log/slog"
	"strings"
)

// Printed returns what fmt's verbs and slog's two handlers make of value: alone,
// behind a pointer, in collections, and in exported and unexported fields.
func Printed[T any](value T) string {
	type exported struct{ Value T }
	type unexported struct{ value T }
	var out strings.Builder
	for _, form := range []any{value, &value, []T{value}, map[string]T{"key": value}, exported{value}, unexported{value}, &unexported{value}} {
		for verb := range strings.FieldsSeq("%v %+v %#v %s %q %x %X %d %p %t") {
			fmt.Fprintf(&out, verb+"\n", form)
		}
		slog.New(slog.NewTextHandler(&out, nil)).Info("text", "value", form)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("json", "value", form)
	}
	return out.String()
}
