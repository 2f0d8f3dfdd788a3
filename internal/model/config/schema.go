package config

import (
	_ "embed" // for the schema text
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/roostmetal/roost/internal/model/version"
)

//go:embed schema.txt
var schemaText string

// class is the broad sort of a shape.
type class uint8

const (
	classScalar class = iota
	classStruct
	classList
	classMap
	classFree // content that Talos passes on unread
)

// shape says what may stand at one place in a config, and how a patch merges there.
// The header of schema.txt explains the fields.
type shape struct {
	class   class
	scalar  *scalarType
	fields  map[string]*shape
	element *shape

	pointer bool
	since   version.Version
	replace bool
	by      []string
	swap    bool
	zero    string

	// What the merged config is held to.
	required    bool
	filled      bool
	least, most string
	schemes     []string
}

// anything is the shape of all that is below a free mapping.
var anything = &shape{class: classFree}

// child returns the shape of a key of a mapping, or nil if there is no such key.
func (s *shape) child(key string) *shape {
	switch s.class {
	case classStruct:
		return s.fields[key]
	case classMap:
		return s.element
	case classFree:
		return anything
	}
	return nil
}

func (s *shape) item() *shape {
	if s.class == classList {
		return s.element
	}
	return anything
}

func (s *shape) keys() []string { return slices.Sorted(maps.Keys(s.fields)) }

// schema holds the shapes of the main document and of every known kind.
type schema struct {
	main  *shape
	kinds map[string]*shape
}

// shapeOf returns the shape of a document, which is anything for an unknown kind.
func shapeOf(id documentID) *shape {
	if id.kind == "" {
		return talosSchema().main
	}
	if known := talosSchema().kinds[id.kind]; known != nil && id.apiVersion == apiVersion {
		return known
	}
	return anything
}

var talosSchema = sync.OnceValue(func() *schema {
	source := regexp.MustCompile(`(?m)^#.*$`).ReplaceAllString(schemaText, "")
	p := schemaParser{
		tokens: regexp.MustCompile(`\[\]|[{}*:]|[^\s{}*:\[]+`).FindAllString(source, -1),
		named:  map[string]*shape{"free": {class: classFree}},
	}
	for name, scalar := range scalarTypes {
		p.named[name] = &shape{scalar: scalar}
	}
	for name, scalar := range wordTypes {
		p.named[name] = &shape{scalar: scalar}
	}
	s := &schema{kinds: map[string]*shape{}}
	for len(p.tokens) > 0 {
		first, second := p.next(), p.next()
		defined := p.modifiers(p.shape())
		if second == "=" {
			p.named[first] = defined
			continue
		}
		defined.fields = maps.Clone(defined.fields)
		defined.fields["apiVersion"], defined.fields["kind"] = p.lookup("text"), p.lookup("text")
		s.kinds[second] = defined
	}
	s.main = p.lookup("Main")
	return s
})

// schemaParser reads schema.txt. The text is part of the program, so a mistake in it panics.
type schemaParser struct {
	tokens []string
	named  map[string]*shape
}

func (p *schemaParser) next() string {
	token := p.tokens[0]
	p.tokens = p.tokens[1:]
	return token
}

// accept takes the next token if it starts with prefix, and returns the rest of it.
func (p *schemaParser) accept(prefix string) (string, bool) {
	if len(p.tokens) == 0 || !strings.HasPrefix(p.tokens[0], prefix) {
		return "", false
	}
	return p.next()[len(prefix):], true
}

// lookup returns a copy of a defined type, for modifiers to change.
func (p *schemaParser) lookup(name string) *shape {
	defined, ok := p.named[name]
	if !ok {
		panic("schema.txt: undefined type " + name)
	}
	return new(*defined)
}

func (p *schemaParser) shape() *shape {
	switch token := p.next(); {
	case token == "*":
		s := p.shape()
		s.pointer = true
		return s
	case token == "[]":
		return &shape{class: classList, element: p.shape()}
	case token == "map":
		return &shape{class: classMap, element: p.shape()}
	case token == "{":
		return p.structure()
	case strings.HasPrefix(token, "word("):
		return &shape{scalar: wordOf(strings.Split(strings.Trim(token[len("word"):], "()"), "|"))}
	case token[0] == '(':
		return &shape{scalar: oneOf(strings.Split(strings.Trim(token, "()"), "|"))}
	default:
		return p.lookup(token)
	}
}

func (p *schemaParser) structure() *shape {
	s := &shape{class: classStruct, fields: map[string]*shape{}}
	for key := p.next(); key != "}"; key = p.next() {
		if name, spread := strings.CutPrefix(key, "..."); spread {
			maps.Copy(s.fields, p.lookup(name).fields)
		} else if _, typed := p.accept(":"); typed {
			s.fields[key] = p.modifiers(p.shape())
		} else {
			s.fields[key] = p.modifiers(p.lookup("text"))
		}
	}
	return s
}

func (p *schemaParser) modifiers(s *shape) *shape {
	for {
		if release, ok := p.accept("@"); ok {
			s.since = parseSince(release)
			continue
		}
		modifier, ok := p.accept("+")
		if !ok {
			return s
		}
		switch name, argument, _ := strings.Cut(modifier, "="); name {
		case "replace":
			s.replace = true
		case "swap":
			s.swap = true
		case "by":
			s.by = strings.Split(argument, ",")
		case "zero":
			s.zero = argument
		case "required":
			s.required = true
		case "filled":
			s.filled = true
		case "min":
			s.least = argument
		case "max":
			s.most = argument
		case "schemes":
			s.schemes = strings.Split(argument, ",")
		default:
			panic("schema.txt: unknown modifier " + name)
		}
	}
}

// parseSince reads what follows an @: a minor of Talos 1, with or without a patch number.
func parseSince(release string) version.Version {
	if !strings.Contains(release, ".") {
		release += ".0"
	}
	return version.MustParse("1." + release)
}

// takes reports whether a value of that class fits the shape.
func (s *shape) takes(c class) bool { return s == anything || s.class == c }
