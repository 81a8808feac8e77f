package preflight

import (
	"cmp"
	"context"
	"fmt"
	"regexp"

	"github.com/kubeboot/kubeboot/cri"
)

// Runtime fails unless the container runtime answers and is ready.
func Runtime(runtime cri.Runtime) Check {
	return Check{"CRI", func(ctx context.Context) error {
		status, err := runtime.Status(ctx)
		if err != nil {
			return fmt.Errorf("start the container runtime, or name its socket: %w", err)
		}
		if !status.Ready {
			return fmt.Errorf("%s is not ready; see its log: %s", status.Name, status.Reason)
		}
		return nil
	}}
}

// CgroupDriver fails if the kubelet and the runtime would use different cgroup
// drivers, in which case pods start and are then killed again and again.
//
// configured is the driver in the configuration that the kubelet will be given.
// A --cgroup-driver flag outranks it, as it does for the kubelet: that of a
// running kubelet, or else one in the packaged unit's environment file.
func CgroupDriver(m Machine, runtime cri.Runtime, configured string) Check {
	return Check{"CgroupDriver", func(ctx context.Context) error {
		status, err := runtime.Status(ctx)
		if err != nil {
			return nil // the CRI check says so
		}
		if driver := cmp.Or(driverFlag(ctx, m), configured); status.Conflicts(driver) {
			return fmt.Errorf("the kubelet would use the %s cgroup driver and %s uses %s, so pods would be killed again and again; "+
				"set cgroupDriver: %s for the kubelet, or change the runtime's (SystemdCgroup in /etc/containerd/config.toml)",
				driver, status.Name, status.CgroupDriver, status.CgroupDriver)
		}
		return nil
	}}
}

var driverInEnvFile = regexp.MustCompile(`(?m)^\s*KUBELET_EXTRA_ARGS=.*--cgroup-driver[= ]["']?(\w+)`)

func driverFlag(ctx context.Context, m Machine) string {
	if kubelet, running := m.Find(ctx, "kubelet"); running {
		return kubelet.Flag("cgroup-driver")
	}
	for _, file := range []string{"/etc/default/kubelet", "/etc/sysconfig/kubelet"} {
		data, _ := m.Files.Read(ctx, file)
		if match := driverInEnvFile.FindSubmatch(data); match != nil {
			return string(match[1])
		}
	}
	return ""
}

// SandboxImage warns if the runtime starts pods with another pause image than
// the one given, which matters where images are loaded ahead by list.
func SandboxImage(runtime cri.Runtime, image string) Check {
	return Check{"SandboxImage", func(ctx context.Context) error {
		status, err := runtime.Status(ctx)
		if err != nil || status.SandboxImage == "" || status.SandboxImage == image {
			return nil
		}
		return Warn(fmt.Errorf("%s starts pods with %s, not this release's %s; set that as its sandbox image, or see that it can get its own",
			status.Name, status.SandboxImage, image))
	}}
}
