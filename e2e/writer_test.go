//go:build lab && soak

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

// writerScript creates about four ConfigMaps a second, and notes each that is
// acknowledged. After a failure it turns to the next server.
const writerScript = `dir=$1 label=$2 admin=/etc/kubernetes/admin.conf turn=0
shift 2
for field in certificate-authority client-certificate client-key; do
	sed -n "s/^ *$field-data: //p" $admin | base64 -d >"$dir/$field"
done
for ((i = 0; ; i++)); do
	[[ -d $dir && ! -e $dir/stop ]] || exit 0
	if (($#)); then server=https://${*:turn % $# + 1:1}; else server=$(sed -n 's/^ *server: //p' $admin); fi
	code=$(curl -gsS -m 2 -o /dev/null -w '%{http_code}' --cacert "$dir/certificate-authority" \
		--cert "$dir/client-certificate" --key "$dir/client-key" -H 'Content-Type: application/json' \
		-d "{\"metadata\": {\"name\": \"$label-$i\", \"labels\": {\"writer\": \"$label\"}}}" \
		"$server/api/v1/namespaces/kube-system/configmaps" 2>>"$dir/failures")
	if [[ $code == 201 ]]; then
		echo "$label-$i $EPOCHREALTIME" >>"$dir/acknowledged"
	else
		echo "$server: HTTP $code" >>"$dir/failures"
		((turn++))
	fi
	sleep 0.2
done`

// writer is a client that writes to a cluster while something happens to it.
type writer struct {
	t          *testing.T
	dir, label string
	stop       func()
}

// writerReport is how a writer fared.
type writerReport struct {
	// Acknowledged and Failed count the writes.
	Acknowledged, Failed int
	// LongestGap is the longest time from one acknowledged write to the next.
	LongestGap time.Duration
}

// startWriter writes from a node that has an admin.conf, to servers given as
// HOST:PORT or, with none, to the server that admin.conf names at that moment.
// It returns once a write is acknowledged.
func startWriter(t *testing.T, node *lab.Node, servers ...string) *writer {
	t.Helper()
	w := &writer{t: t, dir: t.TempDir(), label: fmt.Sprint("write-", time.Now().UnixNano())}
	ctx, cancel := context.WithCancel(context.Background())
	cmd := node.Command(ctx, append([]string{"bash", "-c", writerScript, "writer", w.dir, w.label}, servers...)...)
	w.stop = sync.OnceFunc(func() {
		defer cancel()
		assert.NoError(t, os.WriteFile(filepath.Join(w.dir, "stop"), nil, 0o600))
		defer time.AfterFunc(15*time.Second, cancel).Stop()
		_ = cmd.Wait() // its node may have lost power
	})
	require.NoError(t, cmd.Start())
	t.Cleanup(w.stop)
	w.awaitWrite()
	return w
}

func (w *writer) lines(file string) []string {
	data, _ := os.ReadFile(filepath.Join(w.dir, file)) // absent until its first line
	return strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' })
}

// awaitWrite waits until one more write is acknowledged.
func (w *writer) awaitWrite() {
	w.t.Helper()
	before := len(w.lines("acknowledged"))
	require.EventuallyWithT(w.t, func(t *assert.CollectT) {
		failures := w.lines("failures")
		assert.Greater(t, len(w.lines("acknowledged")), before, "no write is acknowledged: %q", failures[max(0, len(failures)-4):])
	}, time.Minute, 100*time.Millisecond)
}

// stopAndVerify sees that writes still succeed, stops the writer, and checks
// that the cluster holds every write that it acknowledged.
func (w *writer) stopAndVerify(admin *lab.Node) writerReport {
	w.t.Helper()
	w.awaitWrite()
	w.stop()
	stored := strings.Fields(admin.Eventually(w.label, lab.Kubectl("get", "configmaps", "-n", "kube-system",
		"-l", "writer="+w.label, "-o", "jsonpath={.items[*].metadata.name}")...))
	report := writerReport{Failed: strings.Count(strings.Join(w.lines("failures"), "\n"), ": HTTP ")}
	var acknowledged []string
	var previous float64
	for _, line := range w.lines("acknowledged") {
		name, stamp, _ := strings.Cut(line, " ")
		at, err := strconv.ParseFloat(strings.Replace(stamp, ",", ".", 1), 64)
		require.NoError(w.t, err)
		if previous != 0 {
			report.LongestGap = max(report.LongestGap, time.Duration((at-previous)*float64(time.Second)))
		}
		acknowledged, previous = append(acknowledged, name), at
	}
	report.Acknowledged = len(acknowledged)
	assert.Subset(w.t, stored, acknowledged, "acknowledged writes are lost")
	w.t.Logf("the writer: %+v", report)
	return report
}
