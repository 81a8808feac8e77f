package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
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
		for _, reason := range u.refusals(change.next) {
			where := "your patches and " + staticpod.DefaultManifestsDir + "/" + change.component.FileName()
			if slices.ContainsFunc(extra, func(arg kubeadmconfig.Arg) bool { return "--"+arg.Name == flagOf(reason) }) {
				where = field + ".extraArgs, in a " + kubeadmconfig.ClusterKind + " given to the upgrade"
			}
			add(string(change.component), where, reason)
		}
	}
	for _, arg := range u.kubelet.flags {
		add(kubelet.Service, kubelet.FlagsPath, u.version.RefusesFlag(kubelet.Service, arg.Name, arg.Value)...)
	}
	for _, arg := range u.kubelet.extraFlags {
		add(kubelet.Service, "KUBELET_EXTRA_ARGS or the kubelet's unit", u.version.RefusesFlag(kubelet.Service, arg.Name, arg.Value)...)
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

// flagOf returns the flag that a refusal is about.
func flagOf(reason string) string {
	if flag, _, _ := strings.Cut(reason, " "); strings.HasPrefix(flag, "--") {
		return flag
	}
	return "--feature-gates"
}

// withoutRefused takes out of a merged pod the flags that only the node has, and
// that the target refuses. Most likely they were taken out of the cluster's
// configuration for that reason, but that takes the user's word.
func (u *run) withoutRefused(change *podChange, merged *tree, wanted, next *corev1.Pod) *tree {
	for _, reason := range u.refusals(next) {
		flag := flagOf(reason)
		if _, configured := staticpod.ArgsOf(wanted).Get(strings.TrimPrefix(flag, "--")); !configured {
			merged = merged.without("spec", "containers", next.Name, "flags", flag)
			change.disputed = append(change.disputed, fmt.Sprintf("%s (only this node has it, and %s)", flag, reason))
		}
	}
	return merged
}

func (u *run) refusals(pod *corev1.Pod) (reasons []string) {
	args := staticpod.ArgsOf(pod)
	if pod.Name == string(staticpod.Etcd) {
		values := map[string]string{}
		for _, arg := range args {
			values[arg.Name] = arg.Value
		}
		return etcdOf(pod).RefusesFlags(values)
	}
	for _, arg := range args {
		reasons = append(reasons, u.version.RefusesFlag(pod.Name, arg.Name, arg.Value)...)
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
