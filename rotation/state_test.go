package rotation_test

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/rotation"
)

func newCA(t testing.TB) *pki.CA {
	t.Helper()
	ca, err := pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	return ca
}

func begin(t testing.TB, root rotation.Root, ca *pki.CA, key certshare.Key) (rotation.State, rotation.Keys) {
	t.Helper()
	old := rotation.AnchorOf(ca.Cert)
	if root == rotation.ServiceAccount {
		old, _ = rotation.KeyAnchor(ca.Signer.Public())
	}
	next, private, err := rotation.Successor(old, 0)
	require.NoError(t, err)
	s, err := rotation.Begin(root, old, next, key)
	require.NoError(t, err)
	return s, rotation.Keys{Old: ca.Signer, New: private}
}

func begun(t testing.TB, root rotation.Root, stage rotation.Stage) rotation.State {
	t.Helper()
	s, _ := begin(t, root, newCA(t), certshare.GenerateKey())
	s.Stage = stage
	return s
}

func names(obstacles []rotation.Obstacle) (all []string) {
	for _, obstacle := range obstacles {
		all = append(all, obstacle.Name)
	}
	return all
}

func TestTheSignerComesFirstAndOtherAnchorsStay(t *testing.T) {
	s, other := begun(t, rotation.ClusterCA, rotation.Trust), rotation.AnchorOf(newCA(t).Cert)
	for stage, want := range map[rotation.Stage]rotation.Bundle{
		rotation.Trust: {s.Old, s.New, other}, rotation.Sign: {s.New, s.Old, other}, rotation.Reissue: {s.New, s.Old, other},
		rotation.Drop: {s.New, other}, rotation.Done: {s.New, other},
	} {
		s.Stage = stage
		assert.Equal(t, want, s.Bundle(rotation.Bundle{other, s.Old}), stage)
	}
}

func TestACAThatWasExtendedKeepsItsLaterCertificate(t *testing.T) {
	ca := newCA(t)
	s, _ := begin(t, rotation.ClusterCA, ca, certshare.GenerateKey())
	extended, err := ca.Extended(pki.RenewOptions{Validity: 2 * pki.DefaultCAValidity})
	require.NoError(t, err)
	have := rotation.BundleOf(ca.Cert, extended.Cert)
	assert.Equal(t, rotation.Bundle{have[1], s.New}, s.Bundle(have))
	s.Stage = rotation.Drop
	assert.Equal(t, rotation.Bundle{s.New}, s.Bundle(have))
}

func TestOnlyLeavesOfTheLeavingCAAreReplaced(t *testing.T) {
	ca := newCA(t)
	s, _ := begin(t, rotation.EtcdCA, ca, certshare.GenerateKey())
	leaf, err := ca.Issue(pki.Request{CommonName: "peer", Usage: pki.ClientAuth, KeyType: pki.ECDSAP256})
	require.NoError(t, err)
	assert.False(t, s.Replaces(leaf.Cert))
	s.Stage = rotation.Reissue
	assert.True(t, s.Replaces(leaf.Cert))
	assert.False(t, s.Replaces(ca.Cert))
	s.Abandoned = true
	assert.False(t, s.Replaces(leaf.Cert))
}

func TestItCanBeAbandonedUntilTheLastStage(t *testing.T) {
	for from, to := range map[rotation.Stage]rotation.Stage{rotation.Trust: rotation.Drop, rotation.Sign: rotation.Sign, rotation.Reissue: rotation.Sign} {
		s := begun(t, rotation.ClusterCA, from)
		step := s.Step()
		for range 2 {
			require.NoError(t, s.Abandon())
			assert.Equal(t, to, s.Stage)
		}
		assert.Equal(t, s.Old, s.Signer())
		assert.NotEqual(t, step, s.Step())
	}
	for _, stage := range []rotation.Stage{rotation.Drop, rotation.Done} {
		s := begun(t, rotation.ClusterCA, stage)
		assert.ErrorIs(t, s.Abandon(), rotation.ErrTooLate)
	}
	assert.ErrorIs(t, new(rotation.State).Abandon(), rotation.ErrNotBegun)
}

