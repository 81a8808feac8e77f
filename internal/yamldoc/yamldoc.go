// Package yamldoc reads YAML and JSON as people save them, and strictly.
//
// [Split] turns a file into one JSON text for each document, and [Decode] fills
// a struct from one. Errors name lines, keys and paths, but quote no values:
// the files hold tokens and keys.
package yamldoc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"unicode/utf8"

	"gopkg.in/yaml.v3"

	"github.com/kubeboot/kubeboot/internal/text"
)

// Document is one document of a file.
type Document struct {
	JSON []byte
	// Line is where its content starts, counted from 1.
	Line int
}

// Split returns the documents of a YAML or JSON file, without the empty ones.
// A key given twice is an error, and so are aliases that expand past the size
// limit of a file. Plain values mean what they do to Kubernetes, which reads
// YAML 1.1: yes and off are booleans, 0644 is octal, and a date is a string.
func Split(data []byte) ([]Document, error) {
	data, err := text.Decode(data)
	if err != nil {
		return nil, err
	}
	if err := checkText(data); err != nil {
		return nil, err
	}
	if json.Valid(data) {
		data = jsonAsYAML(data)
	}
	var documents []Document
	c := converter{budget: budget}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, explain(err, data)
		}
		for _, node := range root.Content {
			value, err := c.value(node)
			if err != nil {
				return nil, err
			}
			if value == nil {
				continue
			}
			encoded, err := json.Marshal(value)
			if err != nil {
				return nil, fmt.Errorf("line %d: %w", node.Line, err)
			}
			documents = append(documents, Document{JSON: encoded, Line: node.Line})
		}
	}
}

// checkText gives the line of a bad byte, which the YAML parser does not.
func checkText(data []byte) error {
	number := 0
	for line := range bytes.Lines(data) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return fmt.Errorf("line %d is not UTF-8 text; save the file as UTF-8", number)
		}
	}
	return nil
}

// One is [Split] for a file that must hold exactly one document.
func One(data []byte) ([]byte, error) {
	documents, err := Split(data)
	switch {
	case err != nil:
		return nil, err
	case len(documents) == 0:
		return nil, errors.New("the file is empty")
	case len(documents) > 1:
		return nil, fmt.Errorf("line %d: a second document starts, where one is expected", documents[1].Line)
	}
	return documents[0].JSON, nil
}

var jsonStringOrTab = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\t`)

// jsonAsYAML respells what JSON allows and the YAML parser does not: leading
// tabs, "\/" and surrogate pairs. Lines stay where they are.
func jsonAsYAML(data []byte) []byte {
	return jsonStringOrTab.ReplaceAllFunc(data, func(token []byte) []byte {
		var s string
		if json.Unmarshal(token, &s) != nil {
			return []byte(" ")
		}
		return fmt.Appendf(nil, "%+q", s)
	})
}
