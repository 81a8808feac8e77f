package secretstore_test

import (
	"crypto"
	"crypto/rand"
	"io"
	"maps"
	mathrand "math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/internal/faultytest"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/secretstore"
	"github.com/kubeboot/kubeboot/store"
)

// jitter holds requests back at random, so that each seed interleaves the replicas anew.
func jitter(seed uint64) faultytest.Rule {
	var mu sync.Mutex
	random := mathrand.New(mathrand.NewPCG(seed, 7))
	return faultytest.Rule{Fault: func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		mu.Lock()
		delay := []time.Duration{0, 0, 0, 0, time.Millisecond, 2 * time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond}[random.IntN(8)]
		mu.Unlock()
		time.Sleep(delay)
		return next.RoundTrip(request)
	}}
}

func TestRacingReplicasEndWithOneCA(t *testing.T) {
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(20) {
				sp := newSpace(t)
				sp.faults.Add(jitter(seed))
				var (
					replicas sync.WaitGroup
					changes  [2]store.Changes
				)
				for i := range changes {
					// In every other race, the replicas read through caches that stay empty.
					s := sp.open(layout("blue"), []secretstore.Options{{}, snapshot{}.options()}[seed%2])
					replicas.Go(func() {
						var err error
						changes[i], err = quick.reconcile(t.Context(), s)
						assert.NoError(t, err, "seed %d", seed)
					})
				}
				replicas.Wait()
				made := map[string]int{}
				for _, change := range slices.Concat(changes[:]...).Changed() {
					require.Equal(t, store.Created, change.Action, "seed %d: %s", seed, change)
					made[change.Name]++
				}
				// Both may derive the same public key.
				made["sa.pub"] = 1
				require.Equal(t, slices.Repeat([]int{1}, 27), slices.Collect(maps.Values(made)), "seed %d: %v", seed, made)
				quick.requireWhole(t, sp.open(layout("blue")))
			}
		})
	}
}

// Each Secret in the cache is at any of the versions that it ever had, those of a deleted PKI among them.
func TestNoStaleCacheCausesAWrite(t *testing.T) {
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sp, history := newSpace(t), []snapshot{{}}
			sp.faults.Add(faultytest.Rule{Fault: faultytest.Before(func() { history = append(history, sp.snapshot()) })})
			quick.mustReconcile(t, sp.open(layout("blue")))
			sp.delete(layout("blue").Secrets()...)
			ofThisPKI := len(history) + 1
			quick.mustReconcile(t, sp.open(layout("blue")))
			sp.faults.Clear()
			final, random := sp.snapshot(), mathrand.New(mathrand.NewPCG(1, 7))
			for round := range 100 {
				versions, cache := history, snapshot{}
				if round%2 == 0 {
					versions = history[ofThisPKI:]
				}
				for _, name := range layout("blue").Secrets() {
					cache[name] = versions[random.IntN(len(versions))][name]
				}
				_, writes := sp.calls(func() {
					if _, err := quick.reconcile(t.Context(), sp.open(layout("blue"), cache.options())); round%2 == 0 {
						require.NoError(t, err, "round %d", round)
					}
				})
				require.Empty(t, writes, "round %d", round)
			}
			assert.Equal(t, final, sp.snapshot())
		})
	}
}

func TestAnIdleReconcileCallsNothingAndMakesNoKey(t *testing.T) {
	for name, layout := range layouts {
		sp := newSpace(t)
		calls, writes := sp.calls(func() { quick.mustReconcile(t, sp.open(layout("blue"))) })
		t.Logf("%s: a new tenant takes %d calls, %d of them writes", name, len(calls), len(writes))
		assert.LessOrEqual(t, len(writes), 27)

		calls, writes = sp.calls(func() { assert.Empty(t, quick.mustReconcile(t, sp.open(layout("blue"))).Changed()) })
		assert.Len(t, calls, len(layout("blue").Secrets()), "with no cache, each Secret is read once")
		assert.Empty(t, writes)

		cache := sp.snapshot()
		// No key is made without randomness, so the seeded stream must not move.
		next := func(do func()) string {
			cryptotest.SetGlobalRandom(t, 1)
			do()
			return rand.Text()
		}
		untouched := next(func() {})
		require.NotEqual(t, untouched, next(func() { must(pki.GenerateKey(pki.ECDSAP256)) }))
		calls, _ = sp.calls(func() {
			assert.Equal(t, untouched, next(func() { quick.mustReconcile(t, sp.open(layout("blue"), cache.options())) }))
		})
		assert.Empty(t, calls)
	}
}

