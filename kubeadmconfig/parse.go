package kubeadmconfig

import (
	"cmp"
	"fmt"
	"slices"

	"sigs.k8s.io/json"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/yamldoc"
)

// Parse reads a configuration file of up to 4 MiB: YAML or JSON, in UTF-8 or
// UTF-16, with at most one document of each kind. It fills in no defaults.
//
// The error is an [*Error] that lists every unknown key and every bad value.
// Fields that are only missing are left to [Config.Validate], so that a caller
// can complete what a file begins.
func Parse(data []byte) (*Config, error) {
	var r report
	cfg := read(&r, data, false)
	// A value that could not be read looks unset, and is not reported again.
	unread := slices.Clone(r.problems)
	var rest report
	validator{report: &rest, cfg: cfg}.all()
	for _, p := range rest.problems {
		if !slices.ContainsFunc(unread, func(u Problem) bool { return u.Field != "" && field(u.Field).holds(p.Field) }) {
			r.add(field(p.Field), "%s", p.Message)
		}
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	return cfg, nil
}

// document is one YAML document, with its apiVersion and kind taken out.
type document struct {
	apiVersion string
	line       int
	fields     object
}

func read(r *report, data []byte, lenient bool) *Config {
	cfg := &Config{}
	documents := split(r, data, cfg.slots())
	var moved movedTimeouts
	for _, slot := range cfg.slots() {
		doc, ok := documents[slot.kind]
		if !ok {
			continue
		}
		d := decoder{report: r, v1beta3: doc.apiVersion == oldAPIVersion, lenient: lenient, defaultPort: endpoint.APIServerPort}
		if slot.kind == ClusterKind && cfg.Init != nil {
			d.defaultPort = cmp.Or(cfg.Init.LocalAPIEndpoint.BindPort, d.defaultPort)
		}
		if d.v1beta3 {
			moved.take(d, slot.kind, doc.fields)
		}
		if unknown := d.decode(field(slot.kind), doc.fields, slot.field); slot.kind == ClusterKind {
			cfg.Cluster.unknown = unknown
		}
	}
	moved.apply(r, cfg)
	return cfg
}

// split returns the documents by kind.
func split(r *report, data []byte, slots []slot) map[string]document {
	parts, err := yamldoc.Split(data)
	if r.addError("", err); err == nil && len(parts) == 0 {
		r.add("", "the file holds no document")
	}
	documents := map[string]document{}
	for _, part := range parts {
		place := fmt.Sprintf("the document at line %d", part.Line)
		var fields object
		if json.UnmarshalCaseSensitivePreserveInts(part.JSON, &fields) != nil {
			r.add("", "%s is not a mapping with an apiVersion and a kind", place)
			continue
		}
		kind, _ := fields["kind"].(string)
		apiVersion, _ := fields["apiVersion"].(string)
		delete(fields, "kind")
		delete(fields, "apiVersion")
		i := slices.IndexFunc(slots, func(s slot) bool { return s.kind == kind })
		first, doubled := documents[kind]
		switch {
		case kind == "":
			r.add("", "%s has no kind", place)
		case i < 0:
			r.add("", "%s has the unknown kind %.60q%s", place, kind, suggest(kind, slices.Values(kinds(slots))))
		case doubled:
			r.add(field(kind), "given twice, at lines %d and %d; merge the two", first.line, part.Line)
		case !slots[i].reads(apiVersion):
			r.add(field(kind).child("apiVersion"), "must be %s, not %.60q; kubeadm config migrate converts older files", slots[i].apiVersion, apiVersion)
		default:
			documents[kind] = document{apiVersion, part.Line, fields}
		}
	}
	return documents
}

func (s slot) reads(apiVersion string) bool {
	return apiVersion == s.apiVersion ||
		apiVersion == oldAPIVersion && (s.kind == InitKind || s.kind == ClusterKind || s.kind == JoinKind)
}

func kinds(slots []slot) (names []string) {
	for _, slot := range slots {
		names = append(names, slot.kind)
	}
	return names
}
