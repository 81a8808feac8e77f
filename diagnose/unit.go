package diagnose

import (
	"context"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
)

const remedyUnconfigured = "run init or join, again if it has run before: each gives the kubelet's unit its flags; " +
	"if a script or another init system starts the kubelet, have that pass --config=" + kubelet.ConfigPath +
	" --kubeconfig=" + kubelet.KubeconfigPath + " --bootstrap-kubeconfig=" + kubelet.BootstrapKubeconfigPath + " and the flags in " + kubelet.FlagsPath

// unconfiguredFindings names a running kubelet that does not read the node's
// files. Other paths, or flags in the place of the configuration, are no fault.
// It also reports whether the kubelet can do its work all the same.
func (l *look) unconfiguredFindings(ctx context.Context) (_ Findings, works bool) {
	if !l.running {
		return nil, true
	}
	flag := l.process.Flag
	var evidence []string
	if file := l.kubeletKubeconfig(ctx); file != "" && flag("kubeconfig") == "" {
		evidence = append(evidence, "it has no --kubeconfig, so it does not read "+file+" and never reaches the API server")
	}
	noConfig := l.withoutConfig()
	if noConfig && len(l.manifests) > 0 && flag("pod-manifest-path") == "" {
		evidence = append(evidence, "it has no --config and no --pod-manifest-path, so it starts nothing in "+l.settings.StaticPodPath)
	}
	works = evidence == nil && flag("kubeconfig") != ""
	// With no file, the kubelet keeps the open defaults of its flags.
	if noConfig && !isFalse(flag("enable-server")) && !isFalse(flag("anonymous-auth")) && flag("authorization-mode") != "Webhook" {
		evidence = append(evidence, "it has no --config, so it does not read "+kubelet.ConfigPath+", and it lets anyone in who can reach its port")
	}
	if evidence == nil {
		return nil, true
	}
	if noConfig && flag("read-only-port") != "0" {
		evidence = append(evidence, "its read-only port lists its pods to anyone")
	}
	evidence = slices.Insert(evidence, 0, "it runs as: "+strings.Join(l.process.Args, " "))
	return Findings{newFinding(KubeletUnconfigured, "kubelet", remedyUnconfigured, evidence...)}, works
}

// kubeletKubeconfig returns the kubeconfig that the node holds for its kubelet, or "".
func (l *look) kubeletKubeconfig(ctx context.Context) string {
	for _, name := range []string{kubeconfig.KubeletFile, kubeconfig.BootstrapKubeletFile} {
		file := path.Join(l.KubernetesDir, name)
		if _, err := l.Machine.Files.Read(ctx, file); err == nil {
			return file
		}
	}
	return ""
}

func isFalse(value string) bool {
	on, err := strconv.ParseBool(value)
	return err == nil && !on
}

// disabledFindings names a kubelet that would not start at boot. Only "disabled"
// is sure to mean that: another unit may start a static or an indirect one.
func (l *look) disabledFindings(ctx context.Context) Findings {
	output, _ := l.Machine.Run(ctx, "systemctl", "is-enabled", kubelet.Service)
	if !slices.Contains(splitLines(string(output)), "disabled") {
		return nil
	}
	return Findings{newFinding(KubeletDisabled, "kubelet", `run "systemctl enable kubelet"`,
		"its unit is disabled, so the node would not come back from a reboot")}
}
