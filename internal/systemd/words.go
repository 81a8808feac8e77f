package systemd

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Unknown stands in a word for what only systemd can fill in.
const Unknown = "\x00"

var specifier = regexp.MustCompile(`%[%a-zA-Z]`)

func resolveSpecifiers(line string) string {
	return specifier.ReplaceAllStringFunc(line, func(match string) string {
		if match == "%%" {
			return "%"
		}
		return Unknown
	})
}

// Words splits a line at the white space outside quotes. A backslash keeps the next character as it is.
func Words(line string) (words []string) {
	var word strings.Builder
	var quote rune
	var begun, escaped bool
	for _, char := range line {
		switch {
		case escaped:
			word.WriteRune(char)
			escaped = false
		case char == '\\':
			begun, escaped = true, true
		case quote != 0 && char == quote:
			quote = 0
		case quote == 0 && (char == '"' || char == '\''):
			begun, quote = true, char
		case quote != 0 || !strings.ContainsRune(" \t\r\n", char):
			begun = true
			word.WriteRune(char)
		case begun:
			words, begun = append(words, word.String()), false
			word.Reset()
		}
	}
	if begun {
		words = append(words, word.String())
	}
	return words
}

var (
	plainWord = regexp.MustCompile(`^[-\w./=:,]+$`)
	escaper   = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%", "$", "$$")
)

// CommandLine writes a command as ExecStart takes it, so that each word reaches the program unchanged.
func CommandLine(command ...string) (string, error) {
	if len(command) == 0 {
		return "", errors.New("a service needs a command")
	}
	if program := command[0]; !path.IsAbs(program) || strings.ContainsAny(program, `"'\$`) {
		return "", fmt.Errorf(`systemd cannot start %q: give an absolute path with no quote, "\" or "$" in it`, program)
	}
	words := make([]string, len(command))
	for i, word := range command {
		if !utf8.ValidString(word) || strings.ContainsFunc(word, unicode.IsControl) {
			return "", fmt.Errorf("word %d of the command holds a control character, or is not UTF-8", i+1)
		}
		if words[i] = word; !plainWord.MatchString(word) {
			words[i] = `"` + escaper.Replace(word) + `"`
		}
	}
	return strings.Join(words, " "), nil
}
