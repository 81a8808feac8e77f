package etcd_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/grpc"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/store"
)

func TestHealthReportsTheLeaderAndItsAlarms(t *testing.T) {
	t.Parallel()
	for version, want := range map[string]string{etcd35: `^3\.5\.`, etcd36: `^3\.6\.`} {
		c := newCluster(t, version)
		client := c.connect(etcd.Options{})
		member := stateOf(awaitHealth(t, client, allWell), c.first)
		assert.True(t, member.Reachable && member.Leader)
		assert.Regexp(t, want, member.Version)
		assert.Positive(t, member.DBSize)

		conn, err := grpc.NewClient(endpoint.MustParse(c.first.clientURL).String(), grpc.WithTransportCredentials(c.credentials()), grpc.WithNoProxy())
		require.NoError(t, err)
		_, err = pb.NewMaintenanceClient(conn).Alarm(t.Context(),
			&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: member.ID, Alarm: pb.AlarmType_NOSPACE})
		require.NoError(t, errors.Join(err, conn.Close()))
		health := awaitHealth(t, client, func(h etcd.Health) bool { return h.Quorum && stateOf(h, c.first).Reachable })
		assert.Equal(t, []etcd.Alarm{etcd.NoSpace}, stateOf(health, c.first).Alarms)
		assert.ErrorContains(t, health.Err(), "NOSPACE")
	}
}

func TestConnecting(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcd36)
	members := func(files store.Store, opts etcd.Options) error {
		opts.Endpoints = []string{c.first.clientURL}
		client, err := etcd.Connect(t.Context(), files, opts)
		if err != nil {
			return err
		}
		_, err = client.Members(t.Context())
		return errors.Join(err, client.Close())
	}

	t.Run("credentials saved on Windows under other names", func(t *testing.T) {
		files := store.Dir(t.TempDir())
		for from, to := range map[string]string{"etcd/ca.crt": "a", "apiserver-etcd-client.crt": "b", "apiserver-etcd-client.key": "c"} {
			data, err := c.pki.Read(t.Context(), from)
			require.NoError(t, err)
			data, err = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n")))
			require.NoError(t, err)
			require.NoError(t, files.Write(t.Context(), to, data, store.Private))
		}
		require.NoError(t, members(files, etcd.Options{CAFile: "a", CertFile: "b", KeyFile: "c"}))
	})
	t.Run("a wrong CA or client certificate is final", func(t *testing.T) {
		for _, opts := range []etcd.Options{{CAFile: "ca.crt"}, {CertFile: "front-proxy-client.crt", KeyFile: "front-proxy-client.key"}} {
			err := members(c.pki, opts)
			require.ErrorIs(t, err, etcd.ErrUntrusted)
			require.NotErrorIs(t, err, context.DeadlineExceeded)
		}
	})
	t.Run("a missing or wrong file is named", func(t *testing.T) {
		require.ErrorIs(t, members(store.Dir(t.TempDir()), etcd.Options{}), fs.ErrNotExist)
		require.ErrorContains(t, members(c.pki, etcd.Options{CAFile: "sa.pub"}), "sa.pub")
		require.ErrorContains(t, members(c.pki, etcd.Options{KeyFile: "sa.key"}), "sa.key")
		require.ErrorIs(t, members(nil, etcd.Options{}), endpoint.ErrInvalid)
	})
	t.Run("a silent endpoint does not stand in the way", func(t *testing.T) {
		const silent = "localhost:1"
		client := c.connect(etcd.Options{Endpoints: []string{silent, c.first.clientURL},
			Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
				if address == silent {
					<-ctx.Done()
					return nil, ctx.Err()
				}
				return new(net.Dialer).DialContext(ctx, network, address)
			}})
		awaitHealth(t, client, allWell)
	})
	t.Run("another cluster at a known address is not taken for this one", func(t *testing.T) {
		client := c.connect(etcd.Options{})
		roles(t, client)
		c.first.process.Stop()
		other := c.newNode()
		other.clientURL = c.first.clientURL
		require.NoError(t, c.start(other, nil))
		_, err := client.Health(t.Context())
		require.ErrorContains(t, err, "it belongs to etcd cluster")
	})
}

