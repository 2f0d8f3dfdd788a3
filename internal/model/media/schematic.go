package media

import (
	"errors"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/model/joinargs"
)

// schematic has the factory's keys in its canonical order. The parts that Roost only passes on
// stay as nodes.
type schematic struct {
	Overlay       yaml.Node `yaml:"overlay,omitempty"`
	Customization struct {
		EmbeddedConfig   string      `yaml:"embeddedMachineConfiguration,omitempty"`
		KernelArgs       []string    `yaml:"extraKernelArgs,omitempty"`
		Meta             []metaValue `yaml:"meta,omitempty"`
		SystemExtensions struct {
			Official []string `yaml:"officialExtensions,omitempty"`
		} `yaml:"systemExtensions,omitempty"`
		Bootloader string    `yaml:"bootloader,omitempty"`
		SecureBoot yaml.Node `yaml:"secureboot,omitempty"`
	} `yaml:"customization"`
}

type metaValue struct {
	Key   uint8  `yaml:"key"`
	Value string `yaml:"value"`
}

func parseSchematic(text string) (*schematic, error) {
	var s schematic
	if yaml.Unmarshal([]byte(text), &s) != nil { // the error could quote a token
		return nil, errors.New("the schematic that the machine reports is not valid YAML")
	}
	return &s, nil
}

// SchematicOf returns the schematic of a recipe's installer, and the extensions that it lists. It
// starts from what the machine booted, so that its overlay and drivers stay.
func SchematicOf(recipe fleet.Recipe) (text []byte, extensions []string, err error) {
	s, err := parseSchematic(recipe.Base.YAML)
	if err != nil {
		return nil, nil, err
	}
	own := &s.Customization
	own.Meta = nil // it never reaches an installer
	own.KernelArgs = afterBooted(own.KernelArgs, recipe.KernelArgs)
	if recipe.Extensions != nil {
		own.SystemExtensions.Official = slices.Sorted(slices.Values(recipe.Extensions))
	}
	text, err = yaml.Marshal(s)
	return text, own.SystemExtensions.Official, err
}

// InstallerArgs returns the kernel arguments of an installer that adds these to what a machine
// booted from. Where GRUB ignores the installer's, the config must list the same.
func InstallerArgs(base fleet.Schematic, args []string) []string {
	booted, _ := Contents(base)
	return afterBooted(booted, args)
}

func afterBooted(booted, args []string) []string {
	return append(slices.DeleteFunc(booted, func(arg string) bool { return joinargs.ForLink(arg) || slices.Contains(args, arg) }), args...)
}

// Contents returns the kernel arguments and extensions that a schematic adds to Talos.
func Contents(s fleet.Schematic) (kernelArgs, extensions []string) {
	parsed, known := recentSchematics.Get(s.YAML)
	if !known {
		var err error
		if parsed, err = parseSchematic(s.YAML); err != nil {
			return nil, nil
		}
		recentSchematics.Add(s.YAML, parsed)
	}
	return slices.Clone(parsed.Customization.KernelArgs), slices.Clone(parsed.Customization.SystemExtensions.Official)
}

// recentSchematics is by text, which a machine cannot forge as it could an ID. A fleet has few, and
// each is looked at whenever one of its machines changes.
var recentSchematics, _ = lru.New[string, *schematic](64) // fails only for a size below 1

// EmbeddedConfig returns the config documents that a schematic builds into an image.
func EmbeddedConfig(s fleet.Schematic) string {
	parsed, err := parseSchematic(s.YAML)
	if err != nil {
		return ""
	}
	return parsed.Customization.EmbeddedConfig
}
