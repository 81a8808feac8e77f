package diagnose

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/wait"
)

// verdict is the state of one component. With no findings it works.
type verdict struct {
	findings Findings
	// vague findings are symptoms: worth telling only if nothing more basic is wrong.
	vague bool
}

func (v verdict) failed() bool { return len(v.findings) > 0 }

// told returns the findings worth telling, given whether something more basic is wrong.
func (v verdict) told(broken bool) Findings {
	if v.vague && broken {
		return nil
	}
	return v.findings
}

func (l *look) judgeComponent(ctx context.Context, c staticpod.Component) verdict {
	manifest, ok := l.manifests[c]
	if !ok {
		return verdict{}
	}
	runs, _ := l.runsOf(manifest)
	alive := len(runs) > 0 && runs[len(runs)-1].State == cri.Running
	probeErr := l.probe(ctx, c)
	// An answer alone proves nothing: another program may hold the port.
	if probeErr == nil && (alive || l.runtimeErr != nil) {
		return verdict{}
	}
	if l.runtimeErr == nil && !alive {
		if found := l.imageFindings(ctx, mainContainer(manifest).Image); found != nil {
			return verdict{findings: found}
		}
	}
	// One that runs but does not yet listen may be about to end as it did last time.
	reply, _ := errors.AsType[*wait.ProbeError](probeErr)
	if run, exited := lastExit(runs); exited && (!alive || reply == nil || reply.Code == 0) {
		if finding, outlook := l.explainExit(ctx, c, run); !alive || outlook != passing {
			return verdict{Findings{finding}, outlook == passing && finding.Cause != OutOfMemory}
		}
	}
	if alive && c == staticpod.Etcd {
		if found := lostElections(l.containerLog(ctx, runs[len(runs)-1])); found != nil {
			return verdict{found, true}
		}
	}
	if alive {
		return verdict{Findings{newFinding(ComponentUnready, string(c),
			"if it has just started, wait; otherwise read its log, "+runs[len(runs)-1].LogPath, probeErr.Error())}, true}
	}
	return verdict{Findings{newFinding(ComponentNotStarted, string(c),
		`if its manifest has just changed, wait; otherwise look for it in the kubelet's log, "journalctl -u kubelet"`,
		"no container runs "+l.manifestFile(c), lastComplaint(l.kubeletLog(), "kube-system/"+manifest.Name+"-"), lastComplaint(l.kubeletLog(), l.manifestFile(c)))}, true}
}

// probe tries a component's own probe. One that cannot be asked, or that wants
// credentials for it, counts as well.
func (l *look) probe(ctx context.Context, c staticpod.Component) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := wait.ComponentReady(l.manifests[c], wait.Options{Dial: l.Machine.Dial})(ctx)
	reply, _ := errors.AsType[*wait.ProbeError](err)
	if errors.Is(err, wait.ErrNoProbe) || reply != nil && slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden}, reply.Code) {
		return nil
	}
	return err
}
