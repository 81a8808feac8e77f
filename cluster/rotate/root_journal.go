package rotate

import (
	"context"
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/rotation"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

const journalFormat = 1

// journalPath is beside the other keys, wherever the node keeps those.
func journalPath(n *cluster.Node) string {
	return path.Join(n.Config.CertificatesDir(), pki.RotationFile)
}

// journal is what a node keeps between the runs of a rotation. The file exists
// only while there is something in it.
type journal struct {
	Format int `json:"format"`
	// Keys are both roots', in PEM, so that the certificate key is needed once
	// and its loss strands nobody.
	Keys [][]byte `json:"keys,omitempty"`
	// ServingKey is that of a kubelet's request which waits for approval.
	ServingKey []byte `json:"servingKey,omitempty"`
	// Writes belong together, as a certificate and its key do. They are noted in
	// one write before any is made, so that the next run can make the rest.
	Writes []journalWrite `json:"writes,omitempty"`
	// Restarts are what the writes call for. Owing them once would not do, for
	// another flow may pay the debt before the writes are made.
	Restarts []staticpod.Component `json:"restarts,omitempty"`
}

type journalWrite struct {
	File string      `json:"file"`
	Mode fs.FileMode `json:"mode"`
	Data []byte      `json:"data"`
}

func readJournal(ctx context.Context, n *cluster.Node) (j journal, _ error) {
	data, err := n.Host.Files.Read(ctx, journalPath(n))
	if errors.Is(err, fs.ErrNotExist) {
		return j, nil
	} else if err != nil {
		return j, err
	}
	switch err := json.Unmarshal(data, &j); {
	case j.Format > journalFormat:
		return j, fmt.Errorf("%s has format %d, and this program knows %d: finish with the release that wrote it", journalPath(n), j.Format, journalFormat)
	case err != nil || j.Format != journalFormat:
		return j, fmt.Errorf("%s is damaged: delete it, and run again with the certificate key", journalPath(n))
	}
	return j, nil
}

func editJournal(ctx context.Context, n *cluster.Node, edit func(*journal)) error {
	j, err := readJournal(ctx, n)
	if err != nil {
		return err
	}
	if edit(&j); len(j.Keys)+len(j.ServingKey)+len(j.Writes)+len(j.Restarts) == 0 {
		return n.Host.Files.Remove(ctx, journalPath(n))
	}
	j.Format = journalFormat
	data, err := json.Marshal(j)
	if err == nil {
		_, err = store.Put(ctx, n.Host.Files, journalPath(n), data, store.Private)
	}
	return err
}

func keepKeys(ctx context.Context, n *cluster.Node, keys ...crypto.Signer) error {
	encoded := make([][]byte, len(keys))
	for i, key := range keys {
		var err error
		if encoded[i], err = pki.EncodeKey(key); err != nil {
			return err
		}
	}
	return editJournal(ctx, n, func(j *journal) { j.Keys = encoded })
}

// keyOf returns an anchor's private key, or nil if the journal lacks it.
func (j journal) keyOf(anchor rotation.Anchor) crypto.Signer {
	for _, data := range j.Keys {
		if key, err := pki.ParseKey(data); err == nil && anchor.Owns(key) {
			return key
		}
	}
	return nil
}

// forgetKeys takes a rotation's keys off the node, and leaves those of a later one.
func forgetKeys(ctx context.Context, n *cluster.Node, s rotation.State) error {
	return editJournal(ctx, n, func(j *journal) {
		if s.Stage == rotation.Drop || j.keyOf(s.Leaving()) != nil {
			j.Keys, j.ServingKey = nil, nil
		}
	})
}

// commit makes all of the edits and owes the restarts, or leaves them for replay.
func commit(ctx context.Context, n *cluster.Node, edits []store.Edit, restarts []staticpod.Component) error {
	writes := make([]journalWrite, len(edits))
	for i, edit := range edits {
		writes[i] = journalWrite{path.Join("/", edit.Name), edit.Mode, edit.After}
	}
	if err := editJournal(ctx, n, func(j *journal) { j.Writes, j.Restarts = writes, restarts }); err != nil {
		return err
	}
	return replay(ctx, n)
}

func replay(ctx context.Context, n *cluster.Node) error {
	j, err := readJournal(ctx, n)
	if err != nil || len(j.Writes)+len(j.Restarts) == 0 {
		return err
	}
	if err := restart.Owe(ctx, n, j.Restarts...); err != nil {
		return err
	}
	// An interrupt must not leave a certificate without its key.
	ctx = context.WithoutCancel(ctx)
	for _, write := range j.Writes {
		change, err := store.Put(ctx, n.Host.Files, write.File, write.Data, write.Mode)
		if err != nil {
			return err
		}
		n.Report(change)
	}
	return editJournal(ctx, n, func(j *journal) { j.Writes, j.Restarts = nil, nil })
}
