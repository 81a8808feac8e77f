package staticpod

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubeboot/kubeboot/endpoint"
)

func (o Options) etcdFlags() (map[string]string, error) {
	if o.Etcd.External != nil {
		return nil, invalid("component", "with Etcd.External set, the node runs no etcd")
	}
	name := strings.ToLower(strings.TrimSpace(o.NodeName))
	var nameErr error
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		nameErr = invalid("NodeName", "%.80q is not a name of letters, digits, hyphens and dots", o.NodeName)
	}
	if err := errors.Join(nameErr, o.checkAddress()); err != nil {
		return nil, err
	}
	loopback := endpoint.Loopback(o.Address)
	clientURL := endpoint.FromAddr(o.Address, endpoint.EtcdClientPort).URL()
	peerURL := endpoint.FromAddr(o.Address, endpoint.EtcdPeerPort).URL()
	// On a loopback address the two are one, and etcd cannot listen twice.
	listenURLs := slices.Compact([]string{endpoint.FromAddr(loopback, endpoint.EtcdClientPort).URL(), clientURL})
	flags := map[string]string{
		"name":                name,
		"data-dir":            o.Etcd.DataDir,
		"snapshot-count":      "10000",
		"listen-metrics-urls": "http://" + endpoint.FromAddr(loopback, endpoint.EtcdMetricsPort).String(),

		"listen-client-urls":    strings.Join(listenURLs, ","),
		"advertise-client-urls": clientURL,
		"cert-file":             o.pki("etcd/server.crt"),
		"key-file":              o.pki("etcd/server.key"),
		"trusted-ca-file":       o.pki("etcd/ca.crt"),
		"client-cert-auth":      "true",

		"listen-peer-urls":            peerURL,
		"initial-advertise-peer-urls": peerURL,
		"peer-cert-file":              o.pki("etcd/peer.crt"),
		"peer-key-file":               o.pki("etcd/peer.key"),
		"peer-trusted-ca-file":        o.pki("etcd/ca.crt"),
		"peer-client-cert-auth":       "true",
	}
	if o.Version.EtcdTakesExperimentalFlags(tagOf(o.Image(Etcd))) {
		flags["experimental-initial-corrupt-check"] = "true"
		flags["experimental-watch-progress-notify-interval"] = "5s"
	} else {
		flags["feature-gates"] = "InitialCorruptCheck=true"
		flags["watch-progress-notify-interval"] = "5s"
	}
	if len(o.Etcd.InitialCluster) > 0 {
		flags["initial-cluster-state"] = "existing"
	}
	effective := sortedArgs(flags).With(o.Etcd.Args...)
	name, _ = effective.Get("name")
	peerURLs, _ := effective.Get("initial-advertise-peer-urls")
	var err error
	flags["initial-cluster"], err = initialCluster(name, strings.Split(peerURLs, ","), o.Etcd.InitialCluster)
	return flags, err
}

func tagOf(image string) string {
	image, _, _ = strings.Cut(image, "@")
	_, tag, _ := strings.Cut(image[strings.LastIndex(image, "/")+1:], ":")
	return tag
}

// initialCluster lists the members. etcd finds itself there by name and
// expects its own URLs; it matches the others by URL alone.
func initialCluster(name string, ownURLs []string, peers []Peer) (string, error) {
	if len(peers) == 0 {
		for _, own := range ownURLs {
			peers = append(peers, Peer{name, own})
		}
	}
	entries := make([]string, len(peers))
	listed := false
	for i, peer := range peers {
		if _, err := parseURL("etcd peer URL", peer.URL); err != nil {
			return "", err
		}
		if own := slices.IndexFunc(ownURLs, func(own string) bool { return sameURL(own, peer.URL) }); own >= 0 {
			peer, listed = Peer{name, ownURLs[own]}, true
		} else if peer.Name == name {
			return "", invalid("Etcd.InitialCluster", "the member at %s is called %q too; remove it, or name this node otherwise", peer.URL, name)
		}
		if strings.ContainsAny(peer.Name, ",=") {
			return "", invalid("etcd member name", "%.80q holds a comma or an equals sign, which separate the members", peer.Name)
		}
		entries[i] = cmp.Or(peer.Name, fmt.Sprintf("unstarted-%d", i)) + "=" + strings.TrimSpace(peer.URL)
	}
	if !listed {
		return "", invalid("Etcd.InitialCluster", "it lacks this member, at %s; add the member to the cluster first", strings.Join(ownURLs, ","))
	}
	return strings.Join(entries, ","), nil
}

