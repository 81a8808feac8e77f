package kubelet

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

const socketField = "containerRuntimeEndpoint"

// Files returns a node's files under their absolute paths: [FlagsPath], from
// 1.34 [InstanceConfigPath], and [ConfigPath]. The order is the one to write
// them in, because a kubelet that waits for its configuration starts on the last.
func Files(config *Config, opts NodeOptions) ([]store.File, error) {
	files, _, err := render(config, opts)
	return files, err
}

// Ensure makes the node hold what [Files] returns and, if the kubelet has a
// systemd unit, makes that read them: see [EnsureUnit]. If anything changed, a
// running kubelet needs a restart.
func Ensure(ctx context.Context, root store.Store, config *Config, opts NodeOptions) (store.Changes, error) {
	files, err := Files(config, opts)
	if err != nil {
		return nil, err
	}
	changes, err := setUpUnit(ctx, root, "")
	if err != nil && !errors.Is(err, ErrNoService) {
		return changes, err
	}
	more, err := store.PutAll(ctx, root, files...)
	return append(changes, more...), err
}

// patchesSetDriver sees a patch that chooses the very driver that is the
// default, by applying the patches to a configuration that has none.
func patchesSetDriver(config *Config, opts NodeOptions) bool {
	blank := config.document.Clone()
	blank["cgroupDriver"] = ""
	patched, err := staticpod.ApplyPatches(opts.Patches, staticpod.KubeletConfiguration, blank.JSON(), schema{})
	if err != nil {
		return true // a patch tests the driver
	}
	_, typed, err := parseDocument(patched)
	return err == nil && typed.CgroupDriver != ""
}

func render(config *Config, opts NodeOptions) ([]store.File, Settings, error) {
	if err := opts.Version.Validate(); err != nil {
		return nil, Settings{}, err
	}
	document := config.document.Clone()
	if opts.SystemdResolved && document["resolvConf"] == nil {
		document["resolvConf"] = "/run/systemd/resolve/resolv.conf"
	}
	if config.defaultDriver && opts.CgroupDriver != "" {
		document["cgroupDriver"] = opts.CgroupDriver
	}
	patched, err := staticpod.ApplyPatches(opts.Patches, staticpod.KubeletConfiguration, document.JSON(), schema{})
	if err != nil {
		return nil, Settings{}, err
	}
	document, typed, err := parseDocument(patched)
	if err != nil {
		return nil, Settings{}, fmt.Errorf("with this node's patches and options: %w", err)
	}

	socket := opts.criSocket(typed.ContainerRuntimeEndpoint)
	flags, err := opts.flags(socket)
	if err != nil {
		return nil, Settings{}, err
	}
	flagFile, err := marshalFlags(flags)
	if err != nil {
		return nil, Settings{}, err
	}
	files := []store.File{{Name: FlagsPath, Data: flagFile, Mode: store.Public}}
	if opts.socketInFile() {
		document[socketField], typed.ContainerRuntimeEndpoint = socket, socket
		files = append(files, store.File{Name: InstanceConfigPath, Data: fmt.Appendf(nil, "%s: %q\n", socketField, socket), Mode: store.Public})
	}
	data, err := document.YAML()
	if err != nil {
		return nil, Settings{}, err
	}

	settings, err := settingsOf(typed, flags, !config.defaultDriver || patchesSetDriver(config, opts))
	if err != nil {
		return nil, Settings{}, err
	}
	if settings.NodeName == "" {
		settings.NodeName = foldName(opts.Hostname)
	}
	return append(files, store.File{Name: ConfigPath, Data: data, Mode: store.Public}), settings, nil
}
