package repair

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/store"
)

const (
	// etcdJournalFile is in the kubelet's folder, which every reset empties.
	etcdJournalFile   = kubelet.Dir + "/kubeboot-restore.json"
	etcdJournalFormat = 1
)

// etcdPhase is how far a restore has come.
type etcdPhase string

const (
	etcdBegun     etcdPhase = "begun"     // the old data is untouched
	etcdBuilt     etcdPhase = "built"     // the new data is whole
	etcdSwapped   etcdPhase = "swapped"   // the new data is in place
	etcdDone      etcdPhase = "done"      // the control plane has worked with it
	etcdAbandoned etcdPhase = "abandoned" // the old data is in use again
)

// etcdJournal is the node's last restore.
type etcdJournal struct {
	Format       int       `json:"format"`
	Phase        etcdPhase `json:"phase"`
	Source       string    `json:"source"`
	Began        time.Time `json:"began"`
	RevisionBump uint64    `json:"revisionBump"`
	HadData      bool      `json:"hadData,omitempty"`
	// Program is the tool that was seen to work.
	Program string `json:"program,omitempty"`
}

// aside names the folder, in the data directory, that keeps the old data.
func (j etcdJournal) aside() string { return "member.before-" + j.Began.Format("20060102T150405.000Z") }

func (r *etcdRestore) loadJournal(ctx context.Context) error {
	data, err := r.Host.Files.Read(ctx, etcdJournalFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && (json.Unmarshal(data, &r.journal) != nil || r.journal.Format != etcdJournalFormat) {
		return fmt.Errorf("%w: %s is damaged, or is a newer program's; delete it to begin the restore anew", cluster.ErrUnreadableRecord, etcdJournalFile)
	}
	return err
}

// reach has a phase on disk before it returns.
func (r *etcdRestore) reach(ctx context.Context, phase etcdPhase) error {
	r.journal.Format, r.journal.Phase = etcdJournalFormat, phase
	data, err := json.MarshalIndent(r.journal, "", "  ")
	if err != nil {
		return err
	}
	return r.Host.Files.Write(ctx, etcdJournalFile, append(data, '\n'), store.Private)
}
