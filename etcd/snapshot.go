package etcd

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/kubeboot/kubeboot/internal/retry"
)

// ErrBadSnapshot reports data that is not a whole snapshot.
var ErrBadSnapshot = errors.New("this is not a whole etcd snapshot")

// Snapshot describes a snapshot that was verified.
type Snapshot struct {
	// Size is its length in bytes.
	Size int64
	// Digest is the SHA-256 that it ends in, in hexadecimal.
	Digest string
}

// stallTimeout is how long a member may take over one part of a snapshot.
const stallTimeout = time.Minute

// Snapshot streams the database to w and verifies it on the way, in constant
// memory. It comes from the voting member that is furthest ahead, so it needs
// no quorum. After an error, discard what was written.
func (c *Client) Snapshot(ctx context.Context, w io.Writer) (Snapshot, error) {
	health, err := retry.Value(ctx, c.Health)
	if err != nil {
		return Snapshot{}, fmt.Errorf("take an etcd snapshot: %w", err)
	}
	sources := slices.DeleteFunc(health.Members, func(m MemberHealth) bool {
		return !m.Reachable || m.Learner || slices.Contains(m.Alarms, Corrupt)
	})
	if len(sources) == 0 {
		return Snapshot{}, fmt.Errorf("take an etcd snapshot: %w with data that can be trusted", ErrUnreachable)
	}
	source := slices.MaxFunc(sources, func(a, b MemberHealth) int { return cmp.Compare(a.AppliedIndex, b.AppliedIndex) })
	check := newVerifier()
	if err := c.stream(ctx, source, io.MultiWriter(check, w)); err != nil {
		return Snapshot{}, fmt.Errorf("take a snapshot of etcd member %s: %w", source.Member, err)
	}
	return check.result()
}

func (c *Client) stream(ctx context.Context, source MemberHealth, w io.Writer) error {
	conn, err := c.conn(source.at)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(stallTimeout, func() { cancel(fmt.Errorf("it has sent nothing for %s", stallTimeout)) })
	defer stalled.Stop()
	parts, err := pb.NewMaintenanceClient(conn).Snapshot(ctx, &pb.SnapshotRequest{})
	for err == nil {
		var part *pb.SnapshotResponse
		if part, err = parts.Recv(); err == nil {
			stalled.Stop()
			if _, err := w.Write(part.GetBlob()); err != nil {
				return err
			}
			stalled.Reset(stallTimeout)
		}
	}
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case ctx.Err() != nil:
		return retry.Ended(ctx)
	}
	// Part of it is written, so repeating this call is not for a retry loop to decide.
	return errors.New(classify(err).Error())
}

// VerifySnapshot reads a snapshot, whoever took it, to its end in constant
// memory. One that is truncated or altered gives [ErrBadSnapshot].
func VerifySnapshot(ctx context.Context, r io.Reader) (Snapshot, error) {
	check := newVerifier()
	for ctx.Err() == nil {
		if _, err := io.CopyN(check, r, 1<<20); errors.Is(err, io.EOF) {
			return check.result()
		} else if err != nil {
			return Snapshot{}, err
		}
	}
	return Snapshot{}, retry.Ended(ctx)
}

// A snapshot is a bbolt file, which is made of whole sectors and has a magic
// number after its first page header, and then the SHA-256 of that file.
const (
	sectorSize  = 512
	magicOffset = 16
	magicEnd    = magicOffset + 4
	boltMagic   = 0xED0CDAED
)

// verifier hashes all that is written to it but the last bytes.
type verifier struct {
	hash       hash.Hash
	size       int64
	head, tail []byte
}

func newVerifier() *verifier { return &verifier{hash: sha256.New()} }

func (v *verifier) Write(data []byte) (int, error) {
	v.size += int64(len(data))
	v.head = append(v.head, data[:min(len(data), magicEnd-len(v.head))]...)
	if len(v.head) == magicEnd {
		if magic := v.head[magicOffset:]; binary.LittleEndian.Uint32(magic) != boltMagic && binary.BigEndian.Uint32(magic) != boltMagic {
			return 0, fmt.Errorf("%w: it does not begin as a database does; if it is compressed, unpack it", ErrBadSnapshot)
		}
	}
	v.tail = append(v.tail, data...)
	settled := max(0, len(v.tail)-sha256.Size)
	v.hash.Write(v.tail[:settled])
	v.tail = append(v.tail[:0], v.tail[settled:]...)
	return len(data), nil
}

func (v *verifier) result() (Snapshot, error) {
	if v.size < sectorSize || v.size%sectorSize != sha256.Size {
		return Snapshot{}, fmt.Errorf("%w: its %d bytes end in no checksum, so it is truncated, or is a copy of a member's database", ErrBadSnapshot, v.size)
	}
	if !bytes.Equal(v.hash.Sum(nil), v.tail) {
		return Snapshot{}, fmt.Errorf("%w: its checksum does not match, so it is truncated or damaged", ErrBadSnapshot)
	}
	return Snapshot{Size: v.size, Digest: hex.EncodeToString(v.tail)}, nil
}
