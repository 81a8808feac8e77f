package staticpod

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/kubeboot/kubeboot/internal/text"
	"github.com/kubeboot/kubeboot/internal/yamldoc"
)

// Target is what a patch applies to: a [Component], or one of those below.
type Target = Component

// The targets that are not static pods.
const (
	KubeletConfiguration Target = "kubeletconfiguration"
	CoreDNSDeployment    Target = "corednsdeployment"
	KubeProxyDaemonSet   Target = "kubeproxydaemonset"
)

func targets() []Target {
	return append(Components(), KubeletConfiguration, CoreDNSDeployment, KubeProxyDaemonSet)
}

// PatchType is one of the formats that "kubectl patch" takes.
type PatchType string

// The patch types.
const (
	// StrategicPatch merges lists by key, such as containers by name.
	StrategicPatch PatchType = "strategic"
	// MergePatch is RFC 7386. It replaces lists whole.
	MergePatch PatchType = "merge"
	// JSONPatch is RFC 6902, a list of operations.
	JSONPatch PatchType = "json"
)

// maxSteps bounds the documents and operations of one patch.
const maxSteps = 1000

// Patch changes what is rendered for a target.
type Patch struct {
	Target Target
	// Type defaults to [StrategicPatch].
	Type PatchType
	// Data is YAML or JSON. Several documents are applied in order.
	Data []byte
	// Source names the patch in errors. [LoadPatches] sets it to the file.
	Source string
}

// String names the patch and shows none of its content.
func (p Patch) String() string {
	return cmp.Or(p.Source, fmt.Sprintf("%s+%s", p.Target, cmp.Or(p.Type, StrategicPatch)))
}

func (p Patch) fail(format string, args ...any) error {
	return invalid("patch "+p.String(), format, args...)
}

func checkTargets(patches []Patch) error {
	for _, p := range patches {
		if !slices.Contains(targets(), p.Target) {
			return p.fail("its target must be one of %v", targets())
		}
	}
	return nil
}

// step is one document of a patch, or one operation of a JSON patch.
type step struct {
	place string
	json  []byte
}

func (p Patch) steps() ([]step, error) {
	if !slices.Contains([]PatchType{"", StrategicPatch, MergePatch, JSONPatch}, p.Type) {
		return nil, p.fail("type %.20q is not strategic, merge or json", p.Type)
	}
	documents, err := yamldoc.Split(p.Data)
	if err != nil {
		return nil, p.fail("%w", err)
	}
	var steps []step
	for _, document := range documents {
		place := fmt.Sprintf("document at line %d", document.Line)
		var operations []json.RawMessage
		isList := json.Unmarshal(document.JSON, &operations) == nil
		switch {
		case p.Type == JSONPatch && !isList:
			return nil, p.fail("%s: a JSON patch is a list of operations", place)
		case p.Type != JSONPatch && isList:
			return nil, p.fail(`%s: a list of operations needs the type json, as in the file name "%s+json.yaml"`, place, p.Target)
		case !isList && !bytes.HasPrefix(document.JSON, []byte("{")):
			return nil, p.fail("%s: a patch is a mapping of fields", place)
		case !isList:
			steps = append(steps, step{place, document.JSON})
		}
		for i, operation := range operations {
			place := fmt.Sprintf("%s, operation %d", place, i+1)
			if err := checkOperation(operation); err != nil {
				return nil, p.fail("%s: %w", place, err)
			}
			steps = append(steps, step{place, fmt.Appendf(nil, "[%s]", operation)})
		}
		if len(steps) > maxSteps {
			return nil, p.fail("it has more than %d documents and operations", maxSteps)
		}
	}
	return steps, nil
}

