package main

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// packImages writes the archive that "docker save" would, with one layer an image.
func packImages(releaseDir, debian string) error {
	list, err := os.ReadFile(filepath.Join(releaseDir, "images.txt"))
	if err != nil {
		return err
	}
	out, err := os.Create(filepath.Join(releaseDir, "images.tar"))
	if err != nil {
		return err
	}
	defer out.Close()
	archive := tar.NewWriter(out)
	var manifest []map[string]any
	for i, image := range append(strings.Fields(string(list)), shellImage) {
		c, err := contentsOf(image, filepath.Join(releaseDir, "bin"), debian)
		if err != nil {
			return fmt.Errorf("%s: %w", image, err)
		}
		layer, err := c.layer()
		if err != nil {
			return fmt.Errorf("%s: %w", image, err)
		}
		config := map[string]any{
			"architecture": "amd64", "os": "linux",
			"config": map[string]any{"Entrypoint": []string{c.entrypoint}, "Env": []string{"PATH=/usr/local/bin:/usr/sbin"}},
			"rootfs": map[string]any{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
		}
		layerFile, configFile := fmt.Sprint(i, ".tar"), fmt.Sprint(i, ".json")
		if err := errors.Join(add(archive, layerFile, layer), addJSON(archive, configFile, config)); err != nil {
			return err
		}
		manifest = append(manifest, map[string]any{"Config": configFile, "RepoTags": []string{image}, "Layers": []string{layerFile}})
	}
	return errors.Join(addJSON(archive, "manifest.json", manifest), archive.Close(), out.Close())
}

func (c contents) layer() ([]byte, error) {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for _, name := range slices.Sorted(maps.Keys(c.files)) {
		data, err := os.ReadFile(c.files[name])
		if err != nil {
			return nil, err
		}
		if err := add(archive, strings.TrimPrefix(name, "/"), data); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return buffer.Bytes(), err
}

func add(archive *tar.Writer, name string, data []byte) error {
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(data)), Mode: 0o755}); err != nil {
		return err
	}
	_, err := archive.Write(data)
	return err
}

func addJSON(archive *tar.Writer, name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return add(archive, name, data)
}
