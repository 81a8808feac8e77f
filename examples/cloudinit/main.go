// Command cloudinit prints the cloud-init user data that boots a machine as a
// cluster's first control plane. It runs on any operating system, and uses no network.
//
//	go run ./examples/cloudinit --config kubeadm.yaml > user-data
//
// The data holds the cluster's CAs, the configuration and its patches. On its
// first boot the machine runs init, which makes the rest. So its image needs a
// container runtime, the kubelet and examples/installer. The CA's pin, which
// other nodes join with, goes to standard error.
//
// The output holds the CA keys: treat it as a secret. It fits in the 16 KB that
// EC2 takes, and is gzipped if it would not fit as text.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

func main() {
	config := flag.String("config", "", "a kubeadm configuration file")
	installer := flag.String("installer", "installer", "the program on the machine that runs init")
	limit := flag.Int("limit", 16000, "the most bytes of user data that the cloud takes")
	flag.Parse()
	if *config == "" || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	data, pin, err := render(context.Background(), *config, *installer, *limit)
	if err == nil {
		_, err = os.Stdout.Write(data)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
	fmt.Fprintln(os.Stderr, "nodes join with --discovery-token-ca-cert-hash", pin)
}

func render(ctx context.Context, configFile, installer string, limit int) (data []byte, pin pki.Pin, err error) {
	cfg, err := readConfig(configFile)
	if err != nil {
		return nil, pin, err
	}
	var node store.Memory
	if err := addConfig(ctx, &node, cfg); err != nil {
		return nil, pin, err
	}
	ca, err := addCAs(ctx, &node, cfg)
	if err != nil {
		return nil, pin, err
	}
	// cloud-init does not sync what it writes, and it shows a command's output on the console.
	data, err = userData(node.Files(), limit, []string{"sync"}, []string{installer, "init", "--config", configPath, "--skip-token-print"})
	return data, pki.PinOf(ca.Cert), err
}

func readConfig(file string) (*kubeadmconfig.Config, error) {
	in, err := os.Open(file) // it may be a pipe, such as /dev/stdin
	if err != nil {
		return nil, err
	}
	defer in.Close()
	data, err := io.ReadAll(io.LimitReader(in, 4<<20+1)) // a byte more than Parse takes
	if err != nil {
		return nil, err
	}
	cfg, err := kubeadmconfig.Parse(data)
	if err != nil {
		return nil, err
	}
	return cfg.ForInit()
}
