package systemd_test

import (
	"io/fs"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/internal/systemd"
	"github.com/kubeboot/kubeboot/store"
)

const (
	unit     = "/usr/lib/systemd/system/a.service"
	packaged = "/usr/lib/systemd/system/a.service.d/"
	admin    = "/etc/systemd/system/a.service.d/"
)

func commandOf(t *testing.T, files map[string]string) []string {
	t.Helper()
	var root store.Memory
	for name, text := range files {
		require.NoError(t, root.Write(t.Context(), name, []byte(text), store.Public))
	}
	service, err := systemd.ReadService(t.Context(), &root, "a")
	require.NoError(t, err)
	command, err := service.Command(t.Context(), &root)
	require.NoError(t, err)
	return command
}

func TestACommandIsWhatSystemdWouldRun(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  []string
	}{
		"drop-ins apply by name, whatever their folder": {map[string]string{
			unit: "[Service]\nExecStart=/a", admin + "1.conf": "[Service]\nExecStart=\nExecStart=/b", packaged + "2.conf": "[Service]\nExecStart=\nExecStart=/c",
		}, []string{"/c"}},
		"a drop-in in /etc hides the packaged one": {map[string]string{
			unit: "[Service]\nExecStart=/a", admin + "1.conf": "", packaged + "1.conf": "[Service]\nExecStart=\nExecStart=/b",
		}, []string{"/a"}},
		"other files and sections do not count": {map[string]string{
			unit: "[Service]\nExecStart=/a\n[X-Notes]\nExecStart=/b", admin + "1.conf.bak": "[Service]\nExecStart=/c", admin + "2.conf": "ExecStart=/d",
		}, []string{"/a"}},
		"saved on Windows, with comments among continued lines": {map[string]string{
			unit: "\uFEFF[Service]\r\n  ExecStart = -/a \\\r\n# --off \\\r\n  --on \"b c\"\r\n; ExecStart=/b\r\n",
		}, []string{"/a", "--on", "b c"}},
		"a variable is split only when it stands alone": {map[string]string{
			unit: "[Service]\nEnvironment=\"A=1 2\" B=3\nExecStart=/a $A ${A} --b=${B} $UNSET",
		}, []string{"/a", "1", "2", "1 2", "--b=3"}},
		"the last file that sets a variable wins, over Environment too": {map[string]string{
			unit:   "[Service]\nEnvironmentFile=/one\nEnvironmentFile=-/two\nEnvironmentFile=-/absent\nEnvironment=A=0 B=0\nExecStart=/a $A $B",
			"/one": "A=1\nB=1", "/two": "A=\n",
		}, []string{"/a", "1"}},
		"a wildcard": {map[string]string{
			unit:           "[Service]\nEnvironmentFile=-/env.d/*.env\nEnvironmentFile=-/absent/*\nExecStart=/a $A $B",
			"/env.d/1.env": "A=1\nB=1", "/env.d/2.env": "A=2", "/env.d/3.env.bak": "A=3",
		}, []string{"/a", "2", "1"}},
		"quotes and backslashes in a file": {map[string]string{
			unit:   "[Service]\nEnvironmentFile=/env\nExecStart=/a $A $B $C",
			"/env": "# it's a comment\r\n" + `A="--a=\"1 2\" --b"` + "\r\nB=--c \\\r\n --d\r\nD='\nC=hidden'\n",
		}, []string{"/a", "--a=1 2", "--b", "--c", "--d"}},
		"an empty value clears": {map[string]string{
			unit: "[Service]\nEnvironment=A=0\nEnvironmentFile=/one\nEnvironment=\nEnvironmentFile=\nExecStart=/a $A", "/one": "A=1",
		}, []string{"/a"}},
		"specifiers": {map[string]string{unit: "[Service]\nExecStart=/a --name=%H 5%% 6%"}, []string{"/a", "--name=" + systemd.Unknown, "5%", "6%"}},
	} {
		assert.Equal(t, c.want, commandOf(t, c.files), name)
	}
}

func TestAnAbsentServiceIsToldApart(t *testing.T) {
	_, err := systemd.ReadService(t.Context(), &store.Memory{}, "a")
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func TestEveryWordOfACommandLineReadsBackUnchanged(t *testing.T) {
	random, letters := rand.New(rand.NewPCG(5, 6)), []rune(`aH 0"'\$%;#{}=-é`)
	for range 2000 {
		command := []string{"/opt/my tools/100%a"}
		for range random.IntN(4) {
			word := make([]rune, random.IntN(5))
			for i := range word {
				word[i] = letters[random.IntN(len(letters))]
			}
			command = append(command, string(word))
		}
		line, err := systemd.CommandLine(command...)
		require.NoError(t, err)
		require.Equal(t, command, commandOf(t, map[string]string{unit: "[Service]\nExecStart=" + line + "\nRestart=no\n"}), line)
	}
}

func TestWhatSystemdCannotBeGivenIsRefused(t *testing.T) {
	for _, command := range [][]string{nil, {"relative"}, {"/a$b"}, {"/a", "b\nUser=c"}, {"/a", "\xff"}} {
		_, err := systemd.CommandLine(command...)
		assert.Error(t, err, "%q", command)
	}
}
