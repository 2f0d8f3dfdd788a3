// Package omniconfig reads and edits the client configuration file that Roost shares with
// omnictl: named contexts, each with a server's URL and a person's identity. It writes no file.
package omniconfig

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// DefaultURL is the URL of a new context, as in omnictl.
const DefaultURL = "grpc://127.0.0.1:8080"

// Config is the content of the file.
type Config struct {
	// Context names the current context.
	Context  string              `yaml:"context"`
	Contexts map[string]*Context `yaml:"contexts"`
}

// Context is one server and the person who uses it.
type Context struct {
	URL  string `yaml:"url"`
	Auth Auth   `yaml:"auth,omitempty"`
}

// Auth says who the caller is.
type Auth struct {
	SideroV1 SideroV1 `yaml:"siderov1,omitempty"`
	// Basic has no effect. It is kept so that old files load and survive an edit.
	Basic string `yaml:"basic,omitempty"`
}

// SideroV1 names the person whose key signs calls.
type SideroV1 struct {
	Identity string `yaml:"identity,omitempty"`
}

// Default returns the content of a new file.
func Default() *Config {
	return &Config{Context: "default", Contexts: map[string]*Context{"default": {URL: DefaultURL}}}
}

// Paths returns where the file belongs, by OMNICONFIG or the home directory, and where an older
// omnictl may have left it. The latter is empty when OMNICONFIG is set.
func Paths(getenv func(string) string) (path, legacy string, err error) {
	if path := getenv("OMNICONFIG"); path != "" {
		return path, "", nil
	}
	home := cmp.Or(getenv("HOME"), getenv("USERPROFILE"))
	if home == "" {
		return "", "", errors.New("there is no home directory to keep the omniconfig in; set HOME or OMNICONFIG")
	}
	configHome := cmp.Or(getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config"))
	return filepath.Join(home, ".talos", "omni", "config"), filepath.Join(configHome, "omni", "config"), nil
}

// Load reads a file. When it is missing, the error wraps fs.ErrNotExist.
func Load(path string) (*Config, error) {
	data, err := yamlfile.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Parse reads the content of a file. Its error lists every problem, with line and fix.
func Parse(name string, data []byte) (*Config, error) {
	documents, err := yamlfile.Parse(name, data)
	if err != nil {
		return nil, err
	}
	config := &Config{Contexts: map[string]*Context{}}
	if len(documents) == 0 {
		return config, nil
	}
	problems := yamlfile.Decode(name, documents[0], config)
	if len(documents) > 1 {
		problems = append(problems, yamlfile.Problem{
			File: name, Line: documents[1].Line, Message: "an omniconfig is one YAML document", Fix: "join files with `roost config merge`",
		})
	}
	if len(problems) > 0 {
		return nil, problems
	}
	for name, context := range config.Contexts {
		if context == nil {
			config.Contexts[name] = &Context{}
		}
	}
	return config, nil
}

// Marshal returns the content to save.
func (c *Config) Marshal() ([]byte, error) { return yaml.Marshal(c) }

// Names lists the contexts in order.
func (c *Config) Names() []string { return slices.Sorted(maps.Keys(c.Contexts)) }

// Lookup returns a context by name, or the current one for "".
func (c *Config) Lookup(name string) (*Context, error) {
	name = cmp.Or(name, c.Context)
	if context := c.Contexts[name]; context != nil {
		return context, nil
	}
	if len(c.Contexts) == 0 {
		return nil, errors.New("the omniconfig has no contexts; add one with `roost config add NAME --url URL`")
	}
	missing := "current context"
	if name != "" {
		missing = fmt.Sprintf("context %q", name)
	}
	return nil, fmt.Errorf("the omniconfig has no %s; choose one of %s with `roost config context NAME`", missing, strings.Join(c.Names(), ", "))
}

// Rename records a context that was merged under another name.
type Rename struct{ From, To string }

// Merge adds other's contexts and switches to its current one. A name that is taken becomes
// name-1, name-2 and so on; nothing is overwritten.
func (c *Config) Merge(other *Config) []Rename {
	if c.Contexts == nil {
		c.Contexts = map[string]*Context{}
	}
	var renames []Rename
	for _, name := range other.Names() {
		free := name
		for i := 1; c.Contexts[free] != nil; i++ {
			free = fmt.Sprintf("%s-%d", name, i)
		}
		if free != name {
			renames = append(renames, Rename{From: name, To: free})
		}
		c.Contexts[free] = new(*other.Contexts[name])
		if name == other.Context {
			c.Context = free
		}
	}
	return renames
}
