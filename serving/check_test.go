package serving_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/serving"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func hosts(names ...string) (all []endpoint.Host) {
	for _, name := range names {
		all = append(all, must(endpoint.ParseHost(name)))
	}
	return all
}

func ranges(cidrs ...string) (all []netip.Prefix) {
	for _, cidr := range cidrs {
		all = append(all, netip.MustParsePrefix(cidr))
	}
	return all
}

func template(node string, names ...string) *x509.CertificateRequest {
	request := &x509.CertificateRequest{Subject: pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			request.IPAddresses = append(request.IPAddresses, ip)
		} else {
			request.DNSNames = append(request.DNSNames, name)
		}
	}
	return request
}

func signed(request *x509.CertificateRequest) *certificatesv1.CertificateSigningRequest {
	der := must(x509.CreateCertificateRequest(rand.Reader, request, must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
	return &certificatesv1.CertificateSigningRequest{Spec: certificatesv1.CertificateSigningRequestSpec{
		Request:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
		SignerName: certificatesv1.KubeletServingSignerName,
		Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageServerAuth, certificatesv1.UsageKeyEncipherment, certificatesv1.UsageDigitalSignature},
		Username:   request.Subject.CommonName, Groups: []string{"system:nodes", "system:authenticated"},
	}}
}

// request is what a node's kubelet sends.
func request(node string, names ...string) *certificatesv1.CertificateSigningRequest {
	return signed(template(node, names...))
}

func known() serving.Cluster {
	return serving.Cluster{
		Services: ranges("10.96.0.0/12", "fd00:96::/112"), DNSDomain: "corp.example",
		Endpoints:          hosts("api.example.com", "192.0.2.100", "192.0.2.1"),
		APIServerNames:     []string{"cp1", "cp2", "Other-API.example.com", "*.api.example.com", "192.0.2.101"},
		APIServerAddresses: hosts("192.0.2.1", "192.0.2.2"),
		Nodes: []serving.Node{
			{Name: "cp1", ControlPlane: true, Claims: hosts("192.0.2.1", "192.0.2.100")},
			{Name: "cp2", ControlPlane: true, Claims: hosts("192.0.2.2")},
			{Name: "w1", Claims: hosts("192.0.2.11", "203.0.113.9")},
			{Name: "w2", Claims: hosts("192.0.2.12")},
		},
	}
}

func byRange() serving.Policy {
	return serving.Policy{Ranges: ranges("192.0.2.0/24", "fd00:18::/64"), NamePattern: `(cp|w)\d(\.example\.com)?`}
}

func ExampleCheck() {
	policy := serving.Policy{Inventory: must(serving.ParseInventory([]byte("w1: [192.0.2.11]")))}
	cluster := serving.Cluster{Services: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")}}
	for _, address := range []string{"192.0.2.11", "192.0.2.12", "10.96.0.1"} {
		fmt.Println(serving.Check(request("w1", "w1", address), policy, cluster))
	}
	// Output:
	// <nil>
	// nothing vouches for 192.0.2.12: the inventory does not give it to w1
	// a kubelet may not have 10.96.0.1: it is in the range of Services
}

func TestOnlyThePolicyVouches(t *testing.T) {
	listed := serving.Policy{Inventory: serving.Inventory{"W1": hosts("192.0.2.12", "alias.example.org"), "cp1": hosts("192.0.2.1")}}
	for _, c := range []struct {
		policy serving.Policy
		names  []string
		want   error
	}{
		{serving.Policy{}, []string{"w1", "192.0.2.11"}, serving.ErrNoPolicy},
		{serving.Policy{Ranges: byRange().Ranges}, []string{"w1"}, serving.ErrNoPolicy},
		{serving.Policy{NamePattern: ".*"}, []string{"w1"}, serving.ErrNoPolicy},
		{byRange(), []string{"w1", "W1.example.com", "192.0.2.11", "fd00:18::11"}, nil},
		{byRange(), []string{"w1", "203.0.113.9"}, serving.ErrNotVouched}, // its own status has it
		{byRange(), []string{"w1", "w1.example.com.example.org"}, serving.ErrNotVouched},
		{byRange(), []string{"w1", "w9"}, serving.ErrNotVouched}, // a node yet to join
		{byRange(), []string{"stranger", "192.0.2.50"}, serving.ErrNotVouched},
		{byRange(), []string{"w1", "192.0.2.12"}, serving.ErrReserved},
		{byRange(), []string{"cp2", "192.0.2.2"}, nil},
		{byRange(), []string{"cp2", "192.0.2.1"}, serving.ErrReserved},
		{byRange(), []string{"cp1", "192.0.2.1"}, serving.ErrReserved}, // it is the endpoint too
		{listed, []string{"cp1", "192.0.2.1"}, nil},
		{listed, []string{"w1", "alias.example.org", "192.0.2.12"}, nil}, // whatever w2 claims
		{listed, []string{"w1", "192.0.2.11"}, serving.ErrNotVouched},
		{listed, []string{"w2"}, serving.ErrNotVouched},
		{listed, []string{"w2", "192.0.2.12"}, serving.ErrReserved},
	} {
		require.ErrorIs(t, serving.Check(request(c.names[0], c.names...), c.policy, known()), c.want, c.names)
	}
	require.ErrorContains(t, serving.Check(request("w1", "w1"), byRange(), serving.Cluster{}), "range of Services")
	require.Error(t, serving.Policy{Ranges: byRange().Ranges, NamePattern: "a)|(b"}.Validate())
}

func TestNoPolicyOpensWhatIsReserved(t *testing.T) {
	open := serving.Policy{Ranges: ranges("0.0.0.0/0", "::/0"), NamePattern: ".*"}
	require.ErrorIs(t, serving.Check(request("w1", "*.example.com"), open, known()), serving.ErrReserved)
	for _, name := range []string{
		"127.0.0.1", "127.8.8.8", "::1", "::ffff:127.0.0.1", "localhost", "a.localhost", "0.0.0.0", "::",
		"10.96.0.1", "10.111.2.3", "fd00:96::a", "kubernetes", "KUBERNETES.default", "kubernetes.default.svc", "a.b.svc.corp.example",
		"api.example.com", "192.0.2.100", "other-api.example.com", "a.api.example.com", "192.0.2.101", "cp2", "w2",
	} {
		for _, node := range []string{"w1", "cp1"} {
			require.ErrorIs(t, serving.Check(request(node, node, name), open, known()), serving.ErrReserved, name)
			listed := serving.Policy{Inventory: serving.Inventory{node: hosts(name)}}
			require.ErrorIs(t, serving.Check(request(node, node, name), listed, known()), serving.ErrReserved, name)
		}
	}
	// Whoever holds a join token chooses the node's name.
	for _, name := range []string{"kubernetes", "api.example.com", "192.0.2.2"} {
		require.ErrorIs(t, serving.Check(request(name, name), open, known()), serving.ErrReserved, name)
	}
}

func TestOnlyAKubeletsOwnRequestPasses(t *testing.T) {
	type spec = certificatesv1.CertificateSigningRequestSpec
	with := func(change func(*x509.CertificateRequest)) func(*spec) {
		return func(s *spec) {
			r := template("w1", "w1")
			change(r)
			s.Request = signed(r).Spec.Request
		}
	}
	for want, changes := range map[error][]func(*spec){
		serving.ErrNotTheNode: {
			func(s *spec) { s.Username = "system:node:w2" },
			func(s *spec) { s.Username = "system:bootstrap:abcdef" },
			func(s *spec) { s.Groups = nil },
		},
		serving.ErrMalformed: {
			func(s *spec) { s.SignerName = certificatesv1.KubeAPIServerClientSignerName },
			func(s *spec) { s.Usages = append(s.Usages, certificatesv1.UsageClientAuth) },
			func(s *spec) { s.Request = s.Request[:100] },
			with(func(r *x509.CertificateRequest) { r.Subject.Organization = []string{"system:nodes", "system:masters"} }),
			with(func(r *x509.CertificateRequest) { r.EmailAddresses = []string{"a@example.com"} }),
			with(func(r *x509.CertificateRequest) { r.DNSNames = nil }),
			with(func(r *x509.CertificateRequest) { r.DNSNames = []string{"192.0.2.11"} }),
			with(func(r *x509.CertificateRequest) { r.DNSNames = []string{"w1 "} }),
		},
	} {
		for i, change := range changes {
			csr := request("w1", "w1")
			change(&csr.Spec)
			require.ErrorIs(t, serving.Check(csr, byRange(), known()), want, "change %d", i)
		}
	}
}

func TestInventoryAsPeopleSaveIt(t *testing.T) {
	got, err := serving.ParseInventory([]byte("\ufeff# nodes\r\nW1: [192.0.2.11, ' W1.Example.com']\r\nw2:\r\n"))
	require.NoError(t, err)
	assert.Equal(t, serving.Inventory{"w1": hosts("192.0.2.11", "w1.example.com"), "w2": nil}, got)
	for _, bad := range []string{"", "w1: []\nW1: []", "w1: []\nw1: []", "w1: 192.0.2.1", "w1: ['*.example.com']", "w1: [192.0.2.0/24]"} {
		_, err := serving.ParseInventory([]byte(bad))
		require.Error(t, err, bad)
	}
}

func FuzzParseInventory(f *testing.F) {
	f.Add([]byte("w1: [10.96.0.1]"))
	csr := request("w1", "10.96.0.1")
	f.Fuzz(func(t *testing.T, data []byte) {
		inventory, _ := serving.ParseInventory(data)
		require.Error(t, serving.Check(csr, serving.Policy{Inventory: inventory}, known()))
	})
}

func BenchmarkCheck(b *testing.B) {
	csr, policy, cluster := request("w1", "w1", "192.0.2.11"), byRange(), known()
	for b.Loop() {
		require.NoError(b, serving.Check(csr, policy, cluster))
	}
}
