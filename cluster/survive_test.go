package cluster_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/internal/faultytest"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/token"
)

// atEveryRequest has each request meet the faults, one for each attempt, and then pass.
func atEveryRequest(faults ...faultytest.Fault) faultytest.Rule {
	var mu sync.Mutex
	attempts := map[string]int{}
	return faultytest.Rule{Fault: func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		key := request.Method + objectOf(request)
		mu.Lock()
		attempt := attempts[key]
		attempts[key]++
		mu.Unlock()
		if attempt < len(faults) {
			return faults[attempt](request, next)
		}
		return next.RoundTrip(request)
	}}
}

// retryAtOnce answers with a Retry-After of zero, which keeps the test short.
func retryAtOnce(code int) faultytest.Fault {
	return func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := faultytest.Status(code, 0)(request, next)
		response.Header.Set("Retry-After", "0")
		return response, err
	}
}

// assertWhole checks that a cluster got each of its parts once.
func (w *world) assertWhole(t *testing.T, made *cluster.Result, members ...string) {
	t.Helper()
	for object, times := range w.creations() {
		assert.Equal(t, 1, times, object)
	}
	var ids []string
	for _, info := range must(token.List(t.Context(), w.admin)) {
		ids = append(ids, info.Token.ID())
	}
	assert.ElementsMatch(t, []string{made.Invitation.Token.ID(), certshare.OwnerID}, ids)
	assert.Equal(t, members, w.etcd.roster())
}

func TestFlowsFinishThroughAFaultAtEveryRequest(t *testing.T) {
	t.Parallel() // no other parallel test may borrow the real server
	for name, faults := range map[string][]faultytest.Fault{
		"overload": {retryAtOnce(429), retryAtOnce(500), faultytest.Status(429, 0), faultytest.Status(500, 0)},
		"outage":   {faultytest.Refuse(), faultytest.LoseReply()},
	} {
		t.Run(name, func(t *testing.T) {
			w := realWorld(t)
			w.faults.Add(atEveryRequest(faults...))
			first, made := w.started(t)
			for _, plan := range []cluster.Plan{w.node("second").joinControlPlane(made), w.node("worker").joinWorker(made)} {
				w.faults.Clear()
				w.faults.Add(atEveryRequest(faults...))
				run(t, plan)
			}
			w.faults.Clear()
			w.assertWhole(t, made, "first", "second")
			first.isDone(t, first.init(""))
		})
	}
}

func TestSharingTheCertificatesWaitsOutRetryAfter(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	w.faults.Add(faultytest.Rule{Method: "POST", Path: "/secrets", Times: 1, Fault: faultytest.Status(429, 1)})
	_, made := w.started(t)
	w.faults.Add(faultytest.Rule{Method: "GET", Path: "/secrets/kubeadm-certs", Times: 1, Fault: faultytest.Status(500, 1)})
	var joins sync.WaitGroup
	var errs [4]error
	for i := range errs {
		plan := w.node(fmt.Sprint("joiner-", i)).joinControlPlane(made)
		joins.Go(func() { _, errs[i] = try(t, plan) })
	}
	joins.Wait()
	require.NoError(t, errors.Join(errs[:]...))
	assert.Equal(t, 2, w.faults.Hits())
	assert.ElementsMatch(t, []string{"first", "joiner-0", "joiner-1", "joiner-2", "joiner-3"}, w.etcd.roster())
}

func TestInitOutlastsARefusedEndpointAndShowsSignsOfLife(t *testing.T) {
	t.Parallel()
	w := memoryWorld(t)
	w.down.Store(true)
	run(t, w.node("first").init("").OnEvent(func(event cluster.Event) {
		if event.Step == "wait-control-plane" && event.Kind == cluster.Progress && strings.Contains(event.Message, "connection refused") {
			w.down.Store(false)
		}
	}))
	assert.False(t, w.down.Load())
}

