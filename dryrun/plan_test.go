package dryrun_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubeboot/kubeboot/dryrun"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

const secret = "s3cr3t0123456789"

func encode(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

// secretTexts are the ways in which a text holds a secret.
func secretTexts() map[string]string {
	key := "-----BEGIN EC PRIVATE KEY-----\n" + secret + "\n-----END EC PRIVATE KEY-----\n"
	user := func(fields string) string { return "kind: Config\nusers:\n- name: a\n  user:\n    " + fields + "\n" }
	return map[string]string{
		"bootstrap token":    "join with abcdef." + secret + " today",
		"token in a comment": "a: b # abcdef." + secret + "\n",
		"key":                key,
		"key with CRLF":      strings.ReplaceAll(key, "\n", "\r\n"),
		"key among text":     "Bag Attributes: none\n  " + key + "after: it\n",
		"key cut short":      strings.Split(key, "-----END")[0],
		"key in base64":      "content: " + encode(key),
		"key data":           user("client-key-data: " + encode(secret)),
		"token":              user("token: " + secret),
		"token on next line": user("token: >-\n      " + secret),
		"token by alias":     "x: &t " + secret + "\n" + user("token: *t"),
		"password":           user(`password: "two words ` + secret + `"`),
		"exec arguments":     user("exec: {command: login, args: [-p, " + secret + "]}"),
		"exec environment":   user("exec: {command: login, env: [{name: PIN, value: " + secret + "}]}"),
		"auth provider":      user("auth-provider: {name: oidc, config: {other: " + secret + "}}"),
		"broken kubeconfig":  user("token:\n\t" + secret + "\n  - ["),
		"JSON kubeconfig":    `{"users":[{"user":{"exec":{"args":["` + secret + `"]}}}]}`,
		"base64 kubeconfig":  "content: " + encode(user("token: "+secret)),
		"Secret manifest":    "a: b\n---\nkind: Secret\nstringData:\n  login: " + secret + "\n",
		"encryption config":  "keys:\n- name: key1\n  secret: " + secret + "\n",
		"certificate key":    "certificateKey: " + secret + "\n",
		"flag":               "join --certificate-key " + secret,
		"flag in a list":     "command: [join, --token, " + secret + "]",
		"variable":           "env:\n- name: API_TOKEN\n  value: " + secret + "\n",
		"variable file":      `ARGS="--v=2 --token=` + secret + `"`,
		"proxy password":     "value: http://user:" + secret + "@proxy.example.com:3128\n",
		"web token":          "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhIn0." + secret,
	}
}

// everyForm returns a value as fmt, slog and JSON show it.
func everyForm(t *testing.T, value any) string {
	var out bytes.Buffer
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
		fmt.Fprintf(&out, verb+verb, value, struct{ Exported, unexported any }{value, value})
	}
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "value", value)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "value", value)
	require.NoError(t, json.NewEncoder(&out).Encode(value))
	return out.String()
}

func assertHidden(t *testing.T, value any) {
	t.Helper()
	shown := everyForm(t, value)
	assert.NotContains(t, shown, secret)
	// In base64, the spelling depends on the offset.
	for offset := range 3 {
		assert.NotContains(t, shown, encode(secret[offset:offset+12]))
	}
}

// filePlan is the plan for changing one file; "" is absent.
func filePlan(t testing.TB, name, before, after string) *dryrun.Plan {
	ctx, base := t.Context(), &store.Memory{}
	if before != "" {
		require.NoError(t, base.Write(ctx, name, []byte(before), store.Private))
	}
	files := store.NewOverlay(base)
	require.NoError(t, files.Remove(ctx, name))
	if after != "" {
		require.NoError(t, files.Write(ctx, name, []byte(after), store.Private))
	}
	var plan dryrun.Plan
	require.NoError(t, plan.AddFiles(ctx, files))
	return &plan
}

