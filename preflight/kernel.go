package preflight

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/release"
)

// Swap fails if swap is on, since the kubelet then refuses to start. Leave it
// out where the kubelet's configuration has failSwapOn: false.
func Swap(m Machine) Check {
	return Check{"Swap", func(ctx context.Context) error {
		rows, err := readTable(ctx, m, "/proc/swaps")
		if errors.Is(err, fs.ErrNotExist) {
			return nil // the kernel was built without swap
		}
		if len(rows) > 1 {
			return fmt.Errorf("swap is on (%s), so the kubelet will not start; run \"swapoff -a\" and take it out of /etc/fstab, or set failSwapOn: false in the kubelet's configuration", rows[1][0])
		}
		return Warn(err)
	}}
}

// IPv4Forwarding fails unless the kernel forwards IPv4 packets.
func IPv4Forwarding(m Machine) Check { return switchedOn(m, "net.ipv4.ip_forward") }

// IPv6Forwarding fails unless the kernel forwards IPv6 packets on new interfaces.
func IPv6Forwarding(m Machine) Check { return switchedOn(m, "net.ipv6.conf.default.forwarding") }

func switchedOn(m Machine, setting string) Check {
	file := "/proc/sys/" + strings.ReplaceAll(setting, ".", "/")
	return Check{nameFor("FileContent", file), func(ctx context.Context) error {
		value, err := m.Files.Read(ctx, file)
		if err != nil {
			return fmt.Errorf("read the kernel setting %s: %w", setting, err)
		}
		if strings.TrimSpace(string(value)) == "0" {
			return fmt.Errorf("%s is off, so pods cannot reach other nodes; run \"sysctl -w %s=1\" and keep it in /etc/sysctl.d", setting, setting)
		}
		return nil
	}}
}

// Cgroups fails if a controller that the kubelet needs is off, or if the
// kubelet of that version would refuse the machine's cgroup v1. allowV1 says
// that its configuration has failCgroupV1: false. With no version, cgroup v1 is
// only a warning.
func Cgroups(m Machine, version release.Version, allowV1 bool) Check {
	return Check{"SystemVerification", func(ctx context.Context) error {
		if unified, err := m.Files.Read(ctx, "/sys/fs/cgroup/cgroup.controllers"); err == nil {
			return needControllers(strings.Fields(string(unified)), "cpu", "cpuset", "memory", "pids")
		}
		rows, err := readTable(ctx, m, "/proc/cgroups")
		if err != nil {
			return fmt.Errorf("the node needs Linux with cgroups: %w", err)
		}
		var enabled []string
		for _, row := range rows {
			if row[len(row)-1] == "1" {
				enabled = append(enabled, row[0])
			}
		}
		if err := needControllers(enabled, "cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids"); err != nil || allowV1 {
			return err
		}
		err = errors.New("the machine uses cgroup v1, which the kubelet refuses from 1.35; boot with systemd.unified_cgroup_hierarchy=1, or set failCgroupV1: false in the kubelet's configuration")
		if version.IsZero() || !version.KubeletRefusesCgroupV1() {
			return Warn(err)
		}
		return err
	}}
}

func needControllers(enabled []string, needed ...string) error {
	missing := slices.DeleteFunc(needed, func(name string) bool { return slices.Contains(enabled, name) })
	if len(missing) > 0 {
		return fmt.Errorf("the kubelet needs cgroup controllers that are off: %s; enable them on the kernel's command line (cgroup_enable=%s)", strings.Join(missing, ", "), missing[0])
	}
	return nil
}
