package yamldoc_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kyaml "sigs.k8s.io/yaml"

	"github.com/kubeboot/kubeboot/internal/text"
	"github.com/kubeboot/kubeboot/internal/yamldoc"
)

const clean = "name: a/😀\nports:\n- 80\n"

func utf16(t *testing.T, bom unicode.BOMPolicy) string {
	encoded, err := unicode.UTF16(unicode.LittleEndian, bom).NewEncoder().String(clean)
	require.NoError(t, err)
	return encoded
}

func TestAFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	for name, input := range map[string]string{
		"clean":            clean,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"byte order mark":  "\ufeff" + clean,
		"UTF-16":           utf16(t, unicode.UseBOM),
		"unmarked UTF-16":  utf16(t, unicode.IgnoreBOM),
		"empty documents":  "# title\n---\n---\n" + clean + "--- # nothing\n# more\n...\n",
		"JSON":             `{"name":"a/😀","ports":[80]}`,
		"JSON with tabs":   "\t{\r\n\t\"name\"\t: \"a/😀\",\r\n\t\"ports\": [80]\r\n}",
		"JSON with escape": `{"name":"a\/\ud83d\ude00","ports":[80]}`,
	} {
		document, err := yamldoc.One([]byte(input))
		require.NoError(t, err, name)
		assert.JSONEq(t, `{"name":"a/😀","ports":[80]}`, string(document), name)
	}
}

func TestDocumentsKnowTheirLines(t *testing.T) {
	documents, err := yamldoc.Split([]byte("# one\na: 1\n---\n---\nb: |\n  ---\n  text\n"))
	require.NoError(t, err)
	assert.Equal(t, []yamldoc.Document{{JSON: []byte(`{"a":1}`), Line: 2}, {JSON: []byte(`{"b":"---\ntext\n"}`), Line: 5}}, documents)
}

func TestValuesMeanWhatTheyDoToKubernetes(t *testing.T) {
	for _, value := range []string{
		"yes", "Off", "n", `"yes"`, "!!str on", "true", "~", "", "0644", "0o17", "0x10", "1_000", "1e3", "1.10", "-.5", "2027-01-02",
		"2027-01-02T03:04:05Z", "1:30", "18446744073709551615", "9007199254740993", "!!binary aGk=", "{1: a}", "|-\n  no", "10s",
		"{base: &b {x: 1, z: 2}, more: {<<: *b, z: 3}}", "{a: &a {x: 1}, b: &b {x: 2, z: 2}, c: {<<: [*a, *b]}}",
	} {
		input := []byte("value: " + value + "\n")
		want, err := kyaml.YAMLToJSON(input)
		require.NoError(t, err, value)
		got, err := yamldoc.One(input)
		require.NoError(t, err, value)
		assert.Equal(t, string(want), string(got), value)
	}
}

