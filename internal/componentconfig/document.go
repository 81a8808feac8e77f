// Package componentconfig handles the configuration documents of the kubelet
// and kube-proxy, and the ConfigMaps that hold them. Documents stay untyped, so
// that fields newer than our API types survive.
package componentconfig

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/internal/yamldoc"
	"github.com/kubeboot/kubeboot/release"
)

// Document is a configuration in its JSON form.
type Document map[string]any

// Parse reads one YAML or JSON document of the given kind. It also fills typed,
// which checks the values of the fields that it knows.
func Parse(data []byte, kind schema.GroupVersionKind, typed any) (Document, error) {
	document, err := parse(data, kind, typed)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", kind.Kind, err)
	}
	return document, nil
}

func parse(data []byte, kind schema.GroupVersionKind, typed any) (Document, error) {
	raw, err := yamldoc.One(data)
	if err != nil {
		return nil, err
	}
	var fields map[string]any
	if err := json.Unmarshal(raw, &fields); err != nil {
		return nil, fmt.Errorf("the document is not a mapping of keys to values: %w", err)
	}
	if apiVersion := kind.GroupVersion().String(); fields["apiVersion"] != apiVersion || fields["kind"] != kind.Kind {
		return nil, fmt.Errorf("it needs apiVersion %s and kind %s, and has %v and %v", apiVersion, kind.Kind, fields["apiVersion"], fields["kind"])
	}
	_, err = yamldoc.DecodeKnown(raw, typed)
	return fields, err
}

// CheckKeys returns an error for each key of d that typed lacks. A release newer
// than any known may have any key.
func (d Document) CheckKeys(version release.Version, typed any) error {
	if version.Warning() != "" {
		return nil
	}
	unknown, err := yamldoc.DecodeKnown(d.JSON(), typed)
	for i := range unknown {
		unknown[i] = fmt.Errorf("%s: %w: check its spelling, case and indentation", d.Text("kind"), unknown[i])
	}
	return errors.Join(append(unknown, err)...)
}

// From returns the document that a typed configuration marshals to.
func From(typed any) (Document, error) {
	raw, err := json.Marshal(typed)
	if err != nil {
		return nil, err
	}
	var fields map[string]any
	err = json.Unmarshal(raw, &fields)
	return fields, err
}

// Clone returns a copy that shares nothing with d.
func (d Document) Clone() Document { return runtime.DeepCopyJSON(d) }

// Overlay lays other over d. As in the components, null and "" leave a default in place.
func (d Document) Overlay(other Document) {
	for key, value := range other {
		below, exists := d[key]
		belowMap, belowIsMap := below.(map[string]any)
		valueMap, valueIsMap := value.(map[string]any)
		switch {
		case exists && (value == nil || value == ""):
		case belowIsMap && valueIsMap:
			Document(belowMap).Overlay(valueMap)
		default:
			d[key] = value
		}
	}
}

// Text returns a top-level string, or "" if there is none.
func (d Document) Text(key string) string {
	value, _ := d[key].(string)
	return value
}

// JSON writes the document, which holds only what was read from JSON.
func (d Document) JSON() []byte {
	raw, _ := json.Marshal(d)
	return raw
}

// YAML writes the document with sorted keys.
func (d Document) YAML() ([]byte, error) { return yaml.JSONToYAML(d.JSON()) }
