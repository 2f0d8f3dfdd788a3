package template

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// Files lists the templates at a path, for `sync -f`. A file is its own list. For a directory
// it is every .yaml and .yml file below it that holds a template, sorted; patches, resource
// files and hidden directories are passed over. A broken template is listed, so that Load
// reports it. A directory with no template is an error.
func Files(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, readProblems(path, err)
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	files, err := yamlfile.FilesBelow(path)
	if err != nil {
		return nil, err
	}
	var templates []string
	for _, file := range files {
		if found, err := holdsTemplate(file); err != nil {
			return nil, readProblems(file, err)
		} else if found {
			templates = append(templates, file)
		}
	}
	if len(templates) == 0 {
		return nil, noTemplateIn(path, files)
	}
	return templates, nil
}

// noTemplateIn also says what the first of a directory's YAML files holds instead.
func noTemplateIn(dir string, files []string) Problems {
	problems := Problems{{File: dir, Message: "no .yaml or .yml file here holds a cluster template", Fix: "name the template's file, or its directory"}}
	if len(files) == 0 {
		return problems
	}
	if info, err := os.Stat(files[0]); err == nil && info.Mode().IsRegular() { // a pipe would block
		_, err := Load(files[0], Options{})
		found := yamlfile.AsProblems(files[0], err)
		problems = append(problems, found[:min(1, len(found))]...)
	}
	return problems
}

var (
	kindLine       = regexp.MustCompile(`(?m)^\W{0,3}kind\W+(Cluster|ControlPlane|Workers)\b`)
	apiVersionLine = regexp.MustCompile(`(?m)^apiVersion:`)
)

func holdsTemplate(path string) (bool, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false, err
	}
	data, err := yamlfile.ReadFile(path)
	if err != nil {
		return false, err
	}
	nodes, err := yamlfile.Parse(path, data)
	if err == nil {
		return slices.ContainsFunc(nodes, func(node *yaml.Node) bool { return kindOf(node) != "" }), nil
	}
	if text, err := yamlfile.Text(data); err == nil {
		data = text
	}
	return kindLine.Match(data) && !apiVersionLine.Match(data), nil
}

func readProblems(path string, err error) Problems {
	pathErr, ok := errors.AsType[*fs.PathError](err)
	if !ok {
		return yamlfile.AsProblems(path, err)
	}
	problem := Problem{File: path, Message: "cannot be read: " + pathErr.Err.Error(), Fix: "check the path and its permissions"}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		problem.Fix = "name a template file that you can read"
	}
	return Problems{problem}
}

// fileReader reads the files that a template names, and no others.
type fileReader struct {
	dir     string // the template's
	allowed string
	// allowedFallback confines paths that are found only relative to the working directory.
	allowedFallback string
}

func newFileReader(dir, allowed string) *fileReader {
	if filepath.Clean(allowed) == "." {
		return &fileReader{dir: dir, allowed: dir, allowedFallback: "."}
	}
	allowed = under(dir, allowed)
	return &fileReader{dir: dir, allowed: allowed, allowedFallback: allowed}
}

func under(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

type namedFile struct {
	path           string // as the user can open it
	data           []byte
	fromWorkingDir bool
}

// read returns a file, or a problem with no place.
func (r *fileReader) read(written string) (namedFile, *Problem) {
	relative := strings.ReplaceAll(written, `\`, "/") // written on Windows
	file, allowed := namedFile{path: under(r.dir, relative)}, r.allowed
	if !exists(file.path) {
		if !exists(relative) {
			return file, r.missing(written, file.path)
		}
		file, allowed = namedFile{path: filepath.Clean(relative), fromWorkingDir: true}, r.allowedFallback
	}
	var err error
	file.data, err = readConfined(allowed, file.path)
	if errors.Is(err, errOutside) {
		return file, &Problem{
			Message: fmt.Sprintf("%q is outside the allowed directory %s", written, absolute(allowed)),
			Fix:     "move the file, or pass --allowed-dir with a directory that holds it",
		}
	} else if err != nil {
		problem := readProblems(file.path, err)[0]
		return file, &Problem{Message: problem.File + ": " + problem.Message, Fix: problem.Fix}
	}
	return file, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func (r *fileReader) missing(written, path string) *Problem {
	problem := &Problem{Message: fmt.Sprintf("the file %q does not exist", written), Fix: "paths start at the template's directory, " + absolute(r.dir)}
	if _, err := inside(r.allowed, filepath.Dir(path)); err != nil {
		return problem
	}
	entries, _ := os.ReadDir(filepath.Dir(path)) // with no entries there is no suggestion
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if guess := yamlfile.Suggest(filepath.Base(path), names); guess != "" && guess != filepath.Base(path) {
		problem.Fix = fmt.Sprintf("did you mean %q?", r.fromTemplate(filepath.Join(filepath.Dir(path), guess)))
	}
	return problem
}

// fromTemplate returns a path as the template should write it.
func (r *fileReader) fromTemplate(path string) string {
	if relative, err := filepath.Rel(absolute(r.dir), absolute(path)); err == nil {
		return filepath.ToSlash(relative)
	}
	return path
}

func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil {
		return full
	}
	return path
}

var errOutside = errors.New("outside the allowed directory")

// inside returns a path relative to dir, once the symbolic links of both are followed.
func inside(dir, path string) (string, error) {
	realDir, err := filepath.EvalSymlinks(absolute(dir))
	if err != nil {
		return "", errOutside // of a directory that does not exist
	}
	realPath, err := filepath.EvalSymlinks(absolute(path))
	if err != nil {
		return "", err
	}
	relative, err := filepath.Rel(realDir, realPath)
	if err != nil || !filepath.IsLocal(relative) {
		return "", errOutside
	}
	return relative, nil
}

func readConfined(dir, path string) ([]byte, error) {
	relative, err := inside(dir, path)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, Problem{File: path, Message: "not a regular file", Fix: "name one YAML file in each entry"}
	}
	file, err := os.OpenInRoot(dir, relative) // holds even if a link changes after the check
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return yamlfile.ReadAll(path, file)
}
