package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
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

// Text returns data as UTF-8 with LF line ends and no byte order mark. It reads UTF-8 and
// UTF-16 of either byte order. Its error is Problems with no file name.
func Text(data []byte) ([]byte, error) {
	text, problem := decodeText(data)
	if problem != nil {
		return nil, Problems{*problem}
	}
	return text, nil
}

const byteOrderMark = "\ufeff"

func decodeText(data []byte) ([]byte, *Problem) {
	if len(data) > MaxSize {
		return nil, new(tooLarge(""))
	}
	if order, ok := utf16Order(data); ok {
		decoded, err := unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder().Bytes(data)
		if err != nil || len(data)%2 != 0 {
			return nil, &Problem{Message: "the file is damaged UTF-16", Fix: "save it as UTF-8"}
		}
		data = decoded
	}
	if bytes.IndexByte(data, '\r') >= 0 {
		data = bytes.ReplaceAll(data, []byte("\r\r\n"), []byte("\n")) // converted to CRLF twice
		data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	for bytes.HasPrefix(data, []byte(byteOrderMark)) {
		data = data[len(byteOrderMark):]
	}
	if mark := []byte("\n" + byteOrderMark); bytes.Contains(data, mark) { // files joined with cat
		data = bytes.ReplaceAll(data, mark, []byte("\n"))
	}
	if bytes.HasSuffix(data, []byte("\x1a")) { // appended by "copy a+b" on Windows
		data = data[:len(data)-1]
	}
	return data, checkCharacters(data)
}

// utf16Order recognises UTF-16 by its mark, or by the zero byte beside a first ASCII character.
func utf16Order(data []byte) (unicode.Endianness, bool) {
	switch {
	case len(data) < 2:
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		return unicode.LittleEndian, true
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		return unicode.BigEndian, true
	}
	return unicode.BigEndian, false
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
