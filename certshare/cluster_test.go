package certshare_test

import (
	"errors"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/internal/faultytest"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

const patience, tick = 3 * time.Minute, 100 * time.Millisecond

type realCluster struct {
	*clustertest.Cluster
	source *store.Memory
}

func TestRealCluster(t *testing.T) {
	c := realCluster{source: newPKI(t), Cluster: clustertest.New(t, clustertest.Options{
		Components: []staticpod.Component{staticpod.Etcd, staticpod.APIServer, staticpod.ControllerManager},
	})}
	// The first needs a cluster that has never seen an upload.
	t.Run("AJoinTokenDownloadsWithTheRightKeyOnly", c.joinerDownloads)
	t.Run("ARerunChangesNothingAndANewKeyAddsNothing", c.reruns)
	t.Run("FaultsAtEachRequestDuplicateNothing", c.faults)
	t.Run("RacingUploadsLeaveOneThatOpens", c.race)
	t.Run("AnUploadUnderAnotherOwnerIsKept", c.foreignOwner)
	t.Run("AUsersTokenIsNotTakenForTheOwner", c.ownerIDTaken)
	t.Run("AnExpiredUploadIsReplaced", c.replacesExpired)
	t.Run("TheClusterRemovesAnUploadAtItsExpiry", c.expires)
}

func (c realCluster) upload(t *testing.T, key certshare.Key, opts certshare.Options) store.Changes {
	t.Helper()
	changes, err := certshare.Upload(t.Context(), c.Client, c.source, key, opts)
	require.NoError(t, err)
	return changes.Changed()
}

func (c realCluster) download(t *testing.T, client kubernetes.Interface, key certshare.Key) error {
	var node store.Memory
	_, err := certshare.Download(t.Context(), client, &node, key, certshare.Options{})
	if err == nil {
		assert.Equal(t, c.source.Files(), node.Files())
	} else {
		assert.Empty(t, node.Files())
	}
	return err
}

func (c realCluster) secrets(t *testing.T) []corev1.Secret {
	list, err := c.Client.CoreV1().Secrets(certshare.Namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return list.Items
}

func (c realCluster) clear(t *testing.T) {
	require.NoError(t, c.Client.CoreV1().Secrets(certshare.Namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
}

func (c realCluster) assertOneUpload(t *testing.T) {
	t.Helper()
	secrets := c.secrets(t)
	require.Len(t, secrets, 2)
	assert.True(t, metav1.IsControlledBy(&secrets[1], &secrets[0]))
}

func (c realCluster) joinerDownloads(t *testing.T) {
	info, err := token.Create(t.Context(), c.Client, token.Options{})
	require.NoError(t, err)
	config := rest.AnonymousClientConfig(c.RESTConfig())
	config.BearerToken = info.Token.Reveal()
	var faults faultytest.Faults
	joiner := kubernetes.NewForConfigOrDie(faults.Wrap(config))
	require.Eventually(t, func() bool { return errors.Is(c.download(t, joiner, key), certshare.ErrNotShared) }, patience, tick)

	assert.Len(t, c.upload(t, key, certshare.Options{}), 4)
	require.Eventually(t, func() bool { return c.download(t, joiner, key) == nil }, patience, tick)
	assert.ErrorIs(t, c.download(t, joiner, certshare.GenerateKey()), certshare.ErrWrongKey)

	faults.Add(faultytest.Rule{Times: 1, Fault: faultytest.Status(http.StatusInternalServerError, 0)})
	assert.NoError(t, c.download(t, joiner, key), "one 500, as when etcd changes its leader")
	assert.Equal(t, 1, faults.Hits())
}

func (c realCluster) reruns(t *testing.T) {
	c.clear(t)
	start := time.Now().UTC().Truncate(time.Second)
	after := func(d time.Duration) certshare.Options {
		return certshare.Options{Now: func() time.Time { return start.Add(d) }}
	}
	assertExpiry := func(d time.Duration) {
		owner, err := token.Get(t.Context(), c.Client, certshare.OwnerID)
		require.NoError(t, err)
		assert.Equal(t, start.Add(d), owner.Expires)
		assert.Empty(t, owner.Usages)
	}
	c.upload(t, key, after(0))
	before := c.secrets(t)
	assert.Empty(t, c.upload(t, key, after(time.Hour)))
	assert.Equal(t, before, c.secrets(t))
	assertExpiry(2 * time.Hour)

	next := certshare.GenerateKey()
	c.upload(t, next, after(time.Hour))
	assertExpiry(3 * time.Hour)
	assert.ErrorIs(t, c.download(t, c.Client, key), certshare.ErrWrongKey)

	c.source = newPKI(t)
	c.upload(t, next, after(time.Hour))
	assert.NoError(t, c.download(t, c.Client, next))
	c.assertOneUpload(t)
}

func (c realCluster) faults(t *testing.T) {
	for name, fault := range map[string]faultytest.Fault{
		"lost reply": func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
			if request.Method == http.MethodGet { // client-go itself repeats a read, after a second
				return next.RoundTrip(request)
			}
			return faultytest.LoseReply()(request, next)
		},
		"outage": faultytest.Refuse(),
		"500":    faultytest.Status(http.StatusInternalServerError, 0),
		"429":    faultytest.Status(http.StatusTooManyRequests, 1),
	} {
		// The fault meets each request of a first upload and its replacement in turn.
		for nth, hit := 1, true; hit; nth++ {
			if name == "429" && nth != 4 { // each costs a second, so only the owner's creation
				hit = nth < 4
				continue
			}
			c.clear(t)
			var faults faultytest.Faults
			if nth > 1 {
				faults.Add(faultytest.Rule{Times: nth - 1, Fault: faultytest.Before(func() {})})
			}
			faults.Add(faultytest.Rule{Times: 1, Fault: fault})
			client := kubernetes.NewForConfigOrDie(faults.Wrap(c.RESTConfig()))
			for _, key := range []certshare.Key{key, certshare.GenerateKey()} {
				_, err := certshare.Upload(t.Context(), client, c.source, key, certshare.Options{})
				require.NoError(t, err, "%s at request %d", name, nth)
				require.NoError(t, c.download(t, c.Client, key))
				c.assertOneUpload(t)
			}
			hit = faults.Hits() == nth
		}
	}
}

func (c realCluster) race(t *testing.T) {
	c.clear(t)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			_, err := certshare.Upload(t.Context(), c.Client, c.source, key, certshare.Options{})
			assert.NoError(t, err)
		})
	}
	group.Wait()
	c.assertOneUpload(t)
	assert.NoError(t, c.download(t, c.Client, key))
}

