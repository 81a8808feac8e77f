package rotation

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/controlplane"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/paging"
	"github.com/kubeboot/kubeboot/kubelet"
)

// StepAnnotation holds, on a worker's Node, the last [State.Step] that it finished.
const StepAnnotation = "kubeboot.io/rotation-step"

// awaitedLimit keeps the record small in a cluster of thousands.
const awaitedLimit = 20

// Census is who takes part in a rotation, at one moment.
type Census struct {
	Nodes []Node
	// Servers are the hosts at which API servers or etcd members are known to be.
	// Each must be that of a control plane that has acknowledged, whether or not
	// it has a Node with the label.
	Servers []endpoint.Host
}

// Node is a member of a [Census].
type Node struct {
	Name string
	UID  types.UID
	// ControlPlane is the role label, which a kubelet can neither set nor remove.
	ControlPlane bool
	// Step and Down are the node's own word. Step counts only for a worker, and
	// Down only for the message.
	Step string
	Down bool
}

// NodeOf returns what a census needs of a Node.
func NodeOf(node *corev1.Node) Node {
	_, controlPlane := node.Labels[kubelet.ControlPlaneLabel]
	down := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	})
	return Node{Name: node.Name, UID: node.UID, ControlPlane: controlPlane, Step: node.Annotations[StepAnnotation], Down: down}
}

// TakeCensus lists a cluster's Nodes and its running API servers.
func TakeCensus(ctx context.Context, client kubernetes.Interface) (Census, error) {
	nodes, err := paging.Collect(ctx, client.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) (Node, bool) {
		return NodeOf(node), true
	})
	if err != nil {
		return Census{}, fmt.Errorf("list the nodes: %w", err)
	}
	servers, err := controlplane.Advertised(ctx, client)
	census := Census{Nodes: nodes}
	for _, server := range servers {
		census.Servers = append(census.Servers, server.Host())
	}
	return census, err
}

// Acknowledgement is how far one control plane has come.
type Acknowledgement struct {
	// UID is its Node's, so that another machine of the same name starts anew.
	UID types.UID `json:"uid,omitempty"`
	// Step is the last [State.Step] that it finished.
	Step string `json:"step,omitempty"`
	// Hosts are those of its API server and its etcd member.
	Hosts []endpoint.Host `json:"hosts,omitempty"`
}

// Obstacle is something that keeps a stage from ending.
type Obstacle struct {
	// Name is a node's name, a server's address, or reads like "Pod default/web-0".
	Name   string
	Reason string
	// Passing means that it is expected to go by itself, in a moment.
	Passing bool
}

// String reads like "node3: it has yet to finish the stage trust".
func (o Obstacle) String() string { return o.Name + ": " + o.Reason }

// InvolvesWorkers reports whether workers have a part. They hold only the cluster's CA.
func (s State) InvolvesWorkers() bool { return s.Root == ClusterCA }

// Waiting returns the nodes and servers that have not finished the stage. One
// that is down is waited for until its Node is deleted.
func (s State) Waiting(census Census) (waiting []Obstacle) {
	if !s.UnderWay() {
		return nil
	}
	step, reason, controlPlanesLeft := s.Step(), "it has yet to finish the stage "+string(s.Stage), false
	for _, node := range census.Nodes {
		ack, known := s.ControlPlanes[node.Name]
		known = known && ack.UID == node.UID
		if known || node.ControlPlane {
			if known && ack.Step == step {
				continue
			}
			controlPlanesLeft = true
		} else if !s.InvolvesWorkers() || node.Step == step {
			continue
		}
		obstacle := Obstacle{Name: node.Name, Reason: reason}
		if node.Down {
			obstacle.Reason += ", and is down: bring it back, or remove it from the cluster"
		}
		waiting = append(waiting, obstacle)
	}
	if controlPlanesLeft {
		return waiting // their servers would only be named a second time
	}
	var finished []endpoint.Host
	begun := false
	for _, ack := range s.ControlPlanes {
		if ack.Step == step {
			finished, begun = append(finished, ack.Hosts...), true
		}
	}
	for _, host := range census.Servers {
		if !slices.Contains(finished, host) {
			finished = append(finished, host)
			waiting = append(waiting, Obstacle{Name: host.String(), Reason: "the API server or etcd member there has yet to finish the stage " + string(s.Stage)})
		}
	}
	if !begun && len(waiting) == 0 {
		return []Obstacle{{Name: "a control plane", Reason: reason}}
	}
	return waiting
}

// Observe notes the control planes of a census, so that each stays one if it
// loses its label, and who is waited for.
func (s *State) Observe(census Census) {
	for _, node := range census.Nodes {
		if ack, known := s.ControlPlanes[node.Name]; node.ControlPlane && (!known || ack.UID != node.UID) {
			s.note(node.Name, Acknowledgement{UID: node.UID})
		}
	}
	s.Awaited = nil
	waiting := s.Waiting(census)
	for _, obstacle := range waiting[:min(len(waiting), awaitedLimit)] {
		s.Awaited = append(s.Awaited, obstacle.Name)
	}
}

func (s *State) note(name string, ack Acknowledgement) {
	if s.ControlPlanes == nil {
		s.ControlPlanes = map[string]Acknowledgement{}
	}
	s.ControlPlanes[name] = ack
}

// TakeTurn asks that a control plane alone may restart its etcd or API server,
// until it acknowledges. If it returns false, Restarting names the one that has
// the turn. A node that was killed keeps it, unless its Node is deleted.
func (s *State) TakeTurn(name string, census Census) bool {
	if !slices.ContainsFunc(census.Nodes, func(node Node) bool { return node.Name == s.Restarting }) {
		s.Restarting = name
	}
	return s.Restarting == name
}

// Acknowledge notes that a control plane has finished a step, and ends its turn.
// ack.Step is that of the state that it worked from, which may since have been
// abandoned.
func (s *State) Acknowledge(name string, ack Acknowledgement) {
	if s.Restarting == name {
		s.Restarting = ""
	}
	if ack.Step != s.Step() || !s.UnderWay() {
		return
	}
	// Until now, a control plane that joined late may have given pods the old root.
	if before := s.ControlPlanes[name]; before.Step != ack.Step || before.UID != ack.UID {
		s.Since = time.Time{}
	}
	s.note(name, ack)
}
