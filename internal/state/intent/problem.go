package intent

import (
	"errors"
	"fmt"
	"strings"

	"github.com/roostmetal/roost/client/resource"
)

// Errors of an edit, other than Problems.
var (
	ErrNotFound = errors.New("does not exist")
	ErrExists   = errors.New("already exists")
	// ErrConflict is a stale version, or a destroy that finalizers hold back.
	ErrConflict = errors.New("conflict")
	ErrOwner    = errors.New("wrong owner")
	ErrPhase    = errors.New("wrong phase")
	ErrReadOnly = errors.New("read-only")
	ErrInvalid  = errors.New("invalid")
)

// Refusef returns an error that is of a kind, such as ErrNotFound, and has only its own words.
func Refusef(kind error, format string, args ...any) error {
	return fmt.Errorf("%s%.0w", fmt.Sprintf(format, args...), kind)
}

// NoCluster is the error for a cluster that does not exist.
func NoCluster(name string) error {
	return Refusef(ErrNotFound, "there is no cluster %q; `roost get clusters` lists them", name)
}

// NoMachine is the error for a machine that does not exist.
func NoMachine(id string) error {
	return Refusef(ErrNotFound, "there is no machine %q; `roost get machines` lists them", id)
}

// Problem is something wrong or doubtful about one resource.
type Problem struct {
	Resource resource.Ref
	// Line is within a patch's data, or 0.
	Line    int
	Message string
	Fix     string
	// Manager is set when the problem is that the resource is this manager's.
	Manager resource.Manager
}

func (p Problem) String() string {
	text := p.Resource.String()
	if p.Line > 0 {
		text += fmt.Sprintf(" line %d", p.Line)
	}
	text += ": " + p.Message
	if p.Fix != "" {
		text += "; " + p.Fix
	}
	return text
}

// Problems is every reason why an edit was refused.
type Problems []Problem

func (p Problems) Error() string {
	lines := make([]string, len(p))
	for i, problem := range p {
		lines[i] = problem.String()
	}
	return strings.Join(lines, "\n")
}
