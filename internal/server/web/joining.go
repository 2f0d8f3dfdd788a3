package web

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server/web/ui"
	"github.com/roostmetal/roost/proto/omni"
)

const maxTokenDays = 3650

var joiningLink = ui.Link{Text: "Joining", URL: "/joining"}

// token is a join token. Its ID is the secret, so pages and addresses hold its handle.
type token struct {
	id string
	*omni.JoinTokenStatusSpec
	stored *resource.Resource
	// exposed means that some cluster can read it.
	exposed bool
}

func handle(id string) string {
	sum := sha256.Sum256([]byte(id))
	return choose(id == "", "", hex.EncodeToString(sum[:8]))
}

func (t token) url(action string) string { return at("/joining/tokens", handle(t.id), action) }

func (t token) state() state {
	if t.exposed && t.State == omni.JoinTokenStatusSpec_ACTIVE {
		return state{ui.Warning, "Active, and readable by pods"}
	}
	return state{choose(t.State == omni.JoinTokenStatusSpec_ACTIVE, ui.Good, ui.Idle), sentenceCase(t.State.String())}
}

func (v *visit) tokens() (all []token) {
	stored := byID(v.list(resource.JoinTokens.Type, ""))
	for _, r := range v.list(resource.JoinTokenStatuses.Type, "") {
		all = append(all, token{r.ID, resource.JoinTokenStatuses.Spec(r), stored[r.ID], r.Labels.Has(resource.LabelExposedToken)})
	}
	slices.SortFunc(all, func(a, b token) int { return natural(a.Name, b.Name) })
	return all
}

func (v *visit) token(named string) (token, error) {
	for _, t := range v.tokens() {
		if handle(t.id) == named && t.stored != nil {
			return t, nil
		}
	}
	return token{}, missing("join token", named)
}

// tokenID returns "" for "", which stands for the default token.
func (v *visit) tokenID(named string) (string, error) {
	if named == "" {
		return "", nil
	}
	t, err := v.token(named)
	return t.id, err
}

// tokenOptions is empty for someone who may not see tokens.
func (v *visit) tokenOptions() (options []ui.Option) {
	for i, t := range v.tokens() {
		if i == 0 {
			options = append(options, ui.Option{Text: "The default token"})
		}
		if t.State == omni.JoinTokenStatusSpec_ACTIVE {
			options = append(options, ui.Option{Value: handle(t.id), Text: t.Name})
		}
	}
	return options
}

func joiningPage(v *visit) (screen, error) {
	waiting := where(v.machines(), func(m *machine) bool { return m.labels.Has(resource.LabelAwaitingApproval) })
	return live(joiningLink.Text, joiningView(v, v.tokens(), waiting, v.list(resource.JoinFailures.Type, ""))), nil
}

// argumentsPage is not live: each look at the token is audited.
func argumentsPage(v *visit) (screen, error) {
	id, err := v.tokenID(v.value("token"))
	if err != nil {
		return screen{}, err
	}
	join, err := v.API.Management().JoinConfig(v.ctx, client.JoinOptions{Token: id, GRPCTunnel: v.r.Form.Has("tunnel")})
	return screen{title: "Join a machine", body: argumentsView(v, v.tokenOptions(), strings.Join(join.KernelArgs, " "), join.MachineConfig, err)}, nil
}

func newTokenPage(v *visit) (screen, error) {
	return v.ask(question{
		title: "New join token", button: "Create the token", back: joiningLink, details: tokenFields(v, true),
		text: "Give each site or batch its own, so that one can be revoked without the others.",
		do: func() (string, error) {
			lifetime, err := v.lifetime(0, maxTokenDays)
			if err == nil {
				_, err = v.API.Management().CreateJoinToken(v.ctx, v.value("name"), lifetime)
			}
			return "Created the token " + v.value("name") + ".", err
		},
	})
}

func tokenPage(v *visit) (screen, error) {
	t, err := v.token(v.r.PathValue("id"))
	if err != nil {
		return screen{}, err
	}
	next := t.stored.Clone()
	spec, action := resource.JoinTokens.Spec(next), v.r.PathValue("action")
	q := question{back: joiningLink, button: sentenceCase(action), title: sentenceCase(action) + " the token " + t.Name + "?"}
	q.do = func() (string, error) {
		_, err := v.save(next)
		return "Saved the token " + t.Name + ".", err
	}
	if cutsOff := action == "revoke" || action == "delete"; cutsOff && len(t.Warnings) > 0 {
		v.ctx = client.CutOffMachines(v.ctx) // the question lists them, and has the token's name typed out
	}
	switch save := q.do; action {
	case "revoke":
		spec.Revoked, q.danger, q.details = true, true, cutOff(t, directoryOf(v.machines()))
		q.text, q.typed = "No new machine can join with it, until it is restored.", choose(len(t.Warnings) > 0, t.Name, "")
	case "restore":
		spec.Revoked, q.text = false, "Machines can join with it again, unless it has expired."
	case "renew":
		q.details, q.do = tokenFields(v, false), func() (string, error) {
			lifetime, err := v.lifetime(0, maxTokenDays)
			if err != nil {
				return "", err
			}
			spec.ExpirationTime = choose(lifetime == 0, nil, timestamppb.New(v.now.Add(lifetime)))
			return save()
		}
	case "make-default":
		q.title, q.text = "Make "+t.Name+" the default token?", "Media and kernel arguments that name no token get this one from now on."
		next = resource.DefaultJoinTokens.New(resource.DefaultJoinTokenID, &omni.DefaultJoinTokenSpec{TokenId: t.id})
		return v.ask(q)
	case "delete":
		q.danger, q.typed, q.details, q.text = true, t.Name, cutOff(t, directoryOf(v.machines())), "Media that hold it stop working for good."
		q.do = func() (string, error) { return "Deleted the token " + t.Name + ".", v.remove(next.Ref()) }
	default:
		return screen{}, missing("action", action)
	}
	if manager := owner(t.stored); manager != "" {
		return screen{}, invalid("The token %q is managed by %s, so it is read-only here.", t.Name, manager.Describe())
	}
	return v.ask(q)
}
