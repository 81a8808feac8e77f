package release

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/internal/text"
)

// ResolveOptions says where and how labels are looked up.
type ResolveOptions struct {
	// BaseURL holds a file "LABEL.txt" for each label. The default is
	// https://dl.k8s.io/release.
	BaseURL string
	// Client makes the request. The default connects directly; pass
	// [http.DefaultClient] to go through the environment's proxy.
	Client *http.Client
	// Timeout bounds the look-up. The default is 10 seconds.
	Timeout time.Duration
}

// Resolution is the version that a label stands for.
type Resolution struct {
	Version Version
	// Fallback is nil if Version is the true answer. Otherwise it says why the
	// look-up failed, and Version is the newest known one that fits the label.
	Fallback error
}

var labelPattern = regexp.MustCompile(`^(?:stable|latest)(?:-1(?:\.([1-9][0-9]{0,3}))?)?$`)

func normalize(label string) string { return strings.ToLower(strings.TrimSpace(label)) }

// IsLabel reports whether s is a label that [Resolve] would look up: "stable"
// or "latest", alone or followed by "-1" or a minor as in "stable-1.34".
func IsLabel(s string) bool { return labelPattern.MatchString(normalize(s)) }

// Resolve turns a label or a version into a version. A version is only parsed.
// A label is looked up, and if that fails the result has a Fallback that the
// user should see. It is an error if no known version fits the label then, or
// if ctx ends.
func Resolve(ctx context.Context, label string, opts ResolveOptions) (Resolution, error) {
	match := labelPattern.FindStringSubmatch(normalize(label))
	if match == nil {
		v, err := Parse(label)
		if err != nil {
			return Resolution{}, fmt.Errorf("%w, or a label such as stable or stable-1.34", err)
		}
		return Resolution{Version: v}, nil
	}
	minor, _ := strconv.Atoi(match[1]) // 0 if the label names none
	url := strings.TrimRight(cmp.Or(opts.BaseURL, "https://dl.k8s.io/release"), "/") + "/" + match[0] + ".txt"
	v, err := fetch(ctx, url, opts)
	if err == nil && minor != 0 && v.minor != minor {
		err = fmt.Errorf("the answer %s belongs to another minor", v)
	}
	if err == nil {
		return Resolution{Version: v}, nil
	}
	err = fmt.Errorf("look up Kubernetes version %q: %w", match[0], err)
	known, ok := newestKnown(cmp.Or(minor, newestMinor))
	if !ok || ctx.Err() != nil {
		return Resolution{}, fmt.Errorf("%w; a full version such as v1.34.3 needs no look-up", err)
	}
	return Resolution{Version: known, Fallback: fmt.Errorf("%w; using %s, the newest known", err, known)}, nil
}

// NextMinor returns the last known release of the minor after v's, with no
// look-up. If no such minor is known, it returns v.
func (v Version) NextMinor() Version {
	if next, known := newestKnown(v.Minor() + 1); known {
		return next
	}
	return v
}

// newestKnown returns the last release of a minor that is known to exist.
func newestKnown(minor int) (Version, bool) {
	patch, ok := map[int]int{31: 14, 32: 12, 33: 12, 34: 8, 35: 5, 36: 3, 37: 2}[minor]
	return Version{minor: minor, patch: patch}, ok
}

func fetch(ctx context.Context, url string, opts ResolveOptions) (Version, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(opts.Timeout, 10*time.Second))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return Version{}, err
	}
	client := cmp.Or(opts.Client, &http.Client{Transport: &http.Transport{DisableKeepAlives: true}})
	response, err := client.Do(request)
	if err != nil {
		return Version{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return Version{}, fmt.Errorf("%s answered %s", request.URL.Redacted(), response.Status)
	}
	body, err := text.ReadAll(response.Body)
	if err == nil {
		body, err = text.Decode(body)
	}
	if err != nil {
		return Version{}, fmt.Errorf("read %s: %w", request.URL.Redacted(), err)
	}
	return Parse(string(body))
}
