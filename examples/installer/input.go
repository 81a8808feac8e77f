package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
)

const maxInput = 4 << 20

// parseFile reads a file that the command line names. It may be a pipe, such as
// /dev/stdin or a shell's <(...), which a store.Dir refuses.
func parseFile[T any](cmd *cobra.Command, file string, parse func([]byte) (T, error)) (value T, _ error) {
	var data []byte
	read := make(chan error, 1)
	// Opening a pipe cannot be interrupted, and Ctrl-C must still end the program.
	go func() {
		var err error
		data, err = readFile(file)
		read <- err
	}()
	select {
	case <-cmd.Context().Done():
		return value, fmt.Errorf("read %s: %w", file, context.Cause(cmd.Context()))
	case err := <-read:
		if err != nil {
			return value, err
		}
	}
	value, err := parse(data)
	if err != nil {
		return value, fmt.Errorf("%s: %w", file, err)
	}
	return value, nil
}

func readFile(file string) ([]byte, error) {
	in, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	data, err := io.ReadAll(io.LimitReader(in, maxInput+1))
	if len(data) > maxInput {
		return nil, fmt.Errorf("read %s: larger than the limit of 4 MiB", file)
	}
	return data, err
}
