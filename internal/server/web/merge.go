package web

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server/web/login"
	"github.com/roostmetal/roost/internal/server/web/ui"
)

// openedField has a fingerprint of each field of a form, as it was before the person touched it.
const openedField = "opened"

// merging is for a page whose form edits something that exists. A browser sends every field, touched
// or not, and someone else may have written since the form was opened. So before the page reads a
// post, each field that was left alone gets the value that it has now. A field that both have
// changed makes submit refuse the post, and show it again with both values.
//
// The page needs no code for this: the present values are those that its form would show now.
func merging(p page) page {
	return func(v *visit) (screen, error) {
		v.merges = true
		opened, err := url.ParseQuery(v.r.PostForm.Get(openedField))
		if err != nil {
			return screen{}, invalid("The form is damaged. Open it again.")
		}
		if login.Acts(v.r) && len(opened) > 0 {
			present, err := v.reopen(p)
			if err != nil {
				return screen{}, err
			}
			v.merge(opened, present)
		}
		return p(v)
	}
}

// reopen returns the fields of a page's form as someone who opened it now would find them.
func (v *visit) reopen(p page) ([]ui.Control, error) {
	v.versions = map[resource.Ref]uint64{}
	fresh := *v
	fresh.r = v.r.Clone(v.ctx)
	fresh.r.Method, fresh.r.Form, fresh.r.PostForm = http.MethodGet, v.r.URL.Query(), url.Values{}
	shown, err := p(&fresh)
	if err = cmp.Or(fresh.failed, err); err != nil {
		return nil, err
	}
	err = shown.body.Render(v.ctx, io.Discard)
	return fresh.controls, err
}

// merge rewrites the post, as if the person had made their changes in the present form.
func (v *visit) merge(opened url.Values, present []ui.Control) {
	touched := func(name string) bool {
		return opened.Has(name) && opened.Get(name) != fingerprint(v.r.PostForm[name]...)
	}
	now := fingerprints(present)
	var byPerson, byOthers, removed bool
	for name := range opened {
		byPerson = byPerson || touched(name)
		byOthers = byOthers || now.Get(name) != opened.Get(name)
		if touched(name) && !now.Has(name) {
			removed = true
		}
	}
	for _, control := range present {
		switch name := control.Name; {
		case !touched(name):
			v.setField(name, control.Sent...)
		case now.Get(name) != opened.Get(name) && now.Get(name) != fingerprint(v.r.PostForm[name]...):
			v.clashes = append(v.clashes, control)
		}
	}
	v.setField(openedField, now.Encode())

	const refused = "Someone else has changed this since you opened the form, so nothing was done. "
	switch {
	case len(v.clashes) > 0:
		v.problem = invalid(refused + "The form keeps what you typed. Sending it again replaces their value with yours.")
	case removed:
		v.problem = invalid(refused + "A part that you changed has been removed. The form keeps the rest of what you typed.")
	case byOthers && !byPerson:
		// The person agreed to what they saw, and saving would write something else.
		v.problem = invalid(refused + "The form now shows how it stands.")
	}
}

func (v *visit) setField(name string, values ...string) {
	for _, form := range []url.Values{v.r.Form, v.r.PostForm} {
		if form[name] = values; len(values) == 0 {
			delete(form, name)
		}
	}
}

// opened returns the value of openedField, once the form's controls are rendered.
func (v *visit) opened() string {
	if v.posted() {
		return v.r.PostForm.Get(openedField)
	}
	return fingerprints(v.controls).Encode()
}

func fingerprints(controls []ui.Control) url.Values {
	all := url.Values{}
	for _, control := range controls {
		all.Set(control.Name, fingerprint(control.Sent...))
	}
	return all
}

// fingerprint stands for some texts. It is blind to the kind of line break, which browsers change.
func fingerprint(texts ...string) string {
	hash := sha256.New()
	for _, text := range texts {
		fmt.Fprintf(hash, "%q", strings.ReplaceAll(text, "\r\n", "\n"))
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}

// noteVersions remembers, during a merge, the version at which each resource was first read.
func (v *visit) noteVersions(read ...*resource.Resource) {
	if v.versions == nil {
		return
	}
	for _, r := range read {
		if r != nil {
			v.versions[r.Ref()] = cmp.Or(v.versions[r.Ref()], r.Version)
		}
	}
}

// pinned makes the server refuse a request if someone has written even since the merge.
func (v *visit) pinned(request client.ApplyRequest) client.ApplyRequest {
	request.Resources = slices.Clone(request.Resources)
	for i, r := range request.Resources {
		if merged := v.versions[r.Ref()]; merged != 0 && r.Version > merged {
			request.Resources[i] = r.Clone()
			request.Resources[i].Version = merged
		}
	}
	return request
}
