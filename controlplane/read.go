package controlplane

import (
	"cmp"
	"context"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

const signingKeyFlag = "service-account-signing-key-file"

// KeyPin identifies a service-account key, as a pin does a CA's.
func KeyPin(key crypto.PublicKey) (pki.Pin, error) {
	der, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return pki.Pin{}, err
	}
	return pki.ParsePin(fmt.Sprintf("sha256:%x", sha256.Sum256(der)))
}

// Read returns all settings of a node's API server, from its manifest and the
// files that this names. root is the node's root folder.
func Read(ctx context.Context, root store.Store, name string) (Settings, error) {
	pod, err := staticpod.Read(ctx, store.Sub(root, staticpod.DefaultManifestsDir), staticpod.APIServer)
	if err != nil {
		return Settings{}, fmt.Errorf("read the API server's manifest, which only a control plane has: %w", err)
	}
	return readPod(ctx, root, name, pod)
}

func readPod(ctx context.Context, root store.Store, name string, pod *corev1.Pod) (Settings, error) {
	args := staticpod.ArgsOf(pod)
	s, err := FromArgs(name, args)
	each := func(flag string, files []string, use func(data []byte) error) {
		for _, file := range files {
			data, problem := readInPod(ctx, root, pod, file)
			if problem == nil {
				problem = use(data)
			}
			if problem != nil {
				err = errors.Join(err, fmt.Errorf("--%s=%s: %w", flag, file, problem))
			}
		}
	}
	last := func(flag string, use func(data []byte) error) {
		if file, _ := args.Get(flag); file != "" {
			each(flag, []string{file}, use)
		}
	}
	pins := func(into *[]pki.Pin) func([]byte) error {
		return func(data []byte) error {
			certs, err := pki.ParseCertificates(data)
			*into = pki.PinsOf(certs...)
			return err
		}
	}
	last("client-ca-file", pins(&s.CA))
	last("requestheader-client-ca-file", pins(&s.FrontProxyCA))
	last("etcd-cafile", pins(&s.EtcdCA))
	last(encryptionFlag, func(data []byte) (err error) {
		s.Encryption, err = ParseEncryption(data)
		return err
	})
	last(signingKeyFlag, func(data []byte) error {
		key, err := pki.ParseKey(data)
		if err == nil {
			s.SigningKey, err = KeyPin(key.Public())
		}
		return err
	})
	each("service-account-key-file", args.All("service-account-key-file"), func(data []byte) error {
		keys, err := pki.ParsePublicKeys(data)
		// The API server also takes a private key here.
		if private, privateErr := pki.ParseKey(data); privateErr == nil {
			keys, err = append(keys, private.Public()), nil
		}
		for _, key := range keys {
			pin, pinErr := KeyPin(key)
			s.Keys, err = append(s.Keys, pin), errors.Join(err, pinErr)
		}
		return err
	})
	return s, err
}

func readInPod(ctx context.Context, root store.Store, pod *corev1.Pod, file string) ([]byte, error) {
	return root.Read(ctx, cmp.Or(staticpod.PathOnNode(pod, file), file))
}
