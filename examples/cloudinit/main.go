// Command cloudinit prints the cloud-init user data that boots a machine as a
// cluster's first control plane. It renders every file in memory, so it runs on
// any operating system and touches neither the disk nor the network.
//
//	go run ./examples/cloudinit --config kubeadm.yaml > user-data
//
// The configuration must give the node's name, its advertise address and the
// Kubernetes version. The machine's image must hold a container runtime and the
// kubelet. The output holds the cluster's CA keys: treat it as a secret.
package main

import (
	"context"
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/store"
)

type userData struct {
	WriteFiles []file     `json:"write_files"`
	RunCmd     [][]string `json:"runcmd"`
}

type file struct {
	Path        string `json:"path"`
	Permissions string `json:"permissions"`
	Encoding    string `json:"encoding"`
	Content     string `json:"content"`
}

func main() {
	config := flag.String("config", "", "a kubeadm configuration file")
	flag.Parse()
	if *config == "" || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(context.Background(), *config, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, configFile string, out io.Writer) error {
	in, err := os.Open(configFile) // it may be a pipe, such as /dev/stdin
	if err != nil {
		return err
	}
	defer in.Close()
	data, err := io.ReadAll(io.LimitReader(in, 4<<20+1)) // a byte more than Parse takes
	if err != nil {
		return err
	}
	cfg, err := kubeadmconfig.Parse(data)
	if err != nil {
		return err
	}
	if cfg.Cluster == nil || cfg.Cluster.KubernetesVersion == "" {
		return errors.New("set ClusterConfiguration.kubernetesVersion to the version of the machine's kubelet")
	}
	var opts cluster.RenderOptions
	if dir := cfg.PatchesDir(); dir != "" && cfg.Init != nil {
		opts.Source, cfg.Init.Patches.Directory = store.Dir(filepath.FromSlash(dir)), "."
	}
	var node store.Memory
	if _, err := cluster.RenderNode(ctx, cfg, &node, opts); err != nil {
		return err
	}

	boot := userData{RunCmd: [][]string{{"systemctl", "enable", "kubelet"}, {"systemctl", "restart", "kubelet"}}}
	for _, f := range node.Files() {
		boot.WriteFiles = append(boot.WriteFiles, file{"/" + f.Name, fmt.Sprintf("%#o", uint32(f.Mode)), "b64", base64.StdEncoding.EncodeToString(f.Data)})
	}
	text, err := yaml.Marshal(boot)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "#cloud-config\n%s", text)
	return err
}
