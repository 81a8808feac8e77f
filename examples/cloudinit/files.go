package main

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"

	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

const (
	configPath = "/etc/kubernetes/kubeadm.yaml"
	patchesDir = "/etc/kubernetes/patches"
)

// addConfig adds the configuration, and the patches that it names.
func addConfig(ctx context.Context, node store.Store, cfg *kubeadmconfig.Config) error {
	if dir := cfg.PatchesDir(); dir != "" {
		patches, err := staticpod.LoadPatches(ctx, store.Dir(filepath.FromSlash(dir)))
		if err != nil {
			return err
		}
		cfg.Init.Patches = nil
		for i, patch := range patches {
			// The number keeps the order in which they apply.
			name := fmt.Sprintf("%s/%s%04d+%s.yaml", patchesDir, patch.Target, i, patch.Type)
			if err := node.Write(ctx, name, patch.Data, store.Private); err != nil {
				return err
			}
			cfg.Init.Patches = &kubeadmconfig.Patches{Directory: patchesDir}
		}
	}
	data, err := cfg.Marshal()
	if err != nil {
		return err
	}
	return node.Write(ctx, configPath, data, store.Private)
}

// addCAs adds the CAs and the service-account key, and returns the cluster's CA.
func addCAs(ctx context.Context, node store.Store, cfg *kubeadmconfig.Config) (*pki.CA, error) {
	// The machine knows its own name and address. These stand in, so that mistakes are found before it boots.
	standIn := kubeadmconfig.Node{Name: "node", Address: netip.MustParseAddr("192.0.2.1")}
	if cfg.Network().Services.Primary().Addr().Is6() {
		standIn.Address = netip.MustParseAddr("2001:db8::1")
	}
	cfg = cfg.WithDefaults(standIn)
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	set, err := cfg.Certificates()
	if err != nil {
		return nil, err
	}
	set.Leaves = nil
	dir := store.Sub(node, cfg.CertificatesDir())
	if _, err := pki.Ensure(ctx, dir, set); err != nil {
		return nil, err
	}
	return pki.LoadCA(ctx, dir, pki.ClusterCA)
}
