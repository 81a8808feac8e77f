package preflight

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"github.com/kubeboot/kubeboot/release"
)

// maxKubeletLag is how many minors a kubelet may trail the API server by.
const maxKubeletLag = 3

var kubeletVersionLine = regexp.MustCompile(`Kubernetes (v1\.(\d{1,4})\.\S+)`)

// KubernetesVersion fails on a version that is too old for this library, and
// warns of one that is newer than it knows.
func KubernetesVersion(version release.Version) Check {
	return Check{"KubernetesVersion", func(context.Context) error {
		if err := version.Validate(); err != nil {
			return err
		}
		if warning := version.Warning(); warning != "" {
			return Warn(errors.New(warning))
		}
		return nil
	}}
}

// KubeletVersion fails if the kubelet is not installed, is of a newer minor
// than the control plane, or trails it by more than three. With no version it
// checks only the first.
func KubeletVersion(m Machine, controlPlane release.Version) Check {
	return Check{"KubeletVersion", func(ctx context.Context) error {
		output, err := m.Run(ctx, "kubelet", "--version")
		if err != nil {
			return fmt.Errorf("the kubelet does not run; install it: %w", err)
		}
		match := kubeletVersionLine.FindSubmatch(output)
		if match == nil {
			return fmt.Errorf("\"kubelet --version\" printed no version: %.200q", output)
		}
		minor, _ := strconv.Atoi(string(match[2]))
		switch want := controlPlane.Minor(); {
		case controlPlane.IsZero():
		case minor > want:
			return fmt.Errorf("kubelet %s is newer than the control plane's %s; install a 1.%d kubelet", match[1], controlPlane, want)
		case minor < want-maxKubeletLag:
			return fmt.Errorf("kubelet %s trails the control plane's %s by more than %d minors; install a 1.%d kubelet", match[1], controlPlane, maxKubeletLag, want)
		}
		return nil
	}}
}
