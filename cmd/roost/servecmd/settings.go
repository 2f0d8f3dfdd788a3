package servecmd

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

const configFlag = "config"

// fillFlags gives each flag that was not set its value from the environment or the config file.
func fillFlags(flags *pflag.FlagSet, lookupEnv func(string) (string, bool)) error {
	err := fillFromEnv(flags, lookupEnv)
	if path := flags.Lookup(configFlag).Value.String(); path != "" && err == nil {
		return readConfigFile(flags, path)
	}
	return err
}

func fillFromEnv(flags *pflag.FlagSet, lookupEnv func(string) (string, bool)) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "ROOST_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value, _ := lookupEnv(name); value != "" && !flag.Changed && flag.Name != "help" && err == nil {
			if err = flags.Set(flag.Name, value); err != nil {
				err = fmt.Errorf("%s: %w", name, err)
			}
		}
	})
	return err
}

func readConfigFile(flags *pflag.FlagSet, path string) error {
	data, err := yamlfile.ReadFile(path)
	if err != nil {
		return err
	}
	documents, err := yamlfile.Parse(path, data)
	if err != nil || len(documents) == 0 {
		return err
	}
	if documents[0].Kind != yaml.MappingNode || len(documents) > 1 {
		return yamlfile.Problem{File: path, Line: documents[len(documents)-1].Line, Message: "the file must be one mapping", Fix: "write lines like `listen: 0.0.0.0:8443`"}
	}
	var known []string
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != configFlag && flag.Name != "help" {
			known = append(known, flag.Name)
		}
	})
	var problems yamlfile.Problems
	for entries := documents[0].Content; len(entries) > 0; entries = entries[2:] {
		key, value := entries[0], entries[1]
		problem := yamlfile.Problem{File: path, Line: key.Line}
		switch flag := flags.Lookup(key.Value); {
		case flag == nil || key.Value == configFlag || key.Value == "help":
			problem.Message, problem.Fix = "unknown key "+yamlfile.QuoteKey(key.Value), yamlfile.KeyFix(key.Value, known)
		case value.Kind != yaml.ScalarNode:
			problem.Message, problem.Fix = fmt.Sprintf("%s is %s", key.Value, yamlfile.Describe(value)), "give it one value, in quotes if it starts with ["
		case flag.Changed || yamlfile.IsNull(value):
			continue
		case isPath(flag, value.Value) && strings.HasPrefix(value.Value, "~"):
			problem.Message, problem.Fix = key.Value+" starts with ~, which only a shell expands", "write the whole path"
		default:
			text := value.Value
			// A path in a file means the same wherever the server is started from.
			if isPath(flag, text) && text != "" && !filepath.IsAbs(text) {
				text = filepath.Join(filepath.Dir(path), text)
			}
			if err := flags.Set(flag.Name, text); err != nil {
				problem.Message = err.Error()
				break
			}
			continue
		}
		problems = append(problems, problem)
	}
	return problems.Err()
}

func isPath(flag *pflag.Flag, value string) bool {
	kind, _ := pflag.UnquoteUsage(flag)
	localPlace := kind == "place" && !strings.Contains(value, "://")
	return kind == "file" || kind == "directory" || localPlace
}
