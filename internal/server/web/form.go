package web

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/a-h/templ"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server/web/login"
	"github.com/roostmetal/roost/internal/server/web/ui"
)

// submit shows a form until it is posted, and then does what it asks. After a mistake the form is
// shown again as it was filled in.
func (v *visit) submit(title string, form templ.Component, do func() (screen, error)) (screen, error) {
	shown := screen{title: title, body: form}
	if !login.Acts(v.r) || v.failed != nil {
		return shown, v.failed
	}
	if v.problem == nil {
		answer, err := do()
		if err == nil || client.IsPermissionDenied(err) {
			return answer, err
		}
		v.problem = err
	}
	// A fault of the server's keeps its status, since the post may then have taken effect.
	_, code := verdict(v.problem)
	shown.status = max(code, http.StatusUnprocessableEntity)
	return shown, nil
}

// question is something to confirm before it is done.
type question struct {
	title, text, button string
	back                ui.Link
	// next is where to go afterwards, if not back.
	next   string
	danger bool
	// typed, if set, must be typed out.
	typed   string
	details templ.Component
	// do returns what to tell the person. In its place, show chooses the answer itself.
	do   func() (string, error)
	show func() (screen, error)
}

// askedField has the fingerprint of the question that the person has read.
const askedField = "asked"

func (q question) fingerprint() string { return fingerprint(q.title, q.text, q.typed) }

// partlyDone is the failure of an action that has changed something even so.
type partlyDone struct{ error }

func (v *visit) ask(q question) (screen, error) {
	return v.submit(q.title, questionPage(v, q), func() (screen, error) {
		if asked := v.r.PostForm.Get(askedField); asked != "" && asked != q.fingerprint() {
			return screen{}, invalid("Something has changed since you were asked, so nothing was done. Read this again before you confirm.")
		}
		if err := v.requireTyped(q.typed); err != nil {
			return screen{}, err
		}
		if q.show != nil {
			return q.show()
		}
		outcome, err := q.do()
		if _, partly := errors.AsType[partlyDone](err); partly {
			outcome, err = err.Error(), nil
		}
		return goTo(cmp.Or(q.next, q.back.URL), "%s", outcome), err
	})
}

func (v *visit) requireTyped(name string) error {
	if name != "" && strings.TrimSpace(v.r.PostForm.Get("typed")) != name {
		return invalid("Type %q to confirm. Nothing was changed.", name)
	}
	return nil
}

func invalid(format string, values ...any) error {
	return status.Errorf(codes.InvalidArgument, format, values...)
}

// requireUnowned refuses to change what a tool manages.
func requireUnowned(r *resource.Resource) error {
	if manager := owner(r); manager != "" {
		return status.Errorf(codes.PermissionDenied, "%s is managed by %s, so it is read-only here. %s", r.Ref(), manager.Describe(), whereToChange[manager.Kind()])
	}
	return nil
}

var whereToChange = map[resource.Manager]string{
	resource.Template:  "Change the template and sync it.",
	resource.Terraform: "Change it in the Terraform configuration.",
	resource.Operator:  "Change its OmniCluster.",
}

// draft returns the resource that the path names, for a form to change, or a new one if the path
// names none.
func (v *visit) draft(kind string, blank *resource.Resource) (*resource.Resource, error) {
	name := v.r.PathValue("id")
	if name == "" {
		return blank, nil
	}
	stored := v.find(resource.Ref{Type: blank.Type, ID: name})
	if stored == nil {
		return nil, missing(kind, name)
	}
	return stored.Clone(), nil
}

// name gives a new resource an ID that no other has, since saving would replace that one.
func (v *visit) name(r *resource.Resource, id string) error {
	if r.Version != 0 {
		return requireUnowned(r)
	}
	switch r.ID = id; {
	case strings.Trim(id, "./") == "":
		return invalid("Give it a name.")
	case v.find(r.Ref()) != nil:
		return invalid("%s exists already. Choose another name.", r.Ref())
	}
	return nil
}

// words splits a list that is written with commas or spaces.
func words(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

func lines(text string) (kept []string) {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			kept = append(kept, line)
		}
	}
	return kept
}

// parseLabels reads "key=value" and "key", between commas or line breaks.
func parseLabels(text string) (resource.Labels, error) {
	labels := resource.Labels{}
	for _, pair := range lines(strings.ReplaceAll(text, ",", "\n")) {
		key, value, _ := strings.Cut(pair, "=")
		switch key = strings.TrimSpace(key); {
		case key == "" || strings.ContainsAny(key, " \t"):
			return nil, invalid("%q is not a label. Write key=value, with commas between labels.", pair)
		case reserved(key):
			return nil, invalid("The label %q is Roost's to set. Use a key of your own.", key)
		case labels.Has(key):
			return nil, invalid("The label %q is given twice. Keep one.", key)
		}
		labels[key] = strings.TrimSpace(value)
	}
	return labels, nil
}

func labelsText(labels resource.Labels) string { return strings.Join(pairs(labels), ", ") }

// labels reads the field "labels". Left alone it changes nothing, even if a value has a comma.
func (v *visit) labels(stored resource.Labels) (resource.Labels, error) {
	if v.text("labels") == labelsText(stored) {
		return stored, nil
	}
	return parseLabels(v.value("labels"))
}

func reserved(key string) bool {
	return strings.HasPrefix(key, resource.SystemPrefix) || strings.HasPrefix(key, resource.RoostPrefix)
}

// pairs returns labels as selectors, in order.
func pairs(labels resource.Labels) (list []string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if labels[key] != "" {
			key += "=" + labels[key]
		}
		list = append(list, key)
	}
	return list
}

const day = 24 * time.Hour

// lifetime reads the field "days".
func (v *visit) lifetime(least, most int) (time.Duration, error) {
	days, err := strconv.Atoi(v.value("days"))
	if err != nil || days < least || days > most {
		return 0, invalid("Give a number of days from %d to %d.", least, most)
	}
	return time.Duration(days) * day, nil
}

// including returns options with the current value among them, so that saving does not change it.
func including(options []ui.Option, value string) []ui.Option {
	if slices.ContainsFunc(options, func(o ui.Option) bool { return o.Value == value }) {
		return options
	}
	return append(options, ui.Option{Value: value})
}

func (v *visit) names(fullType string, first ...ui.Option) []ui.Option {
	for _, r := range v.list(fullType, "") {
		first = append(first, ui.Option{Value: r.ID})
	}
	return first
}
