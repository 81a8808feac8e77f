package kubelet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/internal/systemd"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

const (
	// dropInPath sorts before kubeadm's 10-kubeadm.conf, which takes over if its package is installed.
	dropInPath = systemd.AdminDir + "/" + Service + ".service.d/05-kubeboot.conf"
	unitPath   = systemd.AdminDir + "/" + Service + ".service"
)

// ErrUnitConflict reports a systemd unit that someone has set up to start the
// kubelet without the node's files, or not at all.
var ErrUnitConflict = errors.New("the kubelet's systemd unit would not start it on the node's files")

// fileFlags point a kubelet at the node's files.
var fileFlags = staticpod.Args{
	{Name: "bootstrap-kubeconfig", Value: BootstrapKubeconfigPath}, {Name: "kubeconfig", Value: KubeconfigPath}, {Name: "config", Value: ConfigPath},
}

// DropIn returns the drop-in that [EnsureUnit] writes, for a machine whose unit
// cannot be looked at. program is the kubelet's absolute path there. With none,
// systemd looks in /usr/local/bin, /usr/bin and the sbin folders beside them.
func DropIn(program string) (store.File, error) {
	if program == "" {
		return dropIn("kubelet"), nil
	}
	command, err := systemd.CommandLine(program)
	return dropIn(command), err
}

func dropIn(command string) store.File {
	return store.File{Name: dropInPath, Mode: store.Public, Data: fmt.Appendf(nil, `# Written by kubeboot. Put flags of your own in %[1]s, in %[2]s.
[Service]
EnvironmentFile=-%[3]s
EnvironmentFile=-%[2]s
EnvironmentFile=-%[4]s
ExecStart=
ExecStart=%[5]s %[6]s $%[7]s $%[1]s
`, extraVariable, debianExtraPath, FlagsPath, rpmExtraPath, command, strings.Join(fileFlags.Strings(), " "), flagsVariable)}
}

const unitTemplate = `# Written by kubeboot, because the kubelet came with no unit.
[Unit]
Description=Kubernetes node agent
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart=%s
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
`

// EnsureUnit makes systemd start the kubelet on the node's files. The unit in
// the kubelet's package passes no flags, and a kubelet with none lets anyone
// in. Such a unit gets a drop-in, and keeps its program and any flags of its
// own. One that has the flags already, as from kubeadm's drop-in, is left alone,
// and so is one that starts a wrapper, whose flags cannot be known. On a node
// that is set up, any --config and --kubeconfig will do.
//
// If there is no unit, one is written for program, the kubelet's absolute path.
// With no program, the error then matches [ErrNoService].
func EnsureUnit(ctx context.Context, root store.Store, program string) (store.Changes, error) {
	if _, err := root.Read(ctx, ConfigPath); err == nil {
		if flags, _ := configuredFlags(ctx, root); lastValue(flags, "kubeconfig") != "" {
			return nil, nil
		}
	}
	return setUpUnit(ctx, root, program)
}

// setUpUnit is EnsureUnit for a node whose files are being written, and so must all be read.
func setUpUnit(ctx context.Context, root store.Store, program string) (store.Changes, error) {
	unit, err := systemd.ReadService(ctx, root, Service, dropInPath)
	switch absent := errors.Is(err, fs.ErrNotExist); {
	case program == "" && (absent || err == nil && unit.Masked):
		return nil, fmt.Errorf("%s: %w", Service, ErrNoService)
	case absent:
		return writeUnit(ctx, root, program)
	case err != nil:
		return nil, err
	case unit.Masked:
		return nil, fmt.Errorf("%w: it is masked; run \"systemctl unmask kubelet\"", ErrUnitConflict)
	}
	file := dropIn(unit.ExecStart)
	// Drop-ins apply in the order of their names.
	oursWins := !strings.HasSuffix(unit.SetIn, ".conf") || path.Base(unit.SetIn) < path.Base(file.Name)
	lacking, err := lacksFlags(ctx, root, unit)
	switch {
	case err != nil:
		return nil, err
	case lacking && oursWins:
		return store.PutAll(ctx, root, file)
	case oursWins:
		return removeOtherDropIn(ctx, root, file)
	case lacking && !readsAllFiles(ctx, root):
		return nil, fmt.Errorf("%w: %s sets ExecStart without all of %s and $%s from %s; add them there, or remove that setting",
			ErrUnitConflict, unit.SetIn, strings.Join(fileFlags.Strings(), " "), flagsVariable, FlagsPath)
	}
	return nil, nil
}

