package kubeadmconfig

import (
	"bytes"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
)

// Marshal writes the documents as v1beta4 YAML, with their keys sorted. Unset
// fields are left out. Tokens and certificate keys are written whole, so treat
// the result as a secret.
func (c *Config) Marshal() ([]byte, error) {
	var documents [][]byte
	for _, slot := range c.slots() {
		if slot.field.IsNil() {
			continue
		}
		data, err := yaml.Marshal(slot.encode())
		if err != nil {
			return nil, fmt.Errorf("write %s: %w", slot.kind, err)
		}
		documents = append(documents, data)
	}
	return bytes.Join(documents, []byte("---\n")), nil
}

// Marshal writes this one document, as the cluster stores it.
func (c *ClusterConfiguration) Marshal() ([]byte, error) { return (&Config{Cluster: c}).Marshal() }

func (s slot) encode() object {
	document := object{}
	switch value := s.field.Interface().(type) {
	case KubeletConfiguration:
		maps.Copy(document, value)
	case KubeProxyConfiguration:
		maps.Copy(document, value)
	default:
		document, _ = encode(s.field).(object)
	}
	if cluster, ok := s.field.Interface().(*ClusterConfiguration); ok {
		cluster.unknown.restore(document)
	}
	document["apiVersion"], document["kind"] = s.apiVersion, s.kind
	return document
}

// encode is the reverse of decoder.decode. encoding/json would hide the secrets.
func encode(v reflect.Value) any {
	switch value := v.Interface().(type) {
	case interface{ Reveal() string }:
		return value.Reveal()
	case time.Time:
		return value.UTC().Format(time.RFC3339)
	case time.Duration, netip.Addr, endpoint.Endpoint, endpoint.Subnets, pki.Pin:
		return fmt.Sprint(value)
	}
	switch v.Kind() {
	case reflect.Pointer:
		return encode(v.Elem())
	case reflect.Slice:
		entries := make([]any, v.Len())
		for i := range entries {
			entries[i] = encode(v.Index(i))
		}
		return entries
	case reflect.Struct:
		if _, custom := v.Interface().(interface{ MarshalJSON() ([]byte, error) }); custom {
			break
		}
		fields := object{}
		for m := range members(v) {
			if !m.omitted() {
				fields[m.name] = encode(m.value)
			}
		}
		return fields
	case reflect.String:
		return v.String()
	}
	return v.Interface()
}

// omitted applies omitzero and omitempty as encoding/json does.
func (m member) omitted() bool {
	switch kind := m.value.Kind(); {
	case m.options == "":
		return false
	case m.options == "omitempty" && (kind == reflect.Slice || kind == reflect.Map):
		return m.value.Len() == 0
	case m.options == "omitempty" && kind == reflect.Struct:
		return false
	}
	return m.value.IsZero()
}
