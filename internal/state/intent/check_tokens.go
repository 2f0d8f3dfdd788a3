package intent

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/state/store"
	"github.com/roostmetal/roost/proto/omni"
)

// maxNamedDependants keeps a refusal short enough for the header that it travels in.
const maxNamedDependants = 5

// Dependant is a machine that could not come back without its join token.
type Dependant struct{ Machine, Why string }

// TokenDependants returns the machines that the end of a join token would cut off.
func TokenDependants(r store.Reader, token string) (dependants []Dependant) {
	for _, m := range store.Machines.By(r, store.JoinToken(token)) {
		switch {
		case !m.Proven:
			dependants = append(dependants, Dependant{m.ID, "it does not hold its unique token yet, so it cannot reconnect without the join token"})
		case !store.Hardware.Get(r, m.ID).Installed():
			dependants = append(dependants, Dependant{m.ID, "Talos is not installed, so a reboot loses its unique token and it needs the join token again"})
		}
	}
	return dependants
}

// checkToken checks a write to a join token, which may end it.
func (e *Edit) checkToken(before, r *resource.Resource) {
	defer e.callByName(r)
	if before == nil {
		e.refuse(r, "join tokens are made by the server", "use `roost jointoken create`")
	}
	e.checkTokenSpec(r)
	was, spec := resource.JoinTokens.Spec(before), resource.JoinTokens.Spec(r)
	if before == nil || was.Revoked {
		return
	}
	newExpiry := !proto.Equal(was.ExpirationTime, spec.ExpirationTime)
	expiredByEdit := newExpiry && TokenState(e.tx, r.ID, e.now) == omni.JoinTokenStatusSpec_EXPIRED
	if spec.Revoked || expiredByEdit {
		e.refuseCutOff(r, fmt.Sprintf("`roost jointoken revoke %q --force`", spec.Name))
	}
}

func (e *Edit) checkTokenRemoval(r *resource.Resource) {
	if DefaultToken(e.tx) == r.ID {
		e.refuse(r, "is the default join token", "revoke it, or first choose another with `roost jointoken make-default`")
	}
	e.refuseCutOff(r, fmt.Sprintf("`roost jointoken delete %q --force`", resource.JoinTokens.Spec(r).Name))
	e.callByName(r)
}

func (e *Edit) refuseCutOff(token *resource.Resource, command string) {
	dependants := TokenDependants(e.tx, token.ID)
	if len(dependants) == 0 || e.writer.CutsOffMachines {
		return
	}
	var lines []string
	for _, dependant := range dependants[:min(len(dependants), maxNamedDependants)] {
		lines = append(lines, dependant.Machine+": "+dependant.Why)
	}
	if more := len(dependants) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more, which `roost get jointokenstatuses -o yaml` lists", more))
	}
	e.refuse(token, fmt.Sprintf("machines would be cut off without it (%s)", strings.Join(lines, "; ")),
		"put them in a cluster first, or run "+command)
}

// callByName has the problems of a join token go by its name, since its ID is the secret.
func (e *Edit) callByName(token *resource.Resource) {
	for i, problem := range e.problems {
		if problem.Resource == token.Ref() {
			e.problems[i].Resource.ID = resource.JoinTokens.Spec(token).Name
		}
	}
}

func (e *Edit) checkTokenSpec(token *resource.Resource) {
	spec := resource.JoinTokens.Spec(token)
	if spec.Name == "" || utf8.RuneCountInString(spec.Name) > maxTokenName || !fits(spec.Name, maxValueBytes) {
		e.refuse(token, fmt.Sprintf("the name must have 1 to %d characters, all printable", maxTokenName), "")
	}
	if spec.ExpirationTime != nil && !spec.ExpirationTime.IsValid() {
		e.refuse(token, "the expiry is not a valid time", "")
	}
	// Classes select machines by the name.
	for _, other := range joinTokens.All(e.tx) {
		if other.ID != token.ID && resource.JoinTokens.Spec(other).Name == spec.Name {
			e.refuse(token, fmt.Sprintf("another join token is named %q", spec.Name), "choose another name")
		}
	}
}

func (e *Edit) checkDefaultToken(before, r *resource.Resource) {
	token := resource.DefaultJoinTokens.Spec(r).TokenId
	switch state := TokenState(e.tx, token, e.now); {
	case r.ID != resource.DefaultJoinTokenID || state == omni.JoinTokenStatusSpec_UNKNOWN:
		e.refuse(r, fmt.Sprintf("must have the ID %q and name an existing join token", resource.DefaultJoinTokenID), "")
	case isSiteToken(e.tx, token):
		e.refuse(r, fmt.Sprintf("join token %q is a site's own, and can be read on its network", TokenName(e.tx, token)), "choose another")
	case state != omni.JoinTokenStatusSpec_ACTIVE && token != resource.DefaultJoinTokens.Spec(before).GetTokenId():
		e.refuse(r, fmt.Sprintf("join token %q is revoked or has expired", TokenName(e.tx, token)), "unrevoke or renew it first")
	}
}

func (e *Edit) keepDefaultToken(r *resource.Resource) {
	e.refuse(r, "cannot be removed", "point it at another token")
}
