// Command pack does the parts of the lab's setup that need Go.
//
//	pack programs VERSION DIR     put a release's programs and its etcd in DIR
//	pack images RELEASE DEBIAN    write RELEASE/images.tar from RELEASE/bin and RELEASE/images.txt
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/release"
)

func main() {
	log.SetFlags(0)
	verbs := map[string]func(string, string) error{"programs": copyPrograms, "images": packImages}
	if len(os.Args) != 4 || verbs[os.Args[1]] == nil {
		log.Fatal("usage: pack programs VERSION DIR | pack images RELEASE DEBIAN")
	}
	if err := verbs[os.Args[1]](os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

// copyPrograms takes them from clustertest, so that the lab and the unit tests install each release once.
func copyPrograms(version, dir string) (err error) {
	opts := clustertest.ProgramOptions{
		Names:      []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubeadm", "kubectl", "kubelet"},
		OnProgress: func(message string) { fmt.Fprintln(os.Stderr, "lab:", message) },
	}
	if opts.Version, err = release.Parse(version); err != nil {
		return err
	}
	programs, err := clustertest.FindPrograms(context.Background(), opts)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, name := range opts.Names {
		data, err := os.ReadFile(programs.Path(name))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o755); err != nil {
			return err
		}
	}
	return nil
}
