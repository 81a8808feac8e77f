package balancer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/text"
	"github.com/kubeboot/kubeboot/store"
)

const (
	// MemoryDir is the kubelet's folder, which every reset empties.
	MemoryDir = "/var/lib/kubelet"
	// MemoryFile holds the addresses of the API servers.
	MemoryFile = "kubeboot-balancer.json"

	memoryFormat = 1
	// forgetAfter is long because the cluster lists only the servers that run
	// now, and after a power cut one of the others may be the first back.
	forgetAfter = 7 * 24 * time.Hour
	maxServers  = 32
)

var errNewerMemory = errors.New("it is left as it is")

type memory struct {
	Format  int          `json:"format"`
	Servers []remembered `json:"servers"`
}

type remembered struct {
	Address endpoint.Endpoint `json:"address"`
	// Unlisted is since when the cluster has not listed the server.
	Unlisted time.Time `json:"unlisted,omitzero"`
}

func loadMemory(ctx context.Context, s store.Store) ([]remembered, error) {
	data, err := s.Read(ctx, MemoryFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		data, err = text.Decode(data)
	}
	var stored memory
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	if stored.Format > memoryFormat {
		err = fmt.Errorf("it has format %d and this program knows %d, so %w", stored.Format, memoryFormat, errNewerMemory)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", store.Locate(s, MemoryFile), err)
	}
	return stored.Servers[:min(len(stored.Servers), maxServers)], nil
}

func saveMemory(ctx context.Context, s store.Store, known []remembered) error {
	data, err := json.MarshalIndent(memory{memoryFormat, known}, "", "  ")
	if err == nil {
		_, err = store.Put(ctx, s, MemoryFile, append(data, '\n'), store.Public)
	}
	return err
}

// merge puts the servers that are listed now before the others, and drops those
// that have long been unlisted, apart from keep.
func merge(known []remembered, current []endpoint.Endpoint, keep endpoint.Endpoint, now time.Time) (merged []remembered) {
	add := func(server remembered) {
		if len(merged) < maxServers && !slices.ContainsFunc(merged, func(r remembered) bool { return r.Address == server.Address }) {
			merged = append(merged, server)
		}
	}
	for _, address := range current {
		add(remembered{Address: address})
	}
	for _, server := range known {
		if server.Unlisted.IsZero() {
			server.Unlisted = now.UTC().Truncate(time.Second)
		}
		if server.Address == keep || now.Sub(server.Unlisted) < forgetAfter {
			add(server)
		}
	}
	return merged
}