func TestCertificatesRenewOnTime(t *testing.T) {
	sp, layout := newSpace(t), secretstore.ClusterAPI("blue")
	due := quick.mustReconcile(t, sp.open(layout)).Due()
	assert.WithinDuration(t, time.Now().Add(335*day), due, time.Hour)
	at := func(now time.Time) tenant {
		tn := quick
		tn.now = func() time.Time { return now }
		return tn
	}
	early := at(due.Add(-time.Second)).mustReconcile(t, sp.open(layout))
	assert.Empty(t, early.Changed())
	assert.Equal(t, due, early.Due())
	assert.NotEmpty(t, at(due).mustReconcile(t, store.NewOverlay(sp.open(layout))).Changed())

	before, late := sp.snapshot(), at(due.Add(time.Hour))
	renewed := late.mustReconcile(t, sp.open(layout, before.options()))
	assert.Len(t, renewed.Changed(), 7+5)
	assert.Equal(t, due.Add(time.Hour+335*day), renewed.Due())
	after := sp.snapshot()
	assert.Equal(t, before["blue-ca"], after["blue-ca"])
	assert.Equal(t, before["blue-certs"].Data["apiserver.key"], after["blue-certs"].Data["apiserver.key"])

	_, err := late.reconcile(t.Context(), sp.open(layout, before.options()))
	require.ErrorIs(t, err, secretstore.ErrConflict, "the cache has not seen the renewal")
	assert.Equal(t, after, sp.snapshot())
	late.requireWhole(t, sp.open(layout))
}

func TestLeavesThatEndWithTheirCAAreRenewedOnce(t *testing.T) {
	s := new(store.Memory)
	quick.mustReconcile(t, s)
	require.NotEmpty(t, quick.after(pki.DefaultCAValidity-2*day).mustReconcile(t, s).Changed())
	changes := quick.after(pki.DefaultCAValidity-day).mustReconcile(t, s)
	assert.Empty(t, changes.Changed())
	assert.WithinDuration(t, time.Now().Add(pki.DefaultCAValidity), changes.Due(), time.Hour)
}

// vault signs, and has no way to give up its key.
type vault struct {
	public crypto.PublicKey
	sign   func(io.Reader, []byte, crypto.SignerOpts) ([]byte, error)
}

func (v vault) Public() crypto.PublicKey { return v.public }

func (v vault) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	return v.sign(random, digest, opts)
}

func TestACAKeyNeverLeavesItsSigner(t *testing.T) {
	ctx, sp, layout := t.Context(), newSpace(t), secretstore.ClusterAPI("blue")
	layout.Types["blue-ca"] = corev1.SecretTypeTLS
	key, tn := must(pki.GenerateKey(pki.ECDSAP256)), quick
	tn.signer = vault{key.Public(), key.Sign}
	assert.Len(t, tn.mustReconcile(t, sp.open(layout)).Changed(), 26)
	assert.Len(t, tn.after(340*day).mustReconcile(t, sp.open(layout)).Changed(), 7+5)

	s := sp.open(layout)
	ca := must(must(pki.LoadCA(ctx, s, pki.ClusterCA)).WithSigner(tn.signer))
	force := pki.RenewOptions{Force: true, Now: tn.after(340 * day).now}
	assert.Equal(t, store.Updated, must(pki.Renew(ctx, s, ca, pki.APIServer, force)).Action)
	assert.Equal(t, store.Updated, must(kubeconfig.Renew(ctx, s, ca, kubeconfig.AdminFile, force)).Action)
	require.NoError(t, must(kubeconfig.Load(ctx, s, kubeconfig.AdminFile)).Check(ca, kubeconfig.Options{Now: force.Now}))
	assert.Empty(t, sp.get("blue-ca").Data[corev1.TLSPrivateKeyKey])

	// The signer may be far away: an idle reconcile does not sign.
	tn = tn.after(341 * day)
	tn.signer = vault{key.Public(), nil}
	cache := sp.snapshot()
	calls, _ := sp.calls(func() { tn.requireWhole(t, sp.open(layout)) })
	assert.Len(t, calls, len(cache))

	tn.signer = vault{must(pki.GenerateKey(pki.ECDSAP256)).Public(), nil}
	_, err := tn.reconcile(ctx, sp.open(layout))
	require.ErrorIs(t, err, pki.ErrKeyMismatch)
	assert.Equal(t, cache, sp.snapshot())
}
