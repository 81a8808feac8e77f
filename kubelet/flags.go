package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
)

const (
	flagsVariable  = "KUBELET_KUBEADM_ARGS"
	flagHostname   = "hostname-override"
	flagCRISocket  = "container-runtime-endpoint"
	flagPauseImage = "pod-infra-container-image"
)

// ErrUnsafeFlag reports a flag that would not reach the kubelet as one word.
var ErrUnsafeFlag = errors.New("it cannot pass through " + FlagsPath + " unchanged; set it in the KubeletConfiguration")

// flags returns our flags and the user's, sorted by name. Repeats keep their order.
func (o NodeOptions) flags(socket string) ([]staticpod.Arg, error) {
	name, nameErr := o.name()
	taints, taintsErr := o.taints()
	if err := errors.Join(nameErr, taintsErr); err != nil {
		return nil, err
	}
	flags := slices.Clone(o.Args)
	byDefault := func(name, value string) {
		if value != "" && !slices.ContainsFunc(flags, func(arg staticpod.Arg) bool { return flagName(arg) == name }) {
			flags = append(flags, staticpod.Arg{Name: name, Value: value})
		}
	}
	if !o.socketInFile() {
		byDefault(flagCRISocket, socket)
	}
	if o.Version.KubeletTakesPauseImage() {
		byDefault(flagPauseImage, cmp.Or(o.PauseImage, release.Images{Version: o.Version}.Pause()))
	} else if lastValue(flags, flagPauseImage) != "" {
		return nil, fmt.Errorf("kubelet %s does not start with --%s: set the image in the container runtime", o.Version.OrNewest(), flagPauseImage)
	}
	if !o.ControlPlane { // a control plane's are set by Mark
		specs := make([]string, len(taints))
		for i := range taints {
			specs[i] = taints[i].ToString()
		}
		byDefault("register-with-taints", strings.Join(specs, ","))
	}
	// Some kubeadm releases cannot upgrade a node that has no flags at all.
	if name != foldName(o.Hostname) || len(flags) == 0 {
		byDefault(flagHostname, name)
	}
	slices.SortStableFunc(flags, func(a, b staticpod.Arg) int { return strings.Compare(flagName(a), flagName(b)) })
	return flags, nil
}

// flagName returns a name as the kubelet reads it.
func flagName(arg staticpod.Arg) string { return strings.ReplaceAll(arg.Name, "_", "-") }

func lastValue(args []staticpod.Arg, name string) string {
	for _, arg := range slices.Backward(args) {
		if flagName(arg) == name {
			return arg.Value
		}
	}
	return ""
}

// marshalFlags writes the flag file. Both systemd and shells read it, and then
// split the value into words, but only systemd honours quotes and backslashes
// at that point, and only shells expand. No escape works for both, so what
// either treats specially is refused.
func marshalFlags(flags []staticpod.Arg) ([]byte, error) {
	var errs []error
	words := make([]string, len(flags))
	for i, flag := range flags {
		words[i] = "--" + flag.Name + "=" + flag.Value
		if flag.Name == "" || flag.Name[0] == '-' || strings.Contains(flag.Name, "=") {
			errs = append(errs, fmt.Errorf("kubelet flag %q: give the name alone, with no dashes before it and no value", flag.Name))
		} else if at := strings.IndexFunc(words[i], special); at >= 0 {
			char, _ := utf8.DecodeRuneInString(words[i][at:])
			errs = append(errs, fmt.Errorf("kubelet flag %q holds %q: %w", flag.Name, char, ErrUnsafeFlag))
		}
	}
	return []byte(flagsVariable + `="` + strings.Join(words, " ") + "\"\n"), errors.Join(errs...)
}

func special(char rune) bool {
	return char == utf8.RuneError || !unicode.IsPrint(char) || strings.ContainsRune(" \"'`$\\", char)
}
