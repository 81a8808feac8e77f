package endpoint

import (
	"regexp"
	"strconv"
	"strings"
)

// hostLike matches what may be a host, with its scheme and port if it has them.
var hostLike = regexp.MustCompile(`(?i)(https://)?(\[[0-9a-f:.]+\]|(?:[0-9a-f]{0,4}:){2,}[0-9a-f]{0,4}|[\w.-]+)(?::(\d+))?`)

// MentionedIn looks for the endpoint in any text, such as a configuration file.
// whole is true if the text has its host and port together, and host if it has
// either that or the host with no port. Longer names and other ports do not
// count, and spelling makes no difference.
func (e Endpoint) MentionedIn(text string) (host, whole bool) {
	// The pattern is slow, so it sees only the words that have a part of the
	// host. Every spelling of an IPv6 address has its first group.
	part, _, _ := strings.Cut(e.host.String(), ":")
	part = strings.TrimLeft(part, "0")
	if e.IsZero() || !strings.Contains(strings.ToLower(text), part) {
		return false, false
	}
	var matches [][]string
	for word := range strings.FieldsFuncSeq(text, func(c rune) bool { return c <= ' ' || c == '"' || c == ',' }) {
		if strings.Contains(strings.ToLower(word), part) {
			matches = append(matches, hostLike.FindAllStringSubmatch(word, -1)...)
		}
	}
	for _, match := range matches {
		if found, problem := parseHost(match[2]); problem != "" || found != e.host {
			continue
		}
		scheme, port := match[1], match[3]
		if port == strconv.Itoa(int(e.port)) || port == "" && scheme != "" && e.port == 443 {
			return true, true
		}
		host = host || port == ""
	}
	return host, false
}

// OnLoopback reports whether the endpoint leads to the machine that dials it.
func (e Endpoint) OnLoopback() bool {
	addr, _ := e.host.Addr()
	return addr.IsLoopback() || e.host.String() == "localhost"
}
