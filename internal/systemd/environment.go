package systemd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/kubeboot/kubeboot/internal/text"
	"github.com/kubeboot/kubeboot/store"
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
	for rest := continuation.ReplaceAllString(string(data), ""); rest != ""; {
		line, after, _ := strings.Cut(rest, "\n")
		name, assigned, _ := strings.Cut(line, "=")
		if strings.TrimSpace(name) == variable {
			value, set = strings.TrimSpace(assigned), true
			if value != "" && (value[0] == '"' || value[0] == '\'') {
				// A quoted value may go on over several lines.
				quote, closed := value[:1], false
				if value, after, closed = strings.Cut(value[1:]+"\n"+after, quote); !closed {
					return "", false, fmt.Errorf("%s: the value of %s lacks its closing %s", store.Locate(root, file), variable, quote)
				}
			}
		}
		rest = after
	}
	return value, set, nil
}
