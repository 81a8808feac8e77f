package rotation

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// IgnoreAnnotation is set to "true" on a pod that no rotation need wait for.
	IgnoreAnnotation = "kubeboot.io/rotation-ignore"
	// RestartAnnotation is set to [State.RestartMark] in a workload's template, to restart it.
	RestartAnnotation = "kubeboot.io/rotation-restart"

	// rootCAConfigMap is what the controller manager gives each namespace.
	rootCAConfigMap = "kube-root-ca.crt"
	// A kubelet renews a token after four fifths of its life, or after a day.
	// tokenLag is for it to visit the pod, and for the client to reread the file.
	tokenMaxAge = 24 * time.Hour
	tokenLag    = 3 * time.Minute
)

// AffectsPods reports whether the next stage changes something that pods rely
// on. Once the new CA signs, a joining API server presents it; and once a
// service-account key is dropped, so are its tokens.
func (s State) AffectsPods() bool {
	return s.Root == ClusterCA && s.Stage == Trust || s.Root == ServiceAccount && s.Stage == Reissue
}

// RestartMark marks the pods that were made for this stage. A timestamp cannot
// tell them from those made earlier in the same second.
func (s State) RestartMark() string { return s.Step() + "/" + strconv.FormatInt(s.Since.Unix(), 10) }

// AwaitsPod says why the next stage might break a pod, or returns "". It needs
// Since to be set. A pod is taken to read the CA once, and to reread its token.
func (s State) AwaitsPod(pod *corev1.Pod, now time.Time) string {
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	fresh := !s.Since.IsZero() && (pod.CreationTimestamp.After(s.Since) || pod.Annotations[RestartAnnotation] == s.RestartMark())
	if !s.AffectsPods() || ended || fresh || pod.Annotations[IgnoreAnnotation] == "true" {
		return ""
	}
	if s.Root == ClusterCA {
		if slices.ContainsFunc(pod.Spec.Volumes, mountsRootCA) {
			return "it may trust only the old CA"
		}
		return ""
	}
	age, mounted := longestTokenAge(pod)
	if renewed := cmp.Or(s.Since, now).Add(age + tokenLag); mounted && now.Before(renewed) {
		return "it may hold a token of the old key until " + renewed.UTC().Format(time.RFC3339)
	}
	return ""
}

func mountsRootCA(volume corev1.Volume) bool {
	if volume.Projected != nil {
		return slices.ContainsFunc(volume.Projected.Sources, func(source corev1.VolumeProjection) bool {
			return source.ConfigMap != nil && source.ConfigMap.Name == rootCAConfigMap
		})
	}
	return volume.ConfigMap != nil && volume.ConfigMap.Name == rootCAConfigMap
}

func longestTokenAge(pod *corev1.Pod) (age time.Duration, mounted bool) {
	for _, volume := range pod.Spec.Volumes {
		for _, source := range cmp.Or(volume.Projected, &corev1.ProjectedVolumeSource{}).Sources {
			if token := source.ServiceAccountToken; token != nil {
				life := time.Duration(*cmp.Or(token.ExpirationSeconds, new(int64(3600)))) * time.Second
				age, mounted = max(age, min(life/5*4, tokenMaxAge)), true
			}
		}
	}
	return age, mounted
}

// Revokes reports whether the next stage ends the long-lived token in a Secret.
// Nothing renews those, and their copies may be anywhere.
func (s State) Revokes(secret *corev1.Secret) bool {
	token := string(secret.Data[corev1.ServiceAccountTokenKey])
	if s.Root != ServiceAccount || s.Stage != Reissue || secret.Type != corev1.SecretTypeServiceAccountToken || token == "" {
		return false
	}
	// A token's key id is the digest that a pin has. One too old to have an id may be anyone's.
	var header struct{ Kid string }
	encoded, _, _ := strings.Cut(token, ".")
	decoded, _ := base64.RawURLEncoding.DecodeString(encoded)
	if json.Unmarshal(decoded, &header) != nil || header.Kid == "" {
		return !s.Abandoned
	}
	digest, _ := base64.RawURLEncoding.DecodeString(header.Kid)
	return "sha256:"+hex.EncodeToString(digest) == s.Leaving().String()
}
