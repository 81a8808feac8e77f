package pki

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"regexp"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/internal/text"
)

const (
	labelCertificate = "CERTIFICATE"
	labelPublicKey   = "PUBLIC KEY"
	labelCSR         = "CERTIFICATE REQUEST"
)

// block is a PEM block and the line on which it begins.
type block struct {
	pem.Block
	line int
}

var marker = regexp.MustCompile(`-----(BEGIN|END) ([A-Z0-9 ]{1,40})-----`)

// readBlocks finds the PEM blocks in data. encoding/pem passes over a damaged
// or indented block in silence, which would drop a CA from a bundle.
func readBlocks(data []byte) ([]block, error) {
	if only := plainBlock(data); only != nil {
		return []block{{*only, 1}}, nil
	}
	data, err := text.Decode(data)
	if err != nil {
		return nil, errorf(ErrInvalid, "PEM input: %w", err)
	}
	var (
		blocks    []block
		open      *block
		body      []byte
		number    int
		encrypted bool
	)
	for line := range bytes.Lines(data) {
		number++
		if line = bytes.TrimSpace(line); bytes.HasPrefix(line, []byte("#")) {
			continue
		}
		// Files joined with no final newline put two markers on one line.
		for bytes.Contains(line, []byte("-----")) {
			at := marker.FindSubmatchIndex(line)
			if at == nil {
				break
			}
			begins, label := line[at[2]] == 'B', string(line[at[4]:at[5]])
			switch {
			case open == nil && begins:
				open, body = &block{pem.Block{Type: label}, number}, nil
				encrypted = label == "ENCRYPTED PRIVATE KEY"
			case open == nil:
				return nil, errorf(ErrInvalid, "line %d: a %s block ends that never began", number, label)
			case begins || label != open.Type:
				return nil, open.cutShort()
			case encrypted:
				return nil, errorf(ErrInvalid, "line %d: the key is encrypted: decrypt it with openssl pkey", open.line)
			default:
				body = bytes.Join(bytes.Fields(append(body, line[:at[0]]...)), nil)
				if open.Bytes, err = base64.StdEncoding.AppendDecode(nil, body); err != nil {
					return nil, errorf(ErrInvalid, "line %d: the %s block is damaged: it is not base64", open.line, label)
				}
				blocks, open = append(blocks, *open), nil
			}
			line = line[at[1]:]
		}
		if open != nil {
			encrypted = encrypted || bytes.HasPrefix(line, []byte("DEK-Info:"))
			body = append(body, line...)
		}
	}
	if open != nil {
		return nil, open.cutShort()
	}
	return blocks, nil
}

// plainBlock is the short way for nearly every file: one block of a usual kind, and nothing else.
func plainBlock(data []byte) *pem.Block {
	first, rest, _ := bytes.Cut(data, []byte("\n"))
	label := strings.TrimSuffix(strings.TrimPrefix(string(first), "-----BEGIN "), "-----")
	if len(data) > text.MaxSize || len(first) != len(label)+len("-----BEGIN -----") ||
		!slices.Contains([]string{labelCertificate, labelPublicKey, "RSA PRIVATE KEY", "EC PRIVATE KEY", "PRIVATE KEY"}, label) {
		return nil
	}
	body, ok := bytes.CutSuffix(rest, []byte("\n-----END "+label+"-----\n"))
	der, err := base64.StdEncoding.AppendDecode(nil, body)
	if !ok || err != nil {
		return nil
	}
	return &pem.Block{Type: label, Bytes: der}
}

func (b block) cutShort() error {
	return errorf(ErrInvalid, "line %d: the %s block is cut short: it has no END line", b.line, b.Type)
}

// parseBlocks parses each block that has a parser, and wants at least one.
func parseBlocks[T any](data []byte, what string, parsers map[string]func([]byte) (T, error)) (values []T, lines []int, err error) {
	blocks, err := readBlocks(data)
	if err != nil {
		return nil, nil, err
	}
	for _, b := range blocks {
		parse, ok := parsers[b.Type]
		if !ok {
			continue
		}
		value, err := parse(b.Bytes)
		if err != nil {
			return nil, nil, errorf(ErrInvalid, "line %d: unusable %s: %w", b.line, what, err)
		}
		values, lines = append(values, value), append(lines, b.line)
	}
	switch {
	case len(values) > 0:
		return values, lines, nil
	case len(blocks) > 0:
		return nil, nil, errorf(ErrInvalid, "no %s found: line %d begins a %s block", what, blocks[0].line, blocks[0].Type)
	}
	return nil, nil, errorf(ErrInvalid, "no %s found: expected PEM, which starts with a -----BEGIN line", what)
}

// parseBlock is parseBlocks where a second value would be ambiguous.
func parseBlock[T any](data []byte, what string, parsers map[string]func([]byte) (T, error)) (value T, err error) {
	values, lines, err := parseBlocks(data, what, parsers)
	if err != nil {
		return value, err
	}
	if len(values) > 1 {
		return value, errorf(ErrInvalid, "lines %d and %d each begin a %s: keep one", lines[0], lines[1], what)
	}
	return values[0], nil
}

func encodeBlock(label string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der})
}

// Normalize returns PEM in a form that Kubernetes and etcd read whole. Data
// that they already read, text around the blocks included, comes back as it
// is. A byte order mark, UTF-16 or indentation is removed.
func Normalize(data []byte) ([]byte, error) {
	if plainBlock(data) != nil {
		return data, nil
	}
	blocks, err := readBlocks(data)
	if err != nil {
		return nil, err
	}
	seen := 0
	for b, rest := pem.Decode(data); b != nil; b, rest = pem.Decode(rest) {
		seen++
	}
	if seen == len(blocks) {
		return data, nil
	}
	var plain []byte
	for _, b := range blocks {
		plain = append(plain, encodeBlock(b.Type, b.Bytes)...)
	}
	return plain, nil
}

// ParseCertificates reads one or more PEM certificates, in order. Text and
// other kinds of block around them are passed over; a damaged block is an
// error that names its line.
func ParseCertificates(data []byte) ([]*x509.Certificate, error) {
	certs, _, err := parseBlocks(data, "certificate", map[string]func([]byte) (*x509.Certificate, error){
		labelCertificate: x509.ParseCertificate,
	})
	return certs, err
}

// EncodeCertificates writes certificates as PEM, in order.
func EncodeCertificates(certs ...*x509.Certificate) []byte {
	var data []byte
	for _, cert := range certs {
		data = append(data, encodeBlock(labelCertificate, cert.Raw)...)
	}
	return data
}
