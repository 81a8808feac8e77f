package rotation_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeboot/kubeboot/rotation"
)

// holding is what a node has on disk, or what its programs have read.
type holding struct {
	trusts       rotation.Bundle
	signer, leaf rotation.Anchor
}

type simNode struct {
	rotation.Node
	disk, running holding
	// seen is the state that a run in progress has read, and phase how far it is.
	seen  rotation.State
	phase int
}

type simPod struct {
	*corev1.Pod
	trusts rotation.Bundle
	token  rotation.Anchor
}

// world is a cluster in which one small thing happens at a time.
type world struct {
	*rand.Rand
	t     *testing.T
	state rotation.State
	nodes []*simNode
	pods  []simPod
	// upload is what a control plane joins with.
	upload holding
	now    time.Time
	log    []string
}

func (w *world) census() (census rotation.Census) {
	for _, n := range w.nodes {
		census.Nodes = append(census.Nodes, n.Node)
	}
	return census
}

func (w *world) controlPlane() *simNode {
	for {
		if n := w.nodes[w.IntN(len(w.nodes))]; n.ControlPlane {
			return n
		}
	}
}

func (w *world) join(controlPlane bool) {
	held := w.upload
	if !controlPlane {
		held = holding{trusts: w.state.Bundle(nil), signer: w.controlPlane().running.signer}
	}
	held.leaf = held.signer
	name := fmt.Sprint("node", len(w.log), "-", len(w.nodes))
	w.nodes = append(w.nodes, &simNode{Node: rotation.Node{Name: name, UID: types.UID(name), ControlPlane: controlPlane}, disk: held, running: held})
}

// work takes a node's run one phase further.
func (w *world) work(n *simNode) {
	switch s := n.seen; n.phase {
	case 0:
		n.seen, n.running = w.state, n.disk
	case 1:
		n.disk.trusts = s.Bundle(n.disk.trusts)
		issuer := s.Signer()
		if n.ControlPlane {
			n.disk.signer = issuer
		} else {
			issuer = w.controlPlane().running.signer
		}
		if s.Root == rotation.ServiceAccount || s.Stage != rotation.Trust && s.Stage != rotation.Sign && n.disk.leaf.Pin() == s.Leaving().Pin() {
			if issuer.Pin() != s.Signer().Pin() {
				n.phase = 0 // the answer is checked, and refused
				return
			}
			n.disk.leaf = issuer
		}
	case 2:
		n.running = n.disk
	case 3:
		if n.ControlPlane {
			w.state.Acknowledge(n.Name, rotation.Acknowledgement{UID: n.UID, Step: s.Step()})
		} else {
			n.Step = s.Step()
		}
	}
	n.phase = (n.phase + 1) % 4
}

func (w *world) startPod() simPod {
	return simPod{accountPod(w.now, 3607), w.controlPlane().running.trusts, w.controlPlane().running.signer}
}

// proceed is the cluster's part.
func (w *world) proceed() {
	census := w.census()
	if w.state.Observe(census); len(w.state.Waiting(census)) > 0 || !w.state.UnderWay() {
		require.Error(w.t, w.state.Advance(census))
		return
	}
	if w.state.AffectsPods() && w.state.Since.IsZero() {
		w.state.Since = w.now
	}
	if !slices.ContainsFunc(w.pods, func(p simPod) bool { return w.state.AwaitsPod(p.Pod, w.now) != "" }) {
		w.upload = w.controlPlane().disk
		require.NoError(w.t, w.state.Advance(census))
	}
}

func (w *world) happen(calm bool) {
	w.now = w.now.Add(time.Second)
	n, what := w.nodes[w.IntN(len(w.nodes))], ""
	switch roll := w.IntN(400); {
	case roll < 40:
		what = "proceed"
		w.proceed()
	case roll < 80:
		what = "restart a pod"
		w.pods[w.IntN(len(w.pods))] = w.startPod()
	case roll < 370 || calm:
		what = fmt.Sprint("work ", n.Name, " ", n.phase)
		w.work(n)
	case roll < 384:
		what, n.phase = "kill "+n.Name, 0
	case roll < 390:
		what = "annotate the Node of a control plane"
		w.controlPlane().Step = w.state.Step()
	case roll < 395 && len(w.nodes) < 7:
		what = "join"
		w.join(w.IntN(2) == 0 || !w.state.InvolvesWorkers())
	case roll < 399 && n != w.nodes[0]:
		what = "delete " + n.Name
		w.nodes = slices.DeleteFunc(w.nodes, func(other *simNode) bool { return other == n })
	case roll == 399:
		what = fmt.Sprint("abandon: ", w.state.Abandon())
	}
	w.log = append(w.log, what+" ("+w.state.String()+")")
}

func (w *world) check() {
	trusts := func(who string, bundle rotation.Bundle, whose string, presented rotation.Anchor) {
		if !bundle.Has(presented) {
			require.Failf(w.t, who+" refuses "+whose, "after %q", w.log[max(0, len(w.log)-60):])
		}
	}
	for _, a := range w.nodes {
		for _, b := range w.nodes {
			for _, bundle := range []rotation.Bundle{a.disk.trusts, a.running.trusts} {
				trusts(a.Name, bundle, b.Name, b.disk.leaf)
				trusts(a.Name, bundle, b.Name, b.running.leaf)
			}
		}
		for _, pod := range w.pods {
			if w.state.Root == rotation.ServiceAccount {
				trusts(a.Name, a.disk.trusts, "a pod", pod.token)
			} else if w.state.Root == rotation.ClusterCA && a.ControlPlane {
				trusts("a pod", pod.trusts, a.Name, a.disk.leaf)
			}
		}
	}
}

func TestEveryoneAlwaysTrustsWhatAnyonePresents(t *testing.T) {
	ends := map[string]int{}
	for _, root := range rotation.Roots() {
		first := begun(t, root, rotation.Trust)
		for seed := range uint64(150) {
			w := &world{Rand: rand.New(rand.NewPCG(seed, 6)), t: t, state: first, now: time.Unix(1e9, 0)}
			w.upload = holding{trusts: rotation.Bundle{first.Old}, signer: first.Old}
			for range 3 {
				w.join(true)
			}
			if first.InvolvesWorkers() {
				w.join(false)
				w.nodes[3].disk.trusts, w.nodes[3].running.trusts = w.upload.trusts, w.upload.trusts
			}
			w.pods = []simPod{w.startPod(), w.startPod()}
			for w.state.UnderWay() {
				require.Less(t, len(w.log), 20000, "seed %d: %s does not end", seed, w.state)
				w.happen(len(w.log) > 1500)
				w.check()
			}
			for _, n := range w.nodes {
				require.Equal(t, rotation.Bundle{w.state.Staying()}, n.running.trusts, "seed %d", seed)
			}
			data, err := json.Marshal(w.state)
			require.NoError(t, err)
			parsed, err := rotation.Parse(data)
			require.NoError(t, err)
			ends[parsed.String()]++
		}
	}
	require.Len(t, ends, 8, "each root is both replaced and kept: %v", ends)
}
