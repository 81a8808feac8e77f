package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Status implements [Runtime].
func (c *Client) Status(ctx context.Context) (Status, error) {
	query, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	version, err := c.runtime.Version(query, &runtimeapi.VersionRequest{})
	if err != nil {
		return Status{}, c.explain(ctx, "read the runtime's version", err)
	}
	reply, err := c.runtime.Status(query, &runtimeapi.StatusRequest{Verbose: true})
	if err != nil {
		return Status{}, c.explain(ctx, "read the runtime's status", err)
	}
	result := Status{Name: version.GetRuntimeName(), Version: version.GetRuntimeVersion(), Reason: "it reports no RuntimeReady condition"}
	for _, condition := range reply.GetStatus().GetConditions() {
		if condition.GetType() == runtimeapi.RuntimeReady {
			result.Ready, result.Reason = condition.GetStatus(), cmp.Or(condition.GetMessage(), condition.GetReason())
		}
	}
	result.CgroupDriver, result.SandboxImage = readConfig(reply.GetInfo()["config"])

	config, err := c.runtime.RuntimeConfig(query, &runtimeapi.RuntimeConfigRequest{})
	if err != nil && status.Code(err) != codes.Unimplemented {
		return Status{}, c.explain(ctx, "read the runtime's configuration", err)
	}
	if linux := config.GetLinux(); linux != nil {
		result.CgroupDriver, result.TellsKubelet = strings.ToLower(linux.GetCgroupDriver().String()), true
	}
	return result, nil
}

// readConfig reads the configuration in a verbose status. Its form is each
// runtime's own, so whatever is not understood stays unknown.
func readConfig(document string) (driver, sandboxImage string) {
	var config struct {
		SandboxImage  string
		SystemdCgroup bool // serves only containerd's first shim
		Containerd    struct {
			DefaultRuntimeName string
			Runtimes           map[string]struct {
				RuntimeType string
				Options     struct{ SystemdCgroup bool }
			}
		}
	}
	if json.Unmarshal([]byte(document), &config) != nil {
		return "", ""
	}
	switch handler := config.Containerd.Runtimes[config.Containerd.DefaultRuntimeName]; {
	case handler.Options.SystemdCgroup || config.SystemdCgroup:
		driver = CgroupSystemd
	case strings.HasPrefix(handler.RuntimeType, "io.containerd.runc."):
		driver = CgroupFS
	}
	return driver, config.SandboxImage
}