func sameURL(a, b string) bool {
	first, errA := parseURL("", a)
	second, errB := parseURL("", b)
	return errA == nil && errB == nil && first == second
}

// serverURL is the meaning of an http or https URL.
type serverURL struct {
	scheme string
	endpoint.Endpoint
}

func parseURL(what, raw string) (serverURL, error) {
	parsed, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.User != nil || strings.Contains(raw, ",") {
		// The URL is not quoted: it may hold a password.
		return serverURL{}, invalid(what, "give one URL such as https://192.0.2.1:2379, with no user name")
	}
	at, err := endpoint.ParseDefault(parsed.Host, map[string]uint16{"http": 80, "https": 443}[parsed.Scheme])
	if err != nil {
		return serverURL{}, invalid(what, "%w", err)
	}
	return serverURL{parsed.Scheme, at}, nil
}

// addStorageFlags tells the API server where etcd is.
func (o Options) addStorageFlags(flags map[string]string) error {
	etcd := o.Etcd.External
	if etcd == nil {
		etcd = &ExternalEtcd{[]string{o.localEtcdURLs()}, o.pki("etcd/ca.crt"), o.pki("apiserver-etcd-client.crt"), o.pki("apiserver-etcd-client.key")}
	} else if err := etcd.check(); err != nil {
		return err
	}
	urls := make([]string, len(etcd.Endpoints))
	for i, raw := range etcd.Endpoints {
		urls[i] = strings.TrimSpace(raw)
	}
	flags["etcd-servers"] = strings.Join(urls, ",")
	if etcd.CAFile != "" {
		flags["etcd-cafile"] = etcd.CAFile
	}
	if etcd.CertFile != "" {
		flags["etcd-certfile"], flags["etcd-keyfile"] = etcd.CertFile, etcd.KeyFile
	}
	return nil
}

// localEtcdURLs follows the extra arguments that move this node's member.
func (o Options) localEtcdURLs() string {
	extra := Args(o.Etcd.Args)
	if advertised, moved := extra.Get("advertise-client-urls"); moved {
		return advertised
	}
	loopback := endpoint.Loopback(o.Address)
	listening, _ := extra.Get("listen-client-urls")
	var remote string
	for raw := range strings.SplitSeq(listening, ",") {
		listener, err := parseURL("", raw)
		if err != nil {
			continue // a Unix socket, which the API server's pod cannot see
		}
		switch addr, _ := listener.Host().Addr(); {
		case addr.IsUnspecified():
			return listener.at(loopback)
		case addr.IsLoopback():
			return listener.at(addr)
		}
		remote = cmp.Or(remote, strings.TrimSpace(raw))
	}
	return cmp.Or(remote, endpoint.FromAddr(loopback, endpoint.EtcdClientPort).URL())
}

func (u serverURL) at(addr netip.Addr) string {
	return u.scheme + "://" + endpoint.FromAddr(addr, u.Port()).String()
}

func (e *ExternalEtcd) files() []string {
	return slices.DeleteFunc([]string{e.CAFile, e.CertFile, e.KeyFile}, func(name string) bool { return name == "" })
}

func (e *ExternalEtcd) check() error {
	var problems []error
	if len(e.Endpoints) == 0 {
		problems = append(problems, invalid("Etcd.External", "it needs at least one endpoint"))
	}
	for i, raw := range e.Endpoints {
		if scheme, _, _ := strings.Cut(raw, ":"); scheme != "unix" && scheme != "unixs" {
			_, err := parseURL(fmt.Sprintf("Etcd.External.Endpoints[%d]", i), raw)
			problems = append(problems, err)
		}
	}
	if (e.CertFile == "") != (e.KeyFile == "") {
		problems = append(problems, invalid("Etcd.External", "give both CertFile and KeyFile, or neither"))
	}
	for _, name := range e.files() {
		problems = append(problems, checkPath("file of Etcd.External", name))
	}
	return errors.Join(problems...)
}
