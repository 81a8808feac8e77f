package kubelet

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/kubeboot/kubeboot/internal/systemd"
	"github.com/kubeboot/kubeboot/internal/yamldoc"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// Where a machine's owner puts flags of their own.
const (
	extraVariable   = "KUBELET_EXTRA_ARGS"
	debianExtraPath = "/etc/default/kubelet"
	rpmExtraPath    = "/etc/sysconfig/kubelet"
)

// ReadSettings returns the settings that a node's files give its kubelet. It
// counts the flags that [ReadFlags] finds, another file that --config names,
// and the files under --config-dir.
// On a node that is not set up, the error matches [fs.ErrNotExist].
func ReadSettings(ctx context.Context, root store.Store) (Settings, error) {
	file := ConfigPath
	data, err := root.Read(ctx, file)
	if err != nil {
		return Settings{}, err
	}
	_, flags, err := readFlags(ctx, root)
	if err != nil {
		return Settings{}, err
	}
	// If that file cannot be read the kubelet exits, and says so itself.
	if named := lastValue(flags, "config"); named != "" {
		if own, err := root.Read(ctx, named); err == nil {
			file, data = named, own
		}
	}
	document, typed, err := parseDocument(data)
	if err != nil {
		return Settings{}, fmt.Errorf("%s: %w", store.Locate(root, file), err)
	}
	if dir := lastValue(flags, "config-dir"); dir != "" {
		if data, err = mergeConfigDir(ctx, root, dir, document.JSON()); err != nil {
			return Settings{}, err
		}
		if _, typed, err = parseDocument(data); err != nil {
			return Settings{}, fmt.Errorf("%s: %w", store.Locate(root, dir), err)
		}
	}
	return settingsOf(typed, flags, typed.CgroupDriver != "")
}

// mergeConfigDir lays a folder's files over a configuration, in the kubelet's
// order. They may have fields that are newer than this library.
func mergeConfigDir(ctx context.Context, root store.Store, dir string, config []byte) ([]byte, error) {
	entries, err := root.List(ctx, dir)
	for _, entry := range entries {
		switch file := path.Join(dir, entry); {
		case strings.HasSuffix(entry, "/"):
			config, err = mergeConfigDir(ctx, root, file, config)
		case path.Ext(entry) == ".conf":
			config, err = mergeFile(ctx, root, file, config)
		}
		if err != nil {
			return nil, err
		}
	}
	return config, err
}

func mergeFile(ctx context.Context, root store.Store, file string, config []byte) ([]byte, error) {
	patch, err := root.Read(ctx, file)
	if err != nil {
		return nil, err
	}
	if patch, err = yamldoc.One(patch); err != nil {
		return nil, fmt.Errorf("%s: %w", store.Locate(root, file), err)
	}
	return jsonpatch.MergePatch(config, patch)
}

// ReadFlags returns the flags in [FlagsPath], and the others that the kubelet's
// systemd unit passes, such as those in KUBELET_EXTRA_ARGS, but for the three that
// name the node's files. Where no unit tells, they are that variable's in
// /etc/default/kubelet and /etc/sysconfig/kubelet.
func ReadFlags(ctx context.Context, root store.Store) (own, extra staticpod.Args, _ error) {
	own, all, err := readFlags(ctx, root)
	for _, flag := range slices.Concat(own, fileFlags) {
		if i := slices.Index(all, flag); i >= 0 {
			all = slices.Delete(all, i, i+1)
		}
	}
	return own, all, err
}

// readFlags returns the flags in FlagsPath, and all that the kubelet gets, in their order.
func readFlags(ctx context.Context, root store.Store) (own, all staticpod.Args, err error) {
	if own, err = readVariable(ctx, root, FlagsPath, flagsVariable); err != nil {
		return nil, nil, err
	}
	if all, err = configuredFlags(ctx, root); all != nil || err != nil {
		return own, all, err
	}
	all = slices.Clone(own)
	for _, file := range []string{debianExtraPath, rpmExtraPath} {
		extra, err := readVariable(ctx, root, file, extraVariable)
		if err != nil {
			return nil, nil, err
		}
		all = append(all, extra...)
	}
	return own, all, nil
}

func readVariable(ctx context.Context, root store.Store, file, variable string) (staticpod.Args, error) {
	value, _, err := systemd.ReadVariable(ctx, root, file, variable)
	return parseFlags(systemd.Words(value)), err
}

// parseFlags returns the flags among a command's words, but for those whose value only systemd knows.
func parseFlags(words []string) (flags []staticpod.Arg) {
	for i, word := range words {
		if !strings.HasPrefix(word, "-") {
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimLeft(word, "-"), "=")
		if !hasValue {
			value = "true"
			if i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
				value = words[i+1]
			}
		}
		if !strings.Contains(value, systemd.Unknown) {
			flags = append(flags, staticpod.Arg{Name: name, Value: value})
		}
	}
	return flags
}
