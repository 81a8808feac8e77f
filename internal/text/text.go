// Package text is the one door through which outside bytes become text.
package text

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize bounds every file and reply that is read whole. The API server
// itself refuses objects over 1.5 MiB, and real files are a few KiB.
const MaxSize = 4 << 20

// ErrTooLarge reports input over [MaxSize].
var ErrTooLarge = errors.New("larger than the limit of 4 MiB")

// Decode returns data as UTF-8 with no byte order mark.
func Decode(data []byte) ([]byte, error) {
	if len(data) > MaxSize {
		return nil, ErrTooLarge
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return decoded, err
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
