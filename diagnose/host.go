package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/wait"
)

const remedyRuntime = `start the container runtime, as with "systemctl restart containerd" (or crio, or docker and cri-docker), and read its log if it does not stay up`

// runtimeFindings says whether the container runtime is down.
func (l *look) runtimeFindings() Findings {
	switch {
	case l.runtimeErr != nil:
		return Findings{newFinding(RuntimeDown, "container runtime", remedyRuntime, l.runtimeErr.Error())}
	case !l.status.Ready:
		return Findings{newFinding(RuntimeDown, "container runtime", remedyRuntime, l.status.Name+" is not ready: "+l.status.Reason)}
	}
	return nil
}

// kubeletGone says why there is no kubelet process, and gives the last one's own words.
func (l *look) kubeletGone(ctx context.Context) (_ Finding, words string) {
	output, _ := l.Machine.Run(ctx, "systemctl", "is-active", kubelet.Service)
	state := strings.TrimSpace(string(output))
	// A unit that is restarted again and again is "activating" in between.
	supervised := state == "active" || state == "activating" || state == "failed"
	lines, invocation := l.lastKubeletLog(ctx)
	words, announced := lastWords(lines)
	if state == "inactive" || !supervised && !announced {
		return newFinding(KubeletStopped, "kubelet", `run "systemctl enable --now kubelet"`, "no kubelet is running, and its service is not active"), ""
	}
	evidence := words
	if words == "" {
		evidence = "its last start left no log\n" + l.systemdRemarks(ctx, invocation)
	}
	return newFinding(KubeletExits, "kubelet",
		fmt.Sprintf("correct what it names, most often in %s or %s, and run \"systemctl restart kubelet\"", kubelet.ConfigPath, kubelet.FlagsPath), evidence), words
}

// kubeletHealth asks the kubelet how it is. With its health port off, a process is enough.
func (l *look) kubeletHealth(ctx context.Context) error {
	if l.settings.Health.IsZero() && l.running {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return wait.KubeletHealthy(wait.Options{Dial: l.Machine.Dial, Kubelet: l.settings.Health})(ctx)
}

func (l *look) kubeletFindings(ctx context.Context) Findings {
	if l.settings.Health.IsZero() && !l.running {
		gone, _ := l.kubeletGone(ctx)
		return Findings{gone}
	}
	err := l.kubeletHealth(ctx)
	if err == nil {
		return nil
	}
	// A kubelet that keeps exiting is alive for a moment each time, so look again.
	if _, running := l.Machine.Find(ctx, "kubelet"); !running {
		gone, _ := l.kubeletGone(ctx)
		return Findings{gone}
	}
	return Findings{newFinding(KubeletUnhealthy, "kubelet", `if it has just started, wait; otherwise read its log with "journalctl -u kubelet"`,
		err.Error(), lastComplaint(l.kubeletLog()))}
}

// driverFindings compares a running kubelet's cgroup driver with the runtime's.
// The file of a stopped one proves nothing, since its unit may pass a flag.
func (l *look) driverFindings() Findings {
	ours, theirs := l.settings.CgroupDriver, l.status.CgroupDriver
	if !l.running || !l.status.Conflicts(ours) {
		return nil
	}
	where := "cgroupDriver in " + cmp.Or(l.process.Flag("config"), kubelet.ConfigPath)
	if l.process.Flag("cgroup-driver") != "" || l.withoutConfig() {
		where = "its --cgroup-driver flag"
	}
	return Findings{newFinding(CgroupDriverMismatch, "kubelet and "+l.status.Name,
		fmt.Sprintf("give both the same driver, systemd on a host that runs it: set the kubelet's through %s, or containerd's through SystemdCgroup in /etc/containerd/config.toml, and restart it", where),
		fmt.Sprintf("the kubelet uses %s and %s uses %s, so pods do not start, or are killed again and again", ours, l.status.Name, theirs))}
}

// manifestFindings names manifests that cannot be read, and pods that are defined twice.
func (l *look) manifestFindings(ctx context.Context) Findings {
	found := slices.Clone(l.invalid)
	duplicates, _ := staticpod.Duplicates(ctx, l.manifestStore())
	for _, duplicate := range duplicates {
		found = append(found, duplicateManifest(duplicate))
	}
	return found
}

func duplicateManifest(d staticpod.Duplicate) Finding {
	return newFinding(DuplicateManifest, d.Name,
		fmt.Sprintf("keep one, and move the others out of %s: the kubelet reads every file there whose name does not start with a dot", d.Dir),
		fmt.Sprintf("%s each define %s, and the kubelet runs only one", strings.Join(d.Files, " and "), path.Join(d.Namespace, d.Name)))
}

// imageFindings reports an image that is absent and that the kubelet has
// failed to get. One that is merely absent may be on its way.
func (l *look) imageFindings(ctx context.Context, image string) Findings {
	if image == "" {
		return nil
	}
	if present, err := l.Runtime.HasImage(ctx, image); present || err != nil {
		return nil
	}
	complaint := cmp.Or(lastComplaint(l.kubeletLog(), image, "Failed to pull"), lastComplaint(l.kubeletLog(), image))
	if complaint == "" {
		return nil
	}
	return Findings{newFinding(ImageMissing, image,
		"check the image's name and the runtime's way to its registry, or load it by hand", "the image is not on the node", complaint)}
}
