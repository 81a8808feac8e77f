package diagnose

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/internal/containerlog"

	"github.com/kubeboot/kubeboot/etcd"
)

func TestContainerLogRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var want []string
		var log strings.Builder
		for range 1 + random.IntN(5) {
			line := fmt.Sprintf("line %x stderr F %x", random.Uint64(), random.Uint32())
			cut := random.IntN(len(line))
			fmt.Fprintf(&log, "2027-01-02T10:00:00Z stderr P %s\n2027-01-02T10:00:00Z stderr F %s\n", line[:cut], line[cut:])
			want = append(want, line)
		}
		require.Equal(t, want, splitLines(containerlog.Text([]byte("a line cut by the tail\n"+log.String()))))
	}
}

func TestWordsThatAProgramOutlivedAreNotItsLast(t *testing.T) {
	lines := splitLines("Error: long ago\n" + strings.Repeat("I0102 10:00:00.1 serving\n", 20))
	words, announced := lastWords(lines)
	assert.False(t, announced)
	assert.NotContains(t, words, "long ago")
}

func FuzzQuotedLog(f *testing.F) {
	f.Add("t stderr F E0102 \"command failed\" err=<\nt stderr F \tabcdef.0123456789abcdef\x1b[2J\n")
	f.Add(`t stdout F {"level":"fatal","msg":"abcdef.0123456789abcdef"}`)
	f.Fuzz(func(t *testing.T, log string) {
		words, _ := lastWords(splitLines(containerlog.Text([]byte(log))))
		for _, line := range newFinding(ComponentExits, "etcd", "", words).Evidence {
			assert.True(t, utf8.ValidString(line))
			assert.Less(t, utf8.RuneCountInString(line), maxEvidenceLine+10)
			assert.NotRegexp(t, `[\x00-\x1f]|[a-z0-9]{6}\.[a-z0-9]{16}\b`, line)
		}
	})
}

func TestEtcdHealthIsJudged(t *testing.T) {
	member := func(name string, learner bool, err error, alarms ...etcd.Alarm) etcd.MemberHealth {
		return etcd.MemberHealth{Member: etcd.Member{Name: name, Learner: learner}, Err: err, Alarms: alarms}
	}
	up, down := member("a", false, nil), member("b", false, errors.New("refused"))
	for want, health := range map[Cause]etcd.Health{
		EtcdNoQuorum:     {Members: []etcd.MemberHealth{up, down}},
		EtcdMemberDown:   {Quorum: true, Members: []etcd.MemberHealth{up, up, down}},
		EtcdLearnerStuck: {Quorum: true, Members: []etcd.MemberHealth{up, member("c", true, errors.New("never started"))}},
		EtcdNoSpace:      {Quorum: true, Members: []etcd.MemberHealth{member("a", false, nil, etcd.NoSpace)}},
		EtcdCorrupt:      {Quorum: true, Members: []etcd.MemberHealth{member("a", false, nil, etcd.Corrupt)}},
	} {
		found := judgeEtcd(health)
		require.Len(t, found, 1)
		assert.Equal(t, want, found[0].Cause)
	}
	assert.Empty(t, judgeEtcd(etcd.Health{Quorum: true, Members: []etcd.MemberHealth{up}}))
}
