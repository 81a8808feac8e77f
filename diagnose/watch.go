package diagnose

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/wait"
)

const (
	// The watch rests between looks, so as not to compete with what it waits for.
	// On a slow machine a look takes longer, and so does the rest.
	shortestRest = 500 * time.Millisecond
	longestRest  = 5 * time.Second
	restPerLook  = 10
	// glitch outlasts an editor's temporary file, and the gap in a restart.
	glitch = 2 * time.Second
	// readLogEvery spares a quick start the cost of reading the kubelet's log.
	readLogEvery = 5 * time.Second
	// restartGrace outlasts systemd's ten seconds between two starts of a service.
	restartGrace = 15 * time.Second
	// rescanGrace outlasts the kubelet's twenty seconds between two readings of its manifests.
	rescanGrace = 30 * time.Second
)

// refusedImage is a registry's final answer, as opposed to an outage.
var refusedImage = regexp.MustCompile(`not found|manifest unknown|access denied|ErrImageNeverPull|InvalidImageName`)

// Watch returns a check for [wait.Race]. It returns nil while there is hope,
// and a [Finding] for what will not heal:
//
//   - a component that refuses its command line, or that exits twice for another
//     reason of its own
//   - a kubelet that is stopped, keeps exiting or does not read the node's files,
//     or a runtime that stays down
//   - cgroup drivers that disagree, a pod that is defined twice, or an image
//     that the registry does not have
//
// It leaves alone a slow start, an image on its way, and a component that is
// killed or that exits because etcd or the API server is late. If the wait
// times out, [Examine] says what held it up.
//
// Call Watch just before writing the manifests and starting the kubelet: what
// failed before then may have been corrected, and does not count. The check may
// serve several waits, and is safe for concurrent use.
func Watch(node Node) wait.Condition {
	node = node.withDefaults()
	w := &watch{node: node, since: node.Now(), logRead: time.Now(), turn: make(chan struct{}, 1), exits: map[string]string{}}
	return w.check
}

type watch struct {
	node  Node
	since time.Time
	turn  chan struct{}

	looked time.Time
	rest   time.Duration
	// suspected holds when each finding of the last look was first seen.
	suspected map[string]time.Time
	// exits holds the pod UID of each container that has ended doubtfully, by ID.
	exits map[string]string
	// kubeletWords are the last words of the first kubelet that was seen gone.
	kubeletWords string
	// loggedImage is the pause image that the kubelet's log named at logRead.
	loggedImage string
	logRead     time.Time
}

// suspicion is a finding that counts once it has lasted.
type suspicion struct {
	Finding
	after time.Duration
}

func suspect(found Findings, after time.Duration) (all []suspicion) {
	for _, finding := range found {
		all = append(all, suspicion{finding, after})
	}
	return all
}

func (w *watch) check(ctx context.Context) error {
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return nil
	}
	if time.Since(w.looked) < w.rest {
		return nil
	}
	if time.Since(w.looked) > restartGrace {
		w.suspected = nil // between two waits, anything may have healed and failed again
	}
	start := time.Now()
	suspicions := w.suspicions(ctx)
	if ctx.Err() != nil {
		return nil // what was cut short is no evidence
	}
	now, before := time.Now(), w.suspected
	w.suspected = map[string]time.Time{}
	for _, s := range suspicions {
		key := string(s.Cause) + s.Subject
		first, seen := before[key]
		if !seen {
			first = now
		}
		if w.suspected[key] = first; now.Sub(first) >= s.after {
			w.looked, w.rest = now, 0 // the next call must not pass unlooked
			return s.Finding
		}
	}
	w.looked, w.rest = now, min(max(shortestRest, restPerLook*now.Sub(start)), longestRest)
	return nil
}

func (w *watch) suspicions(ctx context.Context) []suspicion {
	l, done := w.node.look(ctx)
	defer done()
	if down := l.runtimeFindings(); down != nil {
		return suspect(down, restartGrace)
	}
	ofSettings := suspect(l.driverFindings(), glitch)
	if unconfigured, works := l.unconfiguredFindings(ctx); !works {
		// It may be the kubelet from before the restart that gives it its flags.
		ofSettings = suspect(unconfigured, restartGrace)
	}
	all := slices.Concat(w.ofKubelet(ctx, l), ofSettings, suspect(l.manifestFindings(ctx), glitch))
	if time.Since(w.logRead) >= readLogEvery {
		w.loggedImage, w.logRead = l.sandboxImage(ctx), time.Now()
	}
	images := []string{cmp.Or(l.status.SandboxImage, w.loggedImage)}
	for _, c := range staticpod.Components() {
		if manifest, ok := l.manifests[c]; ok {
			all = append(all, w.ofComponent(ctx, l, c)...)
			images = append(images, mainContainer(manifest).Image)
		}
	}
	for _, image := range images {
		// The complaint may be from before the image was published, so the kubelet gets time to try again.
		if found := l.imageFindings(ctx, image); found != nil && refusedImage.MatchString(strings.Join(found[0].Evidence, " ")) {
			all = append(all, suspect(found, rescanGrace)...)
		}
	}
	return all
}

func (w *watch) ofKubelet(ctx context.Context, l *look) []suspicion {
	// A kubelet under another name, or outside this /proc, shows by answering.
	if l.running || !l.settings.Health.IsZero() && l.kubeletHealth(ctx) == nil {
		return nil
	}
	gone, words := l.kubeletGone(ctx)
	if words != "" {
		// The first words seen may be an earlier kubelet's. Each exit's carry its time.
		if w.kubeletWords = cmp.Or(w.kubeletWords, words); words != w.kubeletWords {
			return []suspicion{{gone, glitch}}
		}
	}
	return []suspicion{{gone, restartGrace}}
}

func (w *watch) ofComponent(ctx context.Context, l *look, c staticpod.Component) []suspicion {
	runs, pod := l.runsOf(l.manifests[c])
	run, exited := lastExit(runs)
	if !exited {
		return nil
	}
	finding, outlook := l.explainExit(ctx, c, run)
	fresh, latest := !run.Created.Before(w.since), run.ID == runs[len(runs)-1].ID
	// cri-dockerd does not give a run's command, so in an older pod it may be the old manifest's.
	mayBeOld := l.status.Name == dockerRuntime && pod.Created.Before(w.since)
	switch {
	case outlook == hopeless && fresh && !mayBeOld:
		return []suspicion{{finding, 0}}
	case outlook == hopeless && latest:
		// The kubelet may be backing off for minutes, or be about to take up a new image.
		return []suspicion{{finding, rescanGrace}}
	case outlook == doubtful && fresh:
		w.exits[run.ID] = pod.UID
		count := 0
		for _, uid := range w.exits {
			if uid == pod.UID {
				count++
			}
		}
		// The first exit of a new pod is easily missed between two looks.
		if latest && (count > 1 || run.Attempt > 0 && pod.Attempt == 0 && !pod.Created.Before(w.since) && run.Finished.Sub(pod.Created) < restartGrace) {
			return []suspicion{{finding, 0}}
		}
	}
	return nil
}
