package dryrun

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/kubeboot/kubeboot/store"
)

// Plan is what a dry run would have changed. Secrets are taken out as changes
// are added, so it is safe to print, log and marshal.
//
// The zero value is empty and ready to use. The methods are safe for concurrent
// use; read the fields once nothing is being added.
type Plan struct {
	Files   []FileChange   `json:"files,omitempty"`
	Objects []ObjectChange `json:"objects,omitempty"`
	// Actions are all other effects, in order, such as "restart kubelet".
	Actions []string `json:"actions,omitempty"`

	mu sync.Mutex
}

// FileChange is the net change to one file.
type FileChange struct {
	// Name is the file's name in its store, and Path is where the store keeps it.
	Name   string       `json:"name"`
	Path   string       `json:"path"`
	Action store.Action `json:"action"`
	// Mode is zero for a deleted file.
	Mode fs.FileMode `json:"mode,omitempty"`
	// Diff holds the hunks of a unified diff, with secrets hidden.
	Diff string `json:"diff"`
}

// ObjectChange is the net change to one API object.
type ObjectChange struct {
	APIVersion string       `json:"apiVersion"`
	Kind       string       `json:"kind"`
	Namespace  string       `json:"namespace,omitempty"`
	Name       string       `json:"name"`
	Action     store.Action `json:"action"`
	// Diff holds the hunks of a unified diff of its YAML, with secrets hidden.
	Diff string `json:"diff"`
}

// Change returns the change as an Ensure reports it.
func (c FileChange) Change() store.Change { return store.Change{Name: c.Name, Action: c.Action} }

// Change returns the change as an Ensure reports it.
func (c ObjectChange) Change() store.Change {
	return store.Change{Name: c.Kind + " " + path.Join(c.Namespace, c.Name), Action: c.Action}
}

// AddFiles adds the net edits of an overlay. Call it once, after the run.
func (p *Plan) AddFiles(ctx context.Context, files *store.Overlay) error {
	edits, err := files.Edits(ctx)
	if err != nil {
		return fmt.Errorf("list the changed files: %w", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, edit := range edits {
		hunks := diff(edit.Before, edit.After, func(r *redactor, content []byte) string { return r.file(edit.Name, content) })
		p.Files = append(p.Files, FileChange{edit.Name, files.Locate(edit.Name), edit.Action, edit.Mode, hunks})
	}
	return nil
}

// AddObjects adds the net changes of a cluster, sorted by kind, namespace and
// name. An object that was created and deleted again, or written back as it
// was, is no change. Call it once, after the run.
func (p *Plan) AddObjects(cluster *Cluster) {
	changes := cluster.server.changes()
	slices.SortFunc(changes, func(a, b ObjectChange) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.Objects = append(p.Objects, changes...)
}

// AddAction adds an effect that is neither a file nor an object, such as
// "restart kubelet". It formats as [fmt.Sprintf] does.
func (p *Plan) AddAction(format string, args ...any) {
	action := new(redactor).plain(fmt.Sprintf(format, args...))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.Actions = append(p.Actions, action)
}

// IsEmpty reports whether the run would change nothing.
func (p *Plan) IsEmpty() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.Files)+len(p.Objects)+len(p.Actions) == 0
}

// Changes lists the files and objects as Ensure functions report them, to
// compare with a real run.
func (p *Plan) Changes() store.Changes {
	p.mu.Lock()
	defer p.mu.Unlock()
	var changes store.Changes
	for _, file := range p.Files {
		changes = append(changes, file.Change())
	}
	for _, object := range p.Objects {
		changes = append(changes, object.Change())
	}
	return changes
}

// Summary returns one line for each change.
func (p *Plan) Summary() string { return p.render(false) }

// String returns each line of [Plan.Summary] followed by its diff.
func (p *Plan) String() string { return p.render(true) }

// Format prints [Plan.String] for every verb.
func (p *Plan) Format(w fmt.State, _ rune) { _, _ = io.WriteString(w, p.String()) }

// LogValue logs [Plan.Summary].
func (p *Plan) LogValue() slog.Value { return slog.StringValue(p.Summary()) }

func (p *Plan) render(withDiffs bool) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var out strings.Builder
	entry := func(title, diff string) {
		out.WriteString(title + "\n")
		if withDiffs {
			for line := range strings.Lines(diff) {
				out.WriteString("    " + line)
			}
		}
	}
	for _, file := range p.Files {
		title := verb(file.Action) + " file " + file.Path
		if file.Mode != 0 {
			title += fmt.Sprintf(" (%#o)", uint32(file.Mode))
		}
		entry(title, file.Diff)
	}
	for _, object := range p.Objects {
		entry(verb(object.Action)+" "+object.Change().Name, object.Diff)
	}
	for _, action := range p.Actions {
		entry(action, "")
	}
	return cmp.Or(strings.TrimSuffix(out.String(), "\n"), "no changes")
}

// verb turns "created" into "create": a plan tells of what has not happened.
func verb(action store.Action) string { return strings.TrimSuffix(string(action), "d") }
