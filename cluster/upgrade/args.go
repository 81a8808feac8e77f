package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
)

// checkArgs names each flag and feature gate with which a program of the target
// would not start, and where to take it out.
func (u *run) checkArgs(ctx context.Context, n *cluster.Node) error {
	var lines []string
	add := func(program, where string, reasons ...string) {
		for _, reason := range reasons {
			lines = append(lines, fmt.Sprintf("%s: %s; take it out of %s", program, reason, where))
		}
	}
	for _, change := range u.pods {
		field, extra := u.extraArgs(change.component)
		for _, reason := range u.refusals(change) {
			where := "your patches and " + staticpod.DefaultManifestsDir + "/" + change.component.FileName()
			if slices.ContainsFunc(extra, func(arg kubeadmconfig.Arg) bool {
				return strings.HasPrefix(reason, "--"+arg.Name+" ") || arg.Name == "feature-gates" && strings.HasPrefix(reason, "the feature gate")
			}) {
				where = field + ".extraArgs, in a " + kubeadmconfig.ClusterKind + " given to the upgrade"
			}
			add(string(change.component), where, reason)
		}
	}
	for _, arg := range u.kubelet.flags {
		add(kubelet.Service, kubelet.FlagsPath, u.version.RefusesFlag(kubelet.Service, arg.Name, arg.Value)...)
	}
	for _, arg := range u.kubelet.extraFlags {
		add(kubelet.Service, "KUBELET_EXTRA_ARGS", u.version.RefusesFlag(kubelet.Service, arg.Name, arg.Value)...)
	}
	add(kubelet.Service, "featureGates in the "+kubeadmconfig.KubeletKind, u.refusedGates(u.kubelet.next)...)
	proxy, err := u.proxyConfig(ctx, n)
	if err != nil {
		return err
	}
	add(addon.KubeProxyName, "featureGates in the "+kubeadmconfig.KubeProxyKind, u.refusedGates(proxy)...)

	if len(lines) > 0 {
		return fmt.Errorf("%s does not accept:\n%s", u.version, strings.Join(lines, "\n"))
	}
	if u.version.Warning() != "" {
		n.Warn("the flags of %s are not known: extra arguments were checked against those of %s", u.version, release.Newest())
	}
	return nil
}

func (u *run) refusals(change *podChange) (reasons []string) {
	args := staticpod.ArgsOf(change.next)
	if change.component == staticpod.Etcd {
		values := map[string]string{}
		for _, arg := range args {
			values[arg.Name] = arg.Value
		}
		return etcdOf(change.next).RefusesFlags(values)
	}
	for _, arg := range args {
		reasons = append(reasons, u.version.RefusesFlag(string(change.component), arg.Name, arg.Value)...)
	}
	return reasons
}

func (u *run) extraArgs(component staticpod.Component) (field string, _ []kubeadmconfig.Arg) {
	switch component {
	case staticpod.Etcd:
		return "etcd.local", cmp.Or(u.target.Etcd.Local, &kubeadmconfig.LocalEtcd{}).ExtraArgs
	case staticpod.APIServer:
		return "apiServer", u.target.APIServer.ExtraArgs
	case staticpod.ControllerManager:
		return "controllerManager", u.target.ControllerManager.ExtraArgs
	}
	return "scheduler", u.target.Scheduler.ExtraArgs
}

func (u *run) refusedGates(config *tree) (reasons []string) {
	gates := config.child("featureGates")
	for _, name := range keysOf(gates) {
		if reason := u.version.RefusesGate(name, gates.child(name).value == true); reason != "" {
			reasons = append(reasons, reason)
		}
	}
	return reasons
}

// proxyConfig returns what kube-proxy will run with, or nil if that is not this node's concern.
func (u *run) proxyConfig(ctx context.Context, n *cluster.Node) (config *tree, err error) {
	switch {
	case u.given.KubeProxy != nil:
		return treeOf("", map[string]any(u.given.KubeProxy)), nil
	case !n.Config.IsControlPlane() || u.target.Proxy.Disabled:
		return nil, nil
	}
	err = askAPI(ctx, n, func(ctx context.Context, client kubernetes.Interface) error {
		data, err := addon.DownloadKubeProxyConfig(ctx, client)
		if apierrors.IsNotFound(err) {
			return nil
		}
		var parseErr error
		if err == nil {
			config, parseErr = treeOfYAML(data)
		}
		return errors.Join(err, parseErr)
	})
	return config, err
}
