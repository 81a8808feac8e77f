package kubelet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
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

// DropIn returns the drop-in that [EnsureUnit] writes, for a machine whose unit cannot be looked at.
func DropIn() store.File { return dropIn("kubelet") }

func dropIn(command string) store.File {
	return store.File{Name: dropInPath, Mode: store.Public, Data: fmt.Appendf(nil, `# Written by kubeboot. Put flags of your own in %[1]s, in %[2]s.
[Service]
EnvironmentFile=-%[3]s
EnvironmentFile=-%[2]s
EnvironmentFile=-%[4]s
ExecStart=
ExecStart=%[5]s --bootstrap-kubeconfig=%[6]s --kubeconfig=%[7]s --config=%[8]s $%[9]s $%[1]s
`, extraVariable, debianExtraPath, FlagsPath, rpmExtraPath, command, BootstrapKubeconfigPath, KubeconfigPath, ConfigPath, flagsVariable)}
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
// and so is one that starts a wrapper, whose flags cannot be known.
//
// If there is no unit, one is written for program, the kubelet's absolute path.
// With no program, the error then matches [ErrNoService].
func EnsureUnit(ctx context.Context, root store.Store, program string) (store.Changes, error) {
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
	if lacking, err := lacksFlags(ctx, root, unit); !lacking || err != nil {
		return nil, err
	}
	file := dropIn(unit.ExecStart)
	// Drop-ins apply in the order of their names.
	if strings.HasSuffix(unit.SetIn, ".conf") && path.Base(unit.SetIn) >= path.Base(file.Name) {
		return nil, fmt.Errorf("%w: %s sets ExecStart without --bootstrap-kubeconfig=%s, --kubeconfig=%s and --config=%s; add them there, or remove that setting",
			ErrUnitConflict, unit.SetIn, BootstrapKubeconfigPath, KubeconfigPath, ConfigPath)
	}
	change, err := store.Put(ctx, root, file.Name, file.Data, file.Mode)
	if err != nil {
		return nil, err
	}
	return store.Changes{change}, nil
}

// writeUnit writes the drop-in first, so that the unit is never there without it.
func writeUnit(ctx context.Context, root store.Store, program string) (store.Changes, error) {
	command, err := systemd.CommandLine(program)
	if err != nil {
		return nil, err
	}
	return store.PutAll(ctx, root, dropIn(command), store.File{Name: unitPath, Data: fmt.Appendf(nil, unitTemplate, command), Mode: store.Public})
}

// lacksFlags reports whether the unit needs the drop-in.
func lacksFlags(ctx context.Context, root store.Store, unit *systemd.Service) (bool, error) {
	flags, direct, err := unitFlags(ctx, root, unit)
	if !direct || err != nil {
		return false, err
	}
	// Some installers keep a configuration of their own for a kubelet that has the node's identity.
	if config := lastValue(flags, "config"); config != "" && lastValue(flags, "kubeconfig") == KubeconfigPath &&
		(config != ConfigPath || lastValue(flags, "bootstrap-kubeconfig") == BootstrapKubeconfigPath) {
		return false, nil
	}
	for _, want := range []staticpod.Arg{
		{Name: "config", Value: ConfigPath}, {Name: "kubeconfig", Value: KubeconfigPath}, {Name: "bootstrap-kubeconfig", Value: BootstrapKubeconfigPath},
	} {
		if given := lastValue(flags, want.Name); given != "" && given != want.Value {
			return false, fmt.Errorf("%w: the command in %s has --%s=%s; make that %s, or take the flag out", ErrUnitConflict, unit.SetIn, want.Name, given, want.Value)
		}
	}
	return true, nil
}

// unitFlags returns the flags that a unit passes, and whether it passes them to the kubelet itself.
func unitFlags(ctx context.Context, root store.Store, unit *systemd.Service) (_ staticpod.Args, direct bool, _ error) {
	command, err := unit.Command(ctx, root)
	if len(command) == 0 || path.Base(command[0]) != "kubelet" {
		return nil, false, err
	}
	return parseFlags(command[1:]), true, err
}
