package ui

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/a-h/templ"
	"github.com/google/uuid"
)

// The fields that any form may have.
const (
	// FormIDField tells one showing of a form from another. It is a UUID of version 7, which holds its time.
	FormIDField = "form"
	// EditField asks only to see the form again, as it was filled in.
	EditField = "edit"
)

type (
	formIDKey   struct{}
	controlsKey struct{}
)

// WithFormID gives one ID to all forms that are rendered with the context. Without it, a live page
// would differ at each update.
func WithFormID(ctx context.Context) context.Context {
	return context.WithValue(ctx, formIDKey{}, formID(ctx))
}

func formID(ctx context.Context) string {
	if id, given := ctx.Value(formIDKey{}).(string); given {
		return id
	}
	return uuid.Must(uuid.NewV7()).String() // crypto/rand never fails
}

// Field describes a form control. Type is that of an input, text unless set.
type Field struct {
	Name, Label, Value, Type        string
	Hint, Placeholder, Autocomplete string
	Required, Autofocus             bool
	// Attrs are further attributes of the control.
	Attrs templ.Attributes
}

// Option is one choice of a Select. Its text is its value unless set.
type Option struct{ Value, Text string }

// Options returns an option for each value.
func Options(values ...string) []Option {
	options := make([]Option, len(values))
	for i, value := range values {
		options[i].Value = value
	}
	return options
}

func (f Field) attributes() templ.Attributes {
	attrs := templ.Attributes{"name": f.Name, "id": "f-" + f.Name, "required": f.Required, "autofocus": f.Autofocus}
	for name, value := range map[string]string{"placeholder": f.Placeholder, "autocomplete": f.Autocomplete} {
		if value != "" {
			attrs[name] = value
		}
	}
	if f.Hint != "" {
		attrs["aria-describedby"] = "f-" + f.Name + "-note"
	}
	maps.Copy(attrs, f.Attrs)
	return attrs
}

// Control is a field of a form as it was rendered.
type Control struct {
	Name, Label string
	// Text is what a person reads in it.
	Text string
	// Sent is what a browser sends if nobody touches it. Checkboxes may share a name, and send
	// nothing while they are off.
	Sent []string
}

// Recording notes in a list each Input, Code, Select and Checkbox that is rendered with the context.
func Recording(ctx context.Context, list *[]Control) context.Context {
	*list = nil
	return context.WithValue(ctx, controlsKey{}, list)
}

func record(ctx context.Context, f Field, text string, sent ...string) {
	list, recording := ctx.Value(controlsKey{}).(*[]Control)
	if !recording {
		return
	}
	if at := slices.IndexFunc(*list, func(c Control) bool { return c.Name == f.Name }); at >= 0 {
		(*list)[at].Sent = append((*list)[at].Sent, sent...)
	} else {
		*list = append(*list, Control{Name: f.Name, Label: f.Label, Text: text, Sent: sent})
	}
}

func recordSelect(ctx context.Context, f Field, options []Option) {
	var chosen Option
	for i, option := range options {
		if i == 0 || option.Value == f.Value {
			chosen = option
		}
	}
	record(ctx, f, cmp.Or(chosen.Text, chosen.Value), chosen.Value)
}

func recordCheckbox(ctx context.Context, f Field, checked bool) {
	if checked {
		record(ctx, f, "on", cmp.Or(f.Value, "on"))
	} else {
		record(ctx, f, "off")
	}
}
