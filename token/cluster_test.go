package token_test

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/internal/faultytest"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

const patience, tick = 3 * time.Minute, 100 * time.Millisecond

type realCluster struct{ *clustertest.Cluster }

func TestRealCluster(t *testing.T) {
	c := realCluster{clustertest.New(t, clustertest.Options{
		Components: []staticpod.Component{staticpod.Etcd, staticpod.APIServer, staticpod.ControllerManager},
	})}
	t.Run("EnsureKeepsTheExpiry", c.ensureKeepsTheExpiry)
	t.Run("ATakenIDIsNeverReplaced", c.takenID)
	t.Run("UpdateAndExtend", c.updateAndExtend)
	t.Run("FaultsDuplicateNothing", c.faults)
	t.Run("ListPagesPastOtherSecrets", c.list)
	t.Run("TokenAuthenticatesWithItsGroupsUntilDeleted", c.authenticates)
	t.Run("BearerBecomesANodeThatCannotReadSecretsOrChangeAnotherNode", c.becomesANode)
}

func (c realCluster) bearer(t token.Token) kubernetes.Interface {
	config := rest.AnonymousClientConfig(c.RESTConfig())
	config.BearerToken = t.Reveal()
	return kubernetes.NewForConfigOrDie(config)
}

func whoAmI(ctx context.Context, client kubernetes.Interface) (authenticationv1.UserInfo, error) {
	review, err := client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	return review.Status.UserInfo, err
}

func (c realCluster) authenticates(t *testing.T) {
	info, err := token.Create(t.Context(), c.Client, token.Options{Groups: []string{token.DefaultGroup, "system:bootstrappers:gpu"}})
	require.NoError(t, err)
	bearer := c.bearer(info.Token)
	var user authenticationv1.UserInfo
	require.Eventually(t, func() bool { user, err = whoAmI(t.Context(), bearer); return err == nil }, patience, tick)
	assert.Equal(t, info.Token.User(), user.Username)
	assert.ElementsMatch(t, []string{"system:authenticated", "system:bootstrappers", token.DefaultGroup, "system:bootstrappers:gpu"}, user.Groups)
	require.NoError(t, token.Check(t.Context(), c.Client, info.Token))

	for _, want := range []store.Action{store.Deleted, store.Unchanged} {
		change, err := token.Delete(t.Context(), c.Client, info.Token.ID())
		require.NoError(t, err)
		assert.Equal(t, want, change.Action)
	}
	// The API server remembers a success for ten seconds.
	require.Eventually(t, func() bool { _, err := whoAmI(t.Context(), bearer); return apierrors.IsUnauthorized(err) }, patience, tick)
	assert.ErrorIs(t, token.Check(t.Context(), c.Client, info.Token), token.ErrNotFound)
}

func (c realCluster) becomesANode(t *testing.T) {
	ctx := t.Context()
	_, err := upsert.Objects(ctx, c.Client, append(token.RBAC(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "other"}})...)
	require.NoError(t, err)
	changes, err := upsert.Objects(ctx, c.Client, token.RBAC()...)
	require.NoError(t, err)
	assert.Empty(t, changes.Changed())
	info, err := token.Create(ctx, c.Client, token.Options{})
	require.NoError(t, err)

	bearer := c.bearer(info.Token)
	node := c.requestNodeIdentity(t, c.requestNodeIdentity(t, bearer, "first"), "renewed")
	_, err = node.CoreV1().Nodes().Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "mine"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	label := func(name string) error {
		_, err := node.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), metav1.PatchOptions{})
		return err
	}
	require.NoError(t, label("mine"))
	assert.True(t, apierrors.IsForbidden(label("other")))
	for _, client := range []kubernetes.Interface{bearer, node} {
		_, err = token.Get(ctx, client, info.Token.ID())
		assert.True(t, apierrors.IsForbidden(err), err)
		_, err = token.List(ctx, client)
		assert.True(t, apierrors.IsForbidden(err), err)
	}
	_, err = bearer.CoreV1().Nodes().Get(ctx, "mine", metav1.GetOptions{})
	assert.NoError(t, err)
}

func (c realCluster) requestNodeIdentity(t *testing.T, as kubernetes.Interface, request string) kubernetes.Interface {
	key, err := pki.GenerateKey(pki.ECDSAP256)
	require.NoError(t, err)
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: "system:node:mine", Organization: []string{token.NodesGroup}},
	}, key)
	require.NoError(t, err)
	csr := &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: request},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
			SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	}
	config := rest.AnonymousClientConfig(c.RESTConfig())
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		live, _, err := upsert.Mutate(t.Context(), as.CertificatesV1().CertificateSigningRequests(), csr, func(*certificatesv1.CertificateSigningRequest) error { return nil })
		require.NoError(collect, err)
		require.NotEmpty(collect, live.Status.Certificate)
		config.CertData = live.Status.Certificate
	}, patience, tick)
	config.KeyData, err = pki.EncodeKey(key)
	require.NoError(t, err)
	return kubernetes.NewForConfigOrDie(config)
}

func (c realCluster) ensureKeepsTheExpiry(t *testing.T) {
	opts, start := token.Options{Token: token.Generate()}, time.Now().UTC().Truncate(time.Second)
	ensure := func(later time.Duration, action store.Action, expires time.Time) {
		t.Helper()
		opts.Now = at(start.Add(later))
		info, change, err := token.Ensure(t.Context(), c.Client, opts)
		require.NoError(t, err)
		assert.Equal(t, action, change.Action)
		assert.Equal(t, expires, info.Expires)
	}
	ensure(0, store.Created, start.Add(24*time.Hour))
	ensure(time.Hour, store.Unchanged, start.Add(24*time.Hour))
	opts.Groups = []string{}
	ensure(time.Hour, store.Updated, start.Add(24*time.Hour))
	ensure(25*time.Hour, store.Updated, start.Add(49*time.Hour))
	opts.TTL = token.Never
	ensure(0, store.Updated, time.Time{})
	opts.TTL = time.Hour
	ensure(0, store.Updated, start.Add(time.Hour))
}

