package yamldoc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	kjson "sigs.k8s.io/json"
)

// Decode fills into from a JSON text. Keys must match in case, and the error
// names every unknown one with its path; into is filled even then.
func Decode(data []byte, into any) error {
	unknown, err := DecodeKnown(data, into)
	if err != nil {
		return err
	}
	return errors.Join(unknown...)
}

// DecodeKnown is [Decode] for documents that a newer program may have written:
// unknown fields are returned apart, and are no error.
func DecodeKnown(data []byte, into any) (unknown []error, err error) {
	if unknown, err = kjson.UnmarshalStrict(data, into); err == nil {
		return unknown, nil
	}
	var document any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if decoder.Decode(&document) != nil {
		return nil, err
	}
	try := func(value any) error {
		data, _ := json.Marshal(value) // it came from JSON
		return kjson.UnmarshalCaseSensitivePreserveInts(data, reflect.New(reflect.TypeOf(into).Elem()).Interface())
	}
	if try(document) == nil {
		return nil, err
	}
	return nil, findBadValue("", document, try)
}

// findBadValue narrows a value that try refuses down to the part at fault. The
// decoder names Go's types and no list entry, and for a type that parses itself
// no place at all. try decodes a document that holds only its argument, at path.
func findBadValue(path string, value any, try func(any) error) error {
	switch value := value.(type) {
	case map[string]any:
		if try(map[string]any{}) != nil {
			break
		}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if tryField := func(v any) error { return try(map[string]any{key: v}) }; tryField(value[key]) != nil {
				return findBadValue(path+"."+key, value[key], tryField)
			}
		}
	case []any:
		if try([]any{}) != nil {
			break
		}
		tryEntry := func(v any) error { return try([]any{v}) }
		for i, entry := range value {
			if tryEntry(entry) != nil {
				return findBadValue(fmt.Sprintf("%s[%d]", path, i), entry, tryEntry)
			}
		}
	}
	place := "the document"
	if path != "" {
		place = fmt.Sprintf("%.200s", strings.TrimPrefix(path, "."))
	}
	err := try(value)
	if try("1s") == nil && try("1 fortnight") != nil {
		return fmt.Errorf("%s: must be a duration such as 90s, 5m or 24h", place)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s: %s", place, describeMismatch(mismatch.Type, value))
	}
	return fmt.Errorf("%s: %w", place, err)
}

func describeMismatch(want reflect.Type, value any) string {
	var wanted string
	switch zero := reflect.Zero(want); {
	case zero.CanInt(), zero.CanUint():
		wanted = "a whole number"
		if _, isNumber := value.(json.Number); isNumber {
			return fmt.Sprintf("must be a whole number in the range of %s", want.Kind())
		}
	case zero.CanFloat():
		wanted = "a number"
	case want.Kind() == reflect.Bool:
		wanted = "true or false"
	case want.Kind() == reflect.String, want == reflect.TypeFor[[]byte]():
		wanted = "text"
	case want.Kind() == reflect.Slice, want.Kind() == reflect.Array:
		wanted = "a list"
	default:
		wanted = "a mapping"
	}
	given, isPlain := "text", false
	switch value.(type) {
	case map[string]any:
		given = "a mapping"
	case []any:
		given = "a list"
	case bool:
		given, isPlain = "true or false", true
	case json.Number:
		given, isPlain = "a number", true
	}
	if isPlain && wanted == "text" {
		given += "; put it in quotes"
	}
	return "must be " + wanted + ", not " + given
}
