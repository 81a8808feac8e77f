package staticpod

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/store"
)

// LoadPatches reads a folder of patches that are named as kubeadm wants them:
// TARGET[SUFFIX][+TYPE].yaml or .json, as in "etcd.yaml" or
// "kube-apiserver10+json.yaml". They come in the order of their names,
// subfolders included.
//
// Hidden files and other kinds of file, such as a README, are passed over. A
// YAML or JSON file with any other name is an error, since it was most likely
// meant to apply. So is a folder that does not exist.
func LoadPatches(ctx context.Context, dir store.Store) ([]Patch, error) {
	patches, err := loadPatches(ctx, dir, ".")
	if err != nil || len(patches) > 0 {
		return patches, err
	}
	// An absent folder lists as an empty one does, but only it reads as absent.
	if names, err := dir.List(ctx, "."); err != nil || len(names) > 0 {
		return nil, err
	}
	if _, err := dir.Read(ctx, "."); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the folder of patches %s: %w", store.Locate(dir, "."), fs.ErrNotExist)
	}
	return nil, ctx.Err()
}

func loadPatches(ctx context.Context, dir store.Store, folder string) ([]Patch, error) {
	names, err := dir.List(ctx, folder)
	if err != nil {
		return nil, fmt.Errorf("list patches: %w", err)
	}
	slices.SortFunc(names, func(a, b string) int { return strings.Compare(path.Clean(a), path.Clean(b)) })
	var patches []Patch
	for _, name := range names {
		switch file := path.Join(folder, name); {
		case strings.HasPrefix(name, "."):
		case strings.HasSuffix(name, "/"):
			below, err := loadPatches(ctx, dir, file)
			if err != nil {
				return nil, err
			}
			patches = append(patches, below...)
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(name))):
			patch, err := loadPatch(ctx, dir, file)
			if err != nil {
				return nil, err
			}
			patches = append(patches, patch)
		}
	}
	return patches, nil
}

func loadPatch(ctx context.Context, dir store.Store, file string) (Patch, error) {
	patch := Patch{Type: StrategicPatch, Source: store.Locate(dir, file)}
	extension := path.Ext(file)
	if extension != ".yaml" && extension != ".json" {
		return Patch{}, patch.fail("kubeadm would pass over a %s file; rename it to .yaml or .json", extension)
	}
	stem, patchType, typed := strings.Cut(strings.TrimSuffix(path.Base(file), extension), "+")
	if typed {
		patchType, _, _ = strings.Cut(patchType, ".")
		if patch.Type = PatchType(patchType); patchType == "" {
			return Patch{}, patch.fail(`"+" must be followed by strategic, merge or json`)
		}
	}
	i := slices.IndexFunc(targets(), func(t Target) bool { return strings.HasPrefix(stem, string(t)) })
	if i < 0 {
		return Patch{}, patch.fail("its name must start with one of %v; rename it, or move it out of the folder", targets())
	}
	patch.Target = targets()[i]
	var err error
	if patch.Data, err = dir.Read(ctx, file); err != nil {
		return Patch{}, fmt.Errorf("read patch: %w", err)
	}
	_, err = patch.steps()
	return patch, err
}
