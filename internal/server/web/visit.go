package web

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/server/api/view"
	"github.com/roostmetal/roost/internal/server/web/ui"
)

// visit is one rendering of a page for one person. A page reads through it, and so need not check
// each read: the visit keeps the first failure, and notes which tables a live page must follow. An
// update of a live page is a new visit with the same stream.
type visit struct {
	*site
	ctx context.Context
	r   *http.Request
	who access.Caller
	now time.Time
	// took is how long the page took to render.
	took time.Duration
	// stream is nil until the browser asks for updates. Calls that may be slow wait for it.
	stream *stream
	// cursors has a place in each table that the page has read.
	cursors map[string]*view.Cursor
	// failed is the first read that went wrong. It replaces the page, and stops every write.
	failed error
	// problem is what was wrong with the form that was posted.
	problem error

	// merges marks a page that is merging, and controls are the fields that its form has rendered.
	merges   bool
	controls []ui.Control
	// clashes are the fields that both the person and someone else have changed, as they stand now.
	clashes []ui.Control
	// versions are those of the resources that the post was merged with.
	versions map[resource.Ref]uint64
}

func (v *visit) posted() bool { return v.r.Method == http.MethodPost }
func (v *visit) admin() bool  { return v.who.Role >= access.Admin }

// operates reports whether the person may change a cluster, or for "" the fleet.
func (v *visit) operates(cluster string) bool { return v.who.May(access.Operator, cluster) }

// text returns a form value as it was typed.
func (v *visit) text(name string) string {
	return strings.ReplaceAll(v.r.Form.Get(name), "\r\n", "\n")
}

func (v *visit) value(name string) string { return strings.TrimSpace(v.text(name)) }

// field fills a control with what was sent, if anything was.
func (v *visit) field(f ui.Field) ui.Field {
	if v.r.Form.Has(f.Name) {
		f.Value = v.text(f.Name)
	}
	return f
}

// checked says how to show a checkbox, which sends nothing when it is off.
func (v *visit) checked(name string, initially bool) bool {
	if v.posted() {
		return v.r.PostForm.Has(name)
	}
	return initially
}

// watch has the page rendered again when a resource of this type changes. It comes before the read.
func (v *visit) watch(fullType string) {
	if v.cursors[fullType] == nil {
		_, v.cursors[fullType] = v.View.Table(fullType).Follow("")
	}
}

// list returns those resources of a type that the person may read.
func (v *visit) list(fullType, selector string) []*resource.Resource {
	if access.RequireType(v.ctx, access.Read, fullType) != nil {
		return nil // asking would put a refusal in the audit log at each update
	}
	v.watch(fullType)
	found, err := v.API.Resources().List(v.ctx, client.Query{Type: fullType, Selector: selector})
	v.failed = cmp.Or(v.failed, err)
	v.noteVersions(found...)
	return found
}

// find returns a resource, or nil if there is none.
func (v *visit) find(ref resource.Ref) *resource.Resource {
	v.watch(ref.Type)
	found, err := v.API.Resources().Get(v.ctx, ref)
	if !client.IsNotFound(err) {
		v.failed = cmp.Or(v.failed, err)
	}
	v.noteVersions(found)
	return found
}

// scan is list for the types that grow with the fleet, which are too many to copy through the API
// for each page. It makes the API's checks, but masks nothing, and its resources are shared.
func (v *visit) scan(fullType string) (readable []*resource.Resource) {
	v.watch(fullType)
	all, _ := v.View.Table(fullType).List()
	for _, r := range all {
		if v.who.MayRead(r) {
			readable = append(readable, r)
		}
	}
	return readable
}

func (v *visit) apply(request client.ApplyRequest) (*client.ApplyResult, error) {
	if v.failed != nil {
		return nil, v.failed
	}
	return v.API.Resources().Apply(v.ctx, v.pinned(request))
}

// save writes resources together, and returns the server's warnings as sentences to append.
func (v *visit) save(resources ...*resource.Resource) (warnings string, err error) {
	result, err := v.apply(client.ApplyRequest{Resources: resources})
	if err != nil {
		return "", err
	}
	for _, warning := range result.Warnings[:min(3, len(result.Warnings))] {
		warnings += "\n" + warning.String()
	}
	return warnings, nil
}

func (v *visit) remove(refs ...resource.Ref) error {
	_, err := v.apply(client.ApplyRequest{Remove: refs})
	return err
}

func inCluster(name string) string { return resource.LabelCluster + "=" + name }

func byID(resources []*resource.Resource) map[string]*resource.Resource {
	index := make(map[string]*resource.Resource, len(resources))
	for _, r := range resources {
		index[r.ID] = r
	}
	return index
}

// owner returns the tool that manages a resource, or "" if people do.
func owner(r *resource.Resource) resource.Manager {
	if r == nil || resource.ManagerOf(r).Kind() == resource.Person {
		return ""
	}
	return resource.ManagerOf(r)
}

// operable reports whether people may lock a cluster and its machines. A template runs only when
// it is told to, where Terraform and the operator would undo that.
func operable(cluster *resource.Resource) bool {
	return owner(cluster) == "" || owner(cluster).Kind() == resource.Template
}
