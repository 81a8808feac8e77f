//go:build lab

package versus

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

// renderScript writes the certificates, kubeconfigs and manifests.
func (p program) renderScript(config, dir string) string {
	if p.name == installerName {
		return fmt.Sprintf("%s render --config %s --out %s", p.path, config, dir)
	}
	return fmt.Sprintf(`for phase in "certs all" "kubeconfig all" "etcd local" "control-plane all"; do
		kubeadm init phase $phase --config %s
	done`, config)
}

// BenchmarkFiles runs ten times a round, for the time that an RSA key takes is a matter of luck.
func BenchmarkFiles(b *testing.B) {
	node := lab.New(b, "").Up(1)[0]
	node.InstallKubeadm()
	keyTypes := []string{"RSA-2048", "ECDSA-P256"}
	configs := map[string]string{}
	for _, keyType := range keyTypes {
		configs[keyType] = configFile(b, lab.DefaultVersion, "encryptionAlgorithm: "+keyType)
	}
	inTurn(b, func(p program) {
		for range 10 {
			for _, keyType := range keyTypes {
				// The node's shell keeps the time: entering the node takes as long as the ECDSA run.
				out := node.Shell(fmt.Sprintf("rm -rf /etc/kubernetes; TIMEFORMAT=%%R; { time { %s; } &>/dev/null; } 2>&1",
					p.renderScript(configs[keyType], "/etc/kubernetes")))
				seconds, err := strconv.ParseFloat(strings.TrimSpace(out), 64)
				require.NoError(b, err)
				results.add("certificates, kubeconfigs and manifests, "+keyType, "s", p, seconds)
			}
		}
	})
}
