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
)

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
