package systemd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/kubeboot/kubeboot/internal/text"
	"github.com/kubeboot/kubeboot/store"
)

var (
	// assignment has the name, and the value in single quotes, in double quotes or in none. A quoted one may span lines.
	assignment = regexp.MustCompile(`(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(?:'([^']*)'|"((?:[^"\\]|\\(?s:.))*)"|((?:[^\\\n]|\\\r?\n|\\.)*))`)
	// A backslash joins lines, and keeps some characters as they are.
	quotedEscape = regexp.MustCompile(`\\(?:\r?\n|(["\\$` + "`" + `]))`)
	bareEscape   = regexp.MustCompile(`\\(?:\r?\n|(.))`)
)

// ReadVariable returns the last value that an environment file assigns to a
// variable. An absent file sets nothing.
func ReadVariable(ctx context.Context, root store.Store, file, variable string) (value string, set bool, err error) {
	data, err := root.Read(ctx, file)
	if errors.Is(err, fs.ErrNotExist) {
		return "", false, nil
	}
	if err != nil {
		return "", false, err
	}
	if data, err = text.Decode(data); err != nil {
		return "", false, fmt.Errorf("%s: %w", store.Locate(root, file), err)
	}
	for _, match := range assignment.FindAllStringSubmatch(comment.ReplaceAllString(string(data), ""), -1) {
		name, single, double, bare := match[1], match[2], match[3], strings.TrimSpace(match[4])
		if name != variable {
			continue
		}
		if strings.IndexAny(bare, `"'`) == 0 {
			return "", false, fmt.Errorf("%s: the value of %s lacks its closing %s", store.Locate(root, file), variable, bare[:1])
		}
		value, set = single+quotedEscape.ReplaceAllString(double, "$1")+bareEscape.ReplaceAllString(bare, "$1"), true
	}
	return value, set, nil
}

// expand returns the files that match a path whose last part may hold wildcards, in order.
func expand(ctx context.Context, root store.Store, pattern string) (files []string, _ error) {
	if !strings.ContainsAny(pattern, "*?[") {
		return []string{pattern}, nil
	}
	entries, err := root.List(ctx, path.Dir(pattern))
	for _, entry := range entries {
		if matches, _ := path.Match(path.Base(pattern), entry); matches && entry[0] != '.' {
			files = append(files, path.Join(path.Dir(pattern), entry))
		}
	}
	return files, err
}
