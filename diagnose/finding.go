// Package diagnose names the cause when a node or its cluster does not work.
//
// Each answer is a [Finding]: a [Cause] that a program can match, the evidence
// for it, often a component's own last words, and the remedy. Tokens, keys and
// passwords are taken out of all that is quoted. There are three ways in:
//
//   - [Examine] looks a node over once, whoever set it up, and finds nothing on
//     a healthy one.
//   - [Watch] is a cheap check to race against a wait. It ends the wait for what
//     will not heal, and leaves a slow start alone.
//   - [Explain] turns an error of this library into a finding.
//
// Nothing here changes the node.
package diagnose

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Cause is a kind of fault. It is also an error that matches its findings:
// errors.Is(err, diagnose.PortTaken).
type Cause string

// Error returns the cause's name.
func (c Cause) Error() string { return string(c) }

// Causes on the node. docs/troubleshooting.md describes each.
const (
	NotSetUp             Cause = "NotSetUp"
	RuntimeDown          Cause = "RuntimeDown"
	KubeletStopped       Cause = "KubeletStopped"
	KubeletExits         Cause = "KubeletExits"
	KubeletUnhealthy     Cause = "KubeletUnhealthy"
	KubeletUnconfigured  Cause = "KubeletUnconfigured"
	KubeletDisabled      Cause = "KubeletDisabled"
	KubeletNotAdmitted   Cause = "KubeletNotAdmitted"
	CgroupDriverMismatch Cause = "CgroupDriverMismatch"
	ImageMissing         Cause = "ImageMissing"
	DuplicateManifest    Cause = "DuplicateManifest"
	FileInvalid          Cause = "FileInvalid"
)

// Causes in a component of the control plane.
const (
	UnknownFlag         Cause = "UnknownFlag"
	BadValue            Cause = "BadValue"
	FileMissing         Cause = "FileMissing"
	PortTaken           Cause = "PortTaken"
	OutOfMemory         Cause = "OutOfMemory"
	ComponentExits      Cause = "ComponentExits"
	ComponentNotStarted Cause = "ComponentNotStarted"
	ComponentUnready    Cause = "ComponentUnready"
)

// Causes in certificates.
const (
	CertificateExpired     Cause = "CertificateExpired"
	CertificateNotYetValid Cause = "CertificateNotYetValid"
	CertificateLacksName   Cause = "CertificateLacksName"
	CertificateUntrusted   Cause = "CertificateUntrusted"
)

// Causes in etcd.
const (
	EtcdUnreachable  Cause = "EtcdUnreachable"
	EtcdNoQuorum     Cause = "EtcdNoQuorum"
	EtcdNoSpace      Cause = "EtcdNoSpace"
	EtcdCorrupt      Cause = "EtcdCorrupt"
	EtcdMemberDown   Cause = "EtcdMemberDown"
	EtcdLearnerStuck Cause = "EtcdLearnerStuck"
	EtcdHalfRestored Cause = "EtcdHalfRestored"
)

// Causes on the way to the API server.
const (
	EndpointUnresolved  Cause = "EndpointUnresolved"
	EndpointRefuses     Cause = "EndpointRefuses"
	EndpointUnreachable Cause = "EndpointUnreachable"
	EndpointProxied     Cause = "EndpointProxied"
)

// Causes in what a node joins with.
const (
	TokenExpired        Cause = "TokenExpired"
	TokenUnknown        Cause = "TokenUnknown"
	TokenWrongSecret    Cause = "TokenWrongSecret"
	WrongPin            Cause = "WrongPin"
	SharedCertsExpired  Cause = "SharedCertsExpired"
	WrongCertificateKey Cause = "WrongCertificateKey"
)

// Finding is one fault. As an error it matches its [Cause], and the error that
// it explains, if any.
type Finding struct {
	Cause Cause `json:"cause"`
	// Subject is what is at fault: a component, a file, an image or an address.
	Subject string `json:"subject"`
	// Evidence is what was seen, one line each.
	Evidence []string `json:"evidence"`
	// Remedy is what to do.
	Remedy string `json:"remedy"`

	err error
}

// maxEvidenceLine keeps a log line that holds a whole object readable.
const maxEvidenceLine = 800

// newFinding is the one way that findings are made, so that all are scrubbed.
func newFinding(cause Cause, subject, remedy string, evidence ...string) Finding {
	var lines []string
	for line := range strings.Lines(Scrub(strings.Join(evidence, "\n"))) {
		if line = printable(line); line != "" {
			lines = append(lines, line)
		}
	}
	return Finding{Cause: cause, Subject: printable(Scrub(subject)), Evidence: lines, Remedy: Scrub(remedy)}
}

// printable keeps a log's control characters off the reader's terminal.
func printable(line string) string {
	runes := []rune(strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, line)))
	if len(runes) > maxEvidenceLine {
		// The cause of a wrapped error is at its end.
		return string(runes[:maxEvidenceLine/2]) + " [...] " + string(runes[len(runes)-maxEvidenceLine/2:])
	}
	return string(runes)
}

// Error returns the cause and subject, then the evidence and remedy, indented.
func (f Finding) Error() string {
	lines := slices.Concat([]string{fmt.Sprintf("%s: %s", f.Cause, f.Subject)}, f.Evidence, []string{"remedy: " + f.Remedy})
	return strings.Join(lines, "\n  ")
}

// Is reports whether target is the finding's cause.
func (f Finding) Is(target error) bool { return target == error(f.Cause) }

// Unwrap returns the error that the finding explains, or nil.
func (f Finding) Unwrap() error { return f.err }

// Findings are the faults of one node, the most basic first.
type Findings []Finding

// Has reports whether any finding has one of the causes.
func (fs Findings) Has(causes ...Cause) bool {
	return slices.ContainsFunc(fs, func(f Finding) bool { return slices.Contains(causes, f.Cause) })
}

// Err joins the findings into one error, which is nil if there are none.
func (fs Findings) Err() error {
	errs := make([]error, len(fs))
	for i, finding := range fs {
		errs[i] = finding
	}
	return errors.Join(errs...)
}
