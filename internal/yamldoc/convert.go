package yamldoc

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/kubeboot/kubeboot/internal/text"
)

const (
	// budget bounds a file's content, in bytes, once its aliases are expanded.
	budget = 2 * text.MaxSize
	// nodeCost is what a value counts for, beside its text.
	nodeCost = 16
	maxDepth = 200
)

// converter turns YAML nodes into the values that encoding/json writes.
type converter struct {
	budget int
	path   []string
}

func (c *converter) fail(node *yaml.Node, format string, args ...any) error {
	place := fmt.Sprintf("line %d", node.Line)
	if len(c.path) > 0 {
		place += fmt.Sprintf(", in %.200s", strings.TrimPrefix(strings.Join(c.path, ""), "."))
	}
	return fmt.Errorf("%s: %s", place, fmt.Sprintf(format, args...))
}

func (c *converter) spend(node *yaml.Node) error {
	if c.budget -= nodeCost + len(node.Value); c.budget < 0 {
		return fmt.Errorf("line %d: with its aliases expanded, the content is %w", node.Line, text.ErrTooLarge)
	}
	return nil
}

func (c *converter) child(step string, node *yaml.Node) (any, error) {
	c.path = append(c.path, step)
	defer func() { c.path = c.path[:len(c.path)-1] }()
	if len(c.path) > maxDepth {
		return nil, c.fail(node, "nested more than %d deep, or an alias that holds itself", maxDepth)
	}
	return c.value(node)
}

func (c *converter) value(node *yaml.Node) (any, error) {
	if err := c.spend(node); err != nil {
		return nil, err
	}
	switch node.Kind {
	case yaml.AliasNode:
		return c.value(node.Alias)
	case yaml.MappingNode:
		return c.mapping(node)
	case yaml.SequenceNode:
		items := make([]any, len(node.Content))
		for i, item := range node.Content {
			var err error
			if items[i], err = c.child("["+strconv.Itoa(i)+"]", item); err != nil {
				return nil, err
			}
		}
		return items, nil
	}
	return c.scalar(node)
}

func (c *converter) mapping(node *yaml.Node) (any, error) {
	fields, lines := map[string]any{}, map[string]int{}
	for i := 0; i < len(node.Content); i += 2 {
		key := node.Content[i]
		if key.Kind == yaml.AliasNode {
			key = key.Alias
		}
		if key.Kind != yaml.ScalarNode {
			return nil, c.fail(key, "a key must be plain text; is a {{ template }} left unfilled?")
		}
		if first, doubled := lines[key.Value]; doubled {
			return nil, c.fail(key, "key %.60q is given twice, first on line %d", key.Value, first)
		}
		lines[key.Value] = key.Line
		if err := c.spend(key); err != nil {
			return nil, err
		}
		value, err := c.child("."+key.Value, node.Content[i+1])
		if err != nil {
			return nil, err
		}
		if key.ShortTag() != "!!merge" {
			fields[key.Value] = value
		} else if !merge(fields, value) {
			return nil, c.fail(key, "<< takes a mapping or a list of mappings")
		}
	}
	return fields, nil
}

// merge adds the fields of a "<<" value that are not set yet.
func merge(fields map[string]any, value any) bool {
	sources, isList := value.([]any)
	if !isList {
		sources = []any{value}
	}
	for _, source := range sources {
		mapping, ok := source.(map[string]any)
		if !ok {
			return false
		}
		for key, field := range mapping {
			if _, set := fields[key]; !set {
				fields[key] = field
			}
		}
	}
	return true
}

func (c *converter) scalar(node *yaml.Node) (any, error) {
	if node.Style == 0 {
		// Pasted from a web page, "key: value" would be read as one word.
		if strings.Contains(node.Value, ":\u00a0") || strings.HasPrefix(node.Value, "\u00a0") {
			return nil, c.fail(node, "a non-breaking space stands where a plain one belongs")
		}
		switch node.Value {
		case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON":
			return true, nil
		case "n", "N", "no", "No", "NO", "off", "Off", "OFF":
			return false, nil
		}
	}
	if tag := node.ShortTag(); tag == "!!str" || tag == "!!timestamp" {
		return node.Value, nil
	}
	var value any
	if node.Decode(&value) != nil {
		return nil, c.fail(node, "the value is not a valid %.30s", node.ShortTag())
	}
	if number, ok := value.(float64); ok && (math.IsInf(number, 0) || math.IsNaN(number)) {
		return nil, c.fail(node, "a number must be finite; put it in quotes if it is text")
	}
	return value, nil
}
