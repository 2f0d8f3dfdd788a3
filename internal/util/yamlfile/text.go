package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadFile returns the bytes of a file, refusing one larger than MaxSize without reading it all.
// An error from the file system is wrapped, so errors.Is finds fs.ErrNotExist.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadAll(path, file)
}

// ReadAll is ReadFile for a stream, such as standard input.
func ReadAll(name string, r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if _, named := errors.AsType[*fs.PathError](err); named {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	if len(data) > MaxSize {
		return nil, Problems{tooLarge(name)}
	}
	return data, nil
}

func tooLarge(name string) Problem {
	return Problem{File: name, Message: fmt.Sprintf("the file is larger than the limit of %d MiB", MaxSize>>20), Fix: "split it"}
}

// UTF8 decodes a file that starts with a byte order mark, of UTF-8 or UTF-16, and drops the mark.
// It returns any other file as it is.
func UTF8(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // what it cannot decode becomes U+FFFD
	return text
}

// Text is UTF8 with LF line ends, for text that must be printable. Its error is Problems with no file name.
func Text(data []byte) ([]byte, error) {
	text, problem := decodeText(data)
	if problem != nil {
		return nil, Problems{*problem}
	}
	return text, nil
}

const byteOrderMark, replacement = "\ufeff", "\ufffd"

func decodeText(data []byte) ([]byte, *Problem) {
	if len(data) > MaxSize {
		return nil, new(tooLarge(""))
	}
	text := UTF8(data)
	if cutShort := bytes.HasSuffix(text, []byte(replacement)) && !bytes.HasSuffix(data, []byte(replacement)); cutShort {
		return nil, &Problem{Message: "the file is damaged UTF-16", Fix: "save it as UTF-8"}
	}
	// The first comes of converting to CRLF twice, and the last of joining files with cat.
	for _, lineEnd := range []string{"\r\r\n", "\r\n", "\r", "\n" + byteOrderMark} {
		if bytes.Contains(text, []byte(lineEnd)) {
			text = bytes.ReplaceAll(text, []byte(lineEnd), []byte("\n"))
		}
	}
	text = bytes.TrimLeft(text, byteOrderMark)    // marked twice
	text = bytes.TrimSuffix(text, []byte("\x1a")) // appended by "copy a+b" on Windows
	return text, checkCharacters(text)
}

// checkCharacters finds what the YAML scanner would refuse without saying where.
func checkCharacters(text []byte) *Problem {
	line := 1
	for i := 0; i < len(text); {
		r, size := rune(text[i]), 1
		if r >= utf8.RuneSelf {
			r, size = utf8.DecodeRune(text[i:])
		}
		switch {
		case r == '\n':
			line++
		case r == utf8.RuneError && size == 1:
			return &Problem{Line: line, Message: "the text is neither UTF-8 nor UTF-16", Fix: "save the file as UTF-8"}
		case r < ' ' && r != '\t', r >= 0x7f && r < 0xa0 && r != 0x85, r == 0xfffe, r == 0xffff:
			return &Problem{Line: line, Message: fmt.Sprintf("the text holds the control character %U", r), Fix: "remove it, and save the file as UTF-8 text"}
		}
		i += size
	}
	return nil
}

// FilesBelow lists the .yaml and .yml files below a directory, sorted. It passes over hidden files
// and directories. Its error is Problems.
func FilesBelow(dir string) (files []string, err error) {
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		path := filepath.Join(dir, name)
		switch hidden := name != "." && strings.HasPrefix(filepath.Base(name), "."); {
		case err != nil:
			return Problems{{File: path, Message: "cannot be read: " + cmp.Or(errors.Unwrap(err), err).Error(), Fix: "check the path and its permissions"}}
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && !entry.IsDir() && slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(name))):
			files = append(files, path)
		}
		return nil
	})
	return files, err
}