func TestARunCutShortAtAnyStepIsFinishedByTheNext(t *testing.T) {
	t.Parallel()
	for name, setUp := range flows {
		_, plan := setUp(t, memoryWorld(t))
		for _, line := range journal(t, plan) {
			var step string
			var kind cluster.EventKind
			must(fmt.Sscan(line, &step, &kind))
			if kind != cluster.Finished {
				continue
			}
			t.Run(name+" after "+step, func(t *testing.T) {
				t.Parallel()
				w := memoryWorld(t)
				n, plan := setUp(t, w)
				if err := cutShort(t, plan, step, kind); err != nil {
					require.ErrorIs(t, err, context.Canceled)
				}
				n.assertFinishes(t, name, plan)
			})
		}
	}
}

func TestARunKilledAtAnyWriteIsFinishedByTheNext(t *testing.T) {
	t.Parallel()
	for name, setUp := range flows {
		var total atomic.Int32
		n, plan := setUp(t, memoryWorld(t))
		n.beforeWrite = func() error { total.Add(1); return nil }
		run(t, plan)
		for allowed := range total.Load() {
			t.Run(fmt.Sprint(name, " after ", allowed), func(t *testing.T) {
				t.Parallel()
				n, plan := setUp(t, memoryWorld(t))
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				var writes atomic.Int32
				n.beforeWrite = func() error {
					if writes.Add(1) > allowed {
						cancel()
					}
					return ctx.Err()
				}
				if _, err := plan.Run(ctx); err != nil {
					require.ErrorIs(t, err, context.Canceled)
				}
				n.beforeWrite = nil
				n.assertFinishes(t, name, plan)
			})
		}
	}
}

func TestAFullDiskIsNamedAndTheNextRunFinishes(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"init", "join as a worker", "join as a control plane"} {
		n, plan := flows[name](t, memoryWorld(t))
		var writes atomic.Int32
		n.beforeWrite = func() error {
			if writes.Add(1) > 3 {
				return syscall.ENOSPC
			}
			return nil
		}
		_, err := try(t, plan)
		require.ErrorIs(t, err, syscall.ENOSPC, name)
		n.beforeWrite = nil
		n.assertFinishes(t, name, plan)
	}
}

func (n *node) assertFinishes(t *testing.T, flow string, plan cluster.Plan) {
	t.Helper()
	before := n.disk()
	result := run(t, plan)
	if flow == "reset" {
		assert.Empty(t, n.fileNames())
		assert.Equal(t, []string{"first"}, n.w.etcd.roster())
		return
	}
	for _, change := range differences(before, n.disk()) {
		assert.NotRegexp(t, `\.(crt|key|pub) (updated|deleted)`, change)
	}
	n.isDone(t, plan)
	switch flow {
	case "init":
		n.w.assertWhole(t, result, "first")
		var earlier struct {
			Tokens         []string `json:"tokens"`
			CertificateKey string   `json:"certificateKey"`
		}
		if record, kept := before[recordPath]; kept {
			require.NoError(t, json.Unmarshal([]byte(record), &earlier))
		}
		assert.Subset(t, []string{result.Invitation.Token.Reveal()}, earlier.Tokens)
		assert.Contains(t, []string{"", result.CertificateKey.Reveal()}, earlier.CertificateKey)
	case "join as a control plane":
		assert.Equal(t, []string{"first", "second"}, n.w.etcd.roster())
	default:
		assert.False(t, n.has(kubelet.BootstrapKubeconfigPath))
	}
}

func TestACancelledRunReturnsAndLeavesNoGoroutine(t *testing.T) {
	for flow, hangsAt := range map[string]string{"init": "/secrets", "join as a worker": "cluster-info", "join as a control plane": "/pods"} {
		t.Run(flow, func(t *testing.T) {
			w := realWorld(t)
			n, plan := flows[flow](t, w)
			must(w.admin.Discovery().ServerVersion()) // the fixture's own connection is no leak
			known := goleak.IgnoreCurrent()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			w.faults.Add(faultytest.Rule{Path: hangsAt, Fault: func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
				cancel()
				return faultytest.Hang()(request, next)
			}})
			_, err := plan.Run(ctx)
			require.ErrorIs(t, err, context.Canceled)
			goleak.VerifyNone(t, known)
			w.faults.Clear()
			n.assertFinishes(t, flow, plan)
		})
	}
}