func (c realCluster) takenID(t *testing.T) {
	first, err := token.Create(t.Context(), c.Client, token.Options{})
	require.NoError(t, err)
	rival := token.MustParse(first.Token.ID() + "." + secretHalf)
	for _, again := range []token.Token{first.Token, rival} {
		_, err = token.Create(t.Context(), c.Client, token.Options{Token: again})
		require.ErrorIs(t, err, token.ErrExists)
	}
	_, _, err = token.Ensure(t.Context(), c.Client, token.Options{Token: rival})
	require.ErrorIs(t, err, token.ErrExists)
	assert.ErrorIs(t, token.Check(t.Context(), c.Client, rival), token.ErrWrongSecret)
	assert.NoError(t, token.Check(t.Context(), c.Client, first.Token))
}

func (c realCluster) updateAndExtend(t *testing.T) {
	ctx := t.Context()
	secret, err := token.ToSecret(token.Options{Token: token.Generate(), TTL: time.Hour})
	require.NoError(t, err)
	secret.Data["theirs"] = []byte("kept")
	_, err = upsert.Objects(ctx, c.Client, secret)
	require.NoError(t, err)
	id := strings.TrimPrefix(secret.Name, token.SecretPrefix)

	before, err := token.Update(ctx, c.Client, id, func(i *token.Info) error { i.Description = "rack 7"; return nil })
	require.NoError(t, err)
	assert.Equal(t, "rack 7", before.Description)
	_, err = token.Update(ctx, c.Client, id, func(i *token.Info) error { i.Groups = []string{"system:masters"}; return nil })
	require.ErrorIs(t, err, token.ErrInvalid)
	_, err = token.Update(ctx, c.Client, id, func(i *token.Info) error { i.Token = sample; return nil })
	require.ErrorIs(t, err, token.ErrInvalid)

	extend := func(ttl time.Duration) token.Info {
		info, err := token.Extend(ctx, c.Client, id, ttl)
		require.NoError(t, err)
		return info
	}
	assert.Equal(t, before, extend(time.Minute))
	assert.False(t, extend(0).Expires.Before(before.Expires.Add(23*time.Hour)))
	assert.Zero(t, extend(token.Never).Expires)
	assert.Zero(t, extend(time.Hour).Expires)
	secret, err = c.Client.CoreV1().Secrets(token.Namespace).Get(ctx, secret.Name, metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, "kept", string(secret.Data["theirs"]))

	_, err = token.Extend(ctx, c.Client, "zzzzzz", 0)
	assert.ErrorIs(t, err, token.ErrNotFound)
}

func (c realCluster) described(t *testing.T, client kubernetes.Interface, description string) []token.Info {
	infos, err := token.List(t.Context(), client)
	require.NoError(t, err)
	return slices.DeleteFunc(infos, func(i token.Info) bool { return i.Description != description })
}

func (c realCluster) faults(t *testing.T) {
	for name, fault := range map[string]faultytest.Fault{
		"lost reply": faultytest.LoseReply(),
		"outage":     faultytest.Refuse(),
		"429":        faultytest.Status(http.StatusTooManyRequests, 1),
		"500":        faultytest.Status(http.StatusInternalServerError, 0),
	} {
		var faults faultytest.Faults
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
			faults.Add(faultytest.Rule{Method: method, Times: 1, Fault: fault})
		}
		client := kubernetes.NewForConfigOrDie(faults.Wrap(c.RESTConfig()))
		info, err := token.Create(t.Context(), client, token.Options{TTL: time.Hour, Description: name})
		require.NoError(t, err, name)
		info, err = token.Extend(t.Context(), client, info.Token.ID(), token.Never)
		require.NoError(t, err, name)
		assert.Equal(t, []token.Info{info}, c.described(t, client, name))
		change, err := token.Delete(t.Context(), client, info.Token.ID())
		require.NoError(t, err, name)
		assert.Equal(t, store.Deleted, change.Action, name)
		assert.Equal(t, 3, faults.Hits(), name)
	}
}

func (c realCluster) list(t *testing.T) {
	objects := []upsert.Object{
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: token.Namespace, Name: "no-token"}},
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: token.Namespace, Name: "bootstrap-token-broken"}, Type: corev1.SecretTypeBootstrapToken},
	}
	for i := range 510 {
		secret, err := token.ToSecret(token.Options{
			Token: token.MustParse(fmt.Sprintf("%06d.%s", i, secretHalf)), Usages: []token.Usage{}, Description: "paged",
		})
		require.NoError(t, err)
		objects = append(objects, secret)
	}
	_, err := upsert.Objects(t.Context(), c.Client, objects...)
	require.NoError(t, err)

	var faults faultytest.Faults
	faults.Add(faultytest.Rule{Path: "continue=", Times: 1, Fault: faultytest.Status(http.StatusInternalServerError, 0)})
	assert.Len(t, c.described(t, kubernetes.NewForConfigOrDie(faults.Wrap(c.RESTConfig())), "paged"), 510)
	assert.Equal(t, 1, faults.Hits())
	_, err = token.Get(t.Context(), c.Client, "broken")
	assert.ErrorIs(t, err, token.ErrInvalid)
}
