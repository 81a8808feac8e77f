package main

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"unicode/utf8"

	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/store"
)

type cloudConfig struct {
	WriteFiles []file     `json:"write_files"`
	RunCmd     [][]string `json:"runcmd"`
}

type file struct {
	Path        string `json:"path"`
	Permissions string `json:"permissions"`
	Encoding    string `json:"encoding,omitempty"`
	Content     string `json:"content"`
}

// userData has cloud-init write the files and then run the commands. It is
// text where that fits, because some clouds take nothing else.
func userData(files []store.File, limit int, commands ...[]string) ([]byte, error) {
	config := cloudConfig{RunCmd: commands}
	for _, f := range files {
		entry := file{Path: "/" + f.Name, Permissions: fmt.Sprintf("%#o", uint32(f.Mode)), Content: string(f.Data)}
		if !utf8.Valid(f.Data) { // a patch that was saved as UTF-16
			entry.Encoding, entry.Content = "b64", base64.StdEncoding.EncodeToString(f.Data)
		}
		config.WriteFiles = append(config.WriteFiles, entry)
	}
	text, err := yaml.Marshal(config)
	if text = append([]byte("#cloud-config\n"), text...); err != nil || len(text) <= limit {
		return text, err
	}
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, err = zipper.Write(text)
	if err := errors.Join(err, zipper.Close()); err != nil {
		return nil, err
	}
	if zipped.Len() > limit {
		return nil, fmt.Errorf("the user data is %d bytes gzipped, and the limit is %d: use smaller keys or fewer patches, or raise --limit if your cloud takes more", zipped.Len(), limit)
	}
	return zipped.Bytes(), nil
}