func TestWhatANodeSaysCountsForNoControlPlane(t *testing.T) {
	s := begun(t, rotation.ClusterCA, rotation.Trust)
	hosts := []endpoint.Host{endpoint.MustParse("192.0.2.1").Host(), endpoint.MustParse("192.0.2.2").Host()}
	census := rotation.Census{Nodes: []rotation.Node{{Name: "worker", Step: s.Step()}}}
	assert.ErrorIs(t, s.Advance(census), rotation.ErrUnfinished, "workers alone end no stage")

	census.Nodes = append(census.Nodes, rotation.Node{Name: "a", UID: "1", ControlPlane: true}, rotation.Node{Name: "b", UID: "2", ControlPlane: true, Step: s.Step(), Down: true})
	s.Observe(census)
	s.Acknowledge("a", rotation.Acknowledgement{UID: "1", Step: s.Step(), Hosts: hosts[:1]})
	assert.Equal(t, []string{"b"}, names(s.Waiting(census)))
	assert.Contains(t, s.Waiting(census)[0].Reason, "is down")

	census.Nodes[2].ControlPlane = false
	assert.Equal(t, []string{"b"}, names(s.Waiting(census)), "it stays a control plane without its label")
	census.Nodes, census.Servers = census.Nodes[:2], hosts
	assert.Equal(t, []string{"192.0.2.2"}, names(s.Waiting(census)), "its server outlives its Node")
	census.Servers, census.Nodes[1].UID = hosts[:1], "3"
	assert.Equal(t, []string{"a"}, names(s.Waiting(census)), "another machine has its name")
	census.Nodes[1].UID = "1"
	assert.NoError(t, s.Advance(census))
	assert.Equal(t, []string{"worker", "a"}, names(s.Waiting(census)))
}

func TestControlPlanesTakeTurns(t *testing.T) {
	s, census := begun(t, rotation.EtcdCA, rotation.Trust), rotation.Census{Nodes: []rotation.Node{{Name: "a"}, {Name: "b"}, {Name: "c"}}}
	assert.True(t, s.TakeTurn("a", census))
	assert.True(t, s.TakeTurn("a", census))
	assert.False(t, s.TakeTurn("b", census))
	s.Acknowledge("a", rotation.Acknowledgement{Step: "one that was abandoned"})
	assert.Empty(t, s.ControlPlanes)
	assert.True(t, s.TakeTurn("c", census))
	census.Nodes = census.Nodes[:2]
	assert.True(t, s.TakeTurn("b", census), "a deleted node loses its turn")
}

// accountPod mounts what admission gives a pod for its service account.
func accountPod(created time.Time, tokenSeconds int64) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(created), Annotations: map[string]string{}},
		Spec: corev1.PodSpec{Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{ExpirationSeconds: &tokenSeconds}},
			{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"}}},
		}}}}}},
	}
}

func TestOlderPodsAreWaitedFor(t *testing.T) {
	since := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, s := range []rotation.State{begun(t, rotation.ClusterCA, rotation.Trust), begun(t, rotation.ServiceAccount, rotation.Reissue)} {
		s.Since = since
		assert.NotEmpty(t, s.AwaitsPod(accountPod(since, 3607), since.Add(48*time.Minute)))
		assert.Equal(t, s.Root == rotation.ClusterCA, s.AwaitsPod(accountPod(since, 3607), since.Add(52*time.Minute)) != "", "a token renews, and a CA does not")
		assert.NotEmpty(t, s.AwaitsPod(accountPod(since, 7200), since.Add(90*time.Minute)))
		assert.Equal(t, s.Root == rotation.ClusterCA, s.AwaitsPod(accountPod(since, 1<<30), since.Add(25*time.Hour)) != "")
		for why, edit := range map[string]func(*corev1.Pod){
			"newer":     func(p *corev1.Pod) { p.CreationTimestamp.Time = since.Add(time.Second) },
			"restarted": func(p *corev1.Pod) { p.Annotations[rotation.RestartAnnotation] = s.RestartMark() },
			"exempt":    func(p *corev1.Pod) { p.Annotations[rotation.IgnoreAnnotation] = "true" },
			"ended":     func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded },
			"unmounted": func(p *corev1.Pod) { p.Spec.Volumes = []corev1.Volume{{}} },
		} {
			pod := accountPod(since, 3607)
			edit(pod)
			assert.Empty(t, s.AwaitsPod(pod, since), why)
		}
	}
	assert.Empty(t, begun(t, rotation.EtcdCA, rotation.Trust).AwaitsPod(accountPod(since, 3607), since))
}

