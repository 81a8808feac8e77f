package endpoint_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeboot/kubeboot/endpoint"
)

func TestMentionedIn(t *testing.T) {
	for _, c := range []struct {
		endpoint, text string
		host, whole    bool
	}{
		{"cp1:6443", "server: https://CP1:6443/api", true, true},
		{"cp1:6443", `{"peers":["a:1","cp1.:6443"]}`, true, true},
		{"cp1:6443", "server:cp1:6443", true, true},
		{"cp1:6443", "KUBERNETES_SERVICE_HOST=cp1\r\n", true, false},
		{"cp1:6443", "cp10:6443 my-cp1:6443 cp1.example.com:6443 cp1:2379 cp1:64430", false, false},
		{"cp1:443", "https://cp1/", true, true},
		{"192.0.2.1:6443", "--master=192.0.2.1:6443", true, true},
		{"192.0.2.1:6443", "192.0.2.10:6443", false, false},
		{"[2001:db8::1]:6443", "https://[2001:DB8:0::1]:6443", true, true},
		{"[2001:db8::1]:6443", "host: 2001:db8::1", true, false},
		{"[2001:db8::1]:6443", "2001:db8::10 [2001:db8::1]:80", false, false},
	} {
		host, whole := endpoint.MustParse(c.endpoint).MentionedIn(c.text)
		assert.Equal(t, []bool{c.host, c.whole}, []bool{host, whole}, "%s in %q", c.endpoint, c.text)
	}
}

func TestOnLoopback(t *testing.T) {
	for text, want := range map[string]bool{"localhost:7445": true, "127.0.0.2": true, "[::1]:7445": true, "192.0.2.1": false, "localhost.example": false} {
		assert.Equal(t, want, endpoint.MustParse(text).OnLoopback(), text)
	}
}
