package diagnose

import "regexp"

const hidden = "<hidden>"

var secrets = []struct {
	pattern *regexp.Regexp
	instead string
}{
	// A private key, also one that is cut short, and one in base64 as a kubeconfig holds it.
	{regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|\z)`), hidden},
	{regexp.MustCompile(`LS0tLS1CRUdJTi[A-Za-z0-9+/=]+`), hidden},
	// A service-account token, and a bootstrap token's secret half.
	{regexp.MustCompile(`eyJ[\w-]+\.[\w-]*\.[\w-]+`), hidden},
	{regexp.MustCompile(`(?i)((?:\b|_)[a-z0-9]{6}\.)[a-z0-9]{16}\b`), "$1" + hidden},
	// One with no gap before it, as after "%20". In mixed case that is a path, such as InitConfiguration.nodeRegistration.
	{regexp.MustCompile(`([a-zA-Z0-9]{6}\.)(?:[a-z0-9]{16}|[A-Z0-9]{16})\b`), "$1" + hidden},
	// A certificate key. Pins and digests look the same but for their prefix.
	{regexp.MustCompile(`(?i)(^|[^:0-9a-f]|[^6]:)[0-9a-f]{64}\b`), "$1" + hidden},
	{regexp.MustCompile(`(?i)(authorization\\?"?[:=] *\[?\\?"?(?:bearer|basic) +|bearer +)[\w.~+/-]{12,}=*`), "$1" + hidden},
	{regexp.MustCompile(`(://)[^/\s"]+@`), "$1" + hidden + "@"},
	// The value of a flag or field whose name says that it is secret. Prose such
	// as "invalid token: expired" has a space and no quotes, and is left alone.
	{regexp.MustCompile(`(?i)((?:password|passwd|secret|token|key-data)(?:=|\\?": ?))(?:\\?"[^"]*"|'[^']*')`), "$1" + hidden},
	// Likewise with no quotes, but for the word after a quoted phrase such as "invalid bearer token".
	{regexp.MustCompile(`(?i)((?:password|passwd|secret|token|key-data)=|(?:password|passwd|secret|(?:^|[^ ])token|key-data)\\?": ?)[^\s"',}]+`), "$1" + hidden},
}

// Scrub returns text with what looks like a secret replaced by "<hidden>":
// bootstrap tokens (their id stays), certificate keys, private keys, bearer
// tokens, passwords in URLs and the values of flags named for secrets. Findings
// are scrubbed already; use it on logs of your own.
func Scrub(text string) string {
	for _, secret := range secrets {
		text = secret.pattern.ReplaceAllString(text, secret.instead)
	}
	return text
}
