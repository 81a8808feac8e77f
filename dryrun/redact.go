package dryrun

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/kubeboot/kubeboot/internal/text"
)

const (
	hiddenPrefix  = "(hidden"
	hiddenValue   = hiddenPrefix + ")"
	hiddenChanged = hiddenPrefix + " but changed)"

	// secretWord ends the name of a field, flag or variable that holds a secret.
	secretWord = `(?i:token|password|passwd|secret|key-data|(?:certificate|api|access|private|secret)[-_]?key)`
	anyValue   = `("(?:[^"\\\n]|\\.)*"|'[^'\n]*'|\(hidden[^)]*\)|[^\s"']+)`
)

var (
	secretName = regexp.MustCompile(secretWord + `$|\.key$`)
	secretFile = regexp.MustCompile(`(?i)\.key$|token|password|secret|credential`)

	certificate = regexp.MustCompile(`-----BEGIN CERTIFICATE-----[\w+/=\s]*-----END CERTIFICATE-----`)
	base64Run   = regexp.MustCompile(`[A-Za-z0-9+/]{30,}={0,2}`)
	// A key that is cut short is hidden to the end of the text.
	privateKey     = regexp.MustCompile(`(?s)(-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----.*?(?:-----END[A-Z0-9\s]*PRIVATE\s+KEY-----|$))`)
	secretPatterns = []secretPattern{
		{privateKey, holds("private key")},
		{regexp.MustCompile(`(?i)[a-z0-9]{6}\.([a-z0-9]{16})(?:[^a-z0-9]|$)`), holdsTokenSecret},
		{regexp.MustCompile(`(eyJ[\w-]+\.eyJ[\w-]+\.[\w-]*)`), holds(".eyj")}, // JSON web token
		{regexp.MustCompile(`://[^\s/:@]*:([^\s/]+)@`), holds("@")},           // password in a URL
		{regexp.MustCompile(`\bBearer +` + anyValue), holds("bearer ")},
		{regexp.MustCompile(secretWord + `["']?[ \t]*[:=][ \t]*` + anyValue), holdsSecretWord},
		{regexp.MustCompile(`--[\w-]*` + secretWord + `[ \t]+` + anyValue), holdsSecretWord},
	}
	holdsSecretWord = holds("token", "passw", "secret", "key-", "ekey", "ikey", "skey", "-key", "_key")
)

// secretPattern has the secret as its one group.
type secretPattern struct {
	*regexp.Regexp
	// possible is asked first, about the text in lower case, since a pattern
	// takes a hundred times as long. It must be true wherever the pattern matches.
	possible func(folded string) bool
}

// fold also gives "s" for the long s, which a pattern takes for one.
func fold(s string) string { return strings.ToLower(strings.ToUpper(s)) }

func holds(words ...string) func(string) bool {
	return func(s string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(s, word) })
	}
}

// holdsTokenSecret looks for a dot and then 16 letters or digits.
func holdsTokenSecret(s string) bool {
	for {
		_, after, found := strings.Cut(s, ".")
		if !found {
			return false
		}
		if s = after; len(s) >= 16 && strings.Trim(s[:16], "abcdefghijklmnopqrstuvwxyz0123456789") == "" {
			return true
		}
	}
}

// redactor takes the secrets out of the two sides of one diff.
type redactor struct {
	// before holds the secrets of the old side.
	before map[string]bool
	// markChanges is set for the new side, so that a changed secret still makes
	// a line of the diff.
	markChanges bool
}

func (r *redactor) hide(secret string) string {
	switch {
	case secret == hiddenValue || secret == hiddenChanged:
		return secret
	case r.markChanges && !r.before[secret]:
		return hiddenChanged
	case r.before == nil:
		r.before = map[string]bool{}
	}
	r.before[secret] = true
	return hiddenValue
}

// file returns content as whole lines that are safe to show.
func (r *redactor) file(name string, content []byte) string {
	if len(content) == 0 {
		return ""
	}
	decoded, err := text.Decode(content)
	if err != nil || !isText(decoded) || secretFile.MatchString(path.Base(name)) {
		return r.hide(string(content)) + "\n"
	}
	return strings.TrimSuffix(r.text(strings.ReplaceAll(string(decoded), "\r\n", "\n")), "\n") + "\n"
}

// manifest is [redactor.file] for an API object's YAML.
func (r *redactor) manifest(content []byte) string {
	if redacted, ok := r.documents(string(content)); ok {
		return redacted
	}
	return r.file("", content)
}

func isText(data []byte) bool {
	return utf8.Valid(data) && !bytes.ContainsFunc(data, func(c rune) bool { return c < ' ' && !strings.ContainsRune("\t\r\n", c) })
}

// text redacts by structure where s is YAML or JSON, and by pattern otherwise.
func (r *redactor) text(s string) string {
	// First, because a key with text around it can parse as YAML, in pieces.
	s = r.hideMatches(privateKey, s)
	if redacted, ok := r.documents(s); ok {
		return redacted
	}
	return r.plain(s)
}

func (r *redactor) plain(s string) string {
	folded := fold(s)
	for _, pattern := range secretPatterns {
		if pattern.possible(folded) {
			s = r.hideMatches(pattern.Regexp, s)
			folded = fold(s)
		}
	}
	return base64Run.ReplaceAllStringFunc(certificate.ReplaceAllStringFunc(s, describeCertificate), r.encoded)
}

func (r *redactor) hideMatches(pattern *regexp.Regexp, s string) string {
	var out strings.Builder
	end := 0
	for _, match := range pattern.FindAllStringSubmatchIndex(s, -1) {
		if secret := s[match[2]:match[3]]; !isSwitch(secret) {
			out.WriteString(s[end:match[2]] + r.hide(secret))
			end = match[3]
		}
	}
	return out.String() + s[end:]
}

// isSwitch spares settings such as automountServiceAccountToken.
func isSwitch(value string) bool { return value == "true" || value == "false" || value == "" }

// encoded looks inside base64, where kubeconfigs and cloud-init keep whole files.
func (r *redactor) encoded(run string) string {
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(run, "="))
	if err != nil || !isText(data) {
		return run
	}
	inner := string(data)
	if strings.TrimSpace(certificate.ReplaceAllString(inner, "")) == "" {
		return strings.Join(strings.Fields(r.plain(inner)), " ")
	}
	if new(redactor).text(inner) != inner {
		return r.hide(run)
	}
	return run
}

// describeCertificate replaces twenty lines of base64 by what a reader wants of them.
func describeCertificate(block string) string {
	decoded, _ := pem.Decode([]byte(block))
	if decoded == nil {
		return block
	}
	cert, err := x509.ParseCertificate(decoded.Bytes)
	if err != nil {
		return block
	}
	names := []string{cert.Subject.String()}
	names = append(names, cert.DNSNames...)
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	sum := sha256.Sum256(cert.Raw)
	return fmt.Sprintf("(certificate %x for %s until %s)", sum[:4], strings.Join(names, " "), cert.NotAfter.Format(time.DateOnly))
}
