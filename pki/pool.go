package pki

import (
	"context"
	"crypto"
	"errors"
	"runtime"
	"sync"
	"time"
)

// KeyPool generates keys ahead of their use, on all cores. RSA keys are nearly
// all of the cost of a PKI, and none of them has to wait for a CA.
//
// A nil pool is an empty one. It is safe for concurrent use.
type KeyPool struct {
	mu      sync.Mutex
	pending map[KeyType]int // ordered, and not yet promised to a Take
	ready   map[KeyType]chan generated
	closed  chan struct{}
	close   sync.Once
	working int
	idle    chan struct{}
}

type generated struct {
	key crypto.Signer
	err error
}

// NewKeyPool starts generating one key for each argument, in order. Call
// [KeyPool.Close] when no more are needed.
func NewKeyPool(types ...KeyType) *KeyPool {
	p := &KeyPool{
		pending: map[KeyType]int{},
		ready:   map[KeyType]chan generated{},
		closed:  make(chan struct{}),
		idle:    make(chan struct{}),
		working: min(len(types), runtime.GOMAXPROCS(0)),
	}
	orders := make(chan KeyType, len(types))
	for _, t := range types {
		p.pending[t.orDefault()]++
		orders <- t.orDefault()
	}
	close(orders)
	for t, n := range p.pending {
		p.ready[t] = make(chan generated, n)
	}
	if p.working == 0 {
		close(p.idle)
	}
	for range p.working {
		go p.work(orders)
	}
	return p
}

func (p *KeyPool) work(orders <-chan KeyType) {
	for t := range orders {
		select {
		case <-p.closed:
			p.ready[t] <- generated{err: errors.New("the key pool was closed")}
		default:
			key, err := GenerateKey(t)
			p.ready[t] <- generated{key, err}
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.working--; p.working == 0 {
		close(p.idle)
	}
}

// Take returns a key that nobody else gets. If the pool has no more of that
// type, Take generates one.
func (p *KeyPool) Take(ctx context.Context, t KeyType) (crypto.Signer, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if t = t.orDefault(); !p.reserve(t) {
		single := NewKeyPool(t)
		defer single.Close()
		return single.Take(ctx, t)
	}
	select {
	case result := <-p.ready[t]:
		return result.key, result.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *KeyPool) reserve(t KeyType) bool {
	if p == nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pending[t] == 0 {
		return false
	}
	p.pending[t]--
	return true
}

// closeGrace covers an RSA-2048 key, and keeps a cancelled call under a second.
const closeGrace = 400 * time.Millisecond

// Close drops the keys that are not yet begun. The standard library cannot
// interrupt one that is: Close waits briefly for those, and a large RSA key
// that takes longer is finished in the background and thrown away.
func (p *KeyPool) Close() {
	if p == nil {
		return
	}
	p.close.Do(func() {
		p.mu.Lock()
		clear(p.pending)
		close(p.closed)
		p.mu.Unlock()
		select {
		case <-p.idle:
		case <-time.After(closeGrace):
		}
	})
}