// writeUnit writes the drop-in first, so that the unit is never there without it.
func writeUnit(ctx context.Context, root store.Store, program string) (store.Changes, error) {
	command, err := systemd.CommandLine(program)
	if err != nil {
		return nil, err
	}
	return store.PutAll(ctx, root, dropIn(command), store.File{Name: unitPath, Data: fmt.Appendf(nil, unitTemplate, command), Mode: store.Public})
}

// removeOtherDropIn removes a drop-in that was written for another command, which it would start in place of the unit's.
func removeOtherDropIn(ctx context.Context, root store.Store, fitting store.File) (store.Changes, error) {
	if data, err := root.Read(ctx, dropInPath); err != nil || bytes.Equal(data, fitting.Data) {
		return nil, nil //nolint:nilerr // there is none
	}
	change, err := store.Delete(ctx, root, dropInPath)
	return store.Changes{change}, err
}

// lacksFlags reports whether the unit needs the drop-in.
func lacksFlags(ctx context.Context, root store.Store, unit *systemd.Service) (bool, error) {
	// A flag that only the flag file has shows whether the unit reads that file.
	probe := staticpod.Arg{Name: "probe", Value: "true"}
	probed := store.NewOverlay(root)
	if err := probed.Write(ctx, FlagsPath, []byte(flagsVariable+"=--"+probe.Name), store.Public); err != nil {
		return false, err
	}
	flags, direct, err := unitFlags(ctx, probed, unit)
	if !direct || err != nil {
		return false, err
	}
	// Some installers keep a configuration of their own for a kubelet that has the node's identity.
	if config := lastValue(flags, "config"); config != "" && config != ConfigPath && lastValue(flags, "kubeconfig") == KubeconfigPath {
		return false, nil
	}
	lacking := !slices.Contains(flags, probe)
	for _, want := range fileFlags {
		given := lastValue(flags, want.Name)
		if given != "" && given != want.Value {
			return false, fmt.Errorf("%w: the command in %s has --%s=%s; make that %s, or take the flag out", ErrUnitConflict, unit.SetIn, want.Name, given, want.Value)
		}
		lacking = lacking || given == ""
	}
	return lacking, nil
}

// readsAllFiles counts our drop-in, whose environment files a later one may rely on.
func readsAllFiles(ctx context.Context, root store.Store) bool {
	unit, err := systemd.ReadService(ctx, root, Service)
	if err != nil {
		return false
	}
	lacking, err := lacksFlags(ctx, root, unit)
	return !lacking && err == nil
}

// configuredFlags returns the flags that systemd gives the kubelet, if --config is among them.
func configuredFlags(ctx context.Context, root store.Store) (staticpod.Args, error) {
	unit, err := systemd.ReadService(ctx, root, Service)
	if err != nil {
		return nil, nil //nolint:nilerr // something else may run the kubelet
	}
	flags, _, err := unitFlags(ctx, root, unit)
	if lastValue(flags, "config") == "" {
		return nil, err
	}
	return flags, err
}

// unitFlags returns the flags that a unit passes, and whether it passes them to the kubelet itself.
func unitFlags(ctx context.Context, root store.Store, unit *systemd.Service) (_ staticpod.Args, direct bool, _ error) {
	command, err := unit.Command(ctx, root)
	if len(command) == 0 || path.Base(command[0]) != "kubelet" {
		return nil, false, err
	}
	return parseFlags(command[1:]), true, err
}
