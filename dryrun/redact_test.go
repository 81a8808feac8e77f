package dryrun

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNoPatternIsPassedOverWhereItWouldMatch(t *testing.T) {
	// Every word of secretWord is here, read off the pattern itself.
	words := strings.FieldsFunc(strings.NewReplacer("?i:", "", "?:", "", "[-_]?", "|").Replace(secretWord), func(c rune) bool { return strings.ContainsRune("(|)", c) })
	odd := strings.NewReplacer("s", "\u017f", "k", "\u212a")
	var texts []string
	for _, word := range words {
		for _, end := range []string{"", "key", "-key", "_key"} {
			texts = append(texts, word+end+": x", "--"+word+end+" x")
		}
	}
	texts = append(texts, "-----BEGIN PRIVATE KEY-----", "abcdef.0123456789asksks", "abcdef.0123456789asksks.", "eyJa.eyJb.c", "https://a:b@c", "Bearer x")
	random, matched := rand.New(rand.NewPCG(1, 2)), map[int]bool{}
	for _, text := range texts {
		around := func() string { return []string{"", " ", ". ", "\n\xff ", " é."}[random.IntN(5)] }
		for _, spelling := range []string{text, strings.ToUpper(text), odd.Replace(text), around() + text + around()} {
			for i, pattern := range secretPatterns {
				if pattern.MatchString(spelling) {
					matched[i] = true
					assert.True(t, pattern.possible(fold(spelling)), "%s in %q", pattern, spelling)
				}
			}
		}
	}
	require.Len(t, matched, len(secretPatterns))
}
