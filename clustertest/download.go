package clustertest

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubeboot/kubeboot/internal/text"
)

const (
	// maxProgramSize is ten times that of the largest real program.
	maxProgramSize  = 1 << 30
	downloadTimeout = 30 * time.Minute
	replyTimeout    = time.Minute
	// connectTimeout is short, since a firewall may drop packets and the next source is waiting.
	connectTimeout = 10 * time.Second
)

var errLinuxOnly = errors.New("the servers are downloaded for Linux only")

func downloadKubernetes(ctx context.Context, base, version, bin string, programs []string) error {
	if runtime.GOOS != "linux" {
		return errLinuxOnly
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, name := range programs {
		url := strings.TrimSuffix(base, "/") + "/" + path.Join(version, "bin", "linux", runtime.GOARCH, name)
		group.Go(func() error { return download(ctx, url, url+".sha256", filepath.Join(bin, name)) })
	}
	return group.Wait()
}

func downloadEtcd(ctx context.Context, base, version, bin string) error {
	if runtime.GOOS != "linux" {
		return errLinuxOnly
	}
	folder := strings.TrimSuffix(base, "/") + "/" + version + "/"
	name := "etcd-" + version + "-linux-" + runtime.GOARCH
	archive := filepath.Join(bin, name+".tar.gz")
	defer os.Remove(archive)
	if err := download(ctx, folder+name+".tar.gz", folder+"SHA256SUMS", archive); err != nil {
		return err
	}
	if err := extract(archive, name+"/etcd", filepath.Join(bin, etcdProgram)); err != nil {
		return fmt.Errorf("unpack %s/etcd: %w", name, err)
	}
	return nil
}

// download saves url as file, and fails unless the list at sumsURL vouches for it.
func download(ctx context.Context, url, sumsURL, file string) error {
	var sums []byte
	if err := fetch(ctx, sumsURL, func(body io.Reader) (err error) {
		sums, err = text.ReadAll(body)
		return err
	}); err != nil {
		return err
	}
	want, ok := findSum(string(sums), path.Base(url))
	if !ok {
		return fmt.Errorf("%s holds no checksum for %s", sumsURL, path.Base(url))
	}
	hash := sha256.New()
	if err := fetch(ctx, url, func(body io.Reader) error { return saveProgram(file, io.TeeReader(body, hash)) }); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(got, want) {
		return fmt.Errorf("%s has checksum %s, but %s was published", url, got, want)
	}
	return nil
}

// findSum reads sha256sum's output, or a sum that stands alone.
func findSum(sums, name string) (string, bool) {
	for line := range strings.Lines(sums) {
		fields := strings.Fields(line)
		if len(fields) == 0 || len(fields[0]) != hex.EncodedLen(sha256.Size) {
			continue
		}
		if len(fields) == 1 || path.Base(strings.TrimPrefix(fields[1], "*")) == name {
			return fields[0], true
		}
	}
	return "", false
}

func fetch(ctx context.Context, url string, read func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	client := http.Client{Timeout: downloadTimeout, Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true,
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout: connectTimeout, ResponseHeaderTimeout: replyTimeout,
	}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("get %s: %s", url, response.Status)
	}
	if err := read(response.Body); err != nil {
		return fmt.Errorf("get %s: %w", url, err)
	}
	return nil
}

func extract(archive, member, file string) error {
	packed, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer packed.Close()
	unzipped, err := gzip.NewReader(packed)
	if err != nil {
		return err
	}
	for entries := tar.NewReader(unzipped); ; {
		switch header, err := entries.Next(); {
		case errors.Is(err, io.EOF):
			return errors.New("the archive does not hold it")
		case err != nil:
			return err
		case path.Clean(header.Name) == member:
			return saveProgram(file, entries)
		}
	}
}

func saveProgram(file string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	out, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	size, err := io.Copy(out, io.LimitReader(content, maxProgramSize+1))
	if size > maxProgramSize {
		err = errors.New("larger than the limit of 1 GiB")
	}
	return errors.Join(err, out.Sync(), out.Close())
}
