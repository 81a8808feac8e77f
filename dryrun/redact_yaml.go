package dryrun

import (
	"errors"
	"io"
	"regexp"
	"strings"

	"gopkg.in/yaml.v3"
)

// secretHolder spots a document whose secrets only its structure would reveal.
var secretHolder = regexp.MustCompile(`(?m)(^|")users"?\s*:|\bkind"?\s*:\s*["']?Secret\b`)

// documents redacts YAML or JSON, and reports false for other text. Text with
// nothing to hide keeps its spelling. Aliases are never expanded.
func (r *redactor) documents(s string) (string, bool) {
	if !strings.Contains(s, ":") {
		return "", false
	}
	w := walker{redactor: r, hidden: map[*yaml.Node]bool{}}
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(s)); ; {
		document := &yaml.Node{}
		err := decoder.Decode(document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil || document.Content[0].Kind == yaml.ScalarNode && document.Content[0].Value != "" {
			if secretHolder.MatchString(s) {
				return r.hide(s), true
			}
			return "", false
		}
		documents = append(documents, document)
	}
	for _, document := range documents {
		w.walk(document)
	}
	if !w.changed {
		// Comments are not walked: they show only here, and are dropped otherwise.
		return r.plain(s), true
	}
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	for _, document := range documents {
		if encoder.Encode(document) != nil {
			return r.hide(s), true
		}
	}
	if strings.HasSuffix(s, "\n") {
		return out.String(), true
	}
	return strings.TrimSuffix(out.String(), "\n"), true
}

type walker struct {
	*redactor
	// hidden keeps aliases from leading to a node twice.
	hidden  map[*yaml.Node]bool
	changed bool
}

func (w *walker) set(scalar *yaml.Node, value string) {
	if scalar.Value != value {
		scalar.Value, scalar.Tag, w.changed = value, "!!str", true
		scalar.Style &= yaml.DoubleQuotedStyle | yaml.SingleQuotedStyle
	}
}

func (w *walker) walk(node *yaml.Node) {
	node.HeadComment, node.LineComment, node.FootComment = "", "", ""
	switch node.Kind {
	case yaml.ScalarNode:
		w.set(node, w.text(node.Value))
	case yaml.MappingNode:
		w.mapping(node)
	case yaml.SequenceNode:
		for i := 1; i < len(node.Content); i++ {
			if flag := node.Content[i-1].Value; strings.HasPrefix(flag, "-") && !strings.Contains(flag, "=") && secretName.MatchString(flag) {
				w.hideAll(node.Content[i])
			}
		}
	}
	for _, below := range node.Content {
		w.walk(below)
	}
}

func (w *walker) mapping(node *yaml.Node) {
	isSecret := child(node, "kind").Value == "Secret"
	for i := 0; i+1 < len(node.Content); i += 2 {
		name, value := node.Content[i].Value, resolve(node.Content[i+1])
		switch {
		case name == "binaryData", name == "auth-provider",
			isSecret && (name == "data" || name == "stringData"),
			name == "value" && secretName.MatchString(child(node, "name").Value),
			value.Kind == yaml.ScalarNode && secretName.MatchString(name) && !isSwitch(value.Value):
			w.hideAll(value)
		case name == "exec":
			// A credential plugin is given its own credentials here.
			w.hideAll(child(value, "args"))
			for _, variable := range child(value, "env").Content {
				w.hideAll(child(resolve(variable), "value"))
			}
		}
	}
}

// hideAll hides every value below node, and keeps the names.
func (w *walker) hideAll(node *yaml.Node) {
	if node = resolve(node); w.hidden[node] {
		return
	}
	w.hidden[node] = true
	if node.Kind == yaml.ScalarNode && node.Tag != "!!null" {
		w.set(node, w.hide(node.Value))
	}
	for i, below := range node.Content {
		if node.Kind != yaml.MappingNode || i%2 == 1 {
			w.hideAll(below)
		}
	}
}

// child returns a mapping's value, or an empty node.
func child(mapping *yaml.Node, name string) *yaml.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == name {
			return resolve(mapping.Content[i+1])
		}
	}
	return &yaml.Node{}
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
