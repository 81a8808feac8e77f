package kubelet

import (
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

func readBack(t *testing.T, file []byte) ([]staticpod.Arg, error) {
	var root store.Memory
	require.NoError(t, root.Write(t.Context(), FlagsPath, file, store.Public))
	own, _, err := ReadFlags(t.Context(), &root)
	return own, err
}

func TestWhatSystemdOrAShellWouldChangeIsRefused(t *testing.T) {
	for _, value := range []string{"a b", "a\tb", "a\nB=c", "a\r", `a"`, "'a'", "$HOME", "`id`", `a\b`, "a\x00", "\xff", "a\u00a0b", "\ufeff"} {
		for _, flag := range []staticpod.Arg{{Name: "x", Value: value}, {Name: value}} {
			_, err := marshalFlags([]staticpod.Arg{flag})
			assert.Error(t, err, "%q", flag)
		}
		_, err := marshalFlags([]staticpod.Arg{{Name: "x", Value: value}})
		assert.ErrorIs(t, err, ErrUnsafeFlag)
	}
}

func TestEveryAcceptedValueComesOutOfAShellAsOneWord(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var flags []staticpod.Arg
	var words []string
	for range 2000 {
		value := make([]rune, random.IntN(6))
		for i := range value {
			value[i] = random.Int32N(180)
		}
		flag := staticpod.Arg{Name: "x", Value: string(value)}
		if _, err := marshalFlags([]staticpod.Arg{flag}); err == nil {
			flags, words = append(flags, flag), append(words, "--x="+flag.Value)
		}
	}
	require.Greater(t, len(flags), 500)
	file, err := marshalFlags(flags)
	require.NoError(t, err)

	parsed, err := readBack(t, file)
	require.NoError(t, err)
	assert.Equal(t, flags, parsed)

	shell := exec.CommandContext(t.Context(), "sh")
	shell.Dir, shell.Stdin = t.TempDir(), strings.NewReader(string(file)+`printf '%s\n' $`+flagsVariable)
	printed, err := shell.Output()
	require.NoError(t, err)
	assert.Equal(t, strings.Join(words, "\n")+"\n", string(printed))
}

func FuzzFlags(f *testing.F) {
	f.Add("eviction-hard", "memory.available<5%")
	f.Add("", flagsVariable+"='--a b \\\n -c'")
	f.Fuzz(func(t *testing.T, name, value string) {
		_, _ = readBack(t, []byte(value))
		flags := []staticpod.Arg{{Name: name, Value: value}}
		if file, err := marshalFlags(flags); err == nil {
			parsed, err := readBack(t, file)
			require.NoError(t, err)
			require.Equal(t, flags, parsed)
		}
	})
}
