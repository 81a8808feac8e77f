// Package systemd reads and writes the little of systemd's file formats that a node needs.
//
// It reads files and does not ask systemctl, whose answers hold only for what
// systemd last loaded, and which sees nothing of a dry run.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/store"
)

// AdminDir holds the units and drop-ins that outrank those of packages.
const AdminDir = "/etc/systemd/system"

// searchPath is where systemd looks. Of two files with one name, the first wins.
var searchPath = []string{
	"/run/systemd/transient", AdminDir, "/run/systemd/system", "/run/systemd/generator",
	"/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system",
}

// Service is what a unit file and its drop-ins say about starting a program.
type Service struct {
	// Masked says that the unit file is empty, so the service cannot start.
	Masked bool
	// ExecStart is the command as it is written, and SetIn is the file that has it.
	ExecStart, SetIn string

	environment      map[string]string
	environmentFiles []string
}

// ReadService reads a service, such as "kubelet", leaving out the drop-ins at
// the paths in without. If there is none, the error matches [fs.ErrNotExist].
func ReadService(ctx context.Context, root store.Store, name string, without ...string) (*Service, error) {
	s := &Service{environment: map[string]string{}}
	for _, dir := range searchPath {
		file := path.Join(dir, name+".service")
		data, err := root.Read(ctx, file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if s.Masked = len(data) == 0; s.Masked {
			return s, nil
		}
		s.apply(file, data)
		return s, s.applyDropIns(ctx, root, name, without)
	}
	return nil, fmt.Errorf("%s.service: %w", name, fs.ErrNotExist)
}

func (s *Service) applyDropIns(ctx context.Context, root store.Store, name string, without []string) error {
	dropIns := map[string]string{}
	for _, dir := range slices.Backward(searchPath) {
		dir = path.Join(dir, name+".service.d")
		entries, err := root.List(ctx, dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if file := path.Join(dir, entry); strings.HasSuffix(entry, ".conf") && entry[0] != '.' && !slices.Contains(without, file) {
				dropIns[entry] = file
			}
		}
	}
	for _, entry := range slices.Sorted(maps.Keys(dropIns)) {
		data, err := root.Read(ctx, dropIns[entry])
		if err != nil {
			return err
		}
		s.apply(dropIns[entry], data)
	}
	return nil
}

var (
	comment      = regexp.MustCompile(`(?m)^[ \t]*[#;].*\n?`)
	continuation = regexp.MustCompile(`\\\r?\n`)
)

func (s *Service) apply(file string, data []byte) {
	text := comment.ReplaceAllString(strings.TrimPrefix(string(data), "\uFEFF"), "")
	section := ""
	for line := range strings.Lines(continuation.ReplaceAllString(text, " ")) {
		key, value, _ := strings.Cut(line, "=")
		// An empty value clears a setting that can be repeated.
		switch key, value = strings.TrimSpace(key), strings.TrimSpace(value); {
		case strings.HasPrefix(key, "["):
			section = key
		case section != "[Service]":
		case key == "ExecStart":
			s.ExecStart, s.SetIn = value, file
		case key == "Environment" && value == "":
			clear(s.environment)
		case key == "Environment":
			for _, word := range Words(resolveSpecifiers(value)) {
				variable, assigned, _ := strings.Cut(word, "=")
				s.environment[variable] = assigned
			}
		case key == "EnvironmentFile" && value == "":
			s.environmentFiles = nil
		case key == "EnvironmentFile":
			s.environmentFiles = append(s.environmentFiles, strings.TrimPrefix(value, "-"))
		}
	}
}

var (
	wholeVariable  = regexp.MustCompile(`^\$(\w+)$`)
	bracedVariable = regexp.MustCompile(`\$\$|\$\{\w+\}`)
)

// Command returns the program and its arguments, with the variables filled in.
// [Unknown] stands for a specifier such as %H.
func (s *Service) Command(ctx context.Context, root store.Store) (command []string, err error) {
	value := func(name string) string {
		value, lookUpErr := s.variable(ctx, root, name)
		err = errors.Join(err, lookUpErr)
		return value
	}
	// The characters before the program say how it is run.
	for _, word := range Words(resolveSpecifiers(strings.TrimLeft(s.ExecStart, "-@:+!"))) {
		if match := wholeVariable.FindStringSubmatch(word); match != nil {
			command = append(command, Words(value(match[1]))...)
			continue
		}
		command = append(command, bracedVariable.ReplaceAllStringFunc(word, func(match string) string {
			if match == "$$" {
				return "$"
			}
			return value(strings.Trim(match, "${}"))
		}))
	}
	return command, err
}

// variable looks in the files first, since they outrank Environment.
func (s *Service) variable(ctx context.Context, root store.Store, name string) (string, error) {
	for _, pattern := range slices.Backward(s.environmentFiles) {
		files, err := expand(ctx, root, pattern)
		if err != nil {
			return "", err
		}
		for _, file := range slices.Backward(files) {
			if value, set, err := ReadVariable(ctx, root, file, name); set || err != nil {
				return value, err
			}
		}
	}
	return s.environment[name], nil
}
