package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

const stdinName = "<stdin>"

func (a *app) applyCommand() *cobra.Command {
	var paths []string
	var flags changeFlags
	cmd := &cobra.Command{
		Use: "apply -f FILE", Short: "Create or replace resources from YAML, all or none", Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(paths) == 0 {
				return errors.New("--file is missing; name a file, a directory, or - for standard input")
			}
			documents, err := a.readDocuments(paths)
			if err != nil {
				return nothingApplied(err)
			}
			return a.connectAndChange(cmd.Context(), client.ApplyRequest{Resources: documents.resources()}, documents.locate, flags)
		},
	}
	cmd.Flags().StringArrayVarP(&paths, "file", "f", nil, "resource file, directory of them, or - for standard input; may be repeated")
	flags.register(cmd)
	return cmd
}

// documentSet is resources that were read from files, each at most once.
type documentSet struct {
	order []resource.Ref
	byRef map[resource.Ref]resource.Document
}

func (s *documentSet) add(file string, data []byte) yamlfile.Problems {
	documents, err := resource.Parse(file, data)
	problems := yamlfile.AsProblems(file, err)
	if s.byRef == nil {
		s.byRef = map[resource.Ref]resource.Document{}
	}
	for _, document := range documents {
		if first, taken := s.byRef[document.Ref()]; taken {
			problems = append(problems, yamlfile.Problem{
				File: file, Line: document.Line(0), Fix: "remove or rename one",
				Message: fmt.Sprintf("%s is also at %s:%d", document.Ref(), first.File, first.Line(0)),
			})
			continue
		}
		s.order, s.byRef[document.Ref()] = append(s.order, document.Ref()), document
	}
	return problems
}

func (s *documentSet) resources() []*resource.Resource {
	list := make([]*resource.Resource, len(s.order))
	for i, ref := range s.order {
		list[i] = s.byRef[ref].Resource
	}
	return list
}

func (s *documentSet) locate(resourceType, id string, dataLine int) (file string, line int) {
	document := s.byRef[resource.Ref{Type: resourceType, ID: id}]
	return document.File, document.Line(dataLine)
}

// readDocuments reads every file before it reports the problems of any.
func (a *app) readDocuments(paths []string) (*documentSet, error) {
	var set documentSet
	var problems yamlfile.Problems
	for _, path := range paths {
		files, err := resourceFiles(path)
		problems = append(problems, yamlfile.AsProblems(path, err)...)
		for _, file := range files {
			name, data, err := a.readInput(file)
			if err != nil {
				problems = append(problems, yamlfile.AsProblems(name, err)...)
				continue
			}
			problems = append(problems, set.add(name, data)...)
		}
	}
	if len(problems) == 0 && len(set.order) == 0 {
		return nil, fmt.Errorf("found no resources in %s; a resource is a YAML document with metadata and spec", strings.Join(paths, ", "))
	}
	return &set, problems.Sorted().Err()
}

// resourceFiles lists the YAML files below a directory, except hidden ones, or else the path itself.
func resourceFiles(path string) ([]string, error) {
	if path == "-" {
		return []string{path}, nil
	}
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, yamlfile.Problem{File: path, Message: "no such file or directory", Fix: "check the path after -f"}
	} else if err != nil || !info.IsDir() {
		return []string{path}, nil //nolint:nilerr // reading the file reports it
	}
	return yamlfile.FilesBelow(path)
}

// readInput reads a file, or for - standard input. It returns the name for messages too.
func (a *app) readInput(path string) (name string, data []byte, err error) {
	if path == "-" {
		data, err = yamlfile.ReadAll(stdinName, a.stdin)
		return stdinName, data, err
	}
	data, err = yamlfile.ReadFile(path)
	return path, data, err
}
