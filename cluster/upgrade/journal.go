package upgrade

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

const (
	// journalFile is in the kubelet's folder, which every reset empties.
	journalFile   = kubelet.Dir + "/kubeboot-upgrade.json"
	journalFormat = 1
)

// journal is what upgrades remember on a node. Its keys are the components and the kubelet.
type journal struct {
	Format  int                             `json:"format"`
	Origins map[staticpod.Component]origin  `json:"origins,omitempty"`
	Pending map[staticpod.Component]pending `json:"pending,omitempty"`
	// Backups are the folders that are kept, oldest first.
	Backups []string `json:"backups,omitempty"`
	// Open is the upgrade that the last of them belongs to, until it has ended.
	Open *attempt `json:"open,omitempty"`
}

type attempt struct {
	Target release.Version `json:"target"`
	Began  time.Time       `json:"began"`
}

// resumeWithin is how long a snapshot stands for the data before an upgrade.
const resumeWithin = 24 * time.Hour

// resumes reports whether the run carries on an upgrade, and not one that was given up.
func (u *run) resumes() bool {
	open := u.journal.Open
	return open != nil && open.Target == u.version && time.Since(open.Began) < resumeWithin
}

// origin is what a program's file was last made from. All in which the file
// differs from it is an edit on the node.
type origin struct {
	// Pod or Config is what the configuration and the patches gave.
	Pod     *corev1.Pod       `json:"pod,omitempty"`
	Config  []byte            `json:"config,omitempty"`
	Patches []rememberedPatch `json:"patches,omitempty"`
	// Image is the manifest's. With another, someone else has upgraded the component since.
	Image string `json:"image,omitempty"`
}

type rememberedPatch struct {
	Target staticpod.Target    `json:"target"`
	Type   staticpod.PatchType `json:"type,omitempty"`
	Data   []byte              `json:"data"`
	Source string              `json:"source,omitempty"`
}

// pending is a program that is being given a new file, and has yet to come up with it.
type pending struct {
	Working []byte `json:"working"`
	Wanted  []byte `json:"wanted"`
	Origin  origin `json:"origin"`
}

func readJournal(ctx context.Context, files store.Store) (*journal, error) {
	j := &journal{Format: journalFormat}
	data, err := files.Read(ctx, journalFile)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	default:
		if err := decodeStored(data, j, &j.Format, journalFormat); err != nil {
			return nil, fmt.Errorf("%w: %s %w", cluster.ErrUnreadableRecord, journalFile, err)
		}
	}
	if j.Origins == nil {
		j.Origins = map[staticpod.Component]origin{}
	}
	if j.Pending == nil {
		j.Pending = map[staticpod.Component]pending{}
	}
	return j, nil
}

// decodeStored reads JSON into a value whose format field must come out as known.
func decodeStored(data []byte, into any, format *int, known int) error {
	*format = 0
	switch err := json.Unmarshal(data, into); {
	case *format > known:
		return fmt.Errorf("has format %d, and this program knows %d; use a newer one", *format, known)
	case err != nil || *format != known:
		return errors.New("is damaged; delete it, and the node is judged by its other files")
	}
	return nil
}

// save has the journal on disk before it returns. A dry run does not list it.
func (j *journal) save(ctx context.Context, n *cluster.Node) error {
	data, err := json.Marshal(j)
	if err != nil {
		return err
	}
	return n.Do(ctx, "", func(ctx context.Context) error {
		_, err := store.Put(ctx, n.Host.Files, journalFile, append(data, '\n'), store.Private)
		return err
	})
}

// patchesFor returns those for a target that were given now or, with no folder
// given, last time.
func (u *run) patchesFor(target staticpod.Target, last origin) (patches []staticpod.Patch) {
	if !u.patchesGiven() {
		for _, patch := range last.Patches {
			patches = append(patches, staticpod.Patch(patch))
		}
	}
	for _, patch := range u.patches {
		if patch.Target == target {
			patches = append(patches, patch)
		}
	}
	return patches
}

func remembered(patches []staticpod.Patch) (kept []rememberedPatch) {
	for _, patch := range patches {
		kept = append(kept, rememberedPatch(patch))
	}
	return kept
}