func TestOnlyTokensOfTheLeavingKeyAreRevoked(t *testing.T) {
	s := begun(t, rotation.ServiceAccount, rotation.Reissue)
	signedBy := func(anchor rotation.Anchor) *corev1.Secret {
		digest, _ := hex.DecodeString(strings.TrimPrefix(anchor.String(), "sha256:"))
		if anchor.Pin().IsZero() {
			digest = nil
		}
		header := fmt.Sprintf(`{"alg":"ES256","kid":%q}`, base64.RawURLEncoding.EncodeToString(digest))
		return &corev1.Secret{Type: corev1.SecretTypeServiceAccountToken, Data: map[string][]byte{"token": []byte(base64.RawURLEncoding.EncodeToString([]byte(header)) + ".e30.x")}}
	}
	assert.True(t, s.Revokes(signedBy(s.Old)))
	assert.True(t, s.Revokes(signedBy(rotation.Anchor{})), "one with no key id")
	assert.False(t, s.Revokes(signedBy(s.New)))
	s.Abandoned = true
	assert.True(t, s.Revokes(signedBy(s.New)))
	assert.False(t, s.Revokes(signedBy(s.Old)))
}

func TestTheStateRoundTripsWithoutASecret(t *testing.T) {
	for _, root := range rotation.Roots() {
		key := certshare.GenerateKey()
		s, keys := begin(t, root, newCA(t), key)
		s.Acknowledge("a", rotation.Acknowledgement{UID: "1", Step: s.Step(), Hosts: []endpoint.Host{endpoint.MustParse("[2001:db8::1]").Host()}})
		data, err := json.Marshal(s)
		require.NoError(t, err)
		parsed, err := rotation.Parse(data)
		require.NoError(t, err)
		again, err := json.Marshal(parsed)
		require.NoError(t, err)
		assert.JSONEq(t, string(data), string(again))
		assert.True(t, parsed.BeganWith(key) && parsed.New.Owns(keys.New))
		assert.False(t, parsed.BeganWith(certshare.GenerateKey()))
		assert.NotContains(t, string(data), key.Reveal())
		assert.Equal(t, "[hidden] [hidden]", fmt.Sprintf("%+v %#v", keys, keys))
	}
}

func TestANewerOrDamagedStateIsRefused(t *testing.T) {
	data, err := json.Marshal(begun(t, rotation.ClusterCA, rotation.Sign))
	require.NoError(t, err)
	for text, want := range map[string]string{
		`{"format": 2, "old": []}`: "use a newer one", `{}`: "no format", `{`: "damaged",
		strings.Replace(string(data), `"sign"`, `"sing"`, 1): "sing", strings.Replace(string(data), `"ca"`, `"sa"`, 1): "of its kind",
	} {
		_, err := rotation.Parse([]byte(text))
		assert.ErrorIs(t, err, rotation.ErrUnreadableRecord)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzParse(f *testing.F) {
	for _, root := range []rotation.Root{rotation.ClusterCA, rotation.ServiceAccount} {
		data, _ := json.Marshal(begun(f, root, rotation.Trust))
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, err := rotation.Parse(data); err == nil {
			assert.Equal(t, s.Signer().Pin(), s.Bundle(rotation.Bundle{s.Old, s.New})[0].Pin())
		}
	})
}

func BenchmarkWaitingWith5000Nodes(b *testing.B) {
	s, census := begun(b, rotation.ClusterCA, rotation.Trust), rotation.Census{}
	for i := range 5000 {
		census.Nodes = append(census.Nodes, rotation.Node{Name: fmt.Sprint("node", i), ControlPlane: i < 3})
	}
	for b.Loop() {
		s.Waiting(census)
	}
}
