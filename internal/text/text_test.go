package text_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io/fs"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/kubeboot/kubeboot/internal/text"
)

func ExampleDecode() {
	decoded, err := text.Decode([]byte("\xFF\xFEo\x00k\x00"))
	fmt.Println(string(decoded), err)
	// Output: ok <nil>
}

func TestEveryEncodingGivesTheSameText(t *testing.T) {
	for name, saved := range map[string]encoding.Encoding{
		"UTF-8":             unicode.UTF8,
		"UTF-8 with a mark": unicode.UTF8BOM,
		"UTF-16LE":          unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":          unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
		"UTF-16LE, no mark": unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
		"UTF-16BE, no mark": unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		"UTF-32LE":          utf32.UTF32(utf32.LittleEndian, utf32.UseBOM),
		"UTF-32BE":          utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
	} {
		t.Run(name, func(t *testing.T) {
			random, alphabet := mathrand.New(mathrand.NewPCG(1, 2)), []rune("az: \r\n\té語𝄞\uFEFF")
			for range 200 {
				want := []rune("a:")
				for range random.IntN(40) {
					want = append(want, alphabet[random.IntN(len(alphabet))])
				}
				data, err := saved.NewEncoder().Bytes([]byte(string(want)))
				require.NoError(t, err)
				got, err := text.Decode(data)
				require.NoError(t, err)
				require.Equal(t, string(want), string(got))
			}
		})
	}
}

func TestEdgesOfDecoding(t *testing.T) {
	for input, want := range map[string]string{
		"": "", "\uFEFF": "", "\xFF\xFE": "", "\uFEFF\uFEFFa": "a", "\xFF\xFE\xFF\xFEa\x00": "a",
		"caf\xE9": "caf\xE9", "\x30\x82\x03\x00": "\x30\x82\x03\x00",
	} {
		got, err := text.Decode([]byte(input))
		require.NoError(t, err, "%q", input)
		require.Equal(t, want, string(got), "%q", input)
	}
}

func TestTruncatedWideTextIsRefused(t *testing.T) {
	for _, input := range []string{"\xFF\xFEa\x00b", "\xFF\xFE\x00\x00a\x00"} {
		_, err := text.Decode([]byte(input))
		require.ErrorIs(t, err, text.ErrTruncated)
	}
}

func TestTheLimitIsExact(t *testing.T) {
	full := bytes.Repeat([]byte("a"), text.MaxSize)
	_, err := text.Decode(full)
	require.NoError(t, err)
	_, err = text.Decode(append(full, 'a'))
	require.ErrorIs(t, err, text.ErrTooLarge)

	name := filepath.Join(t.TempDir(), "big")
	require.NoError(t, os.WriteFile(name, full, 0o600))
	got, err := text.ReadFile(name)
	require.NoError(t, err)
	require.Len(t, got, text.MaxSize)
	require.NoError(t, os.Truncate(name, text.MaxSize+1))
	_, err = text.ReadFile(name)
	require.ErrorIs(t, err, text.ErrTooLarge)
	require.ErrorContains(t, err, name)
}

func TestAnEndlessReaderIsRefused(t *testing.T) {
	_, err := text.ReadAll(rand.Reader)
	require.ErrorIs(t, err, text.ErrTooLarge)
}

func TestReadFailuresKeepTheirCause(t *testing.T) {
	_, err := text.ReadAll(iotest.ErrReader(fs.ErrClosed))
	require.ErrorIs(t, err, fs.ErrClosed)
	dir := t.TempDir()
	_, err = text.ReadFile(filepath.Join(dir, "absent"))
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, err = text.ReadFile(dir)
	require.ErrorContains(t, err, dir)
	require.NotErrorIs(t, err, fs.ErrNotExist)
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{"a: b", "\uFEFFa", "\xFF\xFEa\x00", "\xFE\xFF\xD8\x00", "\x00\x00\xFE\xFF\x00\x00\x00a"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := text.Decode(data)
		if err != nil {
			return
		}
		require.False(t, bytes.HasPrefix(got, []byte("\uFEFF")))
		require.True(t, utf8.Valid(got) || bytes.HasSuffix(data, got), "text is either converted or left alone")
	})
}

func BenchmarkDecode(b *testing.B) {
	data := []byte("\xFF\xFE" + strings.Repeat("a\x00", 4096))
	for b.Loop() {
		_, err := text.Decode(data)
		require.NoError(b, err)
	}
}