func TestSecretsAreHiddenWhereverTheyAre(t *testing.T) {
	for name, content := range secretTexts() {
		t.Run(name, func(t *testing.T) {
			assertHidden(t, filePlan(t, "a.conf", "", content))
			assertHidden(t, filePlan(t, "a.conf", content, ""))
			assertHidden(t, filePlan(t, "a.conf", content, must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(content))))

			dry := dryrun.NewCluster()
			must(upsert.Objects(t.Context(), dry, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a", Annotations: map[string]string{"note": content}},
				Data:       map[string]string{"file": content},
				BinaryData: map[string][]byte{"bytes": []byte(content)},
			}))
			assert.Contains(t, planOf(dry).String(), "+kind: ConfigMap")
			assertHidden(t, planOf(dry))
			assertHidden(t, dry)
		})
	}
}

func TestFilesWithNoStructureAreHiddenByNameOrForBeingBinary(t *testing.T) {
	assertHidden(t, filePlan(t, "pki/ca.key", "", secret))
	assertHidden(t, filePlan(t, "tokens.csv", "", secret+",admin,1\n"))
	assertHidden(t, filePlan(t, "blob", "", "\x00"+secret))
}

func TestChangedSecretShowsWhichKeyChanged(t *testing.T) {
	object := func(login string) *corev1.Secret {
		return &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a", Annotations: map[string]string{
				corev1.LastAppliedConfigAnnotation: `{"kind":"Secret","data":{"login":"` + encode(secret) + `"}}`,
			}},
			StringData: map[string]string{"login": login, "other": "same"},
		}
	}
	dry := dryrun.NewCluster(object(secret))
	must(upsert.Objects(t.Context(), dry, object(secret+"2")))
	assertHidden(t, planOf(dry))
	assert.Contains(t, planOf(dry).Objects[0].Diff, "-  login: (hidden)\n+  login: (hidden but changed)\n   other: (hidden)\n")
}

func TestActionsKeepTheirOrderAndHideTokens(t *testing.T) {
	var plan dryrun.Plan
	assert.Equal(t, "no changes", plan.String())
	plan.AddAction("restart %s", "kubelet")
	plan.AddAction("join with %s", "abcdef."+secret)
	assert.Equal(t, "restart kubelet\njoin with abcdef.(hidden)", plan.String())
	assert.False(t, plan.IsEmpty())
}

func TestHarmlessTextIsShownAsItIs(t *testing.T) {
	lines := []string{
		"# a comment", "automountServiceAccountToken: false", "apiGroup: rbac.authorization.k8s.io", "command:",
		"- --enable-bootstrap-token-auth=true", "- --tls-private-key-file=/etc/kubernetes/pki/apiserver.key",
		"secret:", "  secretName: web", "group: system:bootstrappers:kubeadm:default-node-token",
	}
	diff := filePlan(t, "a.yaml", "", strings.Join(lines, "\n")).Files[0].Diff
	assert.Equal(t, "@@ -0,0 +1,9 @@\n+"+strings.Join(lines, "\n+")+"\n", diff)
}

func TestCertificatesAreDescribed(t *testing.T) {
	cert, _, err := certutil.GenerateSelfSignedCertKey("api.example.com", nil, nil)
	require.NoError(t, err)
	for _, content := range []string{string(cert), "certificate-authority-data: " + encode(string(cert))} {
		assert.Regexp(t, `\(certificate \w{8} for CN=\S+ api.example.com until \d{4}-`, filePlan(t, "a", "", content).String())
	}
}

func TestAliasesAreNotExpanded(t *testing.T) {
	bomb := "a0: &a0 [x]\n"
	for i := range 60 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	assert.Less(t, len(filePlan(t, "a", "", bomb+"binaryData: *a60\n").String()), 3*len(bomb))
}

func FuzzPlanHidesAKeyAmongAnyText(f *testing.F) {
	for _, content := range secretTexts() {
		f.Add(content, content)
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		const body = "k3yMaterial9876"
		if strings.Contains(before+after, body) {
			return
		}
		content := before + "\n-----BEGIN PRIVATE KEY-----\n" + body + "\n-----END PRIVATE KEY-----\n" + after
		assert.NotContains(t, filePlan(t, "a", after, content).String(), body)
	})
}
