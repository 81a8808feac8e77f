package token

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
)

const (
	// Namespace holds the tokens' Secrets.
	Namespace = metav1.NamespaceSystem
	// SecretPrefix and a token's id make the name of its Secret.
	SecretPrefix = bootstrapapi.BootstrapTokenSecretPrefix

	userPrefix = bootstrapapi.BootstrapUserPrefix
)

// ToSecret returns the Secret that makes a cluster accept opts.Token, which
// must be set. Like any Secret, it shows its content when printed.
func ToSecret(opts Options) (*corev1.Secret, error) {
	info, err := opts.info()
	if err != nil {
		return nil, err
	}
	return info.secret(), nil
}

func (i Info) secret() *corev1.Secret {
	secret := &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: SecretPrefix + i.Token.id},
		Type:       corev1.SecretTypeBootstrapToken,
		Data:       map[string][]byte{},
	}
	i.writeTo(secret.Data)
	return secret
}

// writeTo sets the keys that an Info stands for, and keeps all others.
func (i Info) writeTo(data map[string][]byte) {
	values := map[string]string{
		bootstrapapi.BootstrapTokenIDKey:          i.Token.id,
		bootstrapapi.BootstrapTokenSecretKey:      i.Token.secret.Value(),
		bootstrapapi.BootstrapTokenDescriptionKey: i.Description,
		bootstrapapi.BootstrapTokenExtraGroupsKey: strings.Join(i.Groups, ","),
		bootstrapapi.BootstrapTokenExpirationKey:  "",
	}
	if !i.Expires.IsZero() {
		values[bootstrapapi.BootstrapTokenExpirationKey] = i.Expires.UTC().Format(time.RFC3339)
	}
	for _, usage := range allUsages() {
		values[usageKey(usage)] = ""
		if i.Allows(usage) {
			values[usageKey(usage)] = "true"
		}
	}
	for key, value := range values {
		if data[key] = []byte(value); value == "" {
			delete(data, key)
		}
	}
}

func usageKey(usage Usage) string { return bootstrapapi.BootstrapTokenUsagePrefix + string(usage) }

// FromSecret reads a token's Secret as the API server does: a usage counts
// only if it is exactly "true", and an expiry that cannot be read lies in the
// past. A Secret that holds no usable token gives [ErrInvalid].
func FromSecret(secret *corev1.Secret) (Info, error) {
	value := func(key string) string {
		if s, ok := secret.StringData[key]; ok {
			return s
		}
		return string(secret.Data[key])
	}
	if secret.Type != corev1.SecretTypeBootstrapToken {
		return Info{}, fmt.Errorf("%w: the Secret's type is %q, not %s", ErrInvalid, secret.Type, corev1.SecretTypeBootstrapToken)
	}
	// The API server forgives nothing in a Secret, so neither can we.
	whole := value(bootstrapapi.BootstrapTokenIDKey) + "." + value(bootstrapapi.BootstrapTokenSecretKey)
	t, err := Parse(whole)
	if err != nil || t.Reveal() != whole {
		return Info{}, fmt.Errorf("%w: the Secret's token-id and token-secret must be 6 and 16 lower-case letters or digits", ErrInvalid)
	}
	if secret.Name != SecretPrefix+t.id {
		return Info{}, fmt.Errorf("%w: the Secret of token %s must be named %s", ErrInvalid, t, SecretPrefix+t.id)
	}
	info := Info{Token: t, Description: value(bootstrapapi.BootstrapTokenDescriptionKey)}
	if expires := value(bootstrapapi.BootstrapTokenExpirationKey); expires != "" {
		if info.Expires, err = time.Parse(time.RFC3339, expires); err != nil || info.Expires.IsZero() {
			info.Expires = time.Unix(0, 0)
		}
		info.Expires = info.Expires.UTC()
	}
	for _, usage := range allUsages() {
		if value(usageKey(usage)) == "true" {
			info.Usages = append(info.Usages, usage)
		}
	}
	if groups := value(bootstrapapi.BootstrapTokenExtraGroupsKey); groups != "" {
		info.Groups = strings.Split(groups, ",")
	}
	return info, nil
}
