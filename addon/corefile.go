package addon

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// dnsDomain returns the domain in its one spelling. A valid one has nothing
// that a Corefile would read as a second word, a block or a comment.
func (o Options) dnsDomain() (string, error) {
	given := o.Network.WithDefaults().DNSDomain
	domain := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(given)), ".")
	if len(validation.IsDNS1123Subdomain(domain)) > 0 {
		return "", fmt.Errorf("the DNS domain %q is not a domain name such as cluster.local", given)
	}
	return domain, nil
}

// corefile returns the default Corefile. Its spacing is that of kubeadm's, so
// that neither program sees a change in what the other wrote.
func corefile(domain string, cacheCluster bool) string {
	lines := []string{".:53 {"}
	plugin := func(line string, settings ...string) {
		if len(settings) == 0 {
			lines = append(lines, "    "+line)
			return
		}
		lines = append(lines, "    "+line+" {")
		for _, setting := range settings {
			lines = append(lines, "       "+setting)
		}
		lines = append(lines, "    }")
	}
	const reverse = " in-addr.arpa ip6.arpa"
	plugin("errors")
	plugin("health", "lameduck 5s")
	plugin("ready")
	plugin("kubernetes "+domain+reverse, "pods insecure", "fallthrough"+reverse, "ttl 30")
	plugin(fmt.Sprint("prometheus :", metricsPort))
	plugin("forward . /etc/resolv.conf", "max_concurrent 1000")
	if cacheCluster {
		plugin("cache 30")
	} else {
		plugin("cache 30", "disable success "+domain, "disable denial "+domain)
	}
	plugin("loop")
	plugin("reload")
	plugin("loadbalance")
	return strings.Join(lines, "\n") + "\n}\n"
}

// customised reports whether a Corefile is anything but the default of some
// release for some domain.
func customised(live string) bool {
	words := strings.Fields(live)
	i := slices.Index(words, "kubernetes")
	if i < 0 || i+1 == len(words) {
		return len(words) > 0
	}
	return !slices.Equal(words, strings.Fields(corefile(words[i+1], true))) &&
		!slices.Equal(words, strings.Fields(corefile(words[i+1], false)))
}