func TestErrorsNameCauseAndPlaceButNoValue(t *testing.T) {
	for input, want := range map[string]string{
		"a:\n  b:\n  - c: hunter2\n    c: hunter2\n": `line 4, in a.b[0]: key "c" is given twice, first on line 3`,
		"{\n\"a\": 1,\n\"a\": \"hunter2\"}":          `line 3: key "a" is given twice, first on line 2`,
		"a: hunter2\n\tb: 2\n":                       "line 2",
		"a: {{ hunter2 }}\n":                         "template",
		"a: !!int hunter2\n":                         "line 1, in a: the value is not a valid !!int",
		"a:\n\tb: hunter2\n":                         "line 2 is indented with a tab",
		"```yaml\na: hunter2\n```\n":                 "line 1 is a Markdown fence",
		"a:\n  b:\u00a0hunter2\n":                    "line 2, in a: a non-breaking space",
		"a: b: hunter2\n":                            "line 1: mapping values are not allowed",
		"a: [hunter2}\nb: 1\n":                       "line 1: did not find expected ',' or ']'",
		"a: [hunter2\n":                              "line 1: did not find expected ',' or ']'",
		"a: hunter2\n- b\n":                          "line 2: did not find expected key",
		"a: 1\nb: *hunter2\n":                        "line 2: an alias has no anchor",
		"a: 1\nb: hunter2\x1b\n":                     "line 2: control characters",
		"a: .inf\n":                                  "finite",
		"<<: hunter2\n":                              "<< takes a mapping",
		"a: &a [*a]\n":                               "alias that holds itself",
		"a: &a {<<: *a}\n":                           "alias that holds itself",
		"a: 1\n---\nb: 2\n":                          "line 3: a second document",
		"# nothing\n":                                "empty",
		"a: 1\nb: caf\xe9\n":                         "line 2 is not UTF-8",
		"name: a\nb: c\x00\n":                        "line 2 is not UTF-8",
	} {
		_, err := yamldoc.One([]byte(input))
		require.ErrorContains(t, err, want, input)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestBombsAreRefused(t *testing.T) {
	nested := "k0: &k0 [x, x]\n"
	for i := 1; i < 60; i++ {
		nested += fmt.Sprintf("k%d: &k%[1]d [*k%d, *k%[2]d]\n", i, i-1)
	}
	for name, input := range map[string]string{
		"nested aliases": nested,
		"one long value": "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 5000) + "]",
		"one long key":   "a: &a {? " + strings.Repeat("x", 1<<20) + " : 1}\nb: [" + strings.Repeat("*a,", 5000) + "]",
		"a large file":   strings.Repeat("#", text.MaxSize+1),
	} {
		_, err := yamldoc.Split([]byte(input))
		assert.ErrorIs(t, err, text.ErrTooLarge, name)
	}
}

func TestDecodeNamesEveryUnknownField(t *testing.T) {
	var into struct {
		Name  string `json:"name"`
		Items []struct {
			Port int `json:"port"`
		} `json:"items"`
	}
	err := yamldoc.Decode([]byte(`{"Name":"x","items":[{"port":1},{"prot":2}]}`), &into)
	assert.EqualError(t, err, "unknown field \"Name\"\nunknown field \"items[1].prot\"")
	assert.Equal(t, 1, into.Items[0].Port)

	assert.ErrorContains(t, yamldoc.Decode([]byte(`{"items":[{"port":"80"}]}`), &into), "items[0].port")
	assert.NoError(t, yamldoc.Decode([]byte(`{"name":"x"}`), &into))
}

func TestAValueOfTheWrongTypeIsNamedInPlainWords(t *testing.T) {
	type item struct {
		Port   uint16          `json:"port"`
		Period metav1.Duration `json:"period"`
	}
	for input, want := range map[string]string{
		`[1]`:                                   "the document: must be a mapping, not a list",
		`{"name":1.10}`:                         "name: must be text, not a number; put it in quotes",
		`{"on":"hunter2"}`:                      "on: must be true or false, not text",
		`{"items":{"port":1}}`:                  "items: must be a list, not a mapping",
		`{"labels":{"a":"b","c":true}}`:         "labels.c: must be text, not true or false; put it in quotes",
		`{"items":[{"port":1},{"port":"80"}]}`:  "items[1].port: must be a whole number, not text",
		`{"items":[{"port":70000}]}`:            "items[0].port: must be a whole number in the range of uint16",
		`{"items":[{"period":10}]}`:             "items[0].period: must be a duration such as 90s, 5m or 24h",
		`{"items":[{"period":"hunter2"}]}`:      "items[0].period: must be a duration such as 90s, 5m or 24h",
		`{"name":"x","data":"hunter2 hunter2"}`: "data: illegal base64 data at input byte 7",
	} {
		var into struct {
			Name   string            `json:"name"`
			On     *bool             `json:"on"`
			Data   []byte            `json:"data"`
			Labels map[string]string `json:"labels"`
			Items  []item            `json:"items"`
		}
		assert.EqualError(t, yamldoc.Decode([]byte(input), &into), want)
	}
}

func randomValue(random *rand.Rand, depth int) any {
	words := []string{"", "yes", "null", "0644", "a: b", "# c", "two\nlines\n", "---", `"`, `\`, "é😀", "\t", " x ", "*a"}
	switch random.IntN(3 + 2*min(depth, 1)) {
	case 0:
		return words[random.IntN(len(words))]
	case 1:
		return random.Int64()
	case 2:
		return random.IntN(2) == 0
	case 3:
		return []any{randomValue(random, depth-1), randomValue(random, depth-1)}
	}
	return map[string]any{words[random.IntN(len(words))]: randomValue(random, depth-1), "k": randomValue(random, depth-1)}
}

func TestValuesSurviveARoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 300 {
		want, err := json.Marshal(map[string]any{"root": randomValue(random, 4)})
		require.NoError(t, err)
		asYAML, err := kyaml.JSONToYAML(want)
		require.NoError(t, err)
		for _, input := range [][]byte{want, asYAML} {
			got, err := yamldoc.One(input)
			require.NoError(t, err, "%s", input)
			require.Equal(t, string(want), string(got))
		}
	}
}

func FuzzSplit(f *testing.F) {
	for _, seed := range []string{clean, "a: &a {b: 1}\n---\n{<<: *a}", `{"a":"\/"}`, "? [a]\n: b"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		documents, _ := yamldoc.Split(data)
		for _, document := range documents {
			require.True(t, json.Valid(document.JSON))
			require.Positive(t, document.Line)
		}
	})
}

func BenchmarkSplit(b *testing.B) {
	data := []byte(strings.Repeat(clean+"---\n", 50))
	for b.Loop() {
		if _, err := yamldoc.Split(data); err != nil {
			b.Fatal(err)
		}
	}
}