func offline(t testing.TB, files store.Store, endpoints ...string) (*etcd.Client, error) {
	return etcd.Connect(t.Context(), files, etcd.Options{Endpoints: endpoints,
		Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("the tunnel is shut") }})
}

func TestAClusterThatDoesNotAnswerIsNamedWithTheReason(t *testing.T) {
	client, err := offline(t, newPKI(t))
	require.NoError(t, err)
	_, err = client.Health(t.Context())
	require.ErrorIs(t, err, etcd.ErrUnreachable)
	require.Regexp(t, `https://127.0.0.1:2379: .*the tunnel is shut`, err.Error())

	require.NoError(t, errors.Join(client.Close(), client.Close()))
	_, err = client.Members(t.Context())
	require.ErrorIs(t, err, etcd.ErrClosed)
}

func TestMalformedNamesAndURLsAreRefused(t *testing.T) {
	files := newPKI(t)
	client, err := offline(t, files)
	require.NoError(t, err)
	defer client.Close()
	for _, url := range []string{"", "unix://a", "https://a/b", "https://a,https://b", "https://::1:2380", "https://me:hunter2@a"} {
		_, _, addErr := client.AddLearner(t.Context(), "a", url)
		_, promoteErr := client.Promote(t.Context(), url)
		_, removeErr := client.Remove(t.Context(), url)
		_, connectErr := offline(t, files, url)
		for _, err := range []error{addErr, promoteErr, removeErr, connectErr} {
			require.ErrorIs(t, err, endpoint.ErrInvalid, url)
			require.NotContains(t, err.Error(), "hunter2")
		}
	}
	for _, name := range []string{"", "a b", "a,b", "a=b", "a\n"} {
		_, _, err := client.AddLearner(t.Context(), name, "https://localhost:2380")
		require.ErrorContains(t, err, "must be one word")
	}
	_, err = offline(t, files, "http://localhost:2379")
	require.ErrorIs(t, err, endpoint.ErrInvalid, "credentials rule out plain HTTP")
}

func TestPeerURLsCompareByAddress(t *testing.T) {
	member := etcd.Member{PeerURLs: []string{"unix://a:1", "https://[2001:db8:0:1:0e5f::1]:2380"}}
	assert.True(t, member.HasPeerURL("https://[2001:db8:0:1:e5f::1]:2380"))
	assert.False(t, member.HasPeerURL("https://[2001:db8:0:1:e5f::1]:2381"))
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		addr := netip.MustParseAddr(fmt.Sprintf("2001:db8:%x::%x", random.IntN(3), random.IntN(1<<16)))
		member.PeerURLs = []string{"https://[" + addr.StringExpanded() + "]:2380"}
		require.True(t, member.HasPeerURL(etcd.PeerURL(addr)))
		require.False(t, member.HasPeerURL(etcd.PeerURL(addr.Next())))
	}
}

func FuzzHasPeerURL(f *testing.F) {
	f.Add("https://[::1]:2380/", " HTTP://[0::1]")
	f.Fuzz(func(t *testing.T, a, b string) {
		require.Equal(t, etcd.Member{PeerURLs: []string{a}}.HasPeerURL(b), etcd.Member{PeerURLs: []string{b}}.HasPeerURL(a))
	})
}

func BenchmarkJoin(b *testing.B) {
	for range b.N {
		b.StopTimer()
		c := newCluster(b, etcd36)
		client, n := c.connect(etcd.Options{}), c.newNode()
		b.StartTimer()
		require.NoError(b, c.join(client, n))
		b.StopTimer()
		n.process.Stop()
		c.first.process.Stop()
	}
}

func TestCheckRemoveRefusesAMalformedURLAsRemoveDoes(t *testing.T) {
	require.ErrorContains(t, etcd.Health{Quorum: true}.CheckRemove("ftp://192.0.2.1"), "starts with https://")
}