func checkOperation(data []byte) error {
	var operation struct {
		Op    string          `json:"op"`
		Path  *string         `json:"path"`
		From  *string         `json:"from"`
		Value json.RawMessage `json:"value"`
	}
	if err := yamldoc.Decode(data, &operation); err != nil {
		return err
	}
	isPointer := func(s *string) bool { return s != nil && (*s == "" || strings.HasPrefix(*s, "/")) }
	switch operation.Op {
	case "add", "replace", "test":
		if operation.Value == nil {
			return fmt.Errorf("%s needs a value", operation.Op)
		}
	case "copy", "move":
		if !isPointer(operation.From) {
			return fmt.Errorf(`%s needs a "from" that starts with a slash`, operation.Op)
		}
	case "remove":
	default:
		return fmt.Errorf("op %.20q is not add, remove, replace, move, copy or test", operation.Op)
	}
	if !isPointer(operation.Path) {
		return errors.New("it needs a path that starts with a slash, such as /spec/priority")
	}
	return nil
}

// ApplyPatches applies those of the patches that are for target to a JSON
// document, in order. schema is the document's Go type, given as a struct or a
// pointer to one; it is not changed. A patch that names a field which the type
// lacks is an error, unless the document had that field already.
func ApplyPatches(patches []Patch, target Target, document []byte, schema any) ([]byte, error) {
	if err := checkTargets(patches); err != nil {
		return nil, err
	}
	kind := reflect.TypeOf(schema)
	if kind != nil && kind.Kind() == reflect.Pointer {
		kind = kind.Elem()
	}
	if kind == nil || kind.Kind() != reflect.Struct {
		return nil, invalid("schema", "%T is not a struct", schema)
	}
	patcher := patcher{kind: kind}
	var err error
	if patcher.tolerated, err = patcher.unknownFields(document); err != nil {
		return nil, invalid(string(target), "%w", err)
	}
	for _, p := range patches {
		if p.Target != target {
			continue
		}
		steps, err := p.steps()
		if err != nil {
			return nil, err
		}
		for _, step := range steps {
			if document, err = patcher.apply(p.Type, step.json, document); err != nil {
				return nil, p.fail("%s: %w", step.place, err)
			}
		}
		if err := patcher.check(document); err != nil {
			return nil, p.fail("%w", err)
		}
	}
	return document, nil
}

type patcher struct {
	kind reflect.Type
	// tolerated are the unknown fields that the document came with.
	tolerated []string
}

func (p patcher) unknownFields(document []byte) ([]string, error) {
	unknown, err := yamldoc.DecodeKnown(document, reflect.New(p.kind).Interface())
	var fields []string
	for _, field := range unknown {
		if !slices.Contains(p.tolerated, field.Error()) {
			fields = append(fields, field.Error())
		}
	}
	return fields, err
}

func (p patcher) check(document []byte) error {
	fields, err := p.unknownFields(document)
	return cmp.Or(err, listed(fields))
}

func listed(fields []string) error {
	if len(fields) == 0 {
		return nil
	}
	return errors.New(strings.Join(fields, ", "))
}

func (p patcher) apply(patchType PatchType, patch, document []byte) (patched []byte, err error) {
	// Both libraries panic on some patches, such as a list where a key is expected.
	defer func() {
		if recover() != nil {
			err = errors.New("it does not fit the shape of the document")
		}
	}()
	if patchType != JSONPatch {
		// A misspelt field that is set to null would leave no trace in the result.
		// Values of the wrong type do, and are reported from there.
		fields, _ := p.unknownFields(patch)
		isDirective := func(field string) bool { return patchType != MergePatch && strings.Contains(field, "$") }
		if err := listed(slices.DeleteFunc(fields, isDirective)); err != nil {
			return nil, err
		}
	}
	switch patchType {
	case JSONPatch:
		var operations jsonpatch.Patch
		if operations, err = jsonpatch.DecodePatch(patch); err == nil {
			patched, err = operations.Apply(document)
		}
	case MergePatch:
		patched, err = jsonpatch.MergePatch(document, patch)
	default:
		patched, err = strategicpatch.StrategicMergePatch(document, patch, reflect.New(p.kind).Interface())
		// The library's message for this quotes the entry, which may be secret.
		if _, key, lacksKey := strings.Cut(fmt.Sprint(err), " does not contain declared merge key: "); lacksKey {
			err = fmt.Errorf("an entry of a list lacks %q, by which entries are matched", key)
		}
	}
	// Each "copy" can double the document.
	if len(patched) > text.MaxSize {
		return nil, fmt.Errorf("the result is %w", text.ErrTooLarge)
	}
	return patched, err
}
