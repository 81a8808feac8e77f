// Package text is the one door through which outside bytes become text.
package text

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// MaxSize bounds every file and reply that is read whole. The API server
// itself refuses objects over 1.5 MiB, and real files are a few KiB.
const MaxSize = 4 << 20

// ErrTooLarge reports input over [MaxSize].
var ErrTooLarge = errors.New("larger than the limit of 4 MiB")

// ErrTruncated reports UTF-16 or UTF-32 that ends in the middle of a character.
var ErrTruncated = errors.New("the text ends in the middle of a character; it was cut short, or added to in another encoding")

// Decode returns data as UTF-8 with no byte order mark. It converts UTF-16 and
// UTF-32, and leaves all else as it is.
func Decode(data []byte) ([]byte, error) {
	if len(data) > MaxSize {
		return nil, ErrTooLarge
	}
	if wide, unit := detect(data); wide != nil {
		if len(data)%unit != 0 {
			return nil, ErrTruncated
		}
		var err error
		if data, err = wide.NewDecoder().Bytes(data); err != nil {
			return nil, err
		}
	}
	// Converting a file with a careless tool leaves two marks.
	for bytes.HasPrefix(data, []byte(mark)) {
		data = data[len(mark):]
	}
	return bytes.Clone(data), nil
}

const mark = "\uFEFF"

// detect knows a wide encoding by its mark, or UTF-16 by the zeros beside two ASCII characters.
func detect(data []byte) (wide encoding.Encoding, unit int) {
	starts := func(prefix string) bool { return bytes.HasPrefix(data, []byte(prefix)) }
	ascii := func(i int) bool { return data[i] > 0 && data[i] < utf8.RuneSelf }
	unmarked := func(low, high int) bool {
		return len(data) >= 4 && ascii(low) && ascii(low+2) && data[high] == 0 && data[high+2] == 0
	}
	switch {
	case starts("\xFF\xFE\x00\x00"):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM), 4
	case starts("\x00\x00\xFE\xFF"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM), 4
	case starts("\xFF\xFE"), unmarked(0, 1):
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), 2
	case starts("\xFE\xFF"), unmarked(1, 0):
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), 2
	}
	return nil, 1
}

// ReadAll reads r to its end, giving up as soon as it passes [MaxSize].
func ReadAll(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if len(data) > MaxSize {
		return nil, ErrTooLarge
	}
	return data, err
}

// ReadFile is [os.ReadFile], bounded by [MaxSize].
func ReadFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := ReadAll(file)
	if errors.Is(err, ErrTooLarge) {
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	return data, err
}
