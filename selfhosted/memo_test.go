package selfhosted_test

import (
	"context"
	"crypto"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/secretstore"
	"github.com/kubeboot/kubeboot/selfhosted"
	"github.com/kubeboot/kubeboot/store"
)

func TestAMemoMissesNoChange(t *testing.T) {
	key, err := pki.GenerateKey(pki.ECDSAP256)
	require.NoError(t, err)
	for want, disturb := range map[string]func(store.Store, *selfhosted.CertificateOptions) error{
		"etcd/peer.crt created": func(s store.Store, _ *selfhosted.CertificateOptions) error {
			return s.Remove(t.Context(), "etcd/peer.crt")
		},
		"apiserver.crt updated: the file was unreadable": func(s store.Store, _ *selfhosted.CertificateOptions) error {
			return s.Write(t.Context(), "apiserver.crt", []byte("torn"), store.Public)
		},
		"name a.example.com was missing": func(_ store.Store, o *selfhosted.CertificateOptions) error {
			o.APIServerNames = []string{"a.example.com"}
			return nil
		},
		"admin.conf updated": func(_ store.Store, o *selfhosted.CertificateOptions) error {
			o.Now = in(250 * 24 * time.Hour)
			return nil
		},
		"was not valid until": func(_ store.Store, o *selfhosted.CertificateOptions) error {
			o.Now = in(-time.Hour)
			return nil
		},
		"ca.crt": func(_ store.Store, o *selfhosted.CertificateOptions) error {
			o.Signers = map[string]crypto.Signer{pki.ClusterCA: key}
			return nil
		},
		"signer": func(_ store.Store, o *selfhosted.CertificateOptions) error {
			o.Signers = map[string]crypto.Signer{pki.ClusterCA: nil}
			return nil
		},
	} {
		memo, opts := selfhosted.NewMemo(1), options()
		secrets := filled(t, nil, opts)
		plain, err := selfhosted.EnsureCredentials(t.Context(), secrets, opts)
		require.NoError(t, err)
		assert.WithinDuration(t, time.Now().Add(pki.DefaultValidity*2/3), plain.Due(), time.Hour)
		for range 2 {
			changes, err := memo.EnsureCredentials(t.Context(), secrets, opts)
			require.NoError(t, err)
			require.Equal(t, plain, changes)
		}
		require.NoError(t, disturb(secrets, &opts.Certificates))
		if changes, err := memo.EnsureCredentials(t.Context(), secrets, opts); err != nil {
			assert.ErrorContains(t, err, want)
		} else {
			assert.Contains(t, changes.Changed().String(), want)
		}
	}
}

type countingStore struct {
	store.Store
	reads atomic.Int64
}

func (s *countingStore) Read(ctx context.Context, name string) ([]byte, error) {
	if name == "sa.key" {
		s.reads.Add(1)
	}
	return s.Store.Read(ctx, name)
}

func TestAMemoSkipsTheChecksForAsManyAsItsSize(t *testing.T) {
	memo, opts := selfhosted.NewMemo(1), options()
	blue, green := filled(t, nil, opts), filled(t, nil, opts)
	checks := func(s store.Store) bool {
		counting := &countingStore{Store: s}
		_, err := memo.EnsureCredentials(t.Context(), counting, opts)
		require.NoError(t, err)
		return counting.reads.Load() > 1
	}
	assert.Equal(t, []bool{true, false, true, false, true}, []bool{checks(blue), checks(blue), checks(green), checks(green), checks(blue)})
}

func TestManyControlPlanesShareAMemoAndTheirOptions(t *testing.T) {
	memo, shared, client := selfhosted.NewMemo(4), options(), fake.NewClientset()
	shared.Certificates.APIServerNames = append(make([]string, 0, 8), "a.example.com")
	var all sync.WaitGroup
	for i := range 8 {
		all.Go(func() {
			opts := shared
			opts.Name = fmt.Sprint("tenant", i)
			for pass := range 3 {
				secrets, err := secretstore.New(client, opts.Namespace, secretstore.OneSecret(opts.Name), secretstore.Options{})
				if !assert.NoError(t, err) {
					return
				}
				changes, err := memo.EnsureCredentials(t.Context(), secrets, opts)
				assert.NoError(t, err)
				assert.Equal(t, pass == 0, len(changes.Changed()) > 0)
				progress, err := selfhosted.Ensure(t.Context(), client, secrets, opts)
				assert.NoError(t, err)
				assert.Equal(t, pass == 0, len(progress.Changes) > 0)
			}
		})
	}
	all.Wait()
}
