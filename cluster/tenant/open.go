package tenant

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

// The files of an invitation. Both are secret.
const (
	// TokenFile holds a bootstrap token.
	TokenFile = "token"
	// CommandFile holds the kubeadm join command for it.
	CommandFile = "command"

	recordFile   = "kubeboot.json"
	recordFormat = 1
)

// record is what spares a later call its look at the tenant.
type record struct {
	Format int `json:"format"`
	// Digest covers the configuration, the patches, the CA and the invitation.
	Digest string `json:"digest"`
	// Due is when to replace the token, or zero for never.
	Due time.Time `json:"due,omitzero"`
}

// Open gives a running tenant all that nodes need to join it, and its add-ons,
// and keeps a working invitation in a store of its own. credentials is the
// store that selfhosted.EnsureCredentials filled.
//
// The token is replaced half way through its life, and the old one works to
// its end. Call Open again at the changes' [store.Changes.Due]. Until then it
// does not contact the tenant, unless the configuration, the patches, the CA or
// the invitation has changed; remove the invitation to make it.
func (t *Tenant) Open(ctx context.Context, credentials, invitation store.Store) (store.Changes, error) {
	ca, err := pki.LoadCertificates(ctx, credentials, pki.ClusterCA)
	if err != nil {
		return nil, err
	}
	files, last, err := readInvitation(ctx, invitation)
	if err != nil {
		return nil, err
	}
	wanted := t.config.Tokens()[0]
	if wanted.Now = t.Certificates.Now; wanted.Now == nil {
		wanted.Now = time.Now
	}
	now := wanted.Now()
	if last.Format != 0 && (last.Due.IsZero() || now.Before(last.Due)) {
		if last.Digest == t.digest(ca, files) {
			return store.Changes{{Name: TokenFile, Action: store.Unchanged, Due: last.Due}}, nil
		}
		// One that cannot be read is replaced.
		wanted.Token, _ = token.Parse(files[TokenFile])
	}

	changes, invite, err := t.invite(ctx, credentials, ca, wanted)
	if err != nil {
		return changes, fmt.Errorf("open tenant %s at %s: %w", t.Name, t.Endpoint, err)
	}
	files = map[string]string{TokenFile: invite.Token.Reveal(), CommandFile: invite.JoinCommand(discovery.JoinOptions{}).Reveal()}
	next := record{Format: recordFormat, Digest: t.digest(ca, files)}
	if !invite.Expires.IsZero() {
		next.Due = now.Add(invite.Expires.Sub(now) / 2).UTC()
		// Or each new setting would keep the token on offer until nearer its end.
		if invite.Token == wanted.Token && !last.Due.IsZero() && last.Due.Before(next.Due) {
			next.Due = last.Due
		}
	}
	data, err := json.Marshal(next)
	if err != nil {
		return changes, err
	}
	files[recordFile] = string(data)
	for _, name := range []string{TokenFile, CommandFile, recordFile} {
		change, err := store.Put(ctx, invitation, name, []byte(files[name]), store.Private)
		if err != nil {
			return changes, err
		}
		change.Due = next.Due
		changes = append(changes, change)
	}
	return changes, nil
}

func readInvitation(ctx context.Context, s store.Store) (files map[string]string, last record, _ error) {
	files = map[string]string{}
	for _, name := range []string{TokenFile, CommandFile, recordFile} {
		data, err := s.Read(ctx, name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, last, err
		}
		files[name] = string(data)
	}
	// A record that is absent or damaged is made again.
	if json.Unmarshal([]byte(files[recordFile]), &last) != nil && last.Format <= recordFormat {
		last = record{}
	}
	if last.Format > recordFormat {
		return nil, last, fmt.Errorf("%s has format %d, and this version reads %d: use a newer kubeboot", store.Locate(s, recordFile), last.Format, recordFormat)
	}
	return files, last, nil
}

func (t *Tenant) digest(ca []*x509.Certificate, files map[string]string) string {
	data, _ := json.Marshal([]any{t.config, t.Components.Patches, pki.EncodeCertificates(ca...), files[TokenFile], files[CommandFile]}) // validated as JSON
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

func (t *Tenant) invite(ctx context.Context, credentials store.Store, ca []*x509.Certificate, wanted token.Options) (store.Changes, discovery.Invitation, error) {
	client, hangUp, err := t.connect(ctx, credentials)
	if err != nil {
		return nil, discovery.Invitation{}, err
	}
	defer hangUp()
	changes, err := t.configure(ctx, client, ca)
	if err != nil {
		return changes, discovery.Invitation{}, err
	}
	if !wanted.Token.IsZero() {
		// One that the tenant's administrator has revoked must not come back.
		if _, err := token.Get(ctx, client, wanted.Token.ID()); errors.Is(err, token.ErrNotFound) {
			wanted.Token = token.Token{}
		} else if err != nil {
			return changes, discovery.Invitation{}, err
		}
	}
	invite, err := discovery.Invite(ctx, client, wanted)
	return changes, invite, err
}

// connect has its own transport. client-go would keep one for each certificate
// that it has ever seen.
func (t *Tenant) connect(ctx context.Context, credentials store.Store) (_ kubernetes.Interface, hangUp func(), _ error) {
	admin, err := kubeconfig.Load(ctx, credentials, kubeconfig.SuperAdminFile)
	if err != nil {
		return nil, nil, err
	}
	config, err := admin.REST()
	if err != nil {
		return nil, nil, err
	}
	// Whoever can write the store must not have a program run here.
	config.ExecProvider, config.AuthProvider = nil, nil
	// HTTP/1.1, which leaves no connection open after a cancelled request.
	transport := &http.Transport{DialContext: t.Dial, MaxIdleConnsPerHost: 16}
	if transport.TLSClientConfig, err = rest.TLSConfigFor(config); err != nil {
		return nil, nil, err
	}
	client, err := kubernetes.NewForConfigAndClient(config, &http.Client{Transport: transport})
	return client, transport.CloseIdleConnections, err
}

func (t *Tenant) configure(ctx context.Context, client kubernetes.Interface, ca []*x509.Certificate) (store.Changes, error) {
	objects, objectsErr := cluster.JoinObjects(t.config, ca)
	addons, err := t.config.AddonOptions()
	if err := errors.Join(objectsErr, err); err != nil {
		return nil, err
	}
	addons.Patches = t.Components.Patches
	changes, err := upsert.Objects(ctx, client, objects...)
	install := func(disabled bool, ensure func(context.Context, kubernetes.Interface, addon.Options) (store.Changes, error)) {
		if err == nil && !disabled {
			var more store.Changes
			more, err = ensure(ctx, client, addons)
			changes = append(changes, more...)
		}
	}
	install(t.config.Cluster.DNS.Disabled, addon.EnsureCoreDNS)
	install(t.config.Cluster.Proxy.Disabled, addon.EnsureKubeProxy)
	return changes, err
}
