package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/store"
)

// recordFile is in the kubelet's folder because every reset empties that,
// kubeadm's too, so a record never outlives the node that it describes.
const recordFile = kubelet.Dir + "/kubeboot.json"

const recordFormat = 1

// record is what a flow cannot read back from the node after it was cut short.
type record struct {
	Format int `json:"format"`
	// Flow is the one that began the record, and empty if there is none.
	Flow      string `json:"flow"`
	Finished  bool   `json:"finished,omitempty"`
	Resetting bool   `json:"resetting,omitempty"`
	// Piecemeal says that steps were run by themselves, so not being finished
	// does not mean that the cluster is not in use.
	Piecemeal bool `json:"piecemeal,omitempty"`
	// Settings are digests, by name, of what the kubelet was last started with.
	Settings map[string]string `json:"settings,omitempty"`

	// MadeEtcdData is etcd's data directory, if it held no data before init.
	MadeEtcdData string `json:"madeEtcdData,omitempty"`
	// ConfigNotUploaded says that init finished without that step.
	ConfigNotUploaded bool `json:"configNotUploaded,omitempty"`
	// Tokens and CertificateKey are those that init gave the cluster.
	Tokens         []string `json:"tokens,omitempty"`
	CertificateKey string   `json:"certificateKey,omitempty"`

	// HasSharedCertificates spares a second download, which may be too late.
	HasSharedCertificates bool `json:"hasSharedCertificates,omitempty"`
	// Etcd is set from before the node asks to be a member until its data is gone.
	Etcd *etcdRecord `json:"etcd,omitempty"`
}

type etcdRecord struct {
	// name is known only of a member that is read off a pod.
	name string

	PeerURL string `json:"peerURL"`
	// Endpoints reach the other members when this node's own is gone.
	Endpoints []string `json:"endpoints,omitempty"`
	PKIDir    string   `json:"pkiDir"`
	DataDir   string   `json:"dataDir"`
	WALDir    string   `json:"walDir,omitempty"`
	// Left says that the data is no longer any cluster's.
	Left bool `json:"left,omitempty"`
}

// ErrUnreadableRecord reports a node whose record of earlier runs is damaged,
// or was written by a newer release of this library.
var ErrUnreadableRecord = errors.New("the record of earlier runs cannot be read")

func (n *Node) loadRecord(ctx context.Context) error {
	data, err := n.Host.Files.Read(ctx, recordFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var stored record
	if json.Unmarshal(data, &stored) != nil {
		return fmt.Errorf("%w: %s is damaged; delete it, and the node is judged by its other files", ErrUnreadableRecord, recordFile)
	}
	if stored.Format != recordFormat {
		return fmt.Errorf("%w: %s has format %d, and this program knows %d; use a newer one",
			ErrUnreadableRecord, recordFile, stored.Format, recordFormat)
	}
	n.record = stored
	return nil
}

func (n *Node) recorded() record {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.record
}

// remember changes the record, and has it on disk before it returns.
func (n *Node) remember(ctx context.Context, edit func(*record)) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.record.Flow == "" {
		// What a node did before it had a record still counts.
		n.record = record{Format: recordFormat, Flow: n.plan.flow.name, Finished: n.finished}
	}
	n.record.Piecemeal = n.record.Piecemeal || n.plan.picked && n.plan.flow.name == initFlow
	edit(&n.record)
	data, err := json.MarshalIndent(n.record, "", "  ")
	if err != nil {
		return err
	}
	if err := n.Host.Disk.MakePrivateDir(ctx, kubelet.Dir); err != nil {
		return err
	}
	change, err := store.Put(ctx, n.Host.Files, recordFile, append(data, '\n'), store.Private)
	if n.recordChange.Action == "" && change.Action != store.Unchanged {
		n.recordChange = store.Change{Name: change.Name, Action: change.Action}
	}
	return err
}