// kubeadm's owner has a random id.
func (c realCluster) foreignOwner(t *testing.T) {
	c.clear(t)
	owner, err := token.ToSecret(token.Options{Token: token.Generate(), Usages: []token.Usage{}})
	require.NoError(t, err)
	owner, err = c.Client.CoreV1().Secrets(certshare.Namespace).Create(t.Context(), owner, metav1.CreateOptions{})
	require.NoError(t, err)
	objects, err := certshare.Objects(t.Context(), c.source, key, owner, certshare.Options{})
	require.NoError(t, err)
	_, err = upsert.Objects(t.Context(), c.Client, objects...)
	require.NoError(t, err)
	assert.Empty(t, c.upload(t, key, certshare.Options{}))
	c.assertOneUpload(t)
}

func (c realCluster) ownerIDTaken(t *testing.T) {
	c.clear(t)
	_, err := token.Create(t.Context(), c.Client, token.Options{Token: token.MustParse(certshare.OwnerID + ".0123456789abcdef")})
	require.NoError(t, err)
	before := c.secrets(t)
	_, err = certshare.Upload(t.Context(), c.Client, c.source, key, certshare.Options{})
	assert.ErrorIs(t, err, token.ErrExists)
	assert.Equal(t, before, c.secrets(t))
}

func (c realCluster) replacesExpired(t *testing.T) {
	c.clear(t)
	c.upload(t, key, certshare.Options{})
	before := c.secrets(t)
	assert.Len(t, c.upload(t, key, certshare.Options{Now: func() time.Time { return time.Now().Add(3 * time.Hour) }}), 2)
	c.assertOneUpload(t)
	for i, secret := range c.secrets(t) {
		assert.NotEqual(t, before[i].UID, secret.UID, "a pending deletion must miss it")
	}
}

func (c realCluster) expires(t *testing.T) {
	c.clear(t)
	c.upload(t, key, certshare.Options{TTL: 2 * time.Second})
	require.Eventually(t, func() bool { return errors.Is(c.download(t, c.Client, key), certshare.ErrExpired) }, patience, tick)
	assert.Empty(t, c.secrets(t))
}
